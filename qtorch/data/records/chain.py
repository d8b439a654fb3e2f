"""Exact Pauli measurements of the ground state of H = -sum (h X + j ZZ + g ZXZ) on an open chain.

With the Majorana operators a_k = X..X Z_k and b_k = X..X Y_k, the three terms are i a_k b_k,
-i a_(k+1) b_k and -i a_(k+2) b_k. So the ground state is Gaussian. It stays so if the wires are
measured from left to right, since the outcomes so far fix each operator's string of Xs up to one
Majorana operator r: then Z_k = i r a_k and Y_k = i r b_k.
"""

import numpy as np

from qtorch.shadows import ClassicalShadow
from qtorch.support.numba.compiling import Array, inline, kernel

PHASES = ("paramagnet", "ferromagnet", "cluster")


def phase(h: float, j: float, g: float) -> int:
    """The infinite chain's place in `PHASES`, for couplings that are not negative.

    It is the number of roots of h - j z - g z**2 in the unit disc. The gap closes as one crosses.
    """
    return int(h < j + g) + int(g > h + j)


def ground_covariance(n_wires: int, h: float, j: float, g: float) -> Array:
    """<i w_p w_q> for p != q, where w = (a_0, b_0, a_1, ...): (2 n, 2 n), in O(n**3).

    Where ground states are degenerate to rounding, this is one of them with a definite parity.
    """
    couplings = h * np.eye(n_wires) - j * np.eye(n_wires, k=-1) - g * np.eye(n_wires, k=-2)
    left, _, right = np.linalg.svd(couplings)
    covariance = np.zeros((2 * n_wires, 2 * n_wires))
    covariance[0::2, 1::2] = left @ right
    return covariance - covariance.T


def measure(covariance: Array, n_snapshots: int, rng: np.random.Generator) -> ClassicalShadow:
    """Joint outcomes in random bases, at O(n**3) per snapshot."""
    bases = rng.integers(3, size=(n_snapshots, len(covariance) // 2), dtype=np.uint8)
    bits = np.empty_like(bases)
    # The first r is an extra operator, correlated with none: odd products have no mean.
    _measure(np.pad(covariance, (1, 0)), bases, rng.random(bases.shape), bits)
    return ClassicalShadow(bases, bits)


@kernel
def _measure(covariance: Array, bases: Array, uniforms: Array, bits: Array) -> None:
    """Each wire measures two of r, a and b, and the third becomes the next r, in the place of b."""
    for snapshot in range(len(bases)):
        state = covariance.copy()  # only the part above the diagonal is kept up to date
        for wire in range(bases.shape[1]):
            r, a, b = 2 * wire, 2 * wire + 1, 2 * wire + 2
            p, q, rest = ((a, b, r), (r, b, a), (r, a, b))[bases[snapshot, wire]]
            mean = state[p, q]
            outcome = 1.0 if 2 * uniforms[snapshot, wire] < 1 + mean else -1.0
            bits[snapshot, wire] = outcome < 0
            weight = outcome / (1 + outcome * mean)
            with_p, with_q = state[p, b + 1 :], state[q, b + 1 :]
            for k in range(len(with_p)):
                _condition(
                    state[b + 1 + k, b + 2 + k :],
                    with_p[k + 1 :],
                    with_q[k + 1 :],
                    weight * with_p[k],
                    weight * with_q[k],
                )
            p_rest = state[p, rest] if p < rest else -state[rest, p]
            q_rest = state[q, rest] if q < rest else -state[rest, q]
            with_rest = state[rest, b + 1 :]
            _condition(with_rest, with_p, with_q, weight * p_rest, weight * q_rest)
            # The string gains X = i a b, and the measured pair in it is replaced by its outcome.
            sign = -outcome if rest == a else outcome
            for k in range(len(with_rest)):
                state[b, b + 1 + k] = sign * with_rest[k]


@inline
def _condition(row: Array, with_p: Array, with_q: Array, own_p: float, own_q: float) -> None:
    """Wick's theorem, for one operator's covariances once i w_p w_q has been measured."""
    for k in range(len(row)):
        row[k] += own_q * with_p[k] - own_p * with_q[k]
