"""Propagated outputs and gradients, against other simulators and closed forms."""

from functools import reduce
from itertools import product
from math import pi

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import SparsePauliOp
from qiskit_aer import AerSimulator
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine import GATES
from tests import oracle
from tests.oracle import Script

DISTINCT_GATES = list({definition: name for name, definition in GATES.items()}.values())
PAULIS = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}


def values_and_gradients(layer, x):
    x = x.clone().requires_grad_()
    output = layer(x)
    weights = torch.linspace(-1, 2, output.numel(), dtype=x.dtype).view_as(output)
    leaves = [x, *layer.circuit.parameters()]
    return output, *torch.autograd.grad(output, leaves, weights, materialize_grads=True)


def assert_same(circuit, n_wires, measure, x, first, second):
    layers = (QuantumLayer(circuit, n_wires, measure, **own).double() for own in (first, second))
    found, expected = (values_and_gradients(layer, x.double()) for layer in layers)
    assert_close(found, expected, atol=1e-11, rtol=0)


def assert_exact(circuit, n_wires, measure, x, **options):
    assert_same(circuit, n_wires, measure, x, options | {"simulator": "pauli"}, options)


def amid_rotations(apply):
    def circuit(qdev, x, weight):
        for wire in range(5):
            qdev.u3(wire, weight[3 * wire : 3 * wire + 3])
        qdev.cnot([3, 1])
        apply(qdev, x)
        qdev.rxx([0, 3], weight[0])

    return Script(circuit, 15)


def test_every_named_gate_agrees_with_the_state_vector():
    for number, name in enumerate(DISTINCT_GATES):

        def apply(qdev, x, name=name, inverse=number % 2 == 1):
            n_wires, n_angles, *_ = GATES[name]
            angles = {"params": x[:, :n_angles]} if n_angles else {}
            getattr(qdev, name)(wires=[3, 0, 4, 1, 2][: n_wires or 3], inverse=inverse, **angles)

        assert_exact(amid_rotations(apply), 5, "bloch", torch.randn(2, 4))


def test_structured_gates_and_constant_angles_agree_with_the_state_vector():
    def apply(qdev, x):
        qdev.paulirot([4, 0, 2], x[:, 0], "YXZ")
        qdev.ry(1, x[:, 1], controls=[0, 4], control_values=[0, 1])
        qdev.permutation([0, 1, 2], [2, 0, 1])
        for wire, angle in enumerate([pi / 2, pi, -pi / 2, 0.0, 0.3]):
            qdev.crx([wire, (wire + 2) % 5], angle)
            qdev.ry(wire, angle)

    measure = ["IIIII", "ZXIIY", {"ZXIIY": 0.5, "IYYII": -2.0}, "XXXXX"]
    assert_exact(amid_rotations(apply), 5, measure, torch.randn(9, 2))


def test_sixteen_wires_agree_with_the_state_vector():
    circuit = circuits.Reuploading(16, 2, topology="chain")
    assert_exact(
        circuit, 16, ["Z" + "I" * 15, "I" * 15 + "X", "IIXY" + "I" * 12], torch.randn(2, 16)
    )


@pytest.mark.parametrize(
    "noise",
    [
        Noise(0.1, 0.2, readout=0.05),
        Noise(dephasing=0.9),  # a negative factor
        Noise(depolarizing={"cnot": 0.2, "ry": [0.0, 0.1, 1.0, 0.3]}, dephasing=[0.1, 0, 0, 0.5]),
    ],
)
def test_pauli_noise_agrees_with_the_density_matrix(noise):
    assert_exact(circuits.Reuploading(4, 2), 4, "bloch", torch.randn(3, 4), noise=noise)


def test_a_hundred_wires_agree_with_aer():
    angles = torch.randn(3, 100, dtype=torch.float64)
    gates = []
    for number, row in enumerate(angles.tolist()):
        gates += [("ry", [wire], angle) for wire, angle in enumerate(row)]
        gates += [("rxx", [wire, wire + 1], row[wire]) for wire in range(number % 2, 99, 2)]
        gates += [("cz", [wire, wire + 1]) for wire in range(1 - number % 2, 99, 6)]
    theirs = QuantumCircuit(100)
    for name, wires, *angle in gates:
        getattr(theirs, name)(*angle, *wires)
    wires = [0, 31, 50, 99]
    for wire in wires:
        theirs.save_expectation_value(SparsePauliOp("Z"), [wire], label=str(wire))
    # When Aer looks for idle wires in this circuit, it gives one wrong value for all four.
    aer = AerSimulator(method="matrix_product_state", enable_truncation=False)
    data = aer.run(theirs, shots=1).result().data()

    def circuit(qdev):
        for name, *arguments in gates:
            getattr(qdev, name)(*arguments)

    found = QuantumLayer(circuit, 100, simulator="pauli").double()()
    assert found[wires].tolist() == pytest.approx([data[str(wire)] for wire in wires], abs=1e-7)


def truncated_by_matrices(gates, observable, max_weight, depolarizing):
    """The value and the dropped weight, with the operator as a dense matrix on 4 wires."""
    words = ["".join(word) for word in product(PAULIS, repeat=4)]
    basis = np.array([reduce(np.kron, [PAULIS[letter] for letter in word]) for word in words])
    is_heavy = np.array([4 - word.count("I") > max_weight for word in words])
    coefficients, dropped = np.array([word == observable for word in words], float), 0.0
    for name, wires, angles in reversed(gates):
        touched = np.array([sum(word[wire] != "I" for wire in wires) for word in words])
        operator = np.tensordot(coefficients * (1 - depolarizing) ** touched, basis, 1)
        padded = np.kron(oracle.gate_matrix(name, len(wires), angles), np.eye(16 >> len(wires)))
        order = np.argsort([*wires, *(wire for wire in range(4) if wire not in wires)])
        unitary = padded.reshape([2] * 8).transpose(*order, *(order + 4)).reshape(16, 16)
        operator = unitary.conj().T @ operator @ unitary
        coefficients = np.einsum("pij,ji->p", basis, operator).real / 16
        dropped += np.square(coefficients[is_heavy]).sum()
        coefficients[is_heavy] = 0
    return coefficients @ basis[:, 0, 0].real, dropped


@pytest.mark.parametrize(("max_weight", "depolarizing"), [(1, 0), (2, 0), (3, 0), (2, 0.1)])
def test_strings_are_dropped_after_whole_gates(max_weight, depolarizing):
    rng = np.random.default_rng(1)
    names = ["ryy", "cnot", "u3", "swap", "cry", "toffoli", "rzx", "xxplusyy", "iswap", "rxx", "u3"]
    gates = [("u3", [wire], rng.normal(size=3).tolist()) for wire in range(4)]
    for name in names:
        wires = rng.permutation(4)[: GATES[name].n_wires].tolist()
        gates.append((name, wires, rng.normal(size=GATES[name].n_angles).tolist()))

    def circuit(qdev):
        for name, wires, angles in gates:
            params = {"params": torch.tensor([angles], dtype=torch.float64)} if angles else {}
            getattr(qdev, name)(wires=wires, **params)

    for observable in ("ZIII", "IIXI"):
        options = {"max_weight": max_weight, "noise": Noise(depolarizing)}
        layer = QuantumLayer(circuit, 4, [observable], **options).double()
        value, dropped = truncated_by_matrices(gates, observable, max_weight, depolarizing)
        assert layer().item() == pytest.approx(value, abs=1e-12)
        assert layer.truncation_error == pytest.approx(dropped, abs=1e-7)
        assert dropped > 1e-4


def test_the_error_counts_a_dropped_partner_of_a_string_that_is_zero():
    def circuit(qdev, x):
        qdev.h(0)
        qdev.rzz([0, 1], x[:, 0])

    x = torch.tensor([[0.3], [0.8]])
    exact, cut = (QuantumLayer(circuit, 2, ["YI"], simulator="pauli", max_weight=w) for w in (2, 1))
    assert_close(exact(x), x.sin())
    assert not cut(x).any()
    assert exact.truncation_error == 0
    assert cut.truncation_error == pytest.approx(np.sin(0.8) ** 2)


def test_the_error_is_not_hidden_by_a_conserved_sum_of_the_outputs():
    def circuit(qdev, x):
        for wire in range(3):
            qdev.rx(wire, x[:, 0])
        qdev.singleexcitation([0, 1], x[:, 1])

    layer = QuantumLayer(circuit, 3, max_weight=1)
    layer(torch.tensor([[0.4, 1.0]]))
    assert layer.truncation_error == pytest.approx(2 / 3 * np.sin(1) ** 2 / 2)


@pytest.mark.parametrize("max_weight", [2, 4])
def test_gradients_at_multiples_of_a_quarter_turn(max_weight):
    def circuit(qdev, x):
        columns = iter(x.unbind(1))
        for _ in range(2):
            for wire in range(4):
                qdev.ry(wire, next(columns))
            for wire in range(3):
                qdev.rzz([wire, wire + 1], next(columns))

    layer = QuantumLayer(circuit, 4, "bloch", simulator="pauli", max_weight=max_weight)
    quarters = torch.cat([torch.arange(3)[:, None].expand(3, 14), torch.randint(-2, 4, (13, 14))])
    x = quarters.double() * (pi / 2)
    # An output is a sinusoid in each angle, also when it is truncated.
    shifts = torch.eye(14, dtype=torch.float64) * (pi / 2)
    expected = (layer(x[:, None] + shifts) - layer(x[:, None] - shifts)).sum((2, 3)) / 2
    assert expected.abs().max() > 0.5
    for dtype, tolerance in ((torch.float64, 1e-12), (torch.float32, 1e-5)):
        rows = x.to(dtype).requires_grad_()
        (found,) = torch.autograd.grad(layer(rows).sum(), rows)
        assert_close(found.double(), expected.detach(), atol=tolerance, rtol=0)


def test_gradients_through_so_many_quarter_turns_that_values_underflow():
    def star(qdev, x):
        qdev.ry(0, x[:, 0])
        for wire in range(1, 12):
            qdev.rzz([0, wire], x[:, wire])
        qdev.ry(0, x[:, 12])

    x = torch.randn(24, 13)
    for count in range(12):  # of the couplings that are a quarter turn, from either end
        x[count, 1 : 1 + count] = x[12 + count, 12 - count : 12] = pi / 2
    output = QuantumLayer(star, 12, ["Z" + "I" * 11], max_weight=1)(x.requires_grad_())[:, 0]
    first, couplings, last = x.double().split([1, 11, 1], dim=1)
    plane = first.sin() * couplings.cos().prod(1, keepdim=True)
    expected = (first.cos() * last.cos() - plane * last.sin())[:, 0].float()
    assert_close(*((y, *torch.autograd.grad(y.sum(), x)) for y in (output, expected)))


def test_the_plain_twin_agrees_whole_and_in_chunks():
    circuit, x = circuits.Reuploading(5, 2), torch.randn(40, 5)
    options = {"max_weight": 3, "noise": Noise(0.1, 0.05)}
    for budget in (None, 200_000):
        plain = options | {"backend": "torch", "memory_budget": budget}
        assert_same(circuit, 5, "z", x, options, plain)
