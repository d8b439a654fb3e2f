"""Pauli rotations, controls, permutations and Cliffords, and placed or inverted circuits."""

from itertools import product

import numpy as np
import pytest
import torch
import torchquantum as tq
from qiskit.circuit.library import PermutationGate
from qiskit.quantum_info import Operator, Pauli, random_clifford
from scipy.linalg import expm
from scipy.stats import unitary_group
from torch.testing import assert_close

from qtorch import ClassicalShadow, QuantumLayer, QuantumRNN, circuits
from qtorch.engine.compile.gates import GATES, Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.hardware.shift import shift_rule
from scripts import gate_table
from tests import oracle
from tests.oracle import Script


def unitary_of(circuit, n_wires):
    return QuantumLayer(circuit, n_wires).double().unitary().detach().numpy()


def where(values, matrix):
    """The matrix under controls, which come first."""
    chosen = np.diag(np.arange(1 << len(values)) == int("".join(map(str, values)), 2))
    return np.kron(chosen, matrix) + np.kron(np.eye(len(chosen)) - chosen, np.eye(len(matrix)))


def test_every_pauli_rotation_on_four_wires():
    for pauli in map("".join, product("IXYZ", repeat=4)):
        actual = unitary_of(lambda qdev, p=pauli: qdev.paulirot([3, 2, 1, 0], 0.7, p), 4)
        expected = expm(-0.35j * Pauli(pauli[::-1]).to_matrix())
        np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=pauli)


@pytest.mark.parametrize("pauli", ["XYZ" * 9, "XYZ" * 10, "X" * 30, "YZY", "Z" * 30])
def test_a_pauli_rotation_of_any_length_is_one_block_and_fixed_phases(pauli):
    gate = Gate(f"paulirot:{pauli}", tuple(range(len(pauli))), (Angle(0, 1.0),))
    blocks = Segment(len(pauli), [gate], "probs", False).blocks
    assert sum(any(a.column is not None for _, a in block.rotations) for block in blocks) == 1
    assert sum(bool(block.pair) for block in blocks) <= 1
    assert len(shift_rule(gate.name, 0)) == 2


@pytest.mark.parametrize("values", [[1], [0], [0, 1], [0, 0]])
def test_every_gate_under_controls(values):
    count, angles = len(values), [0.3, 1.1, -2.0, 0.6]
    for name in {definition: name for name, definition in GATES.items()}.values():
        width, own = GATES[name].n_wires or 3, angles[: GATES[name].n_angles]

        def circuit(qdev, name=name, width=width, own=own):
            wires = list(range(count, count + width))
            gate = getattr(qdev, name)
            gate(wires, own or None, inverse=True, controls=range(count), control_values=values)

        expected = where(values, oracle.gate_matrix(name, width, own).conj().T)
        actual = unitary_of(circuit, count + width)
        np.testing.assert_allclose(actual, expected, atol=1e-12, err_msg=name)


def test_permutation_and_clifford_are_qiskits():
    pattern, clifford = [2, 0, 3, 1], random_clifford(4, seed=1)
    for circuit, theirs in [
        (lambda qdev: qdev.permutation([3, 2, 1, 0], pattern), Operator(PermutationGate(pattern))),
        (lambda qdev: qdev.clifford([3, 2, 1, 0], clifford), Operator(clifford.to_matrix())),
    ]:
        np.testing.assert_allclose(unitary_of(circuit, 4), theirs.data, atol=1e-12)
        controlled = circuits.Controlled(circuits.OnWires(circuit, range(1, 5)), 0, [0])
        np.testing.assert_allclose(unitary_of(controlled, 5), where([0], theirs.data), atol=1e-12)


MATRIX = torch.tensor(unitary_group.rvs(2, random_state=0))


def mixed_bag(qdev):
    qdev.h(0)
    tq.functional.cry(qdev, [0, 1], 0.4)
    tq.CNOT()(qdev, wires=[1, 0])
    qdev.qubitunitary(1, MATRIX)
    qdev.paulirot([0, 1], 0.9, "ZX")
    qdev.globalphase([], 0.3)


def test_modifiers_nest_in_any_order():
    plain, swap = unitary_of(mixed_bag, 2), np.eye(4)[[0, 2, 1, 3]]
    expected = where([0, 1], swap @ plain.conj().T @ swap)
    placed = circuits.OnWires(mixed_bag, [3, 2])

    def by_contexts(qdev):
        narrow = qdev.on([3, 2, 1])  # made before the contexts, and still subject to them
        with qdev.controlled(0, 0), narrow.inverted(), narrow.controlled(2):
            mixed_bag(narrow.on([0, 1]))

    for circuit in [
        circuits.Controlled(circuits.Inverse(placed), [0, 1], [0, 1]),
        circuits.Inverse(circuits.Controlled(circuits.Controlled(placed, 1), 0, [0])),
        by_contexts,
    ]:
        np.testing.assert_allclose(unitary_of(circuit, 4), expected, atol=1e-12)


def test_an_inverted_gate_keeps_the_angle_that_it_was_given():
    def circuit(qdev):
        angle = torch.tensor(0.5)
        with qdev.inverted():
            qdev.ry(0, angle)
            angle += 1

    assert_close(QuantumLayer(circuit, 1, ["X"])(), -torch.tensor([0.5]).sin())


def test_amplitudes_are_placed_and_inverted():
    def circuit(qdev, x):
        qdev.x(2)  # which the encoding replaces
        circuits.OnWires(circuits.AmplitudeEncoding(), [2, 0])(qdev, x[:, :4])
        circuits.Inverse(circuits.OnWires(circuits.AmplitudeEncoding(), [2, 0]))(qdev, x[:, 4:])

    x = torch.randn(3, 8, dtype=torch.float64)
    x[0, 0] = x[1, 4] = 0
    fidelity = torch.cosine_similarity(x.requires_grad_()[:, :4], x[:, 4:]).square()
    actual = QuantumLayer(circuit, 3, "probs")(x)[:, 0]
    assert_close(actual, fidelity)
    assert_close(*(torch.autograd.grad(value.sum(), x) for value in (actual, fidelity)))


def structured(qdev, x, weight):
    for wire in range(5):
        qdev.ry(wire, x[:, wire % 2] + wire)
    qdev.paulirot([4, 0, 2, 1], weight[0], "XZIY")
    qdev.paulirot([1, 2, 3], 2 * x[:, 0], "YZY", controls=[0], control_values=[0])
    qdev.doubleexcitation([3, 1, 0, 4], weight[1])
    with qdev.inverted():
        qdev.permutation([0, 1, 2], [1, 2, 0])
        with qdev.controlled([4, 2], [1, 0]):
            qdev.on([3, 0]).u3(1, [weight[2], x[:, 1], weight[0]])
            qdev.globalphase([], weight[3])


@pytest.mark.parametrize("options", [{}, {"gradient": "shift"}, {"compiled": True}])
def test_gradients_match_plain_torch_without_a_trace(options):
    circuit, measure = Script(structured, 4).double(), ["XYZIX", "ZIXII", "IIYIY"]
    reference = QuantumLayer(circuit, 5, measure, "torch", trace=False)
    layer = QuantumLayer(circuit, 5, measure, gradient=options.get("gradient", "adjoint"))
    call = torch.compile(layer, fullgraph=True, backend="eager") if "compiled" in options else layer
    for _ in range(2):
        x = torch.randn(3, 2, dtype=torch.float64, requires_grad=True)
        outputs = call(x), reference(x)
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(y.sin().sum(), (x, circuit.weight)) for y in outputs))
    assert layer.untraced_because is None


def test_a_function_is_a_circuit_and_is_traced_with_what_it_reads():
    weight, scales = torch.nn.Parameter(torch.tensor(0.3)), [1.0]
    chain = circuits.Chain(lambda q, x: q.ry(0, scales[0] * x[:, 0]), lambda q: q.ry(0, weight))
    layer, x = QuantumLayer(circuits.Inverse(chain), 1, ["X"]), torch.rand(2, 1)
    for scales[0] in (1.0, 1.0, 2.0):
        assert_close(layer(x), -(scales[0] * x + weight).sin())
    assert layer.untraced_because is None


def test_the_methods_take_a_function_too():
    assert ClassicalShadow.collect(lambda qdev: qdev.x(1), 2, 5).n_wires == 2
    rnn = QuantumRNN(2, n_wires=1, circuit=lambda qdev, x: qdev.paulirot(0, x[:, 0], "Y"))
    assert rnn(torch.rand(3, 4, 2))[0].std() > 0


def test_torchquantums_simulator_says_what_it_lacks():
    with pytest.raises(AttributeError, match="own device has paulirot"):
        QuantumLayer(lambda qdev: qdev.paulirot(0, 0.1, "X"), 1, backend="torchquantum")()
    with pytest.raises(TypeError, match="Inverse cannot run on TorchQuantum"):
        QuantumLayer(circuits.Inverse(mixed_bag), 2, backend="torchquantum")()


def test_a_changed_clifford_leaves_no_stale_trace():
    clifford = random_clifford(2, seed=0)
    layer = QuantumLayer(lambda qdev: qdev.clifford([1, 0], clifford), 2, "state").double()
    for seed in (0, 0, 0, 1, 1, 1, 2):
        clifford.tableau[:] = random_clifford(2, seed=seed).tableau
        np.testing.assert_allclose(layer(), clifford.to_matrix()[:, 0], atol=1e-12)
    assert layer.untraced_because is None


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (lambda qdev: qdev.paulirot([0, 1], 0.1, "XYZ"), "acts on 3 wire"),
        (lambda qdev: qdev.paulirot([0, 1], 0.1, "XA"), "I, X, Y and Z"),
        (lambda qdev: qdev.paulirot([0, 7], 0.1, "XI"), "got wire 7"),
        (lambda qdev: qdev.permutation([0, 1], [1, 1]), "each of 0 to 1 once"),
        (lambda qdev: qdev.x(0, controls=[0]), "control or a target"),
        (lambda qdev: qdev.x(0, controls=[1], control_values=[2]), "values of 0 or 1"),
        (lambda qdev: qdev.x(0, control_values=[1]), "0 control"),
        (lambda qdev: qdev.on([2, 1]).x(2), "wires are 0 to 1"),
        (lambda qdev: qdev.on([2, 1]).states, "chosen wires cannot read the state"),
        (circuits.Inverse(lambda qdev: qdev.reset(0)), "inverted cannot reset a wire"),
        (circuits.Controlled(lambda qdev: qdev.reset_states(1), 0), "controlled cannot reset"),
    ],
)
def test_bad_input_is_named(circuit, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(circuit, 3)()


def test_the_manuals_table_is_current():
    assert gate_table.PAGE.read_text("utf-8") == gate_table.render(), (
        "run python -m scripts.gate_table"
    )
