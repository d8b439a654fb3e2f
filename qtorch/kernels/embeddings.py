"""E1, E2 and E3 of Huang et al., "Power of data in quantum machine learning", and a shallow grid.

The formulas have no factor 1/2 in their rotations, and x stands for `scale * x`.
"""

from itertools import combinations
from math import isqrt

import torch
from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.circuits.parts import Device
from qtorch.support.checks import check_choice, check_positive

SCALE = 0.3  # on unit-variance inputs, this gives the paper's effective dimensions


class Embedding(nn.Module):
    """With `trainable`, feature j is also multiplied by `weight[j]`, which starts at 1."""

    def __init__(self, n_features: int, *, scale: float = SCALE, trainable: bool = False) -> None:
        super().__init__()
        check_positive(n_features=n_features)
        self.n_features = self.n_wires = n_features
        self.scale = scale
        self.weight = nn.Parameter(torch.ones(n_features)) if trainable else None

    def scaled(self, x: Tensor | None) -> Tensor:
        x = self.scale * parts.check_features(self, x, self.n_features)
        return x if self.weight is None else x * self.weight

    def extra_repr(self) -> str:
        return f"{self.n_features}, scale={self.scale}"


class RotationEmbedding(Embedding):
    """The embedding E1 of Huang et al., which applies exp(-i x_j X) on wire j.

    It prepares a product state, so its features cost time linear in n.

    Args:
        n_features: n, the width of x, which is also the number of wires.
        scale: multiplies x before the formula applies, and so sets the bandwidth. The default suits
            features of unit variance.
        trainable: whether feature j is also multiplied by a parameter `weight[j]`, which starts at
            1.
    """

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        for wire, angle in enumerate((2 * self.scaled(x)).unbind(-1)):
            qdev.rx(wires=wire, params=angle)


class IQPEmbedding(Embedding):
    """The embedding E2 of Huang et al., made of Hadamard gates and diagonal phases.

    Twice, it applies a Hadamard on every wire and then `exp(i (u + u**2))`, with
    `u = sum_j x_j Z_j`. The global phase of the terms `x_j**2` is left out.

    Args:
        n_features: n, the width of x, which is also the number of wires.
        scale: multiplies x before the formula applies, and so sets the bandwidth. The default suits
            features of unit variance.
        trainable: whether feature j is also multiplied by a parameter `weight[j]`, which starts at
            1.
    """

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        x = self.scaled(x)
        fields, couplings = -2 * x, -4 * (x.unsqueeze(-1) * x.unsqueeze(-2))
        for _ in range(2):
            for wire in range(self.n_wires):
                qdev.h(wires=wire)
                qdev.rz(wires=wire, params=fields[:, wire])
            for j, k in combinations(range(self.n_wires), 2):
                qdev.rzz(wires=[j, k], params=couplings[:, j, k])


class HeisenbergEmbedding(Embedding):
    """The embedding E3 of Huang et al., in which x sets the couplings of a chain of n + 1 spins.

    The chain evolves under `sum_j x_j (XX + YY + ZZ)` on the bonds (j, j + 1). The spins start in
    Haar-random states, whose polar and azimuthal angles are in the buffer `initial`.

    Args:
        n_features: n, the width of x. The circuit has one more wire.
        scale: multiplies x before the formula applies, and so sets the bandwidth. The default suits
            features of unit variance.
        trainable: whether feature j is also multiplied by a parameter `weight[j]`, which starts at
            1.
        steps: the number of Trotter steps.
        time: for how long the chain evolves; by default n / 3.
        seed: picks the spins' first states, which are drawn once.
    """

    initial: Tensor

    def __init__(
        self,
        n_features: int,
        *,
        scale: float = SCALE,
        trainable: bool = False,
        steps: int = 20,
        time: float | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__(n_features, scale=scale, trainable=trainable)
        check_positive(steps=steps)
        self.n_wires, self.steps = n_features + 1, steps
        self.time = n_features / 3 if time is None else time
        generator = torch.Generator().manual_seed(seed)
        height, turn = torch.rand(self.n_wires, 2, generator=generator, dtype=torch.float32).T
        angles = torch.stack([torch.acos(1 - 2 * height), 2 * torch.pi * turn], -1)
        self.register_buffer("initial", angles.to(torch.get_default_dtype()))

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        couplings = self.scaled(x) * (self.time / self.steps)
        parts.rotate(qdev, "yz", self.initial)
        heisenberg_sweeps(qdev, couplings, self.steps)


class GridEmbedding(Embedding):
    """A shallow embedding for many wires, which lie on a grid in rows of ceil(sqrt(n)).

    A layer applies exp(-i x_j X) on wire j, and then exp(-i coupling ZZ) on each edge. A feature
    depends only on the wires within `depth` edges, so Pauli propagation (`max_weight=`) takes time
    linear in n.

    Args:
        n_features: n, the width of x, which is also the number of wires.
        scale: multiplies x before the formula applies, and so sets the bandwidth. The default suits
            features of unit variance.
        trainable: whether feature j is also multiplied by a parameter `weight[j]`, which starts at
            1.
        depth: the number of layers.
        coupling: the fixed strength of each edge.
    """

    def __init__(
        self,
        n_features: int,
        *,
        scale: float = SCALE,
        trainable: bool = False,
        depth: int = 2,
        coupling: float = 0.15,
    ) -> None:
        super().__init__(n_features, scale=scale, trainable=trainable)
        check_positive(depth=depth)
        self.depth, self.coupling = depth, coupling
        side = isqrt(n_features - 1) + 1
        self.edges = [(j, j + 1) for j in range(n_features - 1) if (j + 1) % side]
        self.edges += [(j, j + side) for j in range(n_features - side)]

    def forward(self, qdev: Device, x: Tensor | None = None) -> None:
        angles = 2 * self.scaled(x).unsqueeze(-1)
        for _ in range(self.depth):
            parts.rotate(qdev, "x", angles)
            for edge in self.edges:
                qdev.rzz(wires=list(edge), params=2 * self.coupling)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, depth={self.depth}, coupling={self.coupling}"


def heisenberg_sweeps(qdev: Device, couplings: Tensor, sweeps: int) -> None:
    """Sweep exp(-i a_j (XX + YY + ZZ)) over the bonds j, for a of shape ([batch,] bonds)."""
    angles = (2 * couplings).unbind(-1)
    for _ in range(sweeps):
        for bond, angle in enumerate(angles):
            for gate in (qdev.rxx, qdev.ryy, qdev.rzz):
                gate(wires=[bond, bond + 1], params=angle)


EMBEDDINGS: dict[str, type[Embedding]] = {
    "E1": RotationEmbedding,
    "E2": IQPEmbedding,
    "E3": HeisenbergEmbedding,
}


def named_embedding(name: str, n_features: int, scale: float = SCALE) -> Embedding:
    check_choice("embedding", name, EMBEDDINGS)
    return EMBEDDINGS[name](n_features, scale=scale)
