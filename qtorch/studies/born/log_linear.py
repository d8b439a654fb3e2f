"""A classical posterior with a weight for every small group of spins."""

from itertools import combinations

import torch
from torch import Tensor, nn

from qtorch.born.blocks import Blocks
from qtorch.born.posterior import Posterior, Weights
from qtorch.born.spins import all_spins, check_enumerable
from qtorch.support.checks import check_positive


class LogLinear(Posterior):
    """log p(w) = sum_S a_S prod_{j in S} w_j - log Z, over the sets S of at most `order` spins.

    On five spins, orders 2 and 3 have as many weights as Born machines of depth 2 and 4. It is
    normalised by enumeration, as the simulation of those is.
    """

    products: Tensor

    def __init__(self, n_wires: int, order: int) -> None:
        super().__init__(n_wires, 1)
        check_enumerable(n_wires)
        check_positive(order=order)
        groups = [[*g] for size in range(1, order + 1) for g in combinations(range(n_wires), size)]
        self.weight = nn.Parameter(torch.zeros(len(groups)))
        spins = all_spins(n_wires, self.weight)
        products = torch.stack([spins[:, group].prod(1) for group in groups])
        self.register_buffer("products", products, persistent=False)

    def forward(self, weights: Weights | None = None) -> Blocks:
        weight = self._checked(weights).get("weight", self.weight)
        return Blocks((weight @ self.products).softmax(-1).unsqueeze(-2))
