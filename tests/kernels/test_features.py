import numpy as np
import pytest
import torch
from qiskit.quantum_info import Statevector, partial_trace
from torch import nn
from torch.testing import assert_close

from qtorch import ProjectedFeatures, QuantumLayer
from qtorch.circuits.tq_reuploading import TorchQuantumReuploading
from qtorch.kernels import (
    FidelityKernel,
    HeisenbergEmbedding,
    IQPEmbedding,
    ProjectedKernel,
    RotationEmbedding,
    align,
    streaming,
    target_alignment,
)


class Bell(nn.Module):
    def forward(self, qdev, x):
        qdev.ry(wires=0, params=x[:, 0])
        qdev.cnot(wires=[0, 1])


def test_density_matrices_are_partial_traces():
    circuit, x = TorchQuantumReuploading(3, 2).double(), torch.randn(6, dtype=torch.float64)
    layer = ProjectedFeatures(circuit, pairs=[(0, 2), (1, 2)])
    singles, doubles = layer.density_matrices(layer(x).detach())
    state = Statevector(QuantumLayer(circuit, 3, "state")(x).detach().numpy())
    for wire in range(3):  # Qiskit numbers its qubits from the least significant bit
        others = [qubit for qubit in range(3) if qubit != 2 - wire]
        np.testing.assert_allclose(singles[wire], partial_trace(state, others).data, atol=1e-12)
    for found, left_out in zip(doubles, (1, 2), strict=True):
        np.testing.assert_allclose(found, partial_trace(state, [left_out]).data, atol=1e-12)


@pytest.mark.parametrize(("pairs", "count"), [((), 0), ("adjacent", 3), ("all", 6)])
def test_named_pairs(pairs, count):
    layer = ProjectedFeatures(IQPEmbedding(4), pairs=pairs)
    features = layer(torch.randn(2, 4))
    assert features.shape == (2, 12 + 9 * count) == (2, layer.out_features)
    assert layer.density_matrices(features)[1].shape == (2, count, 4, 4)


@pytest.mark.parametrize("pairs", ["some", [(0, 0)], [(0, 2)], [0, 1], [(0, 1, 1)]])
def test_bad_pairs(pairs):
    with pytest.raises(ValueError, match="pairs must be"):
        ProjectedFeatures(IQPEmbedding(2), pairs=pairs)


def test_a_circuit_without_n_wires():
    with pytest.raises(ValueError, match="pass n_wires="):
        ProjectedFeatures(Bell())


@pytest.mark.parametrize(("option", "matches"), [("shots", 300), ("snapshots", 100)])
def test_estimates_have_the_mean_and_variance_of_their_measurements(option, matches):
    x = torch.tensor([1.0]).expand(400, 1)
    found = ProjectedFeatures(Bell(), 2, **{option: 300})(x)
    exact = torch.tensor([0, 0, np.cos(1)], dtype=torch.float32).repeat(2)
    assert_close(found.mean(0), exact, atol=0.02, rtol=0)
    assert_close(found.var(0), (1 - exact**2) / matches, atol=0, rtol=0.3)


def test_snapshots_follow_their_generator_and_pass_exact_gradients():
    x = torch.tensor([[1.0]], requires_grad=True)
    first, second = (
        ProjectedFeatures(
            Bell(), 2, pairs="all", snapshots=90, generator=torch.Generator().manual_seed(1)
        )(x)
        for _ in range(2)
    )
    assert torch.equal(first, second)
    assert first[0, -1] == 1  # ZZ: the wires are measured jointly
    assert torch.autograd.grad(first[0, 2], x)[0].item() == pytest.approx(-np.sin(1), abs=1e-5)


def test_transform_streams_a_memory_map_once(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(streaming, "MAX_ROWS", 16)
    monkeypatch.setattr(streaming, "PROGRESS_DELAY", 0)
    layer, x, seen = ProjectedFeatures(IQPEmbedding(3, trainable=True)), torch.randn(40, 3), []
    np.save(tmp_path / "x.npy", x)
    expected = layer(x).detach()
    layer.layer.register_forward_pre_hook(lambda _, rows: seen.append(len(rows[0])))
    found = layer.transform(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert_close(found, expected)
    assert seen == [16, 16, 8]
    assert not found.requires_grad
    assert "40/40" in capsys.readouterr().err
    assert layer.transform(x[:0]).shape == (0, 9)
    x[21, 2] = torch.nan
    with pytest.raises(ValueError, match=r"x\[21, 2\] is NaN"):
        layer.transform(x)


def test_bandwidth_is_calibrated_once():
    kernel, x = ProjectedKernel(HeisenbergEmbedding(2)).double(), torch.randn(9, 2).double()
    features = kernel.transform(x)
    kernel.calibrate(features, n_features=2, gamma=0.5)
    gamma = 0.5 / (2 * features.numpy().var())
    assert_close(kernel(x[:2], x), (-gamma * torch.cdist(features[:2], features) ** 2).exp())


def test_what_does_not_fit_is_refused():
    with pytest.raises(MemoryError, match="fidelity kernel holds the states of all 5000 points"):
        FidelityKernel(RotationEmbedding(30)).transform(torch.zeros(5000, 30))
    with pytest.raises(MemoryError, match="QuantumNystroem"):
        ProjectedKernel(RotationEmbedding(1)).gram(torch.zeros(2_000_000, 3))


def test_alignment_values():
    y = torch.tensor([3, 3, 7, 7])
    assert target_alignment((y[:, None] == y).float(), y).item() == pytest.approx(1)
    assert target_alignment(torch.eye(4), y).item() == pytest.approx(3**-0.5)
    assert target_alignment(torch.eye(4), y.float()).item() == pytest.approx(3**-0.5)
    assert target_alignment(torch.ones(4, 4), y).item() == 0


@pytest.mark.parametrize("kind", [ProjectedKernel, FidelityKernel])
def test_alignment_finds_the_feature_that_matters(kind):
    circuit, x = RotationEmbedding(3, trainable=True), torch.randn(60, 3)
    history = align(kind(circuit), x, (x[:, 1] > 0).long(), steps=40)
    assert history[-1] > history[0] + 0.15
    assert circuit.weight[1].abs() > 3 * circuit.weight[[0, 2]].abs().max()


def test_alignment_refusals():
    x, y = torch.randn(4, 2), torch.tensor([0, 1, 0, 1])
    with pytest.raises(ValueError, match="trainable=True"):
        align(FidelityKernel(RotationEmbedding(2)), x, y)
    with pytest.raises(ValueError, match="one class"):
        align(ProjectedKernel(RotationEmbedding(2)), x, 0 * y)
