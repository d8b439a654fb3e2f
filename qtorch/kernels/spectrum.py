"""A checked Gram matrix in its eigenbasis, which is all that the diagnostics need."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from qtorch.kernels.gaussian import Matrix

ROUNDING = 1e-5  # relative; float32 simulation leaves errors well below this


def as_array(values: ArrayLike | Tensor, name: str) -> NDArray[np.float64]:
    values = values.cpu().double().numpy(force=True) if isinstance(values, Tensor) else values
    array = np.asarray(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity; fill in or drop those rows")
    return array


def _square(k: ArrayLike | Tensor, name: str) -> Matrix:
    matrix = as_array(k, name)
    if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1]:
        raise ValueError(f"{name} must be a square Gram matrix, got shape {matrix.shape}")
    return matrix


class Spectrum:
    """K, rescaled to trace N, as `vectors @ diag(values) @ vectors.T`. Costs O(N**3).

    Values rise, and those within float64 rounding of 0 are exactly 0.
    """

    def __init__(self, k: ArrayLike | Tensor, name: str = "k") -> None:
        matrix = _square(k, name)
        if np.abs(matrix - matrix.T).max() > 10 * ROUNDING * np.abs(matrix).max():
            raise ValueError(f"{name} is not symmetric; pass the kernel of one set with itself")
        values, self.vectors = np.linalg.eigh((matrix + matrix.T) / 2)
        if values[0] < -ROUNDING * np.abs(values).sum():
            raise ValueError(
                f"{name} is not positive semidefinite: its eigenvalues run from {values[0]:.3g} to "
                f"{values[-1]:.3g}. A distance matrix is no kernel; for one estimated from shots, "
                "use nearest_psd"
            )
        if values[-1] <= 0:
            raise ValueError(f"{name} is all zeros, so it cannot be rescaled to trace N")
        self.size = len(values)
        values[values < self.size * np.finfo(float).eps * values[-1]] = 0
        self.values = values * (self.size / values.sum())

    @cached_property
    def root(self) -> Matrix:
        return (self.vectors * np.sqrt(self.values)) @ self.vectors.T

    def fit_weights(self, ridge: float) -> NDArray[np.float64]:
        """The eigenvalues of K (K + ridge)**-2; without a ridge, of the pseudo-inverse."""
        denominator = np.where(self.values > 0, self.values + _checked(ridge), 1) ** 2
        return self.values / denominator

    def miss_weights(self, ridge: float) -> NDArray[np.float64]:
        """The eigenvalues of ridge**2 (K + ridge)**-2; without a ridge, of the null projector."""
        if _checked(ridge) == 0:
            return (self.values == 0).astype(float)
        return (ridge / (self.values + ridge)) ** 2


Kernel = ArrayLike | Tensor | Spectrum


def spectrum_of(k: Kernel, name: str = "k") -> Spectrum:
    return k if isinstance(k, Spectrum) else Spectrum(k, name)


def nearest_psd(k: ArrayLike | Tensor) -> Matrix:
    """The positive semidefinite matrix that is closest in Frobenius norm, as a float64 array.

    It repairs a kernel that was estimated from shots, and costs `O(N**3)`.

    Args:
        k: the Gram matrix, `(N, N)`.
    """
    matrix = _square(k, "k")
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return (vectors * values.clip(0)) @ vectors.T


def _checked(ridge: float) -> float:
    if not 0 <= ridge < np.inf:
        raise ValueError(f"ridge must be zero or positive, got {ridge!r}")
    return ridge
