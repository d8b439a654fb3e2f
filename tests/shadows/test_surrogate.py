"""Spectra read off circuits, and the series fitted to them."""

import math

import pytest
import torch
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from qtorch import FourierSurrogate, QuantumLayer, circuits
from qtorch.circuits.tq_reuploading import TorchQuantumReuploading
from qtorch.engine.compile.gates import GATES
from qtorch.shadows import FourierSeries
from qtorch.studies.shadows import grover
from tests.shadows.helpers import Encode


def between_rotations(*encodings, n_wires=2):
    """Generic gates before, between and after the encodings, so that no frequency cancels."""
    parts = [circuits.StronglyEntangling(n_wires)]
    for encoding in encodings:
        parts += [Encode(encoding), circuits.StronglyEntangling(n_wires)]
    return QuantumLayer(circuits.Chain(*parts), n_wires, "probs").double()


def assert_equal_off_the_grid(surrogate, layer, n_features, atol=1e-11):
    x = 5 * torch.randn(50, n_features, dtype=surrogate.weight.dtype)
    assert_close(surrogate(x), layer(x), atol=atol, rtol=0)


def test_closed_form():
    def gates(qdev, x, weight):
        qdev.rx(0, x[:, 0])
        qdev.ry(0, math.pi / 3)
        qdev.rx(0, x[:, 0])

    layer = QuantumLayer(Encode(gates), 1)
    surrogate = FourierSurrogate(layer, 1)
    assert surrogate.n_queries == 5
    assert surrogate.frequencies.flatten().tolist() == [-2, -1, 0, 1, 2]
    expected = [0.375, 0, -0.25, 0, 0.375]
    assert surrogate.coefficients.flatten().tolist() == pytest.approx(expected, abs=1e-6)
    assert surrogate(torch.tensor([0.4])).item() == pytest.approx(0.272530, abs=1e-6)
    steps = torch.tensor([[-1.0], [0.0], [1.0]])
    aliased, grid = FourierSeries(steps, torch.zeros(1, 1), [1]), 2 * math.pi / 3 * steps
    aliased.fit(grid, layer(grid), ridge=1e-12)
    assert aliased(torch.tensor([0.4])).item() == pytest.approx(0.440796, abs=1e-6)


def test_coefficients_are_those_of_the_complex_series():
    layer, x = QuantumLayer(circuits.Reuploading(2, 2, 4), 2).double(), torch.randn(9, 4).double()
    surrogate = FourierSurrogate(layer)
    assert len(surrogate.second) > 1
    series = (-1j * (x @ surrogate.frequencies.T)).exp() @ surrogate.coefficients
    assert_close(series, layer(x) + 0j)


def test_grover_model():
    layer, pi = grover.explicit_model([1, 0, 1]), math.pi
    x = torch.tensor([[pi, 0, pi], [pi, pi, pi], [pi / 2] * 3, [1, 2, 3]])
    surrogate, expected = FourierSurrogate(layer), torch.tensor([[1], [0], [0.125], [0.066763]])
    for output in (
        layer(x),
        surrogate(x),
        grover.shadow_model(grover.read_in_one_shot([1, 0, 1]), x),
    ):
        assert_close(output, expected)
    assert (surrogate.coefficients.abs() > 0.01).sum() == 27
    assert surrogate.coefficients[13].item() == pytest.approx(1 / 8)


@pytest.mark.parametrize("name", sorted({d: n for n, d in GATES.items() if d.n_angles}.values()))
def test_every_gate_with_angles(name):
    n_wires, n_angles, _ = GATES[name]
    layer = between_rotations(
        lambda qdev, x, w: getattr(qdev, name)(list(range(n_wires or 2)), x[:, :n_angles]),
        lambda qdev, x, w: qdev.rx(0, x[:, 0]),
        n_wires=max(2, n_wires or 2),
    )
    assert_equal_off_the_grid(FourierSurrogate(layer, n_angles), layer, n_angles)


@pytest.mark.parametrize(
    ("angles", "size"),
    [
        ([lambda x, w: x[:, 0], lambda x, w: 3 * x[:, 0], lambda x, w: -9 * x[:, 0]], 27),
        ([lambda x, w: x[:, 0] / 2, lambda x, w: x[:, 0] / 3], 11),
        ([lambda x, w: 1e-3 * x[:, 0] + 100, lambda x, w: math.pi * x[:, 1]], 9),
        ([lambda x, w: w[0] * x[:, 0] + w[1].exp(), lambda x, w: w[2] * x[:, 1]], 9),
        ([lambda x, w: x @ w[:2], lambda x, w: x @ w[2:], lambda x, w: -2 * x @ w[2:]], 21),
        ([lambda x, w: x[:, 0], lambda x, w: x[:, 1], lambda x, w: x.sum(1)], 25),
    ],
)
def test_affine_angles(angles, size):
    weight = torch.randn(4).double()
    layer = between_rotations(*(lambda qdev, x, w, f=f: qdev.ry(0, f(x, weight)) for f in angles))
    surrogate = FourierSurrogate(layer, 2)
    assert surrogate.n_queries == size
    assert_equal_off_the_grid(surrogate, layer, 2, 1e-9)


def test_torchquantum_circuit():
    layer = QuantumLayer(TorchQuantumReuploading(2, 2), 2, "bloch")
    surrogate = FourierSurrogate(layer)
    assert (surrogate.n_queries, surrogate.weight.dtype) == (5**4, torch.float32)
    assert_equal_off_the_grid(surrogate, layer, 4, 2e-5)
    assert surrogate.rms_error < 1e-5


def test_layer_with_shots_or_noise():
    circuit, x = circuits.Reuploading(2, 2), torch.randn(2000, 2)
    noisy = QuantumLayer(circuit, 2, noise={"amplitude_damping": 0.1})
    assert_equal_off_the_grid(FourierSurrogate(noisy), noisy, 2, 1e-5)
    sampled = FourierSurrogate(QuantumLayer(circuit, 2, shots=400))
    assert 0.2 / 400 < (sampled(x) - QuantumLayer(circuit, 2)(x)).square().mean() < 1.5 / 400


def test_more_axes_than_one_fft_takes():
    layer = QuantumLayer(circuits.Reuploading(3, 1, 9), 3).double()
    assert_equal_off_the_grid(FourierSurrogate(layer), layer, 9)


def test_scales_without_a_common_period():
    layer = between_rotations(*(lambda q, x, w, s=s: q.ry(0, s * x[:, 0]) for s in (1, 2**0.5)))
    with pytest.raises(ValueError, match="share no period"):
        FourierSurrogate(layer, 1)
    assert_equal_off_the_grid(FourierSurrogate(layer, 1, n_frequencies=9), layer, 1, 1e-4)


def test_sampled_frequencies_beyond_the_grid():
    """Each output is cos(x_i + b) up to scale, so the low orders suffice."""
    layer = QuantumLayer(circuits.Chain(circuits.AngleEncoding(20), circuits.MeanField(20)), 20)
    with pytest.raises(ValueError, match=r"3,486,784,401 points.*n_frequencies"):
        FourierSurrogate(layer)
    surrogate = FourierSurrogate(layer, n_frequencies=101)
    assert len(surrogate.frequencies.unique(dim=0)) == 101
    assert_equal_off_the_grid(surrogate, layer, 20, 1e-4)


def test_sampled_fit_reports_its_error():
    layer, x = QuantumLayer(circuits.Reuploading(4, 2), 4), torch.randn(4000, 4)
    surrogate = FourierSurrogate(layer, n_frequencies=31, inputs=x[:3000])
    actual = (surrogate(x[3000:]) - layer(x[3000:])).square().mean().sqrt().item()
    assert actual > 0.01
    assert surrogate.rms_error == pytest.approx(actual, rel=0.2)


@pytest.mark.parametrize("n_samples", [20, 200], ids=["dual", "primal"])
def test_direct_fit_is_ridge_on_fourier_features(n_samples):
    layer = QuantumLayer(circuits.Reuploading(4), 4).double()
    x, y, new = (torch.randn(*shape).double() for shape in [(n_samples, 4), (n_samples, 2), (9, 4)])
    series = FourierSurrogate.from_data(layer, x, y + 7, ridge=0.01, decay=0.5)
    prior = (-0.5 * series.frequencies.abs().sum(1)).softmax(0).sqrt()

    def features(x):
        phases = x @ series.frequencies.T
        return torch.cat([prior * phases.cos(), prior * phases.sin()], 1)

    ridge = Ridge(0.01 * n_samples, fit_intercept=False).fit(features(x), y - y.mean(0))
    assert_close(series(new), torch.from_numpy(ridge.predict(features(new))) + y.mean(0) + 7)


@pytest.mark.parametrize(
    "gates",
    [
        lambda qdev, x, w: qdev.rx(0, x[:, 0] * x[:, 1]),
        lambda qdev, x, w: qdev.rx(0, x[:, 0].acos()),
        lambda qdev, x, w: qdev.rx(0, x[:, 0].clamp(-50, 50)),
        lambda qdev, x, w: qdev.rx(0, x[:, 0] + x.mean()),
        lambda qdev, x, w: qdev.rx(0, x[0, 0]),
        lambda qdev, x, w: qdev.rx(int(x[0, 0] < 0), x[:, 0]),
        lambda qdev, x, w: circuits.AmplitudeEncoding()(qdev, x + 0.1),
        lambda qdev, x, w: circuits.AmplitudeEncoding()(qdev, x),
        lambda qdev, x, w: qdev.matrix_exp(0, 1j * x.diag_embed()),
    ],
)
@pytest.mark.parametrize("n_frequencies", [None, 9])
def test_no_finite_spectrum(gates, n_frequencies):
    with pytest.raises(ValueError, match="no finite spectrum"):
        FourierSurrogate(QuantumLayer(Encode(gates), 2), 2, n_frequencies=n_frequencies)


def test_branch_that_the_probes_miss_is_caught_off_the_grid():
    def gates(qdev, x, weight):
        qdev.ry(0, x[:, 0] * (1.5 if x.abs().max() < 100 else 1))

    with pytest.raises(ValueError, match="off the grid"):
        FourierSurrogate(QuantumLayer(Encode(gates), 1), 1)


def test_bad_arguments():
    layer, x = QuantumLayer(circuits.Reuploading(2), 2), torch.randn(10, 2)
    for call, message in [
        (lambda: FourierSurrogate(QuantumLayer(layer.circuit, 2, "state")), "real outputs"),
        (lambda: FourierSurrogate(QuantumLayer(Encode(None), 2)), "pass n_features"),
        (lambda: FourierSurrogate(layer, 3), "takes 2 features"),
        (lambda: FourierSurrogate(layer, inputs=x), "give n_frequencies"),
        (lambda: FourierSurrogate(layer, n_frequencies=0), "positive integer"),
        (lambda: FourierSurrogate.from_data(layer, x, x[:9]), "10 rows"),
        (lambda: FourierSurrogate.from_data(layer, x, x / 0), "NaN"),
        (lambda: FourierSurrogate.from_data(layer, x, x, ridge=0), "ridge must be positive"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
