"""The distribution of an exact matrix product state."""

from collections.abc import Iterator
from itertools import islice

import torch
from torch import Tensor

from qtorch.born.likelihood.scoring import log_probs
from qtorch.born.spins import Spins, log_floor, safe_log, score_term
from qtorch.engine import MatrixProductState


class MatrixProduct(Spins):
    """The outcomes of states with one row for each member of the batch of `angles` (..., p).

    Sweeps cost O(n χ³) and each sample O(n χ²).
    """

    def __init__(self, state: MatrixProductState, angles: Tensor) -> None:
        self.state = state
        super().__init__(angles.shape[:-1], state.n_wires, angles)

    @property
    def mean(self) -> Tensor:
        return self._batched(next(self.state.z_bands()))

    def entropy(self, samples: int = 256, generator: torch.Generator | None = None) -> Tensor:
        """There is no closed form: value and gradient are unbiased estimates from samples."""
        log_prob = self.unchecked_log_prob(self.sample((samples,), generator))
        return -log_prob.detach().mean(0) - score_term(log_prob, log_prob)

    def _bands(self) -> Iterator[Tensor]:
        return map(self._batched, islice(self.state.z_bands(), 1, None))

    def _batched(self, rows: Tensor) -> Tensor:
        return rows.reshape(*self.batch_shape, rows.shape[-1]).to(self.like)

    def _draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        return (1 - 2 * self.state.draw(count, generator)).to(self.like.dtype).to(self.like.device)

    def _log_prob(self, bits: Tensor) -> Tensor:
        draws = bits.shape[: bits.dim() - 1 - len(self.batch_shape)]
        rows = bits.reshape(*draws, self.state.rows, self.size)

        def plain(sites: Tensor) -> Tensor:
            scaled, log_scale = MatrixProductState(sites).scaled_probabilities(rows)
            logs = log_scale + safe_log(scaled)
            # A zero wipes out the other wires' factors, so it is given the floor for each wire.
            return logs.masked_fill(scaled == 0, self.size * log_floor(logs.dtype))

        return log_probs(self.state.sites, rows, plain).reshape(bits.shape[:-1]).to(self.like)
