"""Estimate all 4**n Pauli expectations of a state from copies measured singly or in pairs.

A state is given by its expectations, an array (4,) * n over I, X, Y, Z. Histograms of outcomes are
drawn from their exact distributions, so the cost does not depend on the number of copies.
"""

from math import log, sqrt

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
FAILURE_RATE = 0.05  # the chance that noise is taken for an expectation anywhere
SIGN_SHARE = 0.2  # the share of the copies that is spent on signs

# Rows: a qubit's outcomes X+, X-, Y+, Y-, Z+, Z-. Columns: their scores for I, X, Y, Z.
SINGLE_SCORES = np.column_stack([np.ones(6), np.kron(np.eye(3), [[1], [-1]])])
# Rows: the bits 00, 01, 10, 11 of two copies of a qubit after CNOT, and H on the control.
PAIR_SCORES = np.array([[1, 1, -1, 1], [1, 1, 1, -1], [1, -1, 1, 1], [1, -1, -1, -1]], float)


def on_each_qubit(matrix: Array, table: Array) -> Array:
    """Apply the matrix along each axis of the table."""
    for _ in range(table.ndim):
        table = np.tensordot(table, matrix, (0, 1))
    return table


def pair_probabilities(state: Array) -> Array:
    """The distribution (4,) * n of a Bell measurement on two copies of the state."""
    return on_each_qubit(PAIR_SCORES / 4, state**2)


def _histogram(probabilities: Array, count: int, rng: np.random.Generator) -> Array:
    flat = probabilities.clip(0).ravel()
    return rng.multinomial(count, flat / flat.sum()).reshape(probabilities.shape).astype(float)


def _noise_level(state: Array) -> float:
    """By Hoeffding's inequality, no sum of m scores strays by more than this times sqrt(m)."""
    return sqrt(2 * log(2 * state.size / FAILURE_RATE))


def from_single_copies(state: Array, copies: int, rng: np.random.Generator) -> Array:
    """Random Pauli bases. A string gets the mean of its matches, or 0 if that could be noise."""
    counts = _histogram(on_each_qubit(SINGLE_SCORES / 6, state), copies, rng)
    sums = on_each_qubit(SINGLE_SCORES.T, counts)
    matches = on_each_qubit(np.abs(SINGLE_SCORES).T, counts)
    significant = np.abs(sums) > _noise_level(state) * np.sqrt(matches)
    return np.where(significant, sums / matches.clip(1), 0)


def from_two_copies(state: Array, copies: int, rng: np.random.Generator) -> Array:
    """Magnitudes from Bell measurements, 0 where they could be noise; signs by majority votes.

    The votes are a shortcut: binomial draws stand in for coherent votes that reuse their copies.
    """
    voters = int(SIGN_SHARE * copies) | 1  # an odd number, so that no vote is a tie
    pairs = max((copies - voters) // 2, 1)
    counts = _histogram(pair_probabilities(state), pairs, rng)
    squares = on_each_qubit(PAIR_SCORES.T, counts) / pairs
    found = squares > _noise_level(state) / sqrt(pairs)
    votes = rng.binomial(voters, (1 + state[found].clip(-1, 1)) / 2)
    estimates = np.zeros_like(state)
    estimates[found] = np.sqrt(squares[found]) * np.sign(2 * votes - voters)
    return estimates
