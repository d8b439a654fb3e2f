"""Trainable circuits that take no input. Weights start uniform in [-pi, pi).

A `weight` swapped in by `torch.func.functional_call` may have one leading batch axis.
"""

from torch import nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.support.checks import check_choice, check_positive


class HardwareEfficient(nn.Module):
    """A trainable circuit that repeats rotations on every wire, followed by entangling gates.

    It takes no input. Its `weight` has the shape `(depth, n_wires, len(axes))`, and starts uniform
    in [-pi, pi).

    Args:
        n_wires: the number of qubits.
        depth: how often the rotations and entanglers repeat.
        axes: the axes about which each wire turns, in order, as letters from "xyz".
        topology: the pairs of wires that are entangled. "chain" joins each wire to the next, "ring"
            also joins the last to the first if there are more than two, "full" joins all pairs, and
            "none" joins none.
        entangler: the entangling gate, "cnot" or "cz".
        final_rotations: whether to close the circuit with further rotations, which add a row to
            `weight`. `depth` may then be 0.
    """

    def __init__(
        self,
        n_wires: int,
        depth: int = 1,
        *,
        axes: str = "yz",
        topology: str = "ring",
        entangler: str = "cnot",
        final_rotations: bool = False,
    ) -> None:
        super().__init__()
        check_positive(n_wires=n_wires)
        if not final_rotations:
            check_positive(depth=depth)
        elif not hasattr(depth, "__index__") or depth < 0:
            raise ValueError(f"depth must be an integer from 0, got {depth!r}")
        parts.check_axes(axes)
        check_choice("topology", topology, parts.TOPOLOGIES)
        check_choice("entangler", entangler, ("cnot", "cz"))
        self.n_wires = n_wires
        self.depth = depth
        self.axes = axes
        self.topology = topology
        self.entangler = entangler
        self.final_rotations = final_rotations
        n_rotation_layers = depth + 1 if final_rotations else depth
        self.weight = self._first_angles(n_rotation_layers, n_wires, len(axes))

    def _first_angles(self, *shape: int) -> nn.Parameter:
        return parts.random_angles(*shape)

    def forward(self, qdev: Device) -> None:
        layers = self.weight.unbind(-3)
        for number, angles in enumerate(layers, start=1):
            parts.rotate(qdev, self.axes, angles)
            if number < len(layers) or not self.final_rotations:
                parts.entangle(qdev, self.n_wires, self.topology, self.entangler)

    def extra_repr(self) -> str:
        text = f"{self.n_wires}, depth={self.depth}, axes={self.axes!r}, topology={self.topology!r}"
        if self.entangler != "cnot":
            text += f", entangler={self.entangler!r}"
        if self.final_rotations:
            text += ", final_rotations=True"
        return text


class MeanField(HardwareEfficient):
    """Trainable rotations without entanglers, so expectations cost time linear in the wires.

    It takes no input. Its `weight` has the shape `(depth, n_wires, len(axes))`.

    Args:
        n_wires: the number of qubits.
        depth: how often the rotations repeat.
        axes: the axes about which each wire turns, in order, as letters from "xyz".
    """

    def __init__(self, n_wires: int, depth: int = 1, *, axes: str = "yz") -> None:
        super().__init__(n_wires, depth, axes=axes, topology="none")


class StronglyEntangling(nn.Module):
    """A trainable circuit of general rotations and of CNOTs whose range grows with each layer.

    A layer applies RZ, RY and RZ on every wire, and then a CNOT from each wire i to i + r (mod
    n_wires). The range r of layer l is 1 + l mod (n_wires - 1). The circuit takes no input, and its
    `weight` has the shape `(depth, n_wires, 3)`.

    Args:
        n_wires: the number of qubits.
        depth: the number of layers.
    """

    def __init__(self, n_wires: int, depth: int = 1) -> None:
        super().__init__()
        check_positive(n_wires=n_wires, depth=depth)
        self.n_wires = n_wires
        self.depth = depth
        self.weight = parts.random_angles(depth, n_wires, 3)

    def forward(self, qdev: Device) -> None:
        n_wires = self.n_wires
        for layer, angles in enumerate(self.weight.unbind(-3)):
            parts.rotate(qdev, "zyz", angles)
            for wire in range(n_wires if n_wires > 1 else 0):
                qdev.cnot(wires=[wire, (wire + 1 + layer % (n_wires - 1)) % n_wires])

    def extra_repr(self) -> str:
        return f"{self.n_wires}, depth={self.depth}"
