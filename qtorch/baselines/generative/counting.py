"""Models that are fitted by counting."""

import numpy as np
import torch
from scipy.sparse import csgraph
from torch import Tensor, nn

from qtorch.baselines.generative.interface import BitModel, bit_log_prob, draw_bits


class _Counted(BitModel):
    takes_steps = False

    def __init__(self, n_wires: int, pseudocount: float = 0.5) -> None:
        super().__init__(n_wires)
        if not 0 < pseudocount < np.inf:
            raise ValueError(f"pseudocount must be positive, got {pseudocount!r}")
        self.pseudocount = pseudocount


class IndependentBits(_Counted):
    """Each bit has its own frequency.

    Args:
        n_wires: the number of bits.
        pseudocount: added to the count of each value, so that no string is impossible.
    """

    def __init__(self, n_wires: int, pseudocount: float = 0.5) -> None:
        super().__init__(n_wires, pseudocount)
        self.logits = nn.Parameter(torch.zeros(n_wires))

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        ones = bits.sum(0)
        self.logits.copy_(((ones + self.pseudocount) / (len(bits) - ones + self.pseudocount)).log())

    def log_prob(self, bits: Tensor) -> Tensor:
        return bit_log_prob(self.logits.expand_as(bits), bits)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return draw_bits(self.logits.expand(count, -1), generator)


class ChowLiuTree(_Counted):
    """The most likely model in which each bit depends on one other (Chow and Liu, 1968).

    The tree has the largest sum of mutual informations. Fitting costs O(rows n²).

    Args:
        n_wires: the number of bits.
        pseudocount: added to the count of each pair of values.
    """

    parents: Tensor  # bit 0 is the root and its own parent
    order: Tensor  # parents come before their children

    def __init__(self, n_wires: int, pseudocount: float = 0.5) -> None:
        super().__init__(n_wires, pseudocount)
        self.logits = nn.Parameter(torch.zeros(2, n_wires))  # by the parent's value
        self.register_buffer("parents", torch.zeros(n_wires, dtype=torch.int64))
        self.register_buffer("order", torch.arange(n_wires))

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        both = (bits.T @ bits).numpy(force=True).astype(float)
        ones = both.diagonal()[:, None]
        counts = np.array([[len(bits) - ones - ones.T + both, ones.T - both], [ones - both, both]])
        joint = (counts + self.pseudocount) / (len(bits) + 4 * self.pseudocount)  # [x_i, x_j, i, j]
        product = joint.sum(0, keepdims=True) * joint.sum(1, keepdims=True)
        information = (joint * np.log(joint / product)).sum((0, 1))
        tree = csgraph.minimum_spanning_tree(np.triu(1 - information, 1))  # 0 would be no edge
        order, parents = csgraph.breadth_first_order(tree, 0, directed=False)
        parents[0] = 0
        with_parent = joint[:, :, parents, np.arange(self.n_wires)]
        with_parent[:, :, 0] = with_parent[:, :, 0].sum(0)
        self.logits.copy_(torch.from_numpy(np.log(with_parent[:, 1] / with_parent[:, 0])))
        self.parents.copy_(torch.from_numpy(parents))
        self.order.copy_(torch.from_numpy(order))

    def log_prob(self, bits: Tensor) -> Tensor:
        return bit_log_prob(self.logits[1].where(bits[:, self.parents] > 0, self.logits[0]), bits)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        bits = self.logits.new_zeros(self.n_wires, count)
        for bit, parent in zip(self.order.tolist(), self.parents[self.order].tolist(), strict=True):
            bits[bit] = draw_bits(self.logits[bits[parent].long(), bit], generator)
        return bits.T
