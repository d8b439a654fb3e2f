"""A program as a Qiskit circuit: weights are bound, and per-sample angles are parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector, library
from qiskit.quantum_info import Kraus, SparsePauliOp

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import MEASURE, RESET
from qtorch.engine.compile.gates import DenseGate, Gate, lower
from qtorch.engine.compile.operations import Angle, Cnot
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.dynamic.checks import check_channel
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.qiskit.classical import ClassicalBits
from qtorch.engine.simulators.qiskit.names import TO_QISKIT
from qtorch.engine.simulators.statevector import dense
from qtorch.support.paulis import PauliString

_STANDARD = library.get_standard_gate_name_mapping()
_ROTATIONS = library.RXGate, library.RYGate, library.RZGate


def to_circuit(
    program: Program, inputs: Inputs, row: int = 0, name: str = "x"
) -> tuple[QuantumCircuit, list[int]]:
    """The circuit, and the per-sample column of each of its parameters.

    Matrices and an initial state cannot be parameters, so those of `row` are built in.
    Post-selections and the names of bits are left to the caller.
    """
    circuit = QuantumCircuit(program.n_wires)
    vector, shared = ParameterVector(name, inputs.per_sample.shape[1]), inputs.shared.tolist()

    def value(angle: Angle) -> Any:
        if angle.column is None:
            return angle.offset
        base = vector[angle.column] if angle.per_sample else shared[~angle.column]
        return base if (angle.scale, angle.offset) == (1, 0) else angle.scale * base + angle.offset

    def of_row(tensor: Any) -> np.ndarray:
        return tensor[min(row, len(tensor) - 1)].numpy(force=True).astype(complex)

    if inputs.initial is not None:
        state = of_row(inputs.initial)
        if abs(np.linalg.norm(state) - 1) > dense.UNITARITY_TOLERANCE:
            raise ValueError("the initial state does not have length 1, so no circuit prepares it")
        _prepare(circuit, state)
    matrices = iter(inputs.matrices)
    bits = ClassicalBits(circuit, program.steps)

    def append(step: Any) -> None:
        if isinstance(step, DenseGate):
            matrix = dense.full_matrix(step._replace(checked=True), next(matrices))
            left, _, right = np.linalg.svd(of_row(matrix))  # removes float32 rounding
            circuit.append(library.UnitaryGate(left @ right), step.wires[::-1])
        elif isinstance(step, Gate) and step.name in TO_QISKIT:
            gate = _STANDARD[TO_QISKIT[step.name]].base_class(*map(value, step.angles))
            circuit.append(gate.inverse() if step.inverse else gate, step.wires)
        elif isinstance(step, Gate):
            _append_lowered(circuit, step, value)
        elif step.name == MEASURE:
            circuit.measure(step.wires[0], bits.clbits[step.bits[0]])
        elif step.name == RESET:
            circuit.reset(step.wires[0])
        else:
            check_channel(stacked := next(matrices), step.wires)
            left, _, right = np.linalg.svd(of_row(stacked), full_matrices=False)
            channel = Kraus(np.split(left @ right, step.size))
            circuit.append(channel.to_instruction(), step.wires[::-1])

    for condition, steps in _by_condition(program.steps):
        with bits.when(condition):
            for step in steps:
                append(step)
    return circuit, [parameter.index for parameter in circuit.parameters]


def _by_condition(steps: Sequence[Any]) -> list[tuple[int | None, list[Any]]]:
    """Runs of steps that act on wires, each with its condition."""
    runs: list[tuple[int | None, list[Any]]] = [(None, [])]
    for step in steps:
        if isinstance(step, Gate | DenseGate) or step.name in events.MIXING:
            runs[-1][1].append(step)
        elif step.name == events.WHEN:
            runs.append((step.bits[0] if step.bits else None, []))
    return [(condition, own) for condition, own in runs if own]


def _prepare(circuit: QuantumCircuit, state: np.ndarray) -> None:
    """Magnitudes wire by wire, then phases. `StatePreparation` fails beside TorchQuantum."""
    n_wires = state.size.bit_length() - 1
    for wire in range(n_wires):
        zero, one = np.linalg.norm(state.reshape(1 << wire, 2, -1), axis=-1).T
        circuit.append(library.UCRYGate((2 * np.arctan2(one, zero)).tolist()), range(wire, -1, -1))
    circuit.append(library.DiagonalGate(np.exp(1j * np.angle(state))), range(n_wires)[::-1])


def _append_lowered(circuit: QuantumCircuit, gate: Gate, value: Any) -> None:
    for operation in lower(gate):
        if isinstance(operation, Cnot):
            circuit.cx(operation.control, operation.target)
            continue
        wires = [*operation.controls, *([] if operation.target is None else [operation.target])]
        if operation.target is not None:
            base = _ROTATIONS[operation.axis](value(operation.angle))
        elif wires:
            base = library.PhaseGate(value(operation.angle * -0.5))
        else:
            circuit.global_phase += value(operation.angle * -0.5)
            continue
        circuit.append(base.control(len(wires) - 1, annotated=False) if wires[1:] else base, wires)


def to_observables(strings: Sequence[PauliString], n_wires: int) -> list[SparsePauliOp]:
    terms = [("".join(p for _, p in string), [w for w, _ in string], 1) for string in strings]
    return [SparsePauliOp.from_sparse_list([term], n_wires) for term in terms]
