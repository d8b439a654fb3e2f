"""A Qiskit circuit as the instructions of an `ImportedCircuit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit import circuit as qk
from qiskit.circuit import library
from qiskit.quantum_info import Clifford
from qiskit.synthesis import LieTrotter, SuzukiTrotter
from qiskit.transpiler.passes import HighLevelSynthesis

from qtorch.circuits import qiskit_conditions as conditions
from qtorch.circuits.instructions import FUNCTIONS, Expression, Formula, Instruction
from qtorch.engine import FROM_QISKIT, GATES

MAX_DECOMPOSED_CONTROLS = 2  # with more, a gate's definition is long, and it runs as one gate
Instructions = Iterator[Instruction]


class Reader:
    """`leaves` says for each parameter's name where its value comes from."""

    def __init__(self, leaves: dict[str, Any]) -> None:
        self.leaves = leaves

    def read(self, circuit: QuantumCircuit, wires: list[int], clbits: list[int]) -> Instructions:
        """The circuit's qubits and classical bits have these numbers."""
        bits = dict(zip(circuit.clbits, clbits, strict=True))
        if circuit.global_phase != 0:
            yield "globalphase", [], [self._expression(circuit.global_phase)]
        for item in circuit.data:
            own = [wires[circuit.find_bit(qubit).index] for qubit in item.qubits]
            own_bits = [bits[bit] for bit in item.clbits]
            if isinstance(item.operation, qk.ControlFlowOp):
                yield from self._control_flow(item.operation, own, own_bits, bits)
            elif isinstance(item.operation, qk.Store):
                yield _store(item.operation, bits)
            else:
                yield from self._operation(item.operation, own, own_bits)

    def _operation(self, operation: Any, wires: list[int], clbits: list[int]) -> Instructions:
        name = operation.name
        if _is_named(operation):
            yield FROM_QISKIT[name], wires, [self._expression(p) for p in operation.params]
        elif name == "reset":
            yield "reset", wires, []
        elif isinstance(operation, qk.Measure):
            yield "measure", wires, clbits[0]
        elif name == "unitary" and _has_matrices(operation):
            yield "qubitunitaryfast", wires[::-1], operation.to_matrix()
        elif name == "kraus" and _has_matrices(operation):
            yield "kraus", wires[::-1], np.stack(operation.params)
        elif isinstance(operation, library.PermutationGate):
            yield "permutation", wires, [int(place) for place in operation.pattern]
        elif isinstance(operation, Clifford):
            yield from self.read(operation.to_circuit(), wires, [])
        elif isinstance(operation, qk.AnnotatedOperation):
            yield from self._annotated(operation, wires)
        elif _has_many_controls(operation):
            yield from self._controlled(operation, operation.base_gate, wires)
        elif (rotations := _pauli_rotations(operation)) is not None:
            for letters, places, angle in rotations:
                own = [wires[place] for place in places] or wires[:1]
                yield "paulirot", own, (letters or "I", self._expression(angle))
        elif getattr(operation, "definition", None) is not None:
            yield from self.read(operation.definition, wires, clbits)
        elif name not in ("barrier", "delay"):
            raise ValueError(
                f"the instruction {name!r} on qubits {wires} is not supported; a circuit may hold "
                "gates with a definition, measurements, resets, Kraus channels and barriers"
            )

    def _controlled(self, controls: Any, base: Any, wires: list[int]) -> Instructions:
        count = controls.num_ctrl_qubits
        values = [controls.ctrl_state >> place & 1 for place in range(count)]
        if all(values) and isinstance(base, library.XGate):
            yield "multicnot", wires, []
        else:
            body = tuple(self._operation(base, wires[count:], []))
            yield "controlled", wires[:count], (values, body)

    def _annotated(self, operation: qk.AnnotatedOperation, wires: list[int]) -> Instructions:
        if not operation.modifiers:
            yield from self._operation(operation.base_op, wires, [])
            return
        *others, last = operation.modifiers
        inner = qk.AnnotatedOperation(operation.base_op, others) if others else operation.base_op
        if isinstance(last, qk.ControlModifier):
            yield from self._controlled(last, inner, wires)
        elif isinstance(last, qk.InverseModifier):
            yield "inverted", wires, tuple(self._operation(inner, wires, []))
        else:  # a power
            alone = QuantumCircuit(len(wires))
            alone.append(operation, alone.qubits)
            yield from self.read(HighLevelSynthesis(qubits_initially_zero=False)(alone), wires, [])

    def _control_flow(
        self, operation: Any, wires: list[int], clbits: list[int], bits: conditions.Bits
    ) -> Instructions:
        def body(block: QuantumCircuit) -> tuple[Instruction, ...]:
            return tuple(self.read(block, wires, clbits))

        if isinstance(operation, qk.IfElseOp):
            then, otherwise, *_ = *map(body, operation.blocks), ()
            yield "if", wires, (conditions.condition(operation.condition, bits), then, otherwise)
        elif isinstance(operation, qk.SwitchCaseOp):
            listed: list[Formula] = []
            cases = []
            for values, block in operation.cases_specifier():
                if qk.CASE_DEFAULT in values:
                    formula: Formula = "not", ("or", False, *listed)
                else:
                    formula = "or", *(conditions.equals(operation.target, v, bits) for v in values)
                listed.append(formula)
                cases.append((formula, body(block)))
            chain: tuple[Instruction, ...] = ()
            for formula, own in reversed(cases):  # nested, since a case may write to the target
                chain = (("if", wires, (formula, own, chain)),)
            yield from chain
        elif isinstance(operation, qk.ForLoopOp) and not isinstance(
            operation.params[0], qk.classical.expr.Expr
        ):
            indices, variable, block = operation.params
            for index in indices:
                is_used = variable is not None and variable in block.parameters
                yield from body(block.assign_parameters({variable: index}) if is_used else block)
        elif operation.name == "box":
            yield from body(operation.blocks[0])
        else:
            raise ValueError(
                f"the instruction {operation.name!r} on qubits {wires} is not supported, since a "
                "circuit must have a fixed length; repeat an if_test in its place"
            )

    def _expression(self, value: Any) -> Expression:
        if not getattr(value, "parameters", None):
            return float(value)

        def convert(node: Any) -> Expression:
            if node.is_Symbol:
                return self.leaves[node.name]
            if node.is_number:
                return float(node)
            if type(node).__name__ not in FUNCTIONS:
                raise ValueError(f"the function {type(node).__name__} in {value} is not supported")
            return (type(node).__name__, *map(convert, node.args))

        return convert(value.sympify())


def _store(operation: qk.Store, bits: conditions.Bits) -> Instruction:
    targets = conditions.digits(operation.lvalue, bits)
    if len(targets) != 1:
        raise ValueError("a 'store' into a whole register is not supported; store bit by bit")
    return "store", [], (targets[0][1], conditions.condition(operation.rvalue, bits))  # type: ignore[index]


def _is_named(operation: Any) -> bool:
    """Whether it is one of Qiskit's own gates, and not a namesake, that the gate table has too."""
    return operation.name in FROM_QISKIT and qk.CircuitInstruction(operation).is_standard_gate()


def _has_matrices(operation: Any) -> bool:
    return isinstance(next(iter(operation.params), None), np.ndarray)


def _has_many_controls(operation: Any) -> bool:
    """Whether it is just a named gate with many controls: without ancillas or a further phase."""
    if not isinstance(operation, qk.ControlledGate):
        return False
    base = operation.base_gate
    return (
        operation.num_ctrl_qubits > MAX_DECOMPOSED_CONTROLS
        and operation.num_qubits == operation.num_ctrl_qubits + base.num_qubits
        and base.name in FROM_QISKIT
        and len(operation.params) == GATES[FROM_QISKIT[base.name]].n_angles
        and _is_named(base)
    )


def _pauli_rotations(operation: Any) -> list[tuple[str, list[int], Any]] | None:
    """The steps of a Pauli evolution's own product formula, unless it has another synthesis."""
    if not isinstance(operation, library.PauliEvolutionGate):
        return None
    formula = operation.synthesis
    if type(formula) not in (LieTrotter, SuzukiTrotter) or formula.settings.get("atomic_evolution"):
        return None
    rotations = formula.expand(operation)
    return None if any(letters.strip("XYZ") for letters, *_ in rotations) else rotations
