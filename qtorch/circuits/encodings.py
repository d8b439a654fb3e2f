"""Circuits that load an input x of shape (batch, features)."""

from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.engine import encode_amplitudes, writes_to_graph
from qtorch.support.checks import check_choice, check_positive


class AngleEncoding(nn.Module):
    """A circuit in which feature k rotates wire k mod n_wires by the angle `scale * x[:, k]`.

    Args:
        n_wires: the number of qubits.
        n_features: the width of x; by default one feature for each wire.
        axes: letters from "xyz". Each round of `n_wires` features uses the next letter, cyclically,
            since two rounds about the same axis would only add up.
        scale: the angle, in radians, for a feature of 1.
    """

    def __init__(
        self, n_wires: int, n_features: int | None = None, *, axes: str = "yzx", scale: float = 1.0
    ) -> None:
        super().__init__()
        n_features = n_wires if n_features is None else n_features
        check_positive(n_wires=n_wires, n_features=n_features)
        parts.check_axes(axes)
        self.n_wires, self.n_features, self.axes, self.scale = n_wires, n_features, axes, scale

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        x = parts.check_features(self, x, self.n_features)
        gates = []
        for feature in range(self.n_features):
            turn, wire = divmod(feature, self.n_wires)
            gates.append((f"r{self.axes[turn % len(self.axes)]}", wire))
        if writes_to_graph(qdev):
            qdev.rotate_all(gates, self.scale * x)
            return
        for (name, wire), angle in zip(gates, (self.scale * x).unbind(-1), strict=True):
            getattr(qdev, name)(wires=wire, params=angle)

    def extra_repr(self) -> str:
        return f"{self.n_wires}, n_features={self.n_features}, axes={self.axes!r}"


class AmplitudeEncoding(nn.Module):
    """A circuit that replaces the state by x / |x|, padded with zeros to `2**n_wires` amplitudes.

    It has no arguments and no weights. x has the shape `(batch, features)`, and may be complex.
    """

    def forward(self, qdev: Device, x: Tensor) -> None:
        encode_amplitudes(qdev, x)


class Reuploading(nn.Module):
    """A circuit that repeats an `AngleEncoding`, trainable RY and RZ on every wire, and CNOTs.

    Its `weight` has the shape `(depth, n_wires, 2)`, and starts uniform in [-pi, pi).

    Args:
        n_wires: the number of qubits.
        depth: how often the three parts repeat, and so how often x is loaded.
        n_features: the width of x; by default one feature for each wire.
        topology: the pairs of wires that are entangled. "chain" joins each wire to the next, "ring"
            also joins the last to the first if there are more than two, "full" joins all pairs, and
            "none" joins none.
    """

    def __init__(
        self, n_wires: int, depth: int = 1, n_features: int | None = None, *, topology: str = "ring"
    ) -> None:
        super().__init__()
        check_positive(depth=depth)
        check_choice("topology", topology, parts.TOPOLOGIES)
        self.n_wires, self.depth, self.topology = n_wires, depth, topology
        self.encoding = AngleEncoding(n_wires, n_features)
        self.n_features = self.encoding.n_features
        self.weight = parts.random_angles(depth, n_wires, 2)

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        for angles in self.weight.unbind(-3):
            self.encoding(qdev, x)
            parts.rotate(qdev, "yz", angles)
            parts.entangle(qdev, self.n_wires, self.topology)

    def extra_repr(self) -> str:
        return f"{self.n_wires}, depth={self.depth}, topology={self.topology!r}"
