"""log Z, expectations and probabilities to rounding error, without diagonalising.

Tr(O exp(H)) is the sum of <a|O|a> over the columns a of exp(H / 2). A Chebyshev series gives that
matrix in O(degree * flips * 4**n) time and the memory of two matrices.
"""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg.lapack import dsterf
from scipy.special import ive
from torch import Tensor

from qtorch.boltzmann.solvers import kernels
from qtorch.boltzmann.solvers.blocks import BlockOperator, has_kernels
from qtorch.boltzmann.solvers.interface import GibbsEstimate
from qtorch.boltzmann.terms import Array, PauliTerms, require_matrices

MIN_WIRES = 7
TRUNCATION = 1e-13  # relative to the largest eigenvalue of exp(H / 2)
MIN_DIAGONAL = 1e-8  # of exp(H), likewise; the logarithm of a smaller entry could be off by 1e-9
DIAGONALISING = 6  # costs about as much as this many flips per row of the matrix
MAX_NORM = 1e3  # of the weights; beyond it the spectrum's edge is hard to find

_readout = lru_cache(maxsize=8)(BlockOperator.readout)


class _Root(NamedTuple):
    """A = 2 exp((H - highest) / 2)."""

    highest: float
    traces: Tensor  # Tr(P A**2) for the identity and each string of the observables
    columns: Array  # (blocks, rows, WIDTH)


def estimate(terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate | None:
    """None where diagonalising is the better way."""
    if (root := _root(terms, theta, observables)) is None:
        return None
    total, traces = root.traces[0], root.traces[1:]
    return GibbsEstimate.exact(root.highest + (total / 4).log(), observables.gather(traces / total))


def probabilities(terms: PauliTerms, theta: Tensor) -> Tensor | None:
    """The diagonal of rho, or None where diagonalising is faster or more accurate."""
    if (root := _root(terms, theta, terms)) is None:
        return None
    diagonal = torch.from_numpy(np.einsum("brc,brc->bc", root.columns, root.columns)).flatten()
    return diagonal / diagonal.sum() if diagonal.min() > 4 * MIN_DIAGONAL else None


def _root(terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> _Root | None:
    size, norm = 1 << terms.n_wires, np.abs(terms.weights(theta)).sum()
    if terms.n_wires < MIN_WIRES or not has_kernels(theta.device) or norm > MAX_NORM:
        return None
    hamiltonian = BlockOperator.hamiltonian(terms, theta)
    flips, lifted = hamiltonian.flips, hamiltonian.lifted
    if len(flips) > size // 2:
        return None
    require_matrices(2, terms.n_wires, not lifted, theta)
    entries = kernels.tabulate(hamiltonian.tables(np.float64), size << lifted)
    lowest, highest = _spectral_range(entries, flips, norm)
    series = _series((highest - lowest) / 4)
    if len(series) * len(flips) > DIAGONALISING * size:
        return None
    entries[:, 0] -= (highest + lowest) / 2  # the first group is the diagonal
    entries *= 4 / (highest - lowest)
    readout = _readout(observables, lifted)
    return _Root(highest, *readout.trace_squared(series, entries, flips))


@cache
def _start(size: int) -> Array:
    vector = np.random.default_rng(0).standard_normal(size)
    return vector / np.linalg.norm(vector)


def _spectral_range(entries: Array, flips: Array, norm: float) -> tuple[float, float]:
    """Extreme Ritz values and a margin.

    Bounds that need no iteration are too loose: each unit by which the upper end overshoots costs
    a factor exp(1 / 2) in accuracy. Falling slightly short is harmless, as the series is entire.
    """
    start = _start(len(entries) * kernels.TILE)
    diagonal, beside = kernels.tridiagonalise(entries, flips, start, int(16 + 3 * norm**0.5))
    values = dsterf(diagonal, beside)[0] if len(beside) else diagonal
    margin = 1e-6 + min(2.0, 0.02 * (values[-1] - values[0]))
    return values[0] - margin, values[-1] + margin


def _series(rate: float) -> Array:
    """The coefficients c_k of exp(rate (x - 1)) = sum_k c_k T_k(x)."""
    coefficients = 2 * ive(np.arange(int(20 + 10 * rate**0.5)), rate)
    coefficients[0] /= 2
    return coefficients[coefficients > TRUNCATION]
