"""Every way to run a dynamic circuit, against the sum over all histories."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer
from qtorch.engine.simulators.dynamic import simulator
from qtorch.engine.simulators.dynamic.branching import Branching
from tests.dynamic import histories
from tests.oracle import Script

STRINGS = ["ZI", "bit:a", "XY", "IX", "bit:b", "YZ"]
WAYS = {
    "branches": (lambda plan: Branching(), ("kraus", "postselect", "qubitunitary")),
    "deferred": (lambda plan: plan.deferred(), ("qubitunitary",)),
    "reusing": (lambda plan: plan.deferred(reuse=True), ("kraus", "qubitunitary")),
}


def force(monkeypatch, way):
    monkeypatch.setattr(simulator, "_cheapest", lambda plan, *_: way(plan))


def build(seed, measure, extras, n_measurements=4, **options):
    circuit = histories.random_circuit(seed, 2, n_measurements, extras)
    script = Script(lambda qdev, x, w: circuit(qdev, [x[:, 0], w[0], x[:, 1], w[1]]), 2)
    layer = QuantumLayer(script, 2, measure, trace=False, **options).double()
    x = 1 + torch.rand(2, 2, dtype=torch.float64)

    def expected(**device):
        w = script.weight.tolist()
        angles = [x[1, 0].item(), w[0], x[1, 1].item(), w[1]]
        return histories.average(
            lambda qdev: circuit(qdev, angles), 2, n_measurements, measure, **device
        )

    return layer, x, expected


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(6))
def test_random_circuits(monkeypatch, way, seed):
    choose, extras = WAYS[way]
    force(monkeypatch, choose)
    layer, x, expected = build(seed, STRINGS if seed % 3 else "probs", extras)
    if (values := expected()) is None:
        with pytest.raises(ValueError, match="post-selection has probability zero"):
            layer(x)
        return
    assert_close(layer(x)[1], values, atol=1e-11, rtol=0)
    assert torch.autograd.gradcheck(layer, x.requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("seed", range(4))
def test_noise_acts_only_on_what_a_device_would_run(seed):
    extras = ("kraus", "postselect") if seed % 2 else ("qubitunitary",)
    noise = Noise(amplitude_damping=0.1, readout=0.05)
    layer, x, expected = build(seed, STRINGS if seed < 3 else "probs", extras, 3, noise=noise)
    damping = [np.diag([1, 0.9**0.5]), np.array([[0, 0.1**0.5], [0, 0]])]
    assert_close(layer(x)[1], expected(noise=damping, misreading=0.05), atol=1e-11, rtol=0)


@pytest.mark.parametrize("seed", [1, 4])
def test_trajectories_and_their_gradients_are_unbiased(monkeypatch, seed):
    layer, x, _ = build(seed, STRINGS, ("kraus", "postselect"))
    x.requires_grad_()
    exact = layer(x)
    force(monkeypatch, lambda plan: Branching(10**7))
    layer.shots = 10**7
    sampled = layer(x)
    assert 1e-6 < (sampled - exact).abs().max() < 3e-3
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (sampled, exact)), atol=1e-2, rtol=0)


@pytest.mark.parametrize("way", ["branches", "deferred"])
def test_shots_and_shifts(monkeypatch, way):
    force(monkeypatch, WAYS[way][0])
    layer, x, _ = build(2, STRINGS, (), 3)
    x.requires_grad_()
    exact = layer(x)
    (gradient,) = torch.autograd.grad(exact.sum(), x)
    layer.gradient = "shift"
    assert_close(torch.autograd.grad(layer(x).sum(), x)[0], gradient)
    layer.gradient, layer.shots = "adjoint", 1
    single = layer(x)
    assert_close(single[:, [0, 2, 3, 5]].abs(), torch.ones(2, 4).double())
    assert_close(single[:, [1, 4]], single[:, [1, 4]].round())
    assert_close(torch.autograd.grad(single.sum(), x)[0], gradient)
    layer.shots = 10**6
    assert_close(layer(x), exact, atol=5e-3, rtol=0)


def test_a_batch_in_chunks_has_the_same_gradients(monkeypatch):
    force(monkeypatch, WAYS["branches"][0])
    layer, x, _ = build(1, STRINGS, ("kraus", "postselect"))
    wanted = [x.requires_grad_(), layer.circuit.weight]
    whole = torch.autograd.grad(layer(x).square().sum(), wanted)
    layer.memory_budget = 1
    assert_close(torch.autograd.grad(layer(x).square().sum(), wanted), whole)
