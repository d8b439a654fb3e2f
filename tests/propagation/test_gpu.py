"""The Triton kernels, on a card or else in Triton's interpreter, and plain torch on any device."""

import os
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.compile.operations import evaluate_angles
from qtorch.engine.simulators.propagation import cpu, trial, waves
from tests import devices
from tests.backends import engine

COMPILE = """
from unittest import mock
import torch, triton
from triton.backends.compiler import GPUTarget
from qtorch.engine.simulators.propagation import gpu, trial

driver = mock.Mock()
driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(driver)
compiled = set()

def compile_only(self, grid):
    return lambda *args, **options: compiled.add(self.warmup(*args, grid=grid, **options).hash)

with mock.patch.object(triton.JITFunction, "__getitem__", compile_only):
    trial.largest_error(torch.device("cpu"))
print(len(compiled))
"""


@pytest.fixture(params=["triton"])
def card(request):
    with engine(request.param) as (_, device):
        yield torch.device(device)


def test_the_trial_passes_and_has_steps_of_every_kind(card):
    assert all(table.n_steps for table in waves.waves_of(trial.trial_plan()).tables)
    assert trial.largest_error(card) < 1e-5


def test_kernels_agree_with_the_cpu_in_chunks_and_over_several_blocks(card):
    from qtorch.engine.simulators.propagation import gpu

    with mock.patch.object(waves, "BLOCK_STEPS", 4):
        plan = trial.trial_plan()
        tables = waves.waves_of(plan).tables
    assert max(table.blocks.values.diff().max() for table in tables) == 4
    x, cotangent = torch.randn(2, 3, 4, dtype=torch.float64)
    angles = evaluate_angles(plan.angles, x, x.new_empty(0))
    budget = 16 * (2 * plan.n_slots + plan.n_scalings + sum(table.n_blocks for table in tables))
    found = gpu.backward(plan, angles.to(card), cotangent.to(card), budget)
    assert_close(found.cpu(), cpu.backward(plan, angles, cotangent, budget), atol=1e-12, rtol=0)


def test_kernels_compile_for_sm_90():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    command = [sys.executable, "-c", COMPILE]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["8"], done.stderr[-4000:]


def test_a_step_on_another_device_stays_there(second_device):
    layer = QuantumLayer(circuits.Reuploading(4, 2), max_weight=2, noise=Noise(0.1, 0.05))
    x = torch.randn(3, 4)

    def step(x):
        output = layer(x)
        return output, *torch.autograd.grad(output.square().sum(), layer.circuit.weight)

    expected, dropped = step(x), layer.truncation_error
    layer.to(second_device)
    x = x.to(second_device)
    with devices.without_float64(second_device):
        step(x)
        with devices.host_traffic(second_device) as traffic:
            found = step(x)
        assert layer.truncation_error == pytest.approx(dropped, rel=1e-4)
    assert not traffic.reads
    assert_close([tensor.cpu() for tensor in found], list(expected))
