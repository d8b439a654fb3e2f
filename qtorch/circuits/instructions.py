"""An imported circuit as plain data, and how that is applied to a device. It needs no Qiskit.

An instruction is (name, wires, operands). Those of a named gate are the expressions of its angles.

    qubitunitaryfast, kraus     the matrix, or the list of matrices
    paulirot                    (letters, expression)
    permutation                 the pattern
    controlled                  (values, instructions), with the controls as its wires
    inverted                    instructions
    measure                     the classical bit's number
    store                       (the classical bit's number, formula)
    if                          (formula, instructions, instructions for else)
    output                      (name, formula)
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.circuits.parts import Device

# A number, ("x", k), ("weight", k), or (function, operands...).
Expression = float | tuple[Any, ...]
# True, False, ("bit", k), or ("not" | "and" | "or" | "xor", operands...).
Formula = bool | tuple[Any, ...]
Instruction = tuple[str, list[int], Any]
FUNCTIONS: dict[str, Any] = {
    "Add": lambda *terms: functools.reduce(operator.add, terms),
    "Mul": lambda *factors: functools.reduce(operator.mul, factors),
    "Pow": operator.pow,
    "Abs": torch.abs,
} | {name: getattr(torch, name) for name in "sin cos tan asin acos atan exp log sign".split()}


class Interpreter:
    """One call. A classical bit is False until it is written, and then a bit of the device."""

    def __init__(self, qdev: Device, values: dict[str, Any]) -> None:
        self.qdev = qdev
        self.values = values  # the columns of "x" and the entries of "weight"
        self.bits: dict[int, Any] = {}

    def run(self, instructions: Sequence[Instruction], condition: Any = True) -> None:
        qdev = self.qdev
        for name, wires, operands in instructions:
            if name == "qubitunitaryfast":
                qdev.qubitunitaryfast(wires=wires, params=operands)
            elif name in ("kraus", "permutation"):
                getattr(qdev, name)(wires, operands)
            elif name == "paulirot":
                qdev.paulirot(wires, self._number(operands[1]), operands[0])
            elif name == "controlled":
                with qdev.controlled(wires, operands[0]):
                    self.run(operands[1], condition)
            elif name == "inverted":
                with qdev.inverted():
                    self.run(operands, condition)
            elif name == "measure":
                self._write(operands, qdev.measure(wires), condition)
            elif name == "store":
                self._write(operands[0], _and(self._bit(operands[1]), condition), condition)
            elif name == "if":
                holds = self._bit(operands[0])
                self._run_when(holds, operands[1], condition)
                self._run_when(_not(holds), operands[2], condition)
            elif name == "output":
                qdev.output(operands[0], self._bit(operands[1]))
            else:
                self._apply_gate(name, wires, [self._number(angle) for angle in operands])

    def _apply_gate(self, name: str, wires: list[int], angles: list[Any]) -> None:
        if not angles:
            return getattr(self.qdev, name)(wires=wires)
        params = angles[0] if len(angles) == 1 else _as_row(angles)
        return getattr(self.qdev, name)(wires=wires, params=params)

    def _run_when(self, bit: Any, instructions: Sequence[Instruction], condition: Any) -> None:
        if isinstance(bit, bool):
            self.run(instructions if bit else (), condition)
        elif instructions:
            with self.qdev.when(bit):
                self.run(instructions, _and(condition, bit))

    def _write(self, number: int, value: Any, condition: Any) -> None:
        """`value` is 0 where the condition fails. There the classical bit keeps what it held."""
        self.bits[number] = _or(value, _and(self.bits.get(number, False), _not(condition)))

    def _number(self, expression: Expression) -> Any:
        if not isinstance(expression, tuple):
            return expression
        head, *rest = expression
        if head in self.values:
            return self.values[head][rest[0]]
        return FUNCTIONS[head](*[self._number(operand) for operand in rest])

    def _bit(self, formula: Formula) -> Any:
        if isinstance(formula, bool):
            return formula
        head, *rest = formula
        if head == "bit":
            return self.bits.get(rest[0], False)
        bits = [self._bit(operand) for operand in rest]
        if head == "not":
            return _not(bits[0])
        return functools.reduce(_and if head == "and" else _or if head == "or" else _xor, bits)


def without_final_measurements(
    instructions: Sequence[Instruction],
) -> tuple[list[Instruction], set[int]]:
    """The others, and the classical bits that the final measurements would have written.

    Qiskit's own method for this also removes a measurement whose bit a later condition reads.
    """
    kept: list[Instruction] = []
    dropped, used_wires, used_bits = set[int](), set[int](), set[int]()
    for instruction in reversed(instructions):
        name, wires, operands = instruction
        if name == "measure" and wires[0] not in used_wires and operands not in used_bits:
            dropped.add(operands)
        else:
            kept.append(instruction)
            used_wires.update(wires)
            used_bits.update(bits_in([instruction]))
    return kept[::-1], dropped


def bits_in(instructions: Sequence[Instruction]) -> set[int]:
    """The classical bits that are read or written."""
    found = set()
    for name, _, operands in instructions:
        if name == "measure":
            found.add(operands)
        elif name == "store":
            found |= {operands[0], *_bits_read(operands[1])}
        elif name == "if":
            found |= _bits_read(operands[0]) | bits_in(operands[1]) | bits_in(operands[2])
    return found


def _bits_read(formula: Formula) -> set[int]:
    if isinstance(formula, bool):
        return set()
    return {formula[1]} if formula[0] == "bit" else set().union(*map(_bits_read, formula[1:]))


# These four leave constants out, so that a condition on a wide register stays small.
def _not(bit: Any) -> Any:
    return not bit if isinstance(bit, bool) else ~bit


def _and(a: Any, b: Any) -> Any:
    if isinstance(a, bool):
        return b if a else False
    return _and(b, a) if isinstance(b, bool) else a & b


def _or(a: Any, b: Any) -> Any:
    if isinstance(a, bool):
        return True if a else b
    return _or(b, a) if isinstance(b, bool) else a | b


def _xor(a: Any, b: Any) -> Any:
    if isinstance(a, bool):
        return _not(b) if a else b
    return _xor(b, a) if isinstance(b, bool) else a ^ b


def _as_row(angles: list[Any]) -> Any:
    like = next((angle for angle in angles if isinstance(angle, Tensor)), None)
    if like is None:
        return [angles]
    columns = [torch.as_tensor(a, dtype=like.dtype, device=like.device).reshape(-1) for a in angles]
    return torch.stack(torch.broadcast_tensors(*columns), dim=-1)
