"""Circuits made to be Born machines: they start almost uniform and end with rotations."""

import torch
from torch import nn

from qtorch.circuits import parts
from qtorch.support.checks import check_choice, check_positive

JITTER = 0.05


class HardwareEfficientAnsatz(nn.Module):
    """A layer of rotations, then `depth` times: entanglers 0→1, 1→2, ... and another layer.

    `weight` is (depth + 1, n_wires, len(axes)). The first RY layer starts at π/2 and the rest at 0,
    which gives the uniform distribution, plus noise of deviation `jitter`. From there CNOTs reach
    pair correlations at first order, and CZs do not.
    """

    def __init__(
        self,
        n_wires: int,
        depth: int = 1,
        *,
        axes: str = "y",
        entangler: str = "cnot",
        jitter: float = JITTER,
    ) -> None:
        super().__init__()
        check_positive(n_wires=n_wires)
        if not hasattr(depth, "__index__") or depth < 0:
            raise ValueError(f"depth must be an integer from 0, got {depth!r}")
        check_choice("axes", axes, ("y", "yz"))
        check_choice("entangler", entangler, ("cnot", "cz"))
        self.n_wires, self.depth, self.axes, self.entangler = n_wires, depth, axes, entangler
        angles = jitter * torch.randn(depth + 1, n_wires, len(axes))
        angles[0, :, 0] += torch.pi / 2
        self.weight = nn.Parameter(angles)

    def forward(self, qdev: parts.Device) -> None:
        for layer, angles in enumerate(self.weight.unbind(-3)):
            if layer:
                parts.entangle(qdev, self.n_wires, "chain", self.entangler)
            parts.rotate(qdev, self.axes, angles)

    def extra_repr(self) -> str:
        return (
            f"{self.n_wires}, depth={self.depth}, axes={self.axes!r}, entangler={self.entangler!r}"
        )


class MeanFieldAnsatz(HardwareEfficientAnsatz):
    """One RY per wire: independent spins with P(w_j = -1) = sin²(θ_j / 2)."""

    def __init__(self, n_wires: int, *, jitter: float = JITTER) -> None:
        super().__init__(n_wires, depth=0, jitter=jitter)
