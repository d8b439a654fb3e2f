"""Observables in the forms that users have, against the libraries that they come from."""

import numpy as np
import pennylane as qml
import pytest
import torch
from qiskit.quantum_info import (
    Operator,
    Pauli,
    SparseObservable,
    SparsePauliOp,
    Statevector,
    random_hermitian,
)
from torch import nn
from torch.testing import assert_close

from qtorch import (
    ClassicalShadow,
    FlippedLayer,
    Hermitian,
    QuantumBoltzmannMachine,
    QuantumLayer,
    circuits,
)
from qtorch.boltzmann import GibbsState, Measured
from qtorch.shadows import ExactFlip, derandomised_bases, snapshots_needed

MATRIX = random_hermitian(4, seed=1).data
QISKIT = [
    SparsePauliOp(["IXZ", "YYI", "III", "IXZ"], [0.5, -1.25 + 1j * 1e-17, 2, 0.25]),
    SparsePauliOp(["IXZ", "IXZ"], [1 + 1j, 1 - 1j]),
    Pauli("-XIY"),
    SparseObservable.from_list([("+0Z", 0.5), ("rII", 2.0)]),
    random_hermitian(8, seed=2),
]
PENNYLANE = [
    qml.Y(2),
    qml.X(2) @ qml.Y(0) - 0.5 * qml.Z(1) + 2 * qml.I(),
    qml.Hamiltonian(torch.tensor([0.5, 2.0]), [qml.Z(0) @ qml.X(1), qml.Hadamard(2)]),
    qml.Hermitian(MATRIX, [2, 0]),
    qml.Hamiltonian([0.5, 2.0], [qml.Hermitian(MATRIX, [1, 0]) @ qml.X(2), qml.Z(1)]),
    qml.Projector([1, 0], [2, 1]),
    qml.pauli.PauliWord({1: "X", 0: "Y"}),
    0.5 * qml.pauli.PauliWord({1: "X"}) + qml.pauli.PauliWord({2: "Z"}),
]


def ansatz():
    torch.manual_seed(0)
    circuit = circuits.HardwareEfficient(3, 3).double()
    for weight in circuit.parameters():
        nn.init.uniform_(weight, -3, 3)
    return circuit


def read(measure):
    return QuantumLayer(ansatz(), 3, measure)().detach()


@pytest.mark.parametrize("observable", QISKIT, ids=lambda o: type(o).__name__)
def test_qiskits_qubit_k_is_wire_k(observable):
    state = Statevector(read("state").numpy()).reverse_qargs()
    is_sparse = isinstance(observable, SparseObservable)
    operator = SparsePauliOp.from_sparse_observable(observable) if is_sparse else observable
    expected = state.expectation_value(Operator(operator)).real
    assert read(observable).tolist() == pytest.approx([expected])
    assert read(["Z0", observable])[1] == pytest.approx(expected)


@pytest.mark.parametrize("observable", PENNYLANE, ids=lambda o: type(o).__name__)
def test_pennylane_operator(observable):
    state = read("state").numpy()
    matrix = np.asarray(qml.matrix(observable, wire_order=range(3)))
    assert read(observable).tolist() == pytest.approx([(state.conj() @ matrix @ state).real])


def test_sparse_strings_and_matrices():
    sparse = ["z2 X0", "Y1X2", {"Z0": 0.5 + 0j, "I": 2, "X1 I2": torch.tensor(0.25)}]
    assert_close(read(sparse), read(["XIZ", "IYX", {"ZII": 0.5, "III": 2, "IXI": 0.25}]))
    assert_close(read(Hermitian(MATRIX, [2, 0])), read(qml.Hermitian(MATRIX, [2, 0])))
    assert_close(read(np.kron(MATRIX, np.eye(2))), read(qml.Hermitian(MATRIX, [0, 1])))


def test_sparse_strings_on_a_thousand_wires():
    class Turns(nn.Module):
        def forward(self, qdev):
            qdev.ry(3, 0.4)
            qdev.cnot([3, 999])

    found = QuantumLayer(Turns(), 1000, ["X3 X999", {"Z999": 2.0, "Z500": 1.0}])()
    assert found.tolist() == pytest.approx([np.sin(0.4), 2 * np.cos(0.4) + 1])


TRAINED = torch.tensor(0.5, requires_grad=True)


@pytest.mark.parametrize(
    ("observable", "message"),
    [
        (SparsePauliOp(["IXZ"], [1j]), "not Hermitian.*Z0 X1"),
        (Pauli("iXYZ"), "not Hermitian"),
        (qml.X(0) @ qml.Y(0), "not Hermitian"),
        (qml.S(0), "Hermitian"),
        (qml.RX(0.3, 0), "Hermitian"),
        (np.triu(np.ones((8, 8))), "Hermitian"),
        ({"Z0": float("nan")}, "finite"),
        ({"Z0": TRAINED}, "requires a gradient"),
        (TRAINED * torch.eye(8), "requires a gradient"),
        (qml.Hamiltonian([0 * TRAINED], [qml.Z(0)]), "requires a gradient"),
        (qml.Hermitian(TRAINED * torch.eye(2), 0), "requires a gradient"),
        (qml.Z("a"), "wire 'a'"),
        (qml.Z(3), "wire 3, but there are 3"),
        ("X0 Z3", "wire 3, but there are 3"),
        (Hermitian(MATRIX, [0, 3]), "wire 3, but there are 3"),
        (Pauli("IIIZ"), "4 qubits"),
        ("X0 Z0", "twice"),
        (MATRIX, r"shape \(8, 8\)"),
        ((MATRIX, [0, 1]), r"Hermitian\(matrix, wires\)"),
    ],
)
def test_refusals(observable, message):
    with pytest.raises(ValueError, match=message):
        read(observable)


def test_shadows_take_every_form():
    record = ClassicalShadow.collect(ansatz(), 3, 300)
    forms = [Pauli("IXZ"), qml.Z(0) @ qml.X(1), "Z0 X1", Hermitian(Pauli("ZX").to_matrix())]
    expected = record.expectations(["ZXI"])
    assert_close(record.expectations(forms), expected.expand(4))
    assert_close(record.expectations(forms[0]), expected)
    assert snapshots_needed(forms[1], 0.1) == snapshots_needed(["ZXI"], 0.1)
    assert derandomised_bases(forms[1:], 5, n_wires=3).shape == (5, 3)
    encoding, x = circuits.AngleEncoding(3), torch.rand(2, 3, dtype=torch.float64)
    flips = [ExactFlip(encoding, ansatz(), 3, observable)(x) for observable in ["ZXI", *forms]]
    assert_close(torch.stack(flips[1:]), flips[0].expand(4, -1, -1))


def test_boltzmann_machines_take_every_form():
    machine = QuantumBoltzmannMachine(["Z0 Z2", qml.X(1), SparsePauliOp(["IIX", "XII"])])
    assert machine.terms == ("ZIZ", "IXI", {"XII": 1.0, "IIX": 1.0})
    hamiltonian = 0.5 * qml.Z(0) @ qml.Z(2) - 0.25 * qml.X(1)
    machine.fit(GibbsState(hamiltonian, beta=2.0))
    assert machine.theta.tolist() == pytest.approx([-1.0, 0.5, 0.0], abs=1e-4)
    energy = -0.5 * np.tanh(1.0) - 0.25 * np.tanh(0.5)
    assert machine.expectations(hamiltonian).tolist() == pytest.approx([energy], abs=1e-4)
    assert Measured({"X1": 0.3}, n_wires=3).expectations(["IXI"]).tolist() == [0.3]


@pytest.mark.parametrize("batch", [1, 2, 8])
def test_many_strings_that_flip_the_same_wires(batch):
    rng = np.random.default_rng(0)
    flips = rng.integers(2, size=(6, 10)).repeat(10, axis=0)
    strings = ["".join(rng.choice(list("XY" if flip else "IZ")) for flip in row) for row in flips]
    circuit, x = circuits.Reuploading(10, 2, 10).double(), torch.rand(batch, 10)
    cotangent = torch.randn(batch, 60, dtype=torch.float64)
    found = []
    for backend in "auto", "torch":
        output = QuantumLayer(circuit, 10, strings, backend)(x)
        found.append([output, *torch.autograd.grad(output, circuit.parameters(), cotangent)])
    assert_close(*found)


def test_a_flipped_layer_takes_one_operator():
    layer = FlippedLayer(ansatz(), 3, 1, observables=qml.Z(0) @ qml.X(1))
    assert layer.observables == [{"Z0 X1": 1.0}]
    assert layer.shadow(20, derandomise=True).matches(["ZXI"]).tolist() == [20]
