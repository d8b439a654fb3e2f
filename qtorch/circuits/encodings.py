"""Circuits that load an input x of shape (batch, features)."""

from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.engine import encode_amplitudes, writes_to_graph
from qtorch.support.checks import check_choice, check_positive


class AngleEncoding(nn.Module):
    """Feature k rotates wire k mod n_wires by `scale * x[:, k]`.

    There are `n_features` of them, by default one per wire. Each round of n_wires features uses the
    next letter of `axes`, cyclically; two rounds about the same axis would only add up.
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
    """Replace the state by x / |x|, padded with zeros to 2**n_wires. x may be complex."""

    def forward(self, qdev: Device, x: Tensor) -> None:
        encode_amplitudes(qdev, x)


class Reuploading(nn.Module):
    """`depth` times: an `AngleEncoding`, trainable RY and RZ on every wire, then CNOTs.

    `weight` is (depth, n_wires, 2). `topology` is "ring", "chain", "full" or "none".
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
