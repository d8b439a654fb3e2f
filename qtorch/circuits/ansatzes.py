"""Trainable circuits that take no input. Weights start uniform in [-pi, pi).

A `weight` swapped in by `torch.func.functional_call` may have one leading batch axis.
"""

from torch import nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.support.checks import check_choice, check_positive


class HardwareEfficient(nn.Module):
    """`depth` times: rotations about `axes` on every wire, then `entangler` gates.

    `weight` is (depth, n_wires, len(axes)). `topology` is "ring", "chain", "full" or "none".
    """

    def __init__(
        self,
        n_wires: int,
        depth: int = 1,
        *,
        axes: str = "yz",
        topology: str = "ring",
        entangler: str = "cnot",
    ) -> None:
        super().__init__()
        check_positive(n_wires=n_wires, depth=depth)
        parts.check_axes(axes)
        check_choice("topology", topology, parts.TOPOLOGIES)
        check_choice("entangler", entangler, ("cnot", "cz"))
        self.n_wires, self.depth = n_wires, depth
        self.axes, self.topology, self.entangler = axes, topology, entangler
        self.weight = parts.random_angles(depth, n_wires, len(axes))

    def forward(self, qdev: Device) -> None:
        for angles in self.weight.unbind(-3):
            parts.rotate(qdev, self.axes, angles)
            parts.entangle(qdev, self.n_wires, self.topology, self.entangler)

    def extra_repr(self) -> str:
        return f"{self.n_wires}, depth={self.depth}, axes={self.axes!r}, topology={self.topology!r}"


class MeanField(HardwareEfficient):
    """Rotations without entanglers. Expectations cost time linear in the number of wires."""

    def __init__(self, n_wires: int, depth: int = 1, *, axes: str = "yz") -> None:
        super().__init__(n_wires, depth, axes=axes, topology="none")


class StronglyEntangling(nn.Module):
    """`depth` times: RZ RY RZ on every wire, then a CNOT from each wire i to i + r (mod n_wires).

    The range r of layer l is 1 + l mod (n_wires - 1). `weight` is (depth, n_wires, 3).
    """

    def __init__(self, n_wires: int, depth: int = 1) -> None:
        super().__init__()
        check_positive(n_wires=n_wires, depth=depth)
        self.n_wires, self.depth = n_wires, depth
        self.weight = parts.random_angles(depth, n_wires, 3)

    def forward(self, qdev: Device) -> None:
        n_wires = self.n_wires
        for layer, angles in enumerate(self.weight.unbind(-3)):
            parts.rotate(qdev, "zyz", angles)
            for wire in range(n_wires if n_wires > 1 else 0):
                qdev.cnot(wires=[wire, (wire + 1 + layer % (n_wires - 1)) % n_wires])

    def extra_repr(self) -> str:
        return f"{self.n_wires}, depth={self.depth}"
