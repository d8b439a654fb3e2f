"""A trained layer as a Qiskit circuit or as OpenQASM 3. Wire w becomes qubit w."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.circuits.pennylane.layer import PennyLaneLayer, as_quantum_layer
from qtorch.engine import Event, Program
from qtorch.layer import QuantumLayer

_QASM_GATES = "x y z h s sdg t tdg sx rx ry rz p u cx cy cz ch swap crx cry crz cp cu ccx cswap"


class Exported(NamedTuple):
    """As it is, a publication for a Qiskit V2 estimator, whose result is (batch, outputs)."""

    circuit: Any  # a QuantumCircuit with the weights bound
    observables: list[Any]  # a SparsePauliOp per output; none for "probs" and "state"
    parameter_values: np.ndarray  # (batch, 1, parameters), for the given x


def to_qiskit(layer: QuantumLayer | PennyLaneLayer, x: Tensor | None = None) -> Exported:
    """Export a layer as a Qiskit circuit with its weights bound, and without its noise and shots.

    Wire w becomes qubit w. If every angle that depends on x is `a * x[:, k] + b` with plain numbers
    a and b, the parameter `x[k]` is feature k. Otherwise the parameters `angle[k]` are what the
    circuit computes from x. Mid-circuit measurement k goes to bit k of the register "m", and `when`
    becomes `if_test`.

    Args:
        layer: a `QuantumLayer`, or a layer from `from_pennylane`.
        x: an input `(..., d)`, if the circuit takes one.

    Returns:
        A named tuple of the `circuit`, its `observables` with one for each output, and the
        `parameter_values` `(batch, 1, parameters)` for x. A Qiskit V2 estimator takes it as it is.
    """
    from qtorch.engine import to_observables

    layer = as_quantum_layer(layer, x)
    program, circuit, values = circuit_of(layer, x)
    if any(isinstance(step, Event) and step.name == "postselect" for step in program.steps):
        raise ValueError(
            "Qiskit has no post-selection; export the circuit without it, and filter the shots by "
            "the register 'm'"
        )
    if program.reads_bits:
        raise ValueError(
            "the mean of a bit is no observable; export the layer with another measure=, and "
            "read the bit from the register 'm'"
        )
    observables = []
    if not isinstance(program.readout, str):
        strings = to_observables(program.readout, program.n_wires)
        weights = layer.combine(torch.eye(len(strings), dtype=torch.float64)).flatten(1).T.tolist()
        for row in weights:
            terms = [weight * string for weight, string in zip(row, strings, strict=True) if weight]
            observables.append(sum(terms[1:], terms[0]) if terms else 0 * strings[0])
    return Exported(circuit, observables, values)


def circuit_of(layer: QuantumLayer, x: Tensor | None) -> tuple[Program, Any, np.ndarray]:
    """The layer's program, its steps as a Qiskit circuit, and that circuit's parameter values."""
    from qtorch.engine import to_circuit

    rows = None if x is None else x.reshape(-1, x.shape[-1])
    count = 1 if rows is None else len(rows)
    if rows is not None:  # with a single row, an input could not be told from a weight
        dtype = layer.placement(rows)[0] if rows.is_floating_point() else rows.dtype
        rows = rows.to(dtype).repeat(1 if count > 1 else 2, 1)
    program, inputs = layer.resolve(rows)
    if count > 1 and any(t is not None and len(t) > 1 for t in (*inputs.matrices, inputs.initial)):
        raise ValueError("the initial state or a matrix depends on x; export one sample at a time")
    values = inputs.per_sample[: None if rows is None else count]
    # Only a trace that resolved every angle to a feature hands x itself to the kernels.
    is_input = rows is not None and (values.data_ptr(), values.stride()) == (
        rows.data_ptr(),
        rows.stride(),
    )
    circuit, columns = to_circuit(program, inputs, name="x" if is_input else "angle")
    values = values.expand(max(count, len(values)), -1)
    return program, circuit, values.numpy(force=True).astype(float)[:, None, columns]


def to_qasm(layer: QuantumLayer | PennyLaneLayer, x: Tensor | None = None) -> str:
    """Export a layer as the text of an OpenQASM 3 program on standard gates, up to a global phase.

    The circuit is that of `to_qiskit`. Its parameters are `input` variables, and closing comments
    list the observables.

    Args:
        layer: a `QuantumLayer`, or a layer from `from_pennylane`.
        x: an input `(..., d)`, if the circuit takes one.
    """
    exported = to_qiskit(layer, x)
    from qiskit import qasm3, transpile

    if "kraus" in _names_in(exported.circuit):
        raise ValueError("OpenQASM has no Kraus channel; use to_qiskit, whose circuit Aer can run")
    basis = [*_QASM_GATES.split(), "if_else"]
    circuit = transpile(exported.circuit, basis_gates=basis, optimization_level=0)
    lines = [qasm3.dumps(circuit).rstrip()]
    if any(parameter.name.startswith("angle") for parameter in circuit.parameters):
        lines.append("// the inputs are angles computed from the features, not the features")
    for index, observable in enumerate(exported.observables):
        terms = [
            f"{weight.real:+} " + (" ".join(map("{}{}".format, paulis, qubits)) or "I")
            for paulis, qubits, weight in observable.to_sparse_list()
        ]
        lines.append(f"// output {index}: {' '.join(terms)}")
    return "\n".join(lines) + "\n"


def _names_in(circuit: Any) -> set[str]:
    blocks = [block for item in circuit.data for block in getattr(item.operation, "blocks", ())]
    return set(circuit.count_ops()).union(*map(_names_in, blocks))
