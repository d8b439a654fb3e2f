"""Measurements, conditions and Qiskit's structured gates, on the way in and on the way out."""

import pickle

import numpy as np
import pytest
import torch
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, qasm2
from qiskit.circuit import Parameter, library
from qiskit.circuit.classical import expr
from qiskit.quantum_info import Kraus, Operator, SparsePauliOp, random_clifford
from qiskit.synthesis import SuzukiTrotter
from qiskit_aer import AerSimulator
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from tests.dynamic import histories
from tests.oracle import Script

SHOTS = 4000

CORRECTION = """
OPENQASM 2.0;
include "qelib1.inc";
qreg q[3]; qreg a[2]; creg c[3]; creg syn[2];
ry(0.9) q[0]; cx q[0], q[1]; cx q[0], q[2];
rx(1.1) q[2];
cx q[0], a[0]; cx q[1], a[0]; cx q[1], a[1]; cx q[2], a[1];
measure a -> syn;
if(syn==1) x q[0];
if(syn==3) x q[1];
if(syn==2) x q[2];
measure q -> c;
"""


def on_aer(circuit):
    """Probabilities averaged over shots, with qubit 0 as the most significant bit."""
    circuit = circuit.copy()
    circuit.save_probabilities(circuit.qubits[::-1])
    result = AerSimulator(max_parallel_threads=1).run(circuit, shots=SHOTS, seed_simulator=0)
    return torch.tensor(result.result().data()["probabilities"])


def probs(circuit):
    return QuantumLayer(circuit, measure="probs").double()()


def test_qasm_2_corrects_an_error_by_its_syndrome():
    circuit = pickle.loads(pickle.dumps(circuits.from_qasm(CORRECTION)))
    layer = QuantumLayer(circuit, measure=["XXXII", "IIZII", "bit:syn[0]", "bit:syn[1]"]).double()
    expected = torch.tensor([np.sin(0.9), np.cos(0.9), 0, np.sin(0.55) ** 2])
    assert_close(layer(), expected)
    assert layer.untraced_because is None
    with pytest.raises(ValueError, match=r"asks for the bit 'c\[0\]'"):
        QuantumLayer(circuit, measure=["bit:c[0]"])()
    whole = circuits.from_qasm(CORRECTION, final_measurements=True)
    layer = QuantumLayer(whole, measure=["XXXII", "bit:c[2]"]).double()
    assert_close(layer(), torch.tensor([0, np.sin(0.45) ** 2]))


def test_control_flow_equals_aer():
    bits = ClassicalRegister(3, "c")
    source = QuantumCircuit(QuantumRegister(3), bits)
    source.ry(1.2, range(3))
    source.measure([0, 1], [0, 1])
    with source.if_test((bits[0], 1)) as otherwise:
        source.h(1)
        source.measure(1, 0)  # the else branch must not see this
    with otherwise:
        source.measure(2, 1)
        source.x(0)
    with source.for_loop(range(1, 3)) as turn:
        source.ry(0.4 * turn, 2)
    source.measure(2, 2)
    with source.switch(bits) as case:
        with case(1, 4):
            source.reset(2)
            source.measure(0, 1)
        with case(3):
            source.x(1)
        with case(case.DEFAULT):
            source.ry(0.8, 0)
    with source.if_test(expr.logic_or(expr.less(bits, 2), expr.bit_xor(bits[1], bits[2]))):
        source.x(1)
    with source.if_test(expr.greater_equal(expr.bit_and(bits, 6), 4)):
        source.ry(1.0, 0)
    assert_close(probs(circuits.from_qiskit(source)), on_aer(source), atol=0.025, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_export_runs_on_aer_and_comes_back(seed):
    function = histories.random_circuit(seed, 2, 4, ("kraus", "qubitunitary"))
    layer = QuantumLayer(Script(lambda qdev, x, w: function(qdev, w), 4), 2, "probs").double()
    exported = circuits.to_qiskit(layer).circuit
    assert exported.num_qubits == 2
    assert_close(on_aer(exported), layer(), atol=0.03, rtol=0)
    assert_close(probs(circuits.from_qiskit(exported)), layer())


def test_teleportation_through_qasm():
    def teleport(qdev, x, weight):
        qdev.ry(0, x[:, 0])
        qdev.h(1)
        qdev.cnot([1, 2])
        qdev.cnot([0, 1])
        qdev.h(0)
        a, b = qdev.measure(0), qdev.measure(1, reset=True)
        with qdev.when(b):
            qdev.x(2)
        with qdev.when(a):
            qdev.z(2)
        with qdev.when(~a & b):
            qdev.paulirot([0, 1], weight, "XY")

    layer, x = QuantumLayer(Script(teleport), 3, "bloch"), torch.rand(3, 1)
    text = circuits.to_qasm(layer, x)
    assert "m[1] = measure q[1];" in text
    assert "if (m[0])" in text
    assert_close(QuantumLayer(circuits.from_qasm(text), 3, "bloch")(x), layer(x))
    assert "If" in circuits.draw(layer, x)


def test_what_qiskit_cannot_say_is_refused():
    def selected(qdev, x, weight):
        qdev.h(0)
        qdev.measure(0, postselect=1)

    with pytest.raises(ValueError, match="no post-selection"):
        circuits.to_qiskit(QuantumLayer(Script(selected), 1))
    named = Script(lambda qdev, *_: qdev.output("a", qdev.measure(0)))
    with pytest.raises(ValueError, match="mean of a bit"):
        circuits.to_qiskit(QuantumLayer(named, 1, ["bit:a"]))
    with pytest.raises(ValueError, match="no Kraus channel"):
        circuits.to_qasm(QuantumLayer(Script(lambda qdev, *_: qdev.kraus(0, histories.RESET)), 1))


def test_a_kraus_instruction_keeps_the_order_of_its_qubits():
    source = QuantumCircuit(2)
    source.x([0, 1])
    source.append(Kraus([np.kron(np.eye(2), k) for k in histories.RESET]), [0, 1])
    assert_close(probs(circuits.from_qiskit(source)), torch.tensor([0.0, 1, 0, 0]).double())


def structured_gates():
    time = Parameter("t")
    hamiltonian = SparsePauliOp(["XYIZ", "IIII", "ZIIX", "IYII"], [0.3, 0.4, -0.7, 0.2])
    inner = QuantumCircuit(2, global_phase=0.3)
    inner.rxx(time, 0, 1)
    inner.s(1)
    return {
        "permutation": library.PermutationGate([2, 0, 3, 1]),
        "clifford": random_clifford(3, seed=1),
        "mcx": library.MCXGate(4),
        "open mcx": library.MCXGate(3, ctrl_state=1),
        "mcp": library.MCPhaseGate(time, 3, ctrl_state=6),
        "mcry": library.RYGate(time).control(4, ctrl_state=5, annotated=True),
        "mcswap": library.SwapGate().control(3, annotated=False),
        "mcu": library.CUGate(0.1, 0.2, 0.3, 0.4).control(2, annotated=False),
        "controlled inverse": inner.to_gate().inverse(annotated=True).control(2, ctrl_state=2),
        "power": library.SGate().power(3, annotated=True),
        "trotter": library.PauliEvolutionGate(hamiltonian, time),
        "suzuki": library.PauliEvolutionGate(hamiltonian, time, synthesis=SuzukiTrotter(2, 3)),
    }


@pytest.mark.parametrize("name", structured_gates())
def test_structured_gates_go_both_ways_with_their_phase(name):
    gate = structured_gates()[name]
    source = QuantumCircuit(5)
    source.append(gate, [3, 0, 4, 1, 2][: gate.num_qubits])
    layer = QuantumLayer(circuits.from_qiskit(source)).double()
    bound = source.assign_parameters([weight.item() for weight in layer.parameters()])
    if isinstance(gate, library.PauliEvolutionGate):  # its own matrix is not Trotterised
        bound = bound.decompose()
    expected = Operator(bound).reverse_qargs().data
    np.testing.assert_allclose(layer.unitary().detach(), expected, atol=1e-12)
    again = Operator(circuits.to_qiskit(layer).circuit).reverse_qargs().data
    np.testing.assert_allclose(again, expected, atol=1e-12)


def test_a_condition_on_a_wide_register_reads_only_measured_bits():
    source = qasm2.loads(
        'OPENQASM 2.0; include "qelib1.inc"; qreg q[60]; creg c[60]; ry(0.7) q[59];'
        f"measure q[59] -> c[59]; if(c==0) x q[0]; if(c=={2**59}) x q[1]; if(c==1) x q[2];"
    )
    z = QuantumLayer(circuits.from_qiskit(source)).double()()
    assert_close(z[:3], torch.tensor([-np.cos(0.7), np.cos(0.7), 1]))
