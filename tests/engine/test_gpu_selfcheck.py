"""Kernels that cannot run, or that are wrong, give way to plain torch with one warning."""

import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine.simulators.statevector import adjoint
from qtorch.engine.simulators.statevector.gpu import selfcheck
from tests.backends import engine

runner = pytest.importorskip("qtorch.engine.simulators.statevector.gpu.runner")
pytestmark = pytest.mark.device


@pytest.fixture
def card():
    """A card, or the CPU for the interpreter, that has not been tried yet."""
    selfcheck._passes.cache_clear()
    with engine("triton") as (_, device):
        yield torch.empty(0, device=device).device
    selfcheck._passes.cache_clear()


def test_the_kernels_pass_in_any_gradient_mode_and_draw_no_random_numbers(card):
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert selfcheck.kernels_work(card, 2)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_wide_trial_reaches_runs_of_phases_and_several_passes():
    segment = selfcheck.trial_circuit(selfcheck.WIDE_TRIAL)
    schedule = runner.Schedule(segment, torch.float32, torch.device("cpu"))
    assert len(schedule.passes) > 1
    assert schedule.has_runs


def no_compiler(*_):
    raise RuntimeError("Failed to find C compiler")


def wrong_gradients(self, cotangent):
    return *map(torch.zeros_like, self.angles), None


def not_a_number(self, cotangent):
    return *(angles * torch.nan for angles in self.angles), None


@pytest.mark.parametrize(
    ("backward", "cause"),
    [(no_compiler, "C compiler"), (wrong_gradients, "off by"), (not_a_number, "off by nan")],
)
def test_a_failure_is_said_once_and_plain_torch_takes_over(backward, cause, card, monkeypatch):
    monkeypatch.setattr(runner.GpuRun, "backward", backward)
    with pytest.warns(RuntimeWarning, match=cause):
        assert not selfcheck.kernels_work(card, 2)
    monkeypatch.setattr(
        adjoint,
        "runner_for",
        lambda *args: runner.GpuRun if selfcheck.kernels_work(*args) else None,
    )
    x = torch.randn(3, 2, device=card, requires_grad=True)
    QuantumLayer(circuits.AngleEncoding(2), 2).to(card)(x).sum().backward()
    assert_close(x.grad, -x.sin())
    assert not selfcheck.kernels_work(card, 20)


def test_an_old_card_is_named(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (6, 1))
    with pytest.warns(RuntimeWarning, match="cuda:99.*compute capability 7.0"):
        assert adjoint.runner_for(torch.device("cuda:99"), 3) is None
