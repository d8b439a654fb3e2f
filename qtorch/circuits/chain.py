"""Circuits one after another."""

from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.engine import takes_input
from qtorch.functions import Circuit, as_circuit


class Chain(nn.ModuleList):
    """A circuit that applies other circuits in order. It is as wide as the widest of them.

    Args:
        *circuits: modules or functions. Those that have a second argument are given x.
    """

    def __init__(self, *circuits: Circuit) -> None:
        super().__init__([as_circuit(circuit) for circuit in circuits])

    def __getitem__(self, index: int | slice) -> nn.Module:  # type: ignore[override]
        return Chain(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    @property
    def takes_input(self) -> bool:
        return any(map(takes_input, self))

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        for circuit in self:
            if x is not None and takes_input(circuit):
                circuit(qdev, x)
            else:
                circuit(qdev)
