"""log Z and expectations to rounding error, without diagonalising.

Tr(O exp(H)) is the sum of <a|O|a> over the columns a of exp(H / 2). A Chebyshev series gives these
columns, a block at a time, in O(degree * flips * 4**n) time and O(2**n) memory.
"""

from functools import cache

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.special import ive
from torch import Tensor

from qtorch.boltzmann.solvers import kernels
from qtorch.boltzmann.solvers.blocks import BlockOperator, has_kernels
from qtorch.boltzmann.solvers.interface import GibbsEstimate
from qtorch.boltzmann.terms import Array, PauliTerms

MIN_WIRES = 7
TRUNCATION = 1e-13  # relative to the largest eigenvalue of exp(H / 2)
DIAGONALISING = 6  # costs about as much as this many flips per row of the matrix
MAX_NORM = 1e3  # of the weights; beyond it the spectrum's edge is hard to find


def estimate(terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate | None:
    """None where diagonalising is the better way."""
    size, weights = 1 << terms.n_wires, terms.weights(theta)
    norm = np.abs(weights).sum()
    if terms.n_wires < MIN_WIRES or not has_kernels(theta.device) or norm > MAX_NORM:
        return None
    hamiltonian = BlockOperator.hamiltonian(terms, theta)
    if len(hamiltonian.flips) > size // 2:
        return None
    lowest, highest = _spectral_range(hamiltonian, norm)
    radius, lifted = (highest - lowest) / 2, hamiltonian.lifted
    series = _series(radius / 2)
    if len(series) * len(hamiltonian.flips) > DIAGONALISING * size:
        return None
    doubled = BlockOperator(terms, lifted, 2 * weights / radius, -(highest + lowest) / radius)
    sums = doubled.trace_squared(series, BlockOperator.readout(observables, lifted))
    return GibbsEstimate.exact(highest + sums[0].log(), observables.gather(sums[1:] / sums[0]))


@cache
def _start(size: int) -> Array:
    vector = np.random.default_rng(0).standard_normal(size)
    return vector / np.linalg.norm(vector)


def _spectral_range(hamiltonian: BlockOperator, norm: float) -> tuple[float, float]:
    """Extreme Ritz values and a margin.

    Bounds that need no iteration are too loose: each unit by which the upper end overshoots costs
    a factor exp(1 / 2) in accuracy. Falling slightly short is harmless, as the series is entire.
    """
    tridiagonal = kernels.tridiagonalise(
        hamiltonian.tables(np.float64), _start(1 << hamiltonian.n_bits), int(16 + 3 * norm**0.5)
    )
    values = eigvalsh_tridiagonal(*tridiagonal, check_finite=False, lapack_driver="sterf")
    margin = 1e-6 + min(2.0, 0.02 * (values[-1] - values[0]))
    return values[0] - margin, values[-1] + margin


def _series(rate: float) -> Array:
    """The coefficients c_k of exp(rate (x - 1)) = sum_k c_k T_k(x)."""
    coefficients = 2 * ive(np.arange(int(20 + 10 * rate**0.5)), rate)
    coefficients[0] /= 2
    return coefficients[coefficients > TRUNCATION]
