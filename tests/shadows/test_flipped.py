"""Flipped layers, and the exact flip of an explicit model."""

import math

import numpy as np
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.testing import assert_close

from qtorch import FlippedLayer, QuantumLayer, circuits
from qtorch.shadows import ExactFlip, deploy, local_paulis
from tests.shadows.helpers import Prepare, pauli
from tests.warm_steps import traffic_of_warm_call


class TorchQuantumState(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.layer = tq.RXYZCXLayer0({"n_wires": 3, "n_blocks": 2})

    def forward(self, qdev):
        self.layer(qdev)


def test_local_paulis():
    assert len(set(local_paulis(10))) == 3 * 10 + 9 * 45
    assert local_paulis(1) == ["X", "Y", "Z"]
    assert len(set(local_paulis(3, 3))) == 4**3 - 1


def test_output_is_the_trace_with_a_weighted_observable():
    circuit, weights, x = TorchQuantumState(), nn.Linear(4, 2 * 36), torch.randn(5, 4)
    layer = FlippedLayer(circuit, 3, 4, 2, weights=weights)
    state = QuantumLayer(circuit, 3, "state", "torchquantum")().numpy(force=True)
    w = weights(x).numpy(force=True).reshape(5, 2, 36)
    observables = np.einsum("bcj,jkl->bckl", w, [pauli(s) for s in local_paulis(3)])
    np.testing.assert_allclose(layer(x).detach(), observables @ state @ state.conj(), atol=1e-5)
    np.testing.assert_allclose(layer.weight_norm(x).detach(), np.abs(w).sum(-1), rtol=1e-5)
    deployed = deploy(layer, layer.shadow(50_000))
    assert ((deployed(x) - layer(x)).abs() <= deployed.error_bound(x)).all()


def test_features_as_weights():
    circuit = Prepare(lambda qdev: qdev.ry(0, 0.7))
    layer = FlippedLayer(circuit, 1, 2, 2, observables=["X", "Z", {"Z": -2.0}, "Y"])
    layer.weighting.load_state_dict({"scale": torch.tensor([1, -3]), "bias": torch.tensor([1, 0])})
    x = torch.tensor([2.0, -5.0])
    expected = [1 + 2 * math.sin(0.7) - 5 * math.cos(0.7), 12 * math.cos(0.7)]
    assert layer(x).tolist() == pytest.approx(expected, abs=1e-5)
    assert layer.weight_norm(x).tolist() == [7, 3 * (4 + 5)]


def test_training_finds_a_planted_state():
    teacher, student = (FlippedLayer(circuits.HardwareEfficient(2, 3), 2, 15) for _ in range(2))
    x = torch.randn(64, 15)
    y, optimizer = teacher(x).detach(), torch.optim.Adam(student.parameters(), 0.1)
    for _ in range(200):
        optimizer.zero_grad()
        (loss := (student(x) - y).square().mean()).backward()
        optimizer.step()
    assert loss < 1e-3 * y.var()


def test_snapshots_needed_bounds_the_output():
    layer, x = FlippedLayer(circuits.HardwareEfficient(2, 2), 2, 7, 2), torch.randn(20, 7)
    deployed = deploy(layer, layer.snapshots_needed(x, 0.5))
    assert 0.2 < deployed.error_bound(x).max() <= 0.5


def test_bad_layers():
    circuit = circuits.HardwareEfficient(2)
    with pytest.raises(ValueError, match="take 16 observables, got 15"):
        FlippedLayer(circuit, 2, 4, 4)
    with pytest.raises(ValueError, match="list of Pauli"):
        FlippedLayer(circuit, 2, 2, observables=3)
    with pytest.raises(ValueError, match=r"\(\.\.\., 15\).*got \(1, 4\)"):
        FlippedLayer(circuit, 2, 2, weights=nn.Linear(2, 4))(torch.ones(1, 2))
    with pytest.raises(ValueError, match="needs an input"):
        FlippedLayer(circuits.AngleEncoding(2), 2, 2)(torch.ones(1, 2))
    with pytest.raises(ValueError, match="batch of 2 states"):
        FlippedLayer(Prepare(lambda qdev: qdev.rx(0, torch.ones(2))), 2, 2)(torch.ones(2, 2))


def test_exact_flip_of_one_qubit():
    observable = torch.tensor([[2.0, 1.0], [1.0, -1.0]])
    flip = ExactFlip(circuits.AngleEncoding(1), Prepare(lambda qdev: None), 1, observable)
    state = flip.state()
    assert flip.trace_norm == pytest.approx(13**0.5)
    assert state.trace().item() == pytest.approx(1)
    assert state[:2, :2].trace().item() == pytest.approx(0.638675, abs=1e-6)
    assert flip(torch.tensor([0.7])).item() == pytest.approx(2.291481, abs=1e-5)


def test_exact_flip_equals_the_explicit_model():
    encoding, ansatz = circuits.AngleEncoding(3, 5), circuits.HardwareEfficient(3, 2).double()
    observable, x = {"XYI": 0.7, "ZIZ": -1.2, "III": 0.3}, torch.randn(4, 5).double()
    flip = ExactFlip(encoding, ansatz, 3, observable)
    explicit = QuantumLayer(circuits.Chain(encoding, ansatz), 3, [observable])(x)
    assert_close(flip(x), explicit, atol=1e-12, rtol=0)
    assert_close(torch.einsum("ij,bji->b", flip.state(), flip.observable(x)).real, explicit[:, 0])
    assert torch.linalg.eigvalsh(flip.state()).min() > -1e-12
    assert torch.linalg.eigvalsh(flip.observable(x)).max().item() == pytest.approx(flip.trace_norm)
    assert_close(*(torch.autograd.grad(f.sum(), ansatz.weight) for f in (flip(x), explicit)))


def test_shot_cost_of_the_exact_flip():
    flip = ExactFlip(circuits.AngleEncoding(3), circuits.HardwareEfficient(3), 3, "ZII")
    assert flip.shots_needed(0.1, 0.9) == math.ceil(2 * 4**3 * math.log(20) / 0.01)
    x = torch.randn(1, 3)
    estimates, exact = flip.estimate(x.expand(5000, 3), 100), flip(x).item()
    assert estimates.mean().item() == pytest.approx(exact, abs=0.02)
    # A shot gives +-8 with chance 1 / 8, and 0 otherwise.
    assert estimates.var().item() == pytest.approx((8 - exact**2) / 100, rel=0.1)


@pytest.mark.parametrize(
    ("n_wires", "observable", "message"),
    [
        (1, torch.tensor([[0, 1], [0, 0]]), "Hermitian"),
        (1, torch.eye(4), r"shape \(2, 2\)"),
        (1, torch.zeros(2, 2), "zero"),
        (13, "Z" * 13, "at most 12"),
    ],
)
def test_bad_exact_flip(n_wires, observable, message):
    with pytest.raises(ValueError, match=message):
        ExactFlip(circuits.AngleEncoding(n_wires), circuits.MeanField(n_wires), n_wires, observable)


def test_penalised_training_step_never_waits(second_device):
    layer = FlippedLayer(circuits.HardwareEfficient(2), 2, 3, 2).to(second_device)
    x = torch.randn(5, 3).to(second_device)

    def step():
        (layer(x).sum() + layer.weight_norm(x).sum()).backward()

    assert traffic_of_warm_call(step, second_device) == []
