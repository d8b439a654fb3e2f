"""What every distribution over ±1 vectors offers. Bit b is the spin 1 - 2b; wire 0 comes first."""

from collections.abc import Iterator
from itertools import islice
from math import log, prod
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution

from qtorch.support.arguments import SampleShape, as_shape
from qtorch.support.host import may_inspect

MAX_ENUMERATED = 20
MAX_PAIR_MATRIX = 4096


def to_spins(index: Tensor, n_wires: int, dtype: torch.dtype) -> Tensor:
    """Basis-state numbers (...) as vectors (..., n_wires)."""
    shifts = torch.arange(n_wires - 1, -1, -1, device=index.device)
    return 1 - 2 * (index[..., None] >> shifts & 1).to(dtype)


def all_spins(n_wires: int, like: Tensor) -> Tensor:
    """(2**n_wires, n_wires), in the order of a state vector."""
    return to_spins(torch.arange(1 << n_wires, device=like.device), n_wires, like.dtype)


def log_floor(dtype: torch.dtype) -> float:
    """What stands for log 0: one below the logarithm of the dtype's smallest positive number."""
    limits = torch.finfo(torch.promote_types(dtype, torch.float32))
    return log(limits.tiny) + log(limits.eps) - 1


def safe_log(probs: Tensor) -> Tensor:
    """log(probs), with `log_floor` and no gradient at zero. Half precision gives float32.

    A subnormal number has no gradient either, because its reciprocal is infinite.
    """
    probs = probs.to(torch.promote_types(probs.dtype, torch.float32))
    logs = probs.detach().relu().log().clamp_min(log_floor(probs.dtype))
    is_too_small = probs < torch.finfo(probs.dtype).tiny
    return torch.where(is_too_small, logs, probs.masked_fill(is_too_small, 1).log())


def weighted_log(probs: Tensor) -> Tensor:
    """A cheaper `safe_log` for a factor of `probs` or of their gradient, which vanish at zero."""
    probs = probs.to(torch.promote_types(probs.dtype, torch.float32))
    return probs.clamp_min(torch.finfo(probs.dtype).tiny).log_()


def check_enumerable(n_wires: int) -> None:
    if n_wires > MAX_ENUMERATED:
        raise ValueError(
            f"enumeration stops at {MAX_ENUMERATED} wires, got {n_wires}; draw samples instead, "
            "as gradient='score' does"
        )


def gradient_only(surrogate: Tensor) -> Tensor:
    """Zero, with the surrogate's gradient. Its second derivative would be wrong, so it raises."""

    def refuse_second_order(_: Tensor) -> None:
        if torch.is_grad_enabled():
            raise RuntimeError(
                "a sampled gradient cannot be differentiated again; use gradient='enumerate'"
            )

    if surrogate.requires_grad:
        surrogate.register_hook(refuse_second_order)
    return surrogate - surrogate.detach()


def score_term(cost: Tensor, log_prob: Tensor) -> Tensor:
    """Zero, with the leave-one-out gradient Σ_s (c_s - mean c) ∇log q(w_s) / (S - 1)."""
    if len(cost) < 2:
        raise ValueError(f"a leave-one-out baseline needs samples >= 2, got {len(cost)}")
    centred = (cost - cost.mean(0)).detach()
    return gradient_only((centred * log_prob).sum(0) / (len(cost) - 1))


class Spins(Distribution):
    """A distribution over {+1, -1}^n, differentiable in the weights that it was made from.

    Calling a `BornMachine`, or any other `Posterior`, returns one. Only a subclass needs the
    arguments.

    Args:
        batch_shape: the leading shape, for a batch of distributions.
        n_wires: n, the number of spins in a vector.
        like: a tensor that has the dtype and the device of the results.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]
    has_enumerate_support = True

    def __init__(self, batch_shape: torch.Size, n_wires: int, like: Tensor) -> None:
        super().__init__(batch_shape, torch.Size([n_wires]), validate_args=False)
        self.size, self.like = n_wires, like  # `like` has the dtype and device of the results

    def sample(  # type: ignore[override]
        self, sample_shape: SampleShape = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Exact, independent draws of ±1, in the shape `(*sample_shape, *batch_shape, n)`.

        Args:
            sample_shape: a count, or the shape of the draws.
            generator: the source of the random numbers; by default torch's.
        """
        shape = as_shape(sample_shape)
        with torch.no_grad():
            drawn = self._draw(prod(shape), generator)
        return drawn.reshape(*shape, *self.batch_shape, self.size)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of each vector in `value`: `(..., n)` -> `(...)`.

        An impossible vector gets a large negative number, and not -inf. Values other than ±1 raise,
        or give NaN where checking would make training wait for a GPU.
        """
        if value.shape[-1:] != self.event_shape:
            raise ValueError(f"value must have shape (..., {self.size}), got {tuple(value.shape)}")
        is_invalid = (value.abs() != 1).any(-1)
        if may_inspect(value) and is_invalid.any():
            raise ValueError("value must hold only +1 and -1; turn bits b into 1 - 2 * b")
        return self.unchecked_log_prob(value).masked_fill(is_invalid, torch.nan)

    def unchecked_log_prob(self, spins: Tensor) -> Tensor:
        """`log_prob` for vectors that are known to be ±1, such as samples."""
        leading = torch.broadcast_shapes(spins.shape[:-1], self.batch_shape)
        return self._log_prob((spins < 0).expand(*leading, -1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        check_enumerable(self.size)
        spins = all_spins(self.size, self.like).view(-1, *[1] * len(self.batch_shape), self.size)
        return spins.expand(-1, *self.batch_shape, -1) if expand else spins

    def table(self) -> Tensor:
        """Every vector's probability, (*batch_shape, 2**n)."""
        return self.log_table().exp()

    def log_table(self) -> Tensor:
        return self.unchecked_log_prob(self.enumerate_support(expand=False)).movedim(0, -1)

    @property
    def variance(self) -> Tensor:
        return 1 - self.mean.square()

    def pair_moments(self, distance: int | None = None) -> Tensor:
        """E[w_i w_j] as a matrix (..., n, n), or E[w_j w_{j + distance}] as (..., n - distance)."""
        if distance is not None:
            if not 0 < distance < self.size:
                raise ValueError(f"distance must be from 1 to {self.size - 1}, got {distance}")
            return next(islice(self._bands(), distance - 1, None))
        if self.size > MAX_PAIR_MATRIX:
            raise ValueError(
                f"the whole matrix stops at {MAX_PAIR_MATRIX} wires, got {self.size}; ask for one "
                "diagonal with distance="
            )
        bands = torch.cat([self.like.new_ones(*self.batch_shape, self.size), *self._bands()], -1)
        wire = torch.arange(self.size, device=bands.device)
        apart = (wire[:, None] - wire).abs()
        band_start = apart * self.size - apart * (apart - 1) // 2
        return bands[..., band_start + torch.minimum(wire[:, None], wire)]

    def _draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Spins whose elements are in the order (count, *batch_shape, n)."""
        raise NotImplementedError

    def _log_prob(self, bits: Tensor) -> Tensor:
        """Of booleans (..., *batch_shape, n)."""
        raise NotImplementedError

    def _bands(self) -> Iterator[Tensor]:
        """The pair moments at distance 1, 2, ..., n - 1."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)}, size={self.size})"
