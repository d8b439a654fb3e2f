"""The outcomes of mid-circuit measurements, as a circuit's code holds them."""

from __future__ import annotations

from typing import Any, NoReturn

from qtorch.engine.compile.events import AND, NOT, OR, XOR, ZERO


class Bit:
    """What `qdev.measure` returns. It combines with bits and booleans by ~, &, |, ^, == and !=.

    It has no value while the circuit's code runs, since one call covers every outcome.
    """

    def __init__(self, name: str, operands: tuple[Bit, ...] = ()) -> None:
        self.name = name  # of the event that assigns it
        self.operands = operands
        self.number = 0  # on the tape that last used it

    def __invert__(self) -> Bit:
        return Bit(NOT, (self,))

    def __and__(self, other: Bit | int) -> Bit:
        return Bit(AND, (self, as_bit("&", other)))

    def __or__(self, other: Bit | int) -> Bit:
        return Bit(OR, (self, as_bit("|", other)))

    def __xor__(self, other: Bit | int) -> Bit:
        return Bit(XOR, (self, as_bit("^", other)))

    def __eq__(self, other: Any) -> Bit:  # type: ignore[override]
        return Bit(NOT, (Bit(XOR, (self, as_bit("==", other))),))

    def __ne__(self, other: Any) -> Bit:  # type: ignore[override]
        return Bit(XOR, (self, as_bit("!=", other)))

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__
    __hash__ = object.__hash__

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "a measured bit has no value that Python's if, and, or, not or while could read, since "
            "one call covers both outcomes; write `with qdev.when(bit):`, and combine bits with "
            "~, &, | and ^"
        )

    def __repr__(self) -> str:
        return f"Bit({self.name})"


def as_bit(user: str, value: Any) -> Bit:
    """The bit itself, or a constant one for 0, 1, False or True."""
    if isinstance(value, Bit):
        return value
    if not isinstance(value, int) or value not in (0, 1):
        raise TypeError(
            f"{user} takes a bit from qdev.measure, or True or False, got {type(value).__name__}"
            f"{f' {value}' if isinstance(value, int) else ''}"
        )
    return Bit(NOT, (Bit(ZERO),)) if value else Bit(ZERO)
