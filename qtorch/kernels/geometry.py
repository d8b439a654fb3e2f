"""How far a quantum kernel is from classical ones. Every K is first rescaled to trace N."""

from bisect import bisect_left
from math import inf, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.linalg import LinearOperator, eigsh
from threadpoolctl import threadpool_limits
from torch import Tensor

from qtorch.kernels.gaussian import gaussian_grams
from qtorch.kernels.spectrum import ROUNDING, Kernel, Spectrum, as_array, spectrum_of

Vector = NDArray[np.float64]
GAMMAS = (0.25, 0.5, 1, 2, 4, 8, 16, 32, 64)
RIDGES = (1e-5, 1e-4, 1e-3, 0.01, 0.025, 0.05, 0.1)
MAX_TRAINING_DIFFERENCE = 0.045
MIN_ROWS_FOR_LANCZOS = 200


class _Pair:
    """Spectral norms of sqrt(K_Q) f(K_C) sqrt(K_Q), with f given on the eigenvalues of K_C."""

    def __init__(self, k_classical: Kernel, k_quantum: Kernel) -> None:
        self.classical = spectrum_of(k_classical, "k_classical")
        quantum = spectrum_of(k_quantum, "k_quantum")
        if self.classical.size != quantum.size:
            raise ValueError(
                f"k_classical has {self.classical.size} rows but k_quantum has {quantum.size}; "
                "compute both on the same points"
            )
        self.half = self.classical.vectors.T @ quantum.root

    def top(self, weights: Vector, tolerance: float = 1e-10) -> tuple[float, Vector]:
        """The root of the norm, and the eigenvector that attains it."""
        half, size = self.half, len(weights)
        if size < MIN_ROWS_FOR_LANCZOS or not weights.any():
            values, vectors = np.linalg.eigh((half.T * weights) @ half)
        else:
            operator = LinearOperator(
                half.shape, lambda v: half.T @ (weights * (half @ v)), dtype=float
            )
            start = np.random.default_rng(0).normal(size=size)
            values, vectors = eigsh(operator, 1, which="LA", v0=start, tol=tolerance)
        return sqrt(max(values[-1], 0)), vectors[:, -1]

    def training(self, ridge: float, tolerance: float = 1e-10) -> float:
        return self.top(self.classical.miss_weights(ridge), tolerance)[0]


def geometric_difference(k_classical: Kernel, k_quantum: Kernel, ridge: float = 0.0) -> float:
    """The geometric difference g, which says how badly a classical kernel imitates a quantum one.

    It costs `O(N**3)`. In the spectral norm,

        g = sqrt |sqrt(K_Q) K_C (K_C + ridge)**-2 sqrt(K_Q)|

    Without a ridge `g >= 1`, and the model complexities obey `s_C <= g**2 s_Q` for all labels. It
    is then infinite if K_Q reaches outside the range of K_C, and mostly measures how
    ill-conditioned K_C is.

    Args:
        k_classical: the classical Gram matrix K_C, `(N, N)`.
        k_quantum: the quantum Gram matrix K_Q of the same points.
        ridge: what is added to the diagonal of K_C, after both are rescaled to trace N.
    """
    pair = _Pair(k_classical, k_quantum)
    if ridge == 0 and pair.training(0) ** 2 > ROUNDING:
        return inf
    return pair.top(pair.classical.fit_weights(ridge))[0]


def training_difference(k_classical: Kernel, k_quantum: Kernel, ridge: float) -> float:
    """What the ridge of `geometric_difference` costs the classical kernel in training error.

    It takes `O(N**3)` time. In the spectral norm,

        g_tra = ridge sqrt |sqrt(K_Q) (K_C + ridge)**-2 sqrt(K_Q)|

    Args:
        k_classical: the classical Gram matrix K_C, `(N, N)`.
        k_quantum: the quantum Gram matrix K_Q of the same points.
        ridge: what is added to the diagonal of K_C, after both are rescaled to trace N.
    """
    return _Pair(k_classical, k_quantum).training(ridge)


class Closest(NamedTuple):
    """The classical kernel that best imitates a quantum one."""

    g: float
    kernel: str
    ridge: float
    fits: bool  # False: no kernel kept g_tra below the limit, and this one came nearest
    hardest: Vector  # the real labels sqrt(K_Q) v that attain g


class ClassicalKernels:
    """The linear kernel and nine Gaussian ones, as the rivals of a quantum kernel.

    Each is diagonalised once, in `O(N**3)`, and then serves many queries.

    Args:
        x: the points, `(N, d)`.
    """

    def __init__(self, x: ArrayLike | Tensor) -> None:
        x = as_array(x, "x")
        if x.ndim != 2:
            raise ValueError(f"x must have shape (rows, features), got {x.shape}")
        self.spectra = {"linear": Spectrum(x @ x.T, "the linear kernel of x")} | {
            f"RBF {gamma}": Spectrum(k) for gamma, k in gaussian_grams(x, GAMMAS, x.shape[1])
        }

    @threadpool_limits.wrap(limits=1, user_api="blas")  # or the pools of NumPy and SciPy fight
    def closest(self, k_quantum: Kernel) -> Closest:
        """The least g over the kernels, each at its largest ridge that keeps g_tra below 0.045.

        Args:
            k_quantum: the quantum Gram matrix `(N, N)` of the same points.

        Returns:
            A named tuple of `g`, the name of that `kernel`, its `ridge`, whether any kernel `fits`
            the limit, and the `hardest` real labels, which attain g.
        """
        quantum = spectrum_of(k_quantum, "k_quantum")
        found = [self._imitate(name, quantum) for name in self.spectra]
        return min(found, key=lambda entry: entry[0])[1]

    def _imitate(self, name: str, quantum: Spectrum) -> tuple[tuple[bool, float], Closest]:
        pair = _Pair(self.spectra[name], quantum)
        n_fitting = bisect_left(  # g_tra grows with the ridge
            RIDGES, MAX_TRAINING_DIFFERENCE, key=lambda ridge: pair.training(ridge, 1e-3)
        )
        ridge = RIDGES[max(n_fitting - 1, 0)]
        g, vector = pair.top(pair.classical.fit_weights(ridge), 1e-6)
        vector = vector * np.sign(vector[np.abs(vector).argmax()])
        rank = (False, g) if n_fitting else (True, pair.training(ridge, 1e-3))
        return rank, Closest(g, name, ridge, n_fitting > 0, quantum.root @ vector)
