"""Settings of `circuits.HardwareEfficient` for Born machines, which start almost uniform."""

import torch
from torch import nn

from qtorch.circuits.ansatzes import HardwareEfficient
from qtorch.support.checks import check_choice

JITTER = 0.05


class HardwareEfficientAnsatz(HardwareEfficient):
    """A circuit for Born machines, which starts almost at the uniform distribution.

    It is `circuits.HardwareEfficient` with `topology="chain"` and `final_rotations=True`. That is
    `depth` times rotations and entanglers 0→1, 1→2, ..., and then rotations once more. `weight` has
    the shape `(depth + 1, n_wires, len(axes))`. The first RY layer starts at π/2 and the rest at 0,
    which gives the uniform distribution.

    Args:
        n_wires: the number of qubits.
        depth: how often the rotations and entanglers repeat. It may be 0.
        axes: "y" or "yz", the axes about which each wire turns.
        entangler: "cnot" or "cz". From the start, CNOTs reach pair correlations at first order, and
            CZs do not.
        jitter: the standard deviation of the noise on the first angles, in radians.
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
        check_choice("axes", axes, ("y", "yz"))
        self.jitter = jitter
        super().__init__(
            n_wires, depth, axes=axes, topology="chain", entangler=entangler, final_rotations=True
        )

    def _first_angles(self, *shape: int) -> nn.Parameter:
        angles = self.jitter * torch.randn(shape)
        angles[0, :, 0] += torch.pi / 2
        return nn.Parameter(angles)


class MeanFieldAnsatz(HardwareEfficientAnsatz):
    """One RY on each wire, which gives independent spins with P(w_j = -1) = sin²(θ_j / 2).

    Args:
        n_wires: the number of qubits.
        jitter: the standard deviation of the first angles around π/2, in radians.
    """

    def __init__(self, n_wires: int, *, jitter: float = JITTER) -> None:
        super().__init__(n_wires, depth=0, jitter=jitter)
