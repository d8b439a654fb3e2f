"""Qiskit circuits and OpenQASM files as circuits. Qubit w becomes wire w."""

import functools
import operator
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.circuits import parts

# A number, ("x", k), ("weight", k), or (function, operands...).
Expression = float | tuple[Any, ...]
Instruction = tuple[str, list[int], Any]  # gate, wires, its expressions or its matrix
_FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Pow": operator.pow,
    "Abs": torch.abs,
} | {name: getattr(torch, name) for name in "sin cos tan asin acos atan exp log sign".split()}


class ImportedCircuit(nn.Module):
    """Made by `from_qiskit` and `from_qasm`. It runs without Qiskit.

    `input_names` are x's columns, and `weight_names` the entries of `weight`, which start uniform
    in [-pi, pi).
    """

    def __init__(
        self,
        n_wires: int,
        instructions: Sequence[Instruction],
        input_names: Sequence[str],
        weight_names: Sequence[str],
    ) -> None:
        super().__init__()
        self.n_wires, self.instructions = n_wires, tuple(instructions)
        self.input_names, self.weight_names = tuple(input_names), tuple(weight_names)
        self.n_features = len(input_names)
        self.weight = parts.random_angles(len(weight_names)) if weight_names else None
        self.takes_input = bool(input_names)

    def forward(self, qdev: parts.Device, x: Tensor | None = None) -> None:
        values = {} if self.weight is None else {"weight": self.weight.unbind(-1)}
        if self.input_names:
            values["x"] = parts.check_features(self, x, self.n_features).unbind(-1)
        for name, wires, operands in self.instructions:
            if name != "qubitunitaryfast":
                angles = [_evaluate(expression, values) for expression in operands]
                operands = angles[0] if len(angles) == 1 else _as_row(angles) if angles else None
            getattr(qdev, name)(wires=wires, **({} if operands is None else {"params": operands}))

    def extra_repr(self) -> str:
        return f"{self.n_wires}, inputs={self.n_features}, weights={len(self.weight_names)}"


def _as_row(angles: list[Any]) -> Any:
    like = next((angle for angle in angles if isinstance(angle, Tensor)), None)
    if like is None:
        return [angles]
    columns = [torch.as_tensor(a, dtype=like.dtype, device=like.device).reshape(-1) for a in angles]
    return torch.stack(torch.broadcast_tensors(*columns), dim=-1)


def _evaluate(expression: Expression, values: dict[str, Any]) -> Any:
    if not isinstance(expression, tuple):
        return expression
    head, *rest = expression
    if head in values:
        return values[head][rest[0]]
    return _FUNCTIONS[head](*(_evaluate(operand, values) for operand in rest))


def from_qiskit(circuit: Any, inputs: Sequence[Any] | str | None = None) -> ImportedCircuit:
    """Parameters named in `inputs` are read from x, and all others are trained.

    `inputs` is a list of parameters or names, or the name of a vector; by default the vector "x".
    Barriers and final measurements are dropped.
    """
    from qtorch.engine import qiskits_own_unitary

    # Qiskit sorts vectors by index, but plain names as text, which would put x10 before x2.
    names = sorted((parameter.name for parameter in circuit.parameters), key=_natural)
    if inputs is None or isinstance(inputs, str):
        pattern = rf"_?{re.escape(inputs or 'x')}(\[\d+\]|_?\d*_?)"
        input_names = [name for name in names if re.fullmatch(pattern, name)]
        if inputs and not input_names:
            raise ValueError(f"no parameter belongs to {inputs!r}; the parameters are {names}")
        input_names = _with_gaps(input_names)
    else:
        input_names = [getattr(parameter, "name", parameter) for parameter in inputs]
        if unknown := [p for p in inputs if isinstance(p, str) and p not in names]:
            raise ValueError(f"there is no parameter {unknown[0]!r}; the parameters are {names}")
    weight_names = [name for name in names if name not in input_names]
    leaves = {name: ("x", k) for k, name in enumerate(input_names)}
    leaves |= {name: ("weight", k) for k, name in enumerate(weight_names)}
    unmeasured = circuit.remove_final_measurements(inplace=False)
    with qiskits_own_unitary():
        instructions = list(_instructions(unmeasured, list(range(circuit.num_qubits)), leaves))
    return ImportedCircuit(circuit.num_qubits, instructions, input_names, weight_names)


def _natural(name: str) -> list[Any]:
    return [int(part) if k % 2 else part for k, part in enumerate(re.split(r"(\d+)", name))]


def _with_gaps(names: list[str]) -> list[str]:
    """Element k of a vector is column k, even if the circuit does not use all before it."""
    matches = [re.fullmatch(r"(.*\[|_.*_)(\d+)(\]|_)", name) for name in names]
    if not names or not all(matches):
        return names
    start, last, end = matches[-1].groups()  # type: ignore[union-attr]
    return [f"{start}{k}{end}" for k in range(int(last) + 1)]


def from_qasm(path: str | Path, inputs: Sequence[str] | str | None = None) -> ImportedCircuit:
    """Read OpenQASM 2 or 3 from a file, or from a string that is the program itself.

    A gate that the program defines keeps that definition. `inputs` is as for `from_qiskit`.
    """
    from qtorch.engine import read_qasm

    # Every statement ends in a semicolon. Unlike `Path.is_file`, `isfile` takes any text.
    is_program = isinstance(path, str) and (";" in path or "\n" in path or not path.strip())
    if is_program and not os.path.isfile(path):  # noqa: PTH113
        circuit = read_qasm(str(path).removeprefix("\ufeff"), Path(), "the text")
    else:
        circuit = read_qasm(Path(path).read_text("utf-8-sig"), Path(path).parent, str(path))
    return from_qiskit(circuit, inputs)


def _instructions(circuit: Any, wires: list[int], leaves: dict[str, Any]) -> Iterator[Instruction]:
    from qiskit.circuit import AnnotatedOperation
    from qiskit.transpiler.passes import HighLevelSynthesis

    from qtorch.engine import FROM_QISKIT

    if any(isinstance(item.operation, AnnotatedOperation) for item in circuit.data):
        circuit = HighLevelSynthesis(qubits_initially_zero=False)(circuit)
    if circuit.global_phase != 0:
        yield "globalphase", [], [_expression(circuit.global_phase, leaves)]
    for item in circuit.data:
        operation, name = item.operation, item.operation.name
        own = [wires[circuit.find_bit(qubit).index] for qubit in item.qubits]
        if name in FROM_QISKIT and item.is_standard_gate():
            yield FROM_QISKIT[name], own, [_expression(p, leaves) for p in operation.params]
        elif name == "reset":
            yield "reset", own, []
        elif name == "unitary" and isinstance(next(iter(operation.params), None), np.ndarray):
            yield "qubitunitaryfast", own[::-1], operation.to_matrix()
        elif getattr(operation, "definition", None) is not None and not item.clbits:
            yield from _instructions(operation.definition, own, leaves)
        elif name not in ("barrier", "delay"):
            raise ValueError(
                f"the instruction {name!r} on qubits {own} is not supported; a circuit may hold "
                "gates with a definition, resets, barriers and final measurements"
            )


def _expression(value: Any, leaves: dict[str, Any]) -> Expression:
    if not getattr(value, "parameters", None):
        return float(value)

    def convert(node: Any) -> Expression:
        if node.is_Symbol:
            return leaves[node.name]
        if node.is_number:
            return float(node)
        if type(node).__name__ not in _FUNCTIONS:
            raise ValueError(f"the function {type(node).__name__} in {value} is not supported")
        return (type(node).__name__, *map(convert, node.args))

    return convert(value.sympify())
