"""Any circuit on chosen wires, inverted, or controlled."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.engine import takes_input
from qtorch.functions import Circuit, as_circuit
from qtorch.support.arguments import declared_wires


class _Modified(nn.Module):
    """It shares the weights of its circuit, and takes an input if that does."""

    def __init__(self, circuit: Circuit) -> None:
        super().__init__()
        self.circuit = as_circuit(circuit)

    @property
    def takes_input(self) -> bool:
        return takes_input(self.circuit)

    def _run(self, qdev: Device, x: Tensor | None) -> Any:
        return self.circuit(qdev) if x is None else self.circuit(qdev, x)


class OnWires(_Modified):
    """A circuit whose wire k is the device's `wires[k]`. It costs nothing.

    Args:
        circuit: a module or a function. It is given a device with `len(wires)` wires.
        wires: distinct wires, in any order.
    """

    def __init__(self, circuit: Circuit, wires: Iterable[int]) -> None:
        super().__init__(circuit)
        self.wires = _as_tuple("wires", wires)
        needed = declared_wires(self.circuit)
        if needed is not None and needed != len(self.wires):
            raise ValueError(f"the circuit has {needed} wires, but got wires={list(self.wires)}")
        self.n_wires = max(self.wires) + 1

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        parts.require_own_device(self, qdev)
        self._run(qdev.on(self.wires), x)

    def extra_repr(self) -> str:
        return f"wires={list(self.wires)}"


class Inverse(_Modified):
    """The circuit's gates in reverse order, each inverted. It costs what the circuit costs.

    Args:
        circuit: a module or a function that only applies gates.
    """

    def __init__(self, circuit: Circuit) -> None:
        super().__init__(circuit)
        self.n_wires = declared_wires(self.circuit)

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        parts.require_own_device(self, qdev)
        with qdev.inverted():
            self._run(qdev, x)


class Controlled(_Modified):
    """A circuit that acts only where other wires have given values, its global phase included.

    Args:
        circuit: a module or a function that only applies gates, none of them on a control.
        controls: the wires that decide.
        values: 0 or 1 for each control; by default all are 1.
    """

    def __init__(
        self, circuit: Circuit, controls: int | Iterable[int], values: Sequence[int] | None = None
    ) -> None:
        super().__init__(circuit)
        self.controls = _as_tuple("controls", controls)
        self.values = values
        width = declared_wires(self.circuit)
        self.n_wires = None if width is None else max(width, max(self.controls) + 1)

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        parts.require_own_device(self, qdev)
        with qdev.controlled(self.controls, self.values):
            self._run(qdev, x)

    def extra_repr(self) -> str:
        return f"controls={list(self.controls)}, values={self.values}"


def _as_tuple(name: str, given: int | Iterable[int]) -> tuple[int, ...]:
    wires = tuple(map(operator.index, given if isinstance(given, Iterable) else [given]))
    if not wires or min(wires) < 0 or len(set(wires)) < len(wires):
        raise ValueError(f"{name} must be distinct integers from 0, got {list(wires)}")
    return wires
