"""The layers, estimators, export and experiment that build on the wide simulators."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn
from torch.testing import assert_close

from qtorch import FlippedLayer, Noise, ProjectedFeatures, QuantumLayer, circuits, kernels, shadows
from qtorch.data import components
from tests.experiments import train

WITHOUT_QTORCH = """
import sys
sys.modules["qtorch"] = sys.modules["numba"] = None
import torch
model = torch.export.load("model.pt2").module()
for x, expected in torch.load("cases.pt"):
    torch.testing.assert_close(model(x), expected)
"""


@pytest.mark.parametrize("options", [{"simulator": "pauli"}, {"max_weight": 6}, {"max_bond": 8}])
def test_projected_features_and_their_kernel_take_the_simulator(options):
    circuit, x = kernels.GridEmbedding(6, coupling=0.4), torch.randn(5, 6)
    features = ProjectedFeatures(circuit, pairs="adjacent", **options)
    assert_close(features.transform(x), ProjectedFeatures(circuit, pairs="adjacent")(x))
    kernel = kernels.ProjectedKernel(circuit, **options)
    assert_close(kernel(x), kernels.ProjectedKernel(circuit)(x))
    assert max(features.truncation_error, kernel.truncation_error) < 1e-6


def test_one_round_of_the_grid_embedding_has_a_closed_form():
    x = torch.randn(3, 100)
    bloch = ProjectedFeatures(kernels.GridEmbedding(100, depth=1, coupling=0.2), max_weight=5)(x)
    # Y + iX of a wire gains a factor cos(2 coupling) + i sin(2 coupling) Z from each neighbour.
    z, neighbours = (0.6 * x).cos(), [[1, 10], [18, 9, 29], [45, 54, 56, 65]]
    for wire, others in zip((0, 19, 55), neighbours, strict=True):
        turns = torch.complex(torch.tensor(np.cos(0.4)).float(), np.sin(0.4) * z[:, others])
        plane = -1j * (0.6 * x[:, wire]).sin() * turns.prod(1)
        expected = torch.stack([plane.real, plane.imag, z[:, wire]], dim=1)
        assert_close(bloch[:, 3 * wire : 3 * wire + 3], expected)


def test_fidelities_of_matrix_product_states():
    circuit = circuits.Reuploading(5, 2, topology="chain")
    x, other = torch.randn(2, 3, 5, dtype=torch.float64), torch.randn(4, 5, dtype=torch.float64)
    results = []
    for simulator in ("mps", "statevector"):
        kernel = kernels.FidelityKernel(circuit, simulator=simulator).double()
        gram = kernel(x, other)
        results.append([gram, *torch.autograd.grad(gram.square().sum(), circuit.weight)])
    assert_close(*results)
    cut = kernels.FidelityKernel(circuit, max_bond=2)
    assert_close(cut.gram(cut.transform(other)).diagonal(), torch.ones(4, dtype=torch.float64))
    assert cut.truncation_error > 1e-3
    with pytest.raises(ValueError, match="no gradient"):
        cut(other)


def test_fidelities_on_a_hundred_wires_have_a_closed_form():
    x = 0.3 * torch.randn(4, 100)
    kernel = kernels.FidelityKernel(kernels.RotationEmbedding(100))
    expected = (0.3 * (x[:, None] - x)).cos().square().prod(-1)
    assert_close(kernel.gram(kernel.transform(x)), expected, atol=1e-4, rtol=0)


def test_a_kernels_error_covers_both_sets_of_points():
    kernel = kernels.ProjectedKernel(circuits.Reuploading(4, 2), max_bond=2)
    x = torch.randn(2, 1, 4)
    kernel(x.flatten(0, 1))
    expected = kernel.truncation_error
    for first, second in (x, x.flip(0)):
        kernel(first, second)
        assert kernel.truncation_error == pytest.approx(expected, rel=1e-4)


def test_what_needs_amplitudes_refuses_propagation():
    with pytest.raises(ValueError, match="use the projected kernel"):
        kernels.FidelityKernel(kernels.GridEmbedding(4), simulator="pauli")
    for options in ({"max_weight": 2}, {"simulator": "mps"}):
        with pytest.raises(ValueError, match="use shots="):
            ProjectedFeatures(kernels.GridEmbedding(4), snapshots=10, **options)


def test_estimators_keep_the_cutoff():
    x, circuit = np.random.default_rng(0).normal(size=(12, 6)), kernels.GridEmbedding(6)
    exact, loose, tight = (
        clone(kernels.ProjectedTransformer(circuit, max_weight=weight)).fit_transform(x)
        for weight in (None, 6, 1)
    )
    np.testing.assert_allclose(loose, exact, atol=1e-12)
    assert np.abs(tight - exact).max() > 1e-3
    regressor = clone(kernels.QuantumKernelRegressor("E2", max_weight=2, kernel="fidelity"))
    with pytest.raises(ValueError, match="max_weight"):
        regressor.fit(x, x[:, 0])


def test_a_flipped_layer_on_a_hundred_wires():
    circuit = circuits.HardwareEfficient(100, 2, entangler="cz", topology="chain")
    layers = [
        FlippedLayer(circuit, in_features=30, bias=False, **options)
        for options in ({"max_weight": 5}, {"simulator": "statevector"})
    ]
    x = torch.randn(4, 30)
    assert_close(*(layer(x) for layer in layers))
    assert layers[0].truncation_error == 0


class Squared(nn.Module):
    """A circuit whose angles are not columns of its input."""

    n_wires = 4

    def __init__(self):
        super().__init__()
        self.inner = kernels.GridEmbedding(4, trainable=True)

    def forward(self, qdev, x):
        self.inner(qdev, x * x.roll(1, -1))


def test_an_exported_model_needs_only_torch(tmp_path):
    noise = Noise(0.02, 0.01, readout=0.03)
    model = nn.Sequential(
        nn.Linear(5, 4),
        ProjectedFeatures(Squared(), max_weight=2, noise=noise),
        FlippedLayer(circuits.HardwareEfficient(4), in_features=12, simulator="pauli"),
    )
    shadows.export(model, torch.randn(2, 5), tmp_path / "model.pt2")
    inputs = [torch.randn(batch, 5) for batch in (1, 7)]
    torch.save([(x, model(x).detach()) for x in inputs], tmp_path / "cases.pt")
    command = [sys.executable, "-c", WITHOUT_QTORCH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "simulator='pauli'"),
        ({"max_weight": 2, "shots": 10}, "shots"),
        ({"max_weight": 2, "noise": Noise(readout={"0_to_1": 0.1, "1_to_0": 0.2})}, "readout"),
        ({"max_weight": 2, "noise": Noise(readout=nn.Parameter(torch.tensor(0.1)))}, "trained"),
    ],
)
def test_export_refuses_what_it_cannot_hold(tmp_path, options, message):
    layer = QuantumLayer(circuits.AngleEncoding(2), **options)
    with pytest.raises(ValueError, match=message):
        shadows.export(layer, torch.randn(2, 2), tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_the_wide_experiment(tmp_path, monkeypatch):
    def read(train):
        labels = torch.arange(5000) % 10
        noise = torch.randint(40, (5000, 11, 11), generator=torch.Generator().manual_seed(1))
        return (noise + 20 * labels[:, None, None]).to(torch.uint8), labels

    monkeypatch.setattr(components, "read_fashion_mnist", read)
    options = "experiment=pqk_wide", "trainer.fast_dev_run=true", "circuit.depth=1"
    metrics = train(tmp_path / "study", *options, "circuit.n_features=9", "model.max_weight=4")
    assert min(metrics["test/acc"], metrics["test/classical_acc"]) > 0.8
    assert 0 < metrics["cutoff/largest_change"] < 0.01
    head = train(tmp_path / "head", *options, "model=projected_wide")
    assert head["parameters"] == 100 + 101 * 100 + 301 * 32 + 33 * 2
    assert np.isfinite(head["test/loss"])
