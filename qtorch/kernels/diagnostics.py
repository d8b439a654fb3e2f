"""What one kernel says about learning. Every K (N, N) is first rescaled to trace N."""

from math import inf, sqrt

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from qtorch.kernels.spectrum import ROUNDING, Kernel, as_array, spectrum_of

SMALL_G = 0.2  # of sqrt(N)
SMALL_SHARE = 0.1  # of N


def effective_dimension(k: Kernel) -> float:
    """The effective dimension d of the space that the points span, between 1 and N.

    It is `d = sum_j mean(t_j, ..., t_N)`, over the eigenvalues t of K in falling order.

    Args:
        k: the Gram matrix K, `(N, N)`. It is first rescaled to trace N, and diagonalised in
            `O(N**3)`.
    """
    rising = spectrum_of(k).values
    return float((rising.cumsum() / np.arange(1, len(rising) + 1)).sum())


def model_complexity(k: Kernel, y: ArrayLike | Tensor, ridge: float = 0.0) -> float:
    """The squared norm `s = y^T K (K + ridge)**-2 y` of the model that fits the labels y.

    Without a ridge this is `y^T K**-1 y`, and it is infinite if no model of this kernel fits y.

    Args:
        k: the Gram matrix K, `(N, N)`. It is first rescaled to trace N, and diagonalised in
            `O(N**3)`.
        y: the labels, `(N,)` or `(N, outputs)`.
        ridge: what is added to the diagonal of the rescaled K.
    """
    complexity, missed, total = _fit(k, y, ridge)
    return inf if ridge == 0 and missed > ROUNDING**2 * total else complexity


def error_bound(k: Kernel, y: ArrayLike | Tensor, ridge: float = 0.0) -> float:
    """The training RMSE plus sqrt(s / N), where s is the `model_complexity`.

    Up to a constant, it bounds the mean absolute test error.

    Args:
        k: the Gram matrix K, `(N, N)`. It is first rescaled to trace N, and diagonalised in
            `O(N**3)`.
        y: the labels, `(N,)` or `(N, outputs)`.
        ridge: what is added to the diagonal of the rescaled K.
    """
    spectrum = spectrum_of(k)
    complexity, missed, _ = _fit(spectrum, y, ridge)
    return sqrt(missed / spectrum.size) + sqrt(complexity / spectrum.size)


def _fit(k: Kernel, y: ArrayLike | Tensor, ridge: float) -> tuple[float, float, float]:
    """The squared norms of the ridge model, of its residuals, and of the labels."""
    spectrum, labels = spectrum_of(k), as_array(y, "y")
    if labels.shape[:1] != (spectrum.size,):
        raise ValueError(f"k has {spectrum.size} rows but y has shape {labels.shape}")
    power = np.square(spectrum.vectors.T @ labels.reshape(spectrum.size, -1)).sum(1)
    weights = spectrum.fit_weights(ridge), spectrum.miss_weights(ridge)
    return float(weights[0] @ power), float(weights[1] @ power), float(power.sum())


def is_small_g(g: float, n_points: int) -> bool:
    return g < SMALL_G * sqrt(n_points)


def flowchart_verdict(
    n_points: int, g: float, d: float, s_classical: float, s_quantum: float
) -> str:
    """One of "both learn", "classical learns", "advantage possible" and "hard for both".

    g counts as small below 0.2 sqrt(N), and the others below 0.1 N. "both learn" holds for labels
    that any circuit reads off this embedding; the other verdicts are about the labels behind s.

    Args:
        n_points: N, the number of training points.
        g: the `geometric_difference` from the closest classical kernel.
        d: the `effective_dimension` of the quantum kernel.
        s_classical: the `model_complexity` of the labels under the classical kernel.
        s_quantum: their `model_complexity` under the quantum kernel.
    """
    if np.isnan([g, d, s_classical, s_quantum]).any():
        raise ValueError(f"g, d and s must not be NaN, got {(g, d, s_classical, s_quantum)}")
    small = SMALL_SHARE * n_points
    if is_small_g(g, n_points) and d < small:
        return "both learn"
    if s_classical < small:
        return "classical learns"
    if not is_small_g(g, n_points) and s_quantum < small:
        return "advantage possible"
    return "hard for both"
