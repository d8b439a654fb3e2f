"""Circuits one after another."""

import torch
from torch import Tensor, nn

from qtorch.circuits.parts import Device
from qtorch.engine.driver import takes_input


class Chain(nn.ModuleList):
    """Apply circuits in order. Those whose `forward` has a second argument are given x."""

    def __init__(self, *circuits: nn.Module) -> None:
        super().__init__(circuits)

    def __getitem__(self, index: int | slice) -> nn.Module:  # type: ignore[override]
        return Chain(*list(self)[index]) if isinstance(index, slice) else super().__getitem__(index)

    @property
    def takes_input(self) -> bool:
        return any(map(_takes_input, self))

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        for circuit in self:
            if x is not None and _takes_input(circuit):
                circuit(qdev, x)
            else:
                circuit(qdev)


def _takes_input(circuit: nn.Module) -> bool:
    if not torch.compiler.is_dynamo_compiling() or hasattr(circuit, "takes_input"):
        return takes_input(circuit)
    from qtorch.engine.compiled import static

    return static.method_takes_input(type(circuit).forward)
