"""Variances, marginals, reduced densities and samples, against Qiskit and PennyLane."""

import copy
import pickle

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.quantum_info import (
    DensityMatrix,
    SparsePauliOp,
    partial_trace,
    random_hermitian,
    random_pauli_list,
)
from torch import nn
from torch.testing import assert_close

from qtorch import (
    FourierSurrogate,
    Hermitian,
    Noise,
    Probabilities,
    QuantumLayer,
    ReducedDensity,
    Samples,
    Variance,
    circuits,
)
from qtorch.engine.outputs import measurement
from qtorch.engine.simulators.hardware import groups
from qtorch.engine.simulators.statevector import bases

N = 5
X = torch.linspace(-1, 2, 2 * N, dtype=torch.float64).reshape(2, N)
SUM = SparsePauliOp(random_pauli_list(N, 30, seed=0, phase=False), np.linspace(-1, 2, 30))
MATRIX = random_hermitian(16, seed=1).data


class Ring(nn.Module):
    n_wires = N

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(0.3, 2.5, N, dtype=torch.float64))

    def forward(self, qdev, x):
        for wire in range(N):
            qdev.ry(wire, x[:, wire])
        for wire in range(N):
            qdev.cnot([wire, (wire + 1) % N])
            qdev.rx(wire, self.weight[wire])


def in_pennylane(processes, weight):
    @qml.qnode(qml.device("default.qubit", wires=N))
    def circuit():
        for wire in range(N):
            qml.RY(X[:, wire], wire)
        for wire in range(N):
            qml.CNOT([wire, (wire + 1) % N])
            qml.RX(weight[wire], wire)
        return [qml.apply(process) for process in processes]

    return torch.cat([output.reshape(len(X), -1) for output in circuit()], dim=1)


@pytest.fixture(params=["states", "strings"])
def route(request, monkeypatch):
    monkeypatch.setattr(measurement, "_state_pays", lambda *_: request.param == "states")


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    "processes",
    [
        [qml.var(qml.X(1))],
        [qml.var(qml.Hermitian(SUM.to_matrix(), [4, 3, 2, 1, 0]))],
        [qml.var(qml.X(0) + 2 * qml.Y(0) @ qml.Z(3) + 7)],
        [qml.expval(qml.Hermitian(MATRIX, [3, 0, 4, 1]))],
        [qml.probs([3, 1])],
        [qml.probs([4, 0, 1, 3, 2])],
        [qml.probs()],
        [qml.density_matrix([3, 0])],
        [qml.expval(qml.Y(2)), qml.probs([2, 0]), qml.var(qml.Z(0)), qml.expval(qml.X(1))],
    ],
    ids=lambda processes: "+".join(type(p).__name__ for p in processes),
)
def test_values_and_gradients_are_pennylanes(processes):
    layer = QuantumLayer(Ring(), measure=processes)
    weight = layer.circuit.weight
    expected = in_pennylane(processes, weight)
    cotangent = torch.randn_like(expected)
    for _ in range(2):  # recorded, then replayed
        found = layer(X)
        assert found.shape == (2, *layer.output_shape)
        assert_close(found.flatten(1), expected)
    gradients = [torch.autograd.grad(y, weight, cotangent) for y in (found.flatten(1), expected)]
    assert_close(*gradients)


@pytest.mark.usefixtures("route")
def test_variance_of_a_sum_is_qiskits():
    states = QuantumLayer(Ring(), measure="state")(X).detach().numpy()
    rhos = [DensityMatrix(state).reverse_qargs() for state in states]
    moments = np.real([[rho.expectation_value(h) for h in (SUM, SUM @ SUM)] for rho in rhos])
    layer = QuantumLayer(Ring(), measure=[SUM, Variance(SUM)])
    assert_close(layer(X)[:, 0], torch.tensor(moments[:, 0]))
    assert_close(layer(X)[:, 1], torch.tensor(moments[:, 1] - moments[:, 0] ** 2))
    assert torch.autograd.gradcheck(layer, X.clone().requires_grad_(), fast_mode=True)


def test_a_large_variance_lists_no_products(monkeypatch):
    monkeypatch.setattr("qtorch.engine.outputs.strings.square", None)
    hamiltonian = SparsePauliOp(random_pauli_list(12, 600, seed=0, phase=False))
    circuit = circuits.HardwareEfficient(12, 1).double()
    state = QuantumLayer(circuit, measure="state")().detach().reshape((2,) * 12).numpy().T.ravel()
    image = hamiltonian.to_matrix(sparse=True) @ state
    expected = np.vdot(image, image).real - np.vdot(state, image).real ** 2
    assert QuantumLayer(circuit, measure=Variance(hamiltonian))().item() == pytest.approx(expected)


def test_a_mixed_state_is_read_through_strings():
    class Reset(Ring):
        def forward(self, qdev, x):
            super().forward(qdev, x)
            qdev.reset(0)

    state = QuantumLayer(Ring(), measure="state")(X[0]).detach().numpy()
    rho = DensityMatrix(state).reverse_qargs().reset([0])
    found = QuantumLayer(Reset(), measure=ReducedDensity([4, 2, 1, 0]))(X[0])
    assert_close(found, torch.tensor(partial_trace(rho, [3]).data))
    expected = rho.expectation_value(SUM @ SUM) - rho.expectation_value(SUM) ** 2
    assert QuantumLayer(Reset(), measure=Variance(SUM))(X[0]).item() == pytest.approx(expected.real)


def test_noise_reaches_every_output():
    def read(measure, **options):
        return QuantumLayer(Ring(), measure=measure, noise=Noise(0.05, readout=0.1), **options)(
            X[0]
        )

    probs = read("probs").reshape((2,) * N)
    assert_close(read(Probabilities([1, 0])), probs.sum((2, 3, 4)).T.flatten())
    assert_close(read(ReducedDensity([0, 1])).diagonal().real, probs.sum((2, 3, 4)).flatten())
    assert_close(read(Variance("X2")), 1 - read("X2") ** 2)
    assert_close(read(Samples(4), shots=20_000).mean(), probs[..., 1].sum(), atol=0.02, rtol=0)


def test_a_variance_from_two_shots_is_unbiased():
    observable, x = {"Z0": 1.0, "X1 Z2": -0.5, "X0": 0.7}, X[0].expand(20_000, -1)
    exact = QuantumLayer(Ring(), measure=Variance(observable))(X[0]).item()
    found = QuantumLayer(Ring(), measure=Variance(observable), shots=2)(x).detach()
    assert abs(found.mean() - exact) < 4 * found.std() / len(x) ** 0.5 < 0.04


def test_marginals_from_shots_are_frequencies():
    measure = ["X0 Z1 Z2", Probabilities([0, 1])]
    counts = 7 * QuantumLayer(Ring(), measure=measure, shots=7)(X[0].expand(50, -1))[:, 1:]
    assert_close(counts, counts.round().abs())
    assert_close(counts.sum(1), torch.full_like(counts[:, 0], 7))


@pytest.mark.parametrize("options", [{}, {"simulator": "mps"}, {"gradient": "shift"}])
def test_marginals_of_a_wide_circuit_are_frequencies(options):
    def pairs(qdev, x):
        for wire in range(0, 40, 2):
            qdev.ry(wire, x[:, 0])
            qdev.cnot([wire, wire + 1])

    measure = Probabilities([1, 0, 10, 20, 30, 39])
    x = torch.ones(500, 1, dtype=torch.float64, requires_grad=True)
    found = QuantumLayer(pairs, 40, measure, shots=7, **options)(x)
    counts = 7 * found.detach()
    assert_close(counts, counts.round().abs())
    one = torch.tensor(0.5, dtype=x.dtype).sin() ** 2
    assert_close(found[:, 0].mean(), (1 - one) ** 5, atol=0.04, rtol=0)
    assert_close(found[:, 48].mean(), one * (1 - one) ** 4, atol=0.03, rtol=0)
    (slopes,) = torch.autograd.grad(found[:, 0].sum(), x)
    assert_close(slopes.mean(), -2.5 * (1 - one) ** 4 * x[0, 0].sin(), atol=0.08, rtol=0)


@pytest.mark.parametrize("noise", [None, {"readout": {"1_to_0": 0.2}}])
def test_shots_in_many_bases(noise, monkeypatch):
    monkeypatch.setattr(bases, "CHUNK_AMPLITUDES", 5 * len(X) << 5)
    monkeypatch.setattr(groups, "OUTCOMES_DRAWN_TOGETHER", 7 * len(X) << 5)
    measure = ReducedDensity([4, 0, 2])  # 27 bases
    exact = QuantumLayer(Ring(), measure=measure, noise=noise)(X)
    found = QuantumLayer(Ring(), measure=measure, noise=noise, shots=10**12)(X)
    assert_close(found, exact, atol=1e-5, rtol=0)


@pytest.mark.parametrize("wires", [[3, 1], [0, 1, 2, 3, 4]])
def test_samples_are_independent_draws(wires):
    def draw():
        generator = torch.Generator().manual_seed(0)
        return QuantumLayer(Ring(), measure=Samples(wires), shots=20_000, generator=generator)(X)

    bits = draw()
    assert bits.shape == (2, 20_000, len(wires))
    assert torch.equal(bits, draw())
    outcomes = bits.long() @ 2 ** torch.arange(len(wires)).flip(0)
    expected = in_pennylane([qml.probs(wires)], Ring().weight.detach())
    for half in outcomes.chunk(2, dim=1):
        seen = nn.functional.one_hot(half, 2 ** len(wires)).double().mean(1)
        assert_close(seen, expected, atol=0.02, rtol=0)


def test_a_few_wires_of_a_wide_circuit():
    class Pair(nn.Module):
        def forward(self, qdev):
            qdev.h(7)
            qdev.cnot([7, 900])

    def read(measure, **options):
        return QuantumLayer(Pair(), 1000, measure, **options)()

    bell = torch.tensor([1.0, 0, 0, 1]) / 2**0.5
    assert_close(read(Probabilities([7, 900])), bell**2)
    assert_close(read(ReducedDensity([7, 900])), bell.outer(bell).cfloat())
    assert_close(read(Variance({"Z7": 1.0, "Z900": 1.0})), torch.tensor([4.0]))
    bits = read(Samples([900, 7, 3]), shots=100)
    assert set(map(tuple, bits.tolist())) == {(0, 0, 0), (1, 1, 0)}


def test_measure_cannot_change_behind_the_layers_back():
    given = ["Z0", {"X1": 0.5}, SparsePauliOp("IIIYI", 2.0)]
    layer = QuantumLayer(Ring(), measure=given)
    before = layer(X)
    given[1]["X1"] = 9.0
    given.append("Z1")
    for twin in layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        assert twin.measure == ["Z0", {"X1": 0.5}, {"Y1": 2.0}]
        with pytest.raises(TypeError, match="in place"):
            twin.measure.append("Z1")
        with pytest.raises(TypeError, match="in place"):
            twin.measure[1]["X1"] = 9.0
        twin.measure += ["Z0"]
        assert_close(twin(X)[:, :4], before[:, [0, 1, 2, 0]])


def test_a_layer_as_the_first_release_pickled_it():
    layer = QuantumLayer(Ring(), measure=["ZIIII", {"IXIII": 0.5}])
    state = vars(layer) | {"_measure": ["ZIIII", {"IXIII": 0.5}], "_measurement": None}
    del state["_outputs"]
    opened = QuantumLayer.__new__(QuantumLayer)
    opened.__setstate__(state)
    assert_close(opened(X), layer(X))


@pytest.mark.parametrize(
    ("measure", "message"),
    [
        ("samples", "shots="),
        ("prob", "'probs'"),
        (["Z0", ReducedDensity(0)], "only output"),
        (Probabilities([0, 5]), "wire 5, but there are 5"),
        (Variance({"Z0": 1j}), "not Hermitian"),
        (Variance("bit:ok"), "names a bit"),
        (Variance(Probabilities(0)), "measure must be"),
        (qml.vn_entropy([0]), "no counterpart"),
        (qml.sample(qml.X(0)), "no counterpart"),
    ],
)
def test_refusals(measure, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(Ring(), measure=measure)(X)


def test_what_needs_expectations_refuses_a_variance():
    layer = QuantumLayer(Ring(), measure=["Z0", Variance("Z0")])
    with pytest.raises(ValueError, match="Variance"):
        FourierSurrogate(layer, n_features=N)
    with pytest.raises(ValueError, match="Variance"):
        circuits.to_qiskit(layer, X)


def test_a_matrix_is_exported_as_its_strings():
    layer = QuantumLayer(Ring(), measure=Hermitian(MATRIX, [3, 2, 1, 0]))
    (observable,) = circuits.to_qiskit(layer, X).observables
    assert np.allclose(observable.to_matrix(), np.kron(np.eye(2), MATRIX))


def test_a_bit_beside_other_outputs():
    class Copy(nn.Module):
        def forward(self, qdev):
            qdev.ry(0, 1.0)
            bit = qdev.measure(0)
            qdev.output("ok", bit)
            with qdev.when(bit):
                qdev.x(1)

    found = QuantumLayer(Copy(), 2, ["bit:ok", {"bit:ok": 2.0, "Z1": 1.0}, Variance("Z1")])()
    assert found.tolist() == pytest.approx([np.sin(0.5) ** 2, 1, np.sin(1) ** 2], abs=1e-6)


def test_shots_of_a_string_over_wires_that_never_interact():
    def tilts(qdev):
        for wire in range(60):
            qdev.ry(wire, 0.1)

    layer = QuantumLayer(tilts, 60, ["Z" * 60, "Z0"], shots=10**10).double()
    cosine = torch.tensor(0.1, dtype=torch.float64).cos()
    assert_close(layer(), torch.stack([cosine**60, cosine]), atol=1e-4, rtol=0)
