"""Count shots one by one, which beats binomial draws where they are fewer than the outcomes."""

from math import isfinite, nan

import numpy as np

from qtorch.support.numba.compiling import Array, kernel


@kernel
def count_shots(probabilities: Array, levels: Array, frequencies: Array) -> None:
    """Fill `frequencies` like `probabilities` (rows, 2**n), from uniform `levels` (rows, shots).

    A shot gives the first outcome at which the running sum exceeds its share of the total.
    """
    size, shots = probabilities.shape[1], levels.shape[1]
    sums = np.empty(size)
    outcomes = np.empty(shots, np.uint64)
    counts = np.empty(size, np.int64)
    for row in range(len(probabilities)):
        total = 0.0
        for outcome in range(size):
            chance = probabilities[row, outcome]
            total += 0.0 if chance < 0 else chance
            sums[outcome] = total
        if not isfinite(total):
            frequencies[row] = nan
            continue
        # All shots take each step of the bisection together, so none waits for its last one.
        outcomes[:] = 0
        step = np.uint64(size // 2)
        while step:
            for shot in range(shots):
                is_beyond = sums[outcomes[shot] + step - np.uint64(1)] <= levels[row, shot] * total
                outcomes[shot] += step * np.uint64(is_beyond)
            step >>= np.uint64(1)
        counts[:] = 0
        for shot in range(shots):
            counts[outcomes[shot]] += 1
        for outcome in range(size):
            frequencies[row, outcome] = counts[outcome] / shots
