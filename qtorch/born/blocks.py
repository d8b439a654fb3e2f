"""Independent blocks of wires, each given by a table. One state vector is a single block."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.born.entropy import relative_entropy
from qtorch.born.spins import Spins, all_spins, check_enumerable, safe_log, to_spins
from qtorch.support.drawing import OutcomeSampler
from qtorch.support.host import widest_dtype


class Blocks(Spins):
    """q(w) = Π_B probs[B, w_B], for `probs` (..., blocks, 2**k). Exact, in O(blocks 2**k)."""

    _sampler: OutcomeSampler | None = None  # kept for further draws

    def __init__(self, probs: Tensor) -> None:
        self.probs, self.blocks = probs, probs.shape[-2]
        self.n_wires = (int(probs.shape[-1]) - 1).bit_length()
        super().__init__(probs.shape[:-2], self.blocks * self.n_wires, probs)

    def table(self) -> Tensor:
        return self._joint(self.probs, torch.mul)

    def log_table(self) -> Tensor:
        return self._joint(safe_log(self.probs), torch.add)

    def _joint(self, tables: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        if self.blocks == 1:
            return tables.squeeze(-2)
        check_enumerable(self.size)
        *earlier, joint = tables.unbind(-2)
        for block in reversed(earlier):
            joint = combine(block[..., None], joint[..., None, :]).flatten(-2)
        return joint

    def entropy(self) -> Tensor:
        return -relative_entropy(self.probs, 0.0, 2)

    @property
    def mean(self) -> Tensor:
        grid, high, low = self._halves()
        return torch.cat([grid.sum(-1) @ high, grid.sum(-2) @ low], -1).flatten(-2).to(self.like)

    def relaxed_sample(self, count: int | None, generator: torch.Generator | None = None) -> Tensor:
        """Differentiable Gaussian draws ([count,] ..., n) with this mean and covariance.

        m + Σ_s sqrt(p_s) ε_s (s - m) needs no Cholesky factor, so certain spins do no harm.
        """
        probs, spins = self.probs, all_spins(self.n_wires, self.probs)
        shape = probs.shape if count is None else (count, *probs.shape)
        roots = (0.5 * safe_log(probs)).exp().to(probs.dtype)
        kicks = roots * standard_normal(shape, probs, generator)
        return ((kicks + probs * (1 - kicks.sum(-1, keepdim=True))) @ spins).flatten(-2)

    def _halves(self) -> tuple[Tensor, Tensor, Tensor]:
        """The table as a matrix over the first and last wires, and the spins of its two axes."""
        precise = self.probs.to(widest_dtype(self.probs))
        grid = precise.unflatten(-1, (1 << self.n_wires // 2, -1))
        return grid, all_spins(self.n_wires // 2, grid), all_spins(-(-self.n_wires // 2), grid)

    def _bands(self) -> Iterator[Tensor]:
        grid, high, low = self._halves()
        across = high.T @ grid @ low
        top = torch.cat([high.T * grid.sum(-1)[..., None, :] @ high, across], -1)
        bottom = torch.cat([across.mT, low.T * grid.sum(-2)[..., None, :] @ low], -1)
        mean = self.mean
        by_block = mean.unflatten(-1, (self.blocks, -1, 1))
        covariance = torch.cat([top, bottom], -2).to(mean) - by_block * by_block.mT
        for distance in range(1, self.size):
            band = mean[..., :-distance] * mean[..., distance:]
            if distance < self.n_wires:
                within = nn.functional.pad(covariance.diagonal(distance, -2, -1), (0, distance))
                band = band + within.flatten(-2)[..., :-distance]
            yield band

    def _draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        if self._sampler is None:
            self._sampler = OutcomeSampler(self.probs.flatten(0, -2))
        index = self._sampler.draw(count, generator).T.flatten()
        if index.shape[0] < self.probs.shape[-1]:
            return to_spins(index, self.n_wires, self.like.dtype)
        return all_spins(self.n_wires, self.like).index_select(0, index)

    def _log_prob(self, bits: Tensor) -> Tensor:
        return safe_log(self.block_probs(bits)).sum(-1)

    def block_probs(self, bits: Tensor) -> Tensor:
        """Each block's probability of its own bits: (..., n) -> (..., blocks)."""
        shifts = torch.arange(self.n_wires - 1, -1, -1, device=bits.device)
        index = (bits.unflatten(-1, (self.blocks, self.n_wires)).long() << shifts).sum(-1)
        starts = torch.arange(0, self.probs.numel(), self.probs.shape[-1], device=bits.device)
        return self.probs.flatten()[index + starts.view(self.probs.shape[:-1])]


def standard_normal(
    shape: tuple[int, ...], like: Tensor, generator: torch.Generator | None
) -> Tensor:
    """Drawn in float32, which is faster and gives one seed the same noise in every precision."""
    options: dict[str, Any] = {"device": like.device}
    if generator is not None:
        options = {"device": generator.device, "generator": generator}
    return torch.randn(shape, dtype=torch.float32, **options).to(like)
