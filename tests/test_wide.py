"""The choice of a simulator, and how it combines with a layer's other options."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import (
    BornMachine,
    Noise,
    Probabilities,
    ProjectedFeatures,
    QuantumLayer,
    ReducedDensity,
    Samples,
    circuits,
)


class Bricks(nn.Module):
    """RY by x, then CZ on these pairs, then trained RY."""

    def __init__(self, n_wires, pairs, gate="cz"):
        super().__init__()
        self.n_wires, self.pairs, self.gate = n_wires, pairs, gate
        self.weight = nn.Parameter(torch.zeros(n_wires))

    def forward(self, qdev, x):
        for wire in range(self.n_wires):
            qdev.ry(wire, x[:, wire])
        for pair in self.pairs:
            getattr(qdev, self.gate)(pair)
        for wire in range(self.n_wires):
            qdev.ry(wire, self.weight[wire])


def ladder(n_wires):
    """<Z_k> is the product of cos(x_j) for j <= k."""
    return Bricks(n_wires, [[wire, wire + 1] for wire in range(n_wires - 1)], "cnot")


def small(**options):
    return QuantumLayer(circuits.Reuploading(5, 2), **options)


def test_a_hundred_entangled_wires_need_no_option():
    layer, x = QuantumLayer(ladder(100)), 0.2 * torch.randn(3, 100)
    for _ in range(3):  # recorded, then replayed
        assert_close(layer(x), x.cos().cumprod(1))
    assert layer.truncation_error == 0
    found = circuits.summary(layer, x)
    assert (found.simulator, found.size) == ("mps", "bond 2")
    assert "mps (bond 2)" in str(found)


def test_auto_takes_what_suits_the_circuit():
    def chosen(circuit, **options):
        x = torch.zeros(2, circuit.n_wires)
        return circuits.summary(QuantumLayer(circuit, **options), x).simulator

    assert chosen(circuits.Reuploading(16, 6, topology="full")) == "statevector"
    assert chosen(Bricks(60, [[wire, wire + 30] for wire in range(30)])) == "statevector"
    star = Bricks(60, [[0, wire] for wire in range(1, 60)])  # wide cones and bonds, few strings
    assert chosen(star) == "pauli"
    assert chosen(ladder(4), simulator="mps") == chosen(ladder(4), max_bond=1) == "mps"
    assert chosen(ladder(4), max_weight=2) == "pauli"
    x = torch.randn(2, 60)
    assert_close(QuantumLayer(star)(x), x.cos())


def test_when_nothing_fits_the_error_gives_the_costs_and_the_cutoffs():
    layer = QuantumLayer(circuits.StronglyEntangling(60, 8), measure="Z0")
    with pytest.raises(MemoryError, match=r"GiB.*60 wires.*bond 2\*\*.*max_bond.*max_weight"):
        layer()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulator": "tensor"}, "simulator must be one of"),
        ({"max_bond": 0}, "max_bond must be a positive integer"),
        ({"max_weight": 2.5}, "max_weight must be a positive integer"),
        ({"max_bond": 2, "max_weight": 2}, "one of them"),
        ({"max_bond": 2, "simulator": "statevector"}, "max_bond.*'mps'"),
        ({"max_weight": 2, "simulator": "mps"}, "max_weight.*'pauli'"),
        ({"simulator": "mps", "backend": "torchquantum"}, "torchquantum.*'mps'"),
        ({"simulator": "mps", "noise": Noise(0.1)}, "'mps'.*only readout errors"),
        ({"simulator": "pauli", "measure": "probs", "shots": 5}, "'pauli'.*'probs'"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        small(**options)(torch.zeros(5))


@pytest.mark.parametrize("simulator", ["mps", "pauli"])
def test_shifts_and_readout_errors(simulator):
    layer, x = small(noise=Noise(readout=0.1)).double(), torch.randn(2, 5, dtype=torch.float64)
    expected = layer(x), torch.autograd.grad(layer(x).sum(), layer.circuit.weight)
    layer.simulator, layer.gradient = simulator, "shift"
    assert_close((layer(x), torch.autograd.grad(layer(x).sum(), layer.circuit.weight)), expected)


def test_noise_on_a_wide_circuit_is_propagated_exactly():
    x = 0.2 * torch.randn(2, 40)
    wide = QuantumLayer(ladder(40), noise=Noise(0.01))(x)
    assert_close(wide[:, :3], QuantumLayer(ladder(4), noise=Noise(0.01))(x[:, :4])[:, :3])


@pytest.mark.parametrize("simulator", ["auto", "mps", "pauli"])
def test_shots(simulator):
    x = (0.2 * torch.randn(1, 40)).expand(50, -1)
    found = QuantumLayer(ladder(40), simulator=simulator, shots=400)(x)
    exact = x.cos().cumprod(1)
    deviations = (found - exact)[:, 10:] / ((1 - exact[:, 10:] ** 2) / 400).sqrt()
    assert deviations.std().item() == pytest.approx(1, abs=0.1)
    assert deviations.mean().abs() < 0.1


def test_samples_of_a_hundred_wires():
    x = torch.zeros(2, 100)
    x[:, 0] = torch.tensor([torch.pi / 2, torch.pi / 3])
    layer = QuantumLayer(ladder(100), measure="samples", shots=2000)
    assert circuits.summary(layer, x).simulator == "mps"
    bits = layer(x)
    assert bits.shape == (2, 2000, 100)
    assert (bits == bits[..., :1]).all()
    assert bits.mean((1, 2)).tolist() == pytest.approx([0.5, 0.25], abs=0.04)
    options = {"shots": 4000, "noise": Noise(readout=0.1), "simulator": "mps"}
    misread = QuantumLayer(ladder(100), measure=Samples([99, 3]), **options)(x)
    assert (misread[..., 0] != misread[..., 1]).float().mean() == pytest.approx(0.18, abs=0.02)


def test_samples_compile():
    layer = QuantumLayer(ladder(3), measure="samples", shots=4, simulator="mps")
    bits = torch.compile(layer, fullgraph=True, backend="aot_eager")(torch.pi * torch.eye(3))
    assert_close(bits, torch.ones(3, 3).triu()[:, None].expand(3, 4, 3))


def test_samples_follow_the_state_vector():
    circuit, x = circuits.Reuploading(4, 3), torch.randn(4)
    bits = QuantumLayer(circuit, measure="samples", shots=20_000, simulator="mps")(x)
    counts = (bits @ torch.tensor([8.0, 4, 2, 1])).long().bincount(minlength=16)
    assert_close(counts / 20_000, QuantumLayer(circuit, measure="probs")(x), atol=0.015, rtol=0)


@pytest.mark.parametrize("cutoff", [{"max_bond": 2}, {"max_weight": 2}], ids=str)
def test_the_error_is_that_of_each_layers_own_last_call(cutoff):
    layer, x = small(**cutoff), torch.randn(3, 5)
    layer(x)
    error = layer.truncation_error
    assert 0 < error < 1
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        torch.compile(other, fullgraph=True, backend="eager")(x)
        assert other.truncation_error == pytest.approx(error)
        other(0 * x)
    assert layer.truncation_error == error
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)), file)
    assert_close(torch.export.load(file).module()(x), layer(x))


@pytest.mark.parametrize(
    ("option", "cutoffs"), [("max_bond", [1, 2, 4]), ("max_weight", [1, 3, 5])]
)
def test_convergence(option, cutoffs):
    layer, x = small(**{option: 1}), torch.randn(3, 5)
    found = circuits.convergence(layer, x, cutoffs)
    assert_close(found.outputs[-1], QuantumLayer(layer.circuit)(x))
    assert found.differences[0] > 0.01
    assert found.truncation_errors[0] > found.truncation_errors[1] > found.truncation_errors[2] == 0
    assert option in str(found)
    assert (getattr(layer, option), layer.truncation_error) == (1, None)
    with pytest.raises(ValueError, match="it is exact"):
        circuits.convergence(small(), x)


def test_propagation_refuses_samples_by_their_name():
    with pytest.raises(ValueError, match=r"'pauli'.*'samples'"):
        QuantumLayer(ladder(12), measure="samples", shots=5, simulator="pauli")(torch.zeros(12))


def test_a_born_machine_refuses_cutoffs():
    with pytest.raises(ValueError, match="BornMachine takes no max_bond"):
        BornMachine(circuits.HardwareEfficient(3), max_bond=2)


def test_a_lone_sample_of_sixteen_wires_stays_on_the_state_vector():
    layer = QuantumLayer(circuits.HardwareEfficient(16, 2, topology="chain"))
    assert circuits.summary(layer).simulator == "statevector"


def test_the_search_for_a_propagation_keeps_to_the_budget():
    star = Bricks(59, [[0, wire] for wire in range(1, 59)])
    with pytest.raises(MemoryError, match="no exact simulator"):
        QuantumLayer(star, memory_budget=1000)(torch.zeros(2, 59))


@pytest.mark.parametrize("simulator", ["mps", "pauli"])
def test_an_output_that_no_angle_reaches_has_a_gradient_of_zero(simulator):
    layer = small(measure=["IIIII"], simulator=simulator)
    layer(torch.randn(2, 5)).sum().backward()
    assert not layer.circuit.weight.grad.any()


@pytest.mark.parametrize("cutoff", [{"max_bond": 2}, {"max_weight": 2}], ids=str)
def test_the_error_of_a_transform_covers_all_rows(cutoff):
    features = ProjectedFeatures(circuits.Reuploading(4, 2, topology="chain"), **cutoff)
    x = torch.randn(600, 4)
    x[256:] = x[0]
    features(x[256:])
    of_the_last_steps = features.truncation_error
    features(x)
    expected = features.truncation_error
    features.transform(x)
    assert features.truncation_error == pytest.approx(expected)
    assert expected > of_the_last_steps


@pytest.mark.parametrize("simulator", ["mps", "pauli"])
def test_a_narrow_circuit_gives_the_marginals_that_a_wide_one_does(simulator):
    layer, x = small(measure=Probabilities([4, 0, 1, 2, 3])), torch.randn(2, 5)
    expected = layer(x)
    layer.simulator = simulator
    assert_close(layer(x), expected)


@pytest.mark.parametrize("measure", [Samples(range(20)), Samples([98, 99]), ReducedDensity([99])])
def test_the_summary_prices_what_a_call_reads(measure):
    layer = QuantumLayer(ladder(100), measure=measure, shots=5)
    assert circuits.summary(layer, torch.zeros(2, 100)).simulator != "statevector"
