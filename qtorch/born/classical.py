"""Classical posteriors that stand wherever a Born machine does, as its controls."""

import torch
from torch import Tensor, nn

from qtorch.born.ansatzes import JITTER
from qtorch.born.blocks import Blocks
from qtorch.born.posterior import Posterior, Weights
from qtorch.born.spins import all_spins, check_enumerable
from qtorch.support.checks import check_choice


class Bernoullis(Posterior):
    """A classical control of independent spins, with P(w_j = +1) = sigmoid(2 h_j).

    The parameter `field` holds h, in the shape `(size,)`.

    Args:
        size: the number of spins.
        jitter: the standard deviation of the first fields around 0.
    """

    def __init__(self, size: int, *, jitter: float = JITTER) -> None:
        super().__init__(1, size)
        self.field = nn.Parameter(jitter * torch.randn(size))

    def forward(self, weights: Weights | None = None) -> Blocks:
        logit = 2 * self._checked(weights).get("field", self.field)
        return Blocks(torch.stack([logit, -logit], -2).sigmoid().mT)


class MarkovChains(Posterior):
    """A classical control in which each block of spins is a Markov chain.

    Spin j has the field `h_j + J_j w_{j-1}`. That takes 2 n_wires - 1 numbers for each block, where
    a depth-1 `HardwareEfficientAnsatz` has 2 n_wires. A call costs `O(blocks * 2**n_wires)`.

    Args:
        n_wires: the number of spins in a block, at most 20.
        blocks: how many independent chains lie side by side.
        link: how a field f becomes P(w_j = +1). "logit" gives sigmoid(2 f), and "angle" gives (1 +
            sin f) / 2, which has the geometry of a rotation.
        jitter: the standard deviation of the first weights around 0.
    """

    def __init__(
        self, n_wires: int, *, blocks: int = 1, link: str = "logit", jitter: float = JITTER
    ) -> None:
        super().__init__(n_wires, blocks)
        check_enumerable(n_wires)
        check_choice("link", link, ("logit", "angle"))
        self.link = link
        self.weight = nn.Parameter(jitter * torch.randn(2 * n_wires - 1, blocks))

    def forward(self, weights: Weights | None = None) -> Blocks:
        weight = self._checked(weights).get("weight", self.weight)
        field, coupling = weight[..., None, None, :].split([self.n_wires, self.n_wires - 1], -4)
        coupling = torch.cat([torch.zeros_like(field[..., :1, :, :, :]), coupling], -4)
        spin = all_spins(1, weight)
        # Axes: wire, previous spin, own spin, block.
        first, *later = self._chance((field + coupling * spin[..., None]) * spin).unbind(-4)
        joint = first[..., :1, :, :]
        for step in later:
            joint = (joint.unsqueeze(-2) * step.unsqueeze(-4)).flatten(-4, -3)
        return Blocks(joint.flatten(-3, -2).mT)

    def _chance(self, aligned: Tensor) -> Tensor:
        if self.link == "logit":
            return (2 * aligned).sigmoid()
        return (aligned / 2 + torch.pi / 4).sin().square()  # (1 + sin) / 2 would lose rare spins
