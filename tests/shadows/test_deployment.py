"""From a trained model to a file that runs without qtorch."""

import copy
import subprocess
import sys
from itertools import product

import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.testing import assert_close

from qtorch import ClassicalShadow, FlippedLayer, FourierSurrogate, QuantumLayer, circuits
from qtorch.shadows import UncoveredPauliWarning, deploy, export
from tests.shadows.helpers import Prepare


def flipped(in_features=3, out_features=2, **options):
    return FlippedLayer(circuits.HardwareEfficient(2, 2), 2, in_features, out_features, **options)


class Then(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.layer, self.function = flipped(2, 2), function

    def forward(self, x):
        return self.function(self.layer(x), x)


def test_deployed_model_is_a_frozen_classical_copy():
    model = nn.Sequential(nn.Linear(4, 3), flipped(weights=nn.Linear(3, 30)), nn.Dropout())
    x, deployed = torch.randn(9, 4), deploy(model, 100_000)
    assert all(m.training for m in model.modules())
    assert all(p.requires_grad for p in model.parameters())
    assert not any(isinstance(m, QuantumLayer | ClassicalShadow) for m in deployed.modules())
    output = deployed(x)
    assert_close(output, model.eval()(x), atol=0.1, rtol=0)
    for weight in model.parameters():
        nn.init.zeros_(weight)
    assert torch.equal(deployed(x), output)
    sizes = [[t.shape for t in m.state_dict().values()] for m in (deployed, deploy(model, 300))]
    assert sizes[0] == sizes[1]


def test_bound_holds_as_often_as_promised():
    layer, x = flipped(1, 1, observables=["XZ"]), torch.randn(10, 1)
    exact, held = layer(x), 0
    for _ in range(200):
        deployed = deploy(layer, 2000, confidence=0.7)
        held += bool(((deployed(x) - exact).abs() <= deployed.error_bound(x)).all())
    assert binomtest(held, 200, 0.7).pvalue > 0.01  # for one Pauli the bound is nearly tight


def test_bound_of_a_layer_is_the_weighted_sum_of_errors():
    weights, x = nn.Linear(3, 30), torch.randn(4, 3)
    layer = flipped(weights=weights)
    record = layer.shadow(900, derandomise=True)
    expected = weights(x).view(4, 2, 15).abs() @ record.estimate(layer.observables).errors.float()
    assert_close(deploy(layer, record).error_bound(x), expected)


def _batch_norm():
    norm = nn.BatchNorm1d(2).eval().requires_grad_(False)
    nn.init.constant_(norm.weight, -3.0)
    return lambda y, x: norm(y)


@pytest.mark.parametrize(
    "function",
    [
        lambda y, x: nn.functional.linear(y.tanh(), x[:3], y[0, 0].expand(3)),
        lambda y, x: nn.ReLU(inplace=True)(y * -3) - 2 * y.flip(1),
        lambda y, x: torch.cat([y, x, 1 - y.flip(0)], 1).sum(1) / -0.1,
        lambda y, x: y[:, 0] * y[:, 1] + (y @ y.T).mean(0),
        lambda y, x: nn.GELU()(4 * y) + nn.SiLU()(y) + (-y).exp() + y.sin(),
        lambda y, x: nn.Softmax(1)(y),
        lambda y, x: torch.softmax(50 * y, dim=1),
        lambda y, x: y.log_softmax(-1),
        lambda y, x: nn.Dropout().eval()(y).view(y.size(0), -1).sigmoid(),
        _batch_norm(),
    ],
)
def test_bound_through_later_operations(function):
    """The estimates are moved to every corner of their box."""
    deployed, x = deploy(Then(function), 300), torch.randn(20, 2)
    output, bound, layer = deployed(x), deployed.error_bound(x), deployed.model.layer
    centre, worst = layer.expectations, torch.zeros_like(output)
    for corner in product([-1, 1], repeat=4):
        layer.expectations = centre + torch.tensor(corner) * layer.errors
        worst = worst.maximum((deployed(x) - output).abs())
    assert (worst <= bound + 1e-5).all()
    assert worst.sum() > bound.sum() / 5


@pytest.mark.parametrize(
    "function",
    [
        lambda y, x: y.argmax(1),
        lambda y, x: x / y,
        lambda y, x: x.clone().add_(y),
        lambda y, x: x * y.sum().item(),
        lambda y, x: y.to(torch.int64),
        lambda y, x: x.clamp(min=y),
        lambda y, x: torch.vmap(torch.tanh)(y),
        lambda y, x: y + torch.vmap(torch.tanh)(y),
    ],
)
def test_bound_refuses_what_it_cannot_follow(function):
    deployed = deploy(Then(function), 300)
    with pytest.raises(ValueError, match="cannot be followed through"):
        deployed.error_bound(torch.randn(3, 2))


def test_bound_of_a_layer_used_twice_in_inference_mode():
    layer = flipped(2, 2)
    with torch.inference_mode():
        deployed, x = deploy(nn.Sequential(layer, layer), 2000), torch.randn(9, 2)
        bound = deployed.error_bound(x)
    assert ((deployed(x) - layer(layer(x.clone()))).abs() < bound).all()
    assert not deployed(x).requires_grad


def test_stacked_layers_share_the_risk():
    model, x = nn.Sequential(flipped(), nn.Tanh(), flipped(2, 1)), torch.randn(50, 3)
    records = {"0": model[0].shadow(5000), "2": model[2].shadow(5000)}
    deployed = deploy(model, records, confidence=0.9)
    assert ((deployed(x) - model(x)).abs() <= deployed.error_bound(x)).all()
    assert_close(
        deployed.model[0].errors, deploy(model[0], records["0"], confidence=0.95).model.errors
    )
    with pytest.raises(ValueError, match=r"keys \['0', '2'\]"):
        deploy(model, records["0"])


def test_uncovered_pauli_counts_in_the_bound():
    layer = FlippedLayer(Prepare(lambda qdev: qdev.h(0)), 1, 1, observables=["X"])
    with pytest.warns(UncoveredPauliWarning):
        deployed = deploy(layer, ClassicalShadow([[2], [2]], [[0], [1]]))
    x = torch.tensor([[-3.0]])
    assert deployed.uncovered == ("X",)
    assert (deployed(x).item(), deployed.error_bound(x).item()) == (0, 3)


def test_record_from_other_weights(tmp_path):
    layer = flipped()
    layer.shadow(1000).save(tmp_path / "record.npz")
    record = ClassicalShadow.load(tmp_path / "record.npz")
    nn.init.ones_(layer.weighting.bias)  # the classical half may change
    assert deploy(copy.deepcopy(layer).double(), record)(torch.ones(3)).dtype == torch.float64
    rewired = copy.deepcopy(layer)
    rewired.quantum.circuit.entangler = "cz"
    with torch.no_grad():
        layer.quantum.circuit.weight[0, 0, 0] += 1e-4
    for other in (layer, rewired):
        with pytest.raises(ValueError, match="other weights"):
            deploy(other, record, verify=False)


def test_fingerprint_of_stored_records_never_changes():
    circuit = circuits.HardwareEfficient(2)
    nn.init.constant_(circuit.weight, 0.5)
    assert ClassicalShadow.collect(circuit, 2, 1).fingerprint.startswith("9abbae62560b0607")


def test_foreign_record_is_compared_with_the_circuit():
    layer = flipped()
    record = layer.shadow(5000)
    deploy(layer, ClassicalShadow(record.bases, record.bits))
    inverted = ClassicalShadow(record.bases, 1 - record.bits)
    with pytest.raises(ValueError, match="verify=False"):
        deploy(layer, inverted)
    deploy(layer, inverted, verify=False)
    with pytest.raises(TypeError, match=r"ClassicalShadow\.load"):
        deploy(layer, "record.npz")
    with pytest.raises(ValueError, match="1 wires but the layer has 2"):
        deploy(layer, ClassicalShadow([[0]], [[0]]))


def test_layer_with_shots_or_noise():
    with_shots, x = flipped(shots=10), torch.randn(4, 3)
    assert deploy(with_shots, with_shots.shadow(20_000)).error_bound(x).max() < 1
    noisy = FlippedLayer(
        Prepare(lambda q: q.x(0)), 1, 1, observables=["Z"], noise={"readout": 0.25}
    )
    with pytest.raises(ValueError, match="without noise"):
        deploy(noisy, 100)
    record = ClassicalShadow([[2]] * 4000, [[1], [1], [1], [0]] * 1000)
    assert_close(deploy(noisy, record)(x[:, :1]), noisy(x[:, :1]))


def test_no_circuit_slips_through(tmp_path):
    explicit = QuantumLayer(circuits.AngleEncoding(3), 3)
    with pytest.raises(ValueError, match="0 is a QuantumLayer"):
        deploy(nn.Sequential(explicit, flipped()), 100)
    with pytest.raises(ValueError, match="no FlippedLayer"):
        deploy(nn.Linear(1, 1), 100)
    with pytest.raises(ValueError, match="still runs a circuit"):
        export(flipped(), torch.ones(1, 3), tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


RUN_WITHOUT_QTORCH = """
import sys, torch
sys.modules["qtorch"] = sys.modules["numba"] = None
x = torch.load("x.pt")
models = [torch.export.load(f"{k}.pt2").module() for k in range(2)]
torch.save([[model(x), model(x[:1])] for model in models], "outputs.pt")
"""


def test_exports_run_without_qtorch(tmp_path):
    network = nn.Sequential(flipped(weights=nn.Linear(3, 30)), nn.ReLU(), flipped(2, 2))
    models = (
        deploy(network, 1000),
        FourierSurrogate(QuantumLayer(circuits.Reuploading(3), 3, "bloch")),
    )
    torch.save(x := torch.randn(7, 3), tmp_path / "x.pt")
    for k, model in enumerate(models):
        export(model, x[:1], tmp_path / f"{k}.pt2")
        assert x[0].numpy().tobytes() not in (tmp_path / f"{k}.pt2").read_bytes()
    subprocess.run([sys.executable, "-c", RUN_WITHOUT_QTORCH], cwd=tmp_path, check=True)
    assert_close(torch.load(tmp_path / "outputs.pt"), [[m(x), m(x[:1])] for m in models])
