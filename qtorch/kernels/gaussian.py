"""The Gaussian kernel and its bandwidth rule, for classical inputs and projected features alike."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from qtorch.support.host import to_double

Matrix = NDArray[np.float64]
FLAT = 1e-12  # a variance below this is rounding, in numbers of order one
ROUNDING = 8  # units in the last place by which equal numbers may differ


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(..., m, d), (..., n, d) -> (..., m, n). Unlike `torch.cdist`, it is smooth at distance 0."""
    centre = b.detach().mean(-2, keepdim=True)  # close points lose fewer digits
    a, b = a - centre, b - centre
    a_norm, b_norm = (rows.square().sum(-1, keepdim=True) for rows in (a, b))
    left = torch.cat([-2 * a, a_norm, torch.ones_like(a_norm)], -1)
    return left @ torch.cat([b, torch.ones_like(b_norm), b_norm], -1).mT  # one pass over the result


def unit_gamma(features: Tensor, n_features: int) -> float:
    """1 / (n Var), with one variance pooled over all entries. Bandwidths are multiples of it.

    Entries that are equal but for rounding count as a variance of 1.
    """
    precise = to_double(features.detach())
    variance = float(precise.var(correction=0))
    rounding = ROUNDING * torch.finfo(features.dtype).eps * float(precise.abs().max())
    return 1 / (n_features * (variance if variance > rounding**2 else 1.0))


def unit_gamma_of_expectations(features: Tensor, n_features: int) -> float:
    """A simulation's rounding errors do not shrink with the expectations, which may all be 0."""
    is_flat = features.detach().var(correction=0) <= FLAT
    return 1 / n_features if is_flat else unit_gamma(features, n_features)


def gaussian_family(
    features: ArrayLike | Tensor, n_features: int, n_train: int | None = None
) -> Callable[[float], Matrix]:
    """The Gram matrix for any relative bandwidth. The first `n_train` rows set the unit."""
    rows = torch.as_tensor(features).cpu().double()
    exponent = -unit_gamma(rows[:n_train], n_features) * squared_distances(rows, rows)
    # Subnormal entries would slow every factorisation down many times.
    return lambda gamma: (gamma * exponent).clamp_(-60, 0).exp_().numpy()


def gaussian_grams(
    features: ArrayLike | Tensor, gammas: Iterable[float], n_features: int
) -> Iterator[tuple[float, Matrix]]:
    """Each relative bandwidth with its Gram matrix."""
    gram_at = gaussian_family(features, n_features)
    return ((gamma, gram_at(gamma)) for gamma in gammas)
