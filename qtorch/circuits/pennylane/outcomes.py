"""PennyLane's mid-circuit measurements, and the values that a circuit computes from them."""

import functools
from collections.abc import Callable
from typing import Any

from qtorch.circuits.parts import Device

MAX_MEASUREMENTS = 16  # in one value, whose table has a row for each of their outcomes


def table_of(value: Any) -> list[Any]:
    """A `MeasurementValue` for each outcome, with its first measurement as the highest bit."""
    if len(value.measurements) > MAX_MEASUREMENTS:
        raise ValueError(
            f"a value that joins more than {MAX_MEASUREMENTS} mid-circuit measurements cannot be "
            "carried over from PennyLane"
        )
    return [result for _, result in value.items()]


class Outcomes:
    """The device's bits, by the measurement that gave them."""

    def __init__(self, qdev: Device) -> None:
        self._qdev = qdev
        self._bits: dict[str, Any] = {}

    def measure(self, op: Any, wire: int) -> None:
        bit = self._qdev.measure(wire, reset=op.reset, postselect=op.postselect)
        self._bits[op.hyperparameters["meas_uid"]] = bit

    def where(self, value: Any, holds: Callable[[Any], bool]) -> Any:
        """A bit, or a constant, that is 1 for the outcomes at which this holds of the value."""
        keys = [op.hyperparameters["meas_uid"] for op in value.measurements]
        if not all(key in self._bits for key in keys):
            raise ValueError("a measured value from another call is used; measure it in this one")
        bits = [self._bits[key] for key in keys]

        @functools.cache
        def expand(table: tuple[bool, ...]) -> Any:
            """The table's halves belong to the outcomes 0 and 1 of its first bit."""
            if len(set(table)) == 1:
                return table[0]
            bit, half = bits[1 - len(table).bit_length()], len(table) // 2
            low, high = table[:half], table[half:]
            if low == high:
                return expand(low)
            if all(a != b for a, b in zip(low, high, strict=True)):
                return (~bit if low[0] else bit) if len(set(low)) == 1 else bit ^ expand(low)
            if not any(low) or not any(high):
                return bit & expand(high) if any(high) else ~bit & expand(low)
            return (bit & expand(high)) | (~bit & expand(low))

        return expand(tuple(bool(holds(result)) for result in table_of(value)))
