"""Qiskit's conditions and classical expressions as formulas on numbered bits."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

from qiskit.circuit import Clbit
from qiskit.circuit.classical import expr

from qtorch.circuits.instructions import Formula

Bits = Mapping[Clbit, int]
_BITWISE = {"BIT_AND": "and", "BIT_OR": "or", "BIT_XOR": "xor"}
_BITWISE |= {"LOGIC_AND": "and", "LOGIC_OR": "or"}
_OPPOSITES = {"NOT_EQUAL": "EQUAL", "GREATER_EQUAL": "LESS", "LESS_EQUAL": "GREATER"}


def condition(given: Any, bits: Bits) -> Formula:
    """Of an expression, or of a pair of a bit or register and the value that it must have."""
    if isinstance(given, tuple):
        return equals(given[0], given[1], bits)
    return "or", False, *digits(given, bits)


def equals(target: Any, value: int, bits: Bits) -> Formula:
    return _compare("EQUAL", digits(expr.lift(target), bits), _digits_of(int(value)))


def digits(node: Any, bits: Bits) -> list[Formula]:
    """The bits of the expression's value, from the least significant one."""
    if isinstance(node, expr.Var) and not node.standalone:
        own = [node.var] if isinstance(node.var, Clbit) else node.var
        return [("bit", bits[bit]) for bit in own]
    if isinstance(node, expr.Value) and isinstance(node.value, int):
        return _resized(_digits_of(node.value), node)
    if isinstance(node, expr.Cast):
        return _resized(digits(node.operand, bits), node)
    if isinstance(node, expr.Index) and isinstance(node.index, expr.Value):
        return [digits(node.target, bits)[node.index.value]]
    if isinstance(node, expr.Unary) and node.op.name in ("BIT_NOT", "LOGIC_NOT"):
        return [("not", digit) for digit in digits(node.operand, bits)]
    if isinstance(node, expr.Binary):
        name, left, right = node.op.name, digits(node.left, bits), digits(node.right, bits)
        if name in _BITWISE:
            return [(_BITWISE[name], *pair) for pair in zip_longest(left, right, fillvalue=False)]
        if name in _OPPOSITES:
            return [("not", _compare(_OPPOSITES[name], left, right))]
        if name in _OPPOSITES.values():
            return [_compare(name, left, right)]
    raise ValueError(
        f"the classical expression {node} is not supported; it may hold bits, registers and "
        "integers, joined by logic and comparisons"
    )


def _digits_of(value: int) -> list[Formula]:
    return [bool(value >> place & 1) for place in range(value.bit_length())]


def _resized(own: list[Formula], node: Any) -> list[Formula]:
    """As a value of the node's type: a truth value, or an integer of its width."""
    width = getattr(node.type, "width", None)
    return [("or", False, *own)] if width is None else (own + [False] * width)[:width]


def _compare(name: str, left: list[Formula], right: list[Formula]) -> Formula:
    """EQUAL, LESS or GREATER."""
    pairs = list(zip_longest(left, right, fillvalue=False))
    same = [("xor", ("not", a), b) for a, b in pairs]
    if name == "EQUAL":
        return "and", True, *same
    less: Formula = False
    for (a, b), is_same in zip(pairs, same, strict=True):
        is_less = ("and", ("not", a), b) if name == "LESS" else ("and", a, ("not", b))
        less = "or", is_less, ("and", is_same, less)
    return less
