"""How far estimates of Pauli strings can be off, and how many snapshots an error takes.

Each bound holds for all M strings at once: the risk 1 - confidence is shared out among them.
A string of weight k matches a snapshot in random bases with probability 3**-k.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import betaincinv

from qtorch.shadows.counting import Array
from qtorch.support.checks import check_choice
from qtorch.support.paulis import Observable, PauliSums, as_list, norm_bound

STATISTICS = ("matched", "mean", "median")
CONFIDENCE = 0.99
MEDIAN_CONSTANT = 34  # Huang, Kueng and Preskill (2020): groups of 34 * variance / error**2


def log_odds(n_strings: int, confidence: float) -> float:
    """ln(2 M / risk), the exponent that each string's two tails must reach."""
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.99, got {confidence!r}")
    return math.log(2 * n_strings / (1 - confidence))


def check_error(error: float) -> None:
    if not 0 < error < math.inf:
        raise ValueError(f"error must be a positive number, got {error!r}")


def n_groups(exponent: float) -> int:
    return math.ceil(2 * exponent)


def matched_error(matches: Array, totals: Array, exponent: float) -> Array:
    """Given the bases, the outcomes are coin flips, so Clopper and Pearson's interval is exact."""
    heads = (matches + np.abs(totals)) / 2  # the commoner side: the interval is longer below it
    lowest = betaincinv(np.maximum(heads, 1), matches - heads + 1, math.exp(-exponent))
    return 2 * (heads / np.maximum(matches, 1) - lowest)


def mean_error(variances: Array, n_snapshots: int, exponent: float) -> Array:
    """Bernstein's inequality, T e**2 = (2 V + 2 (V + 1) e / 3) * exponent, solved for e."""
    half = (variances + 1) * exponent / (3 * n_snapshots)
    return half + np.hypot(half, np.sqrt(2 * variances * exponent / n_snapshots))


def median_error(variances: Array, n_snapshots: int, exponent: float) -> Array:
    size = n_snapshots // n_groups(exponent)
    return np.sqrt(MEDIAN_CONSTANT * variances / size) if size else np.full_like(variances, np.inf)


def snapshots_needed(
    observables: Sequence[Observable],
    error: float,
    confidence: float = CONFIDENCE,
    statistic: str = "matched",
) -> int:
    """How many snapshots in random bases put every observable within `error`, whatever the state.

    Let `V = 3**k` for the heaviest of the M strings, L = ln(2 M / (1 - confidence)), and e be the
    error divided by the largest sum of absolute weights. The number for each statistic is

        matched   L / -ln(1 - (1 - exp(-e**2 / 2)) / V)    Hoeffding, averaged over the matches
        mean      L (2 V + 2 (V + 1) e / 3) / e**2         Bernstein
        median    ceil(2 L) * ceil(34 V / e**2)

    Args:
        observables: what will be estimated, in any form that a layer's `measure` takes.
        error: the largest absolute error of an estimate.
        confidence: the probability that all estimates are that close at once.
        statistic: "matched", "mean" or "median", which `ClassicalShadow` describes.
    """
    check_choice("statistic", statistic, STATISTICS)
    check_error(error)
    strings = PauliSums(observables).strings
    exponent, variance = log_odds(len(strings), confidence), 3.0 ** max(map(len, strings))
    norm = max(map(norm_bound, as_list(observables)))
    if norm == 0 or variance == 1:
        return 1
    error /= norm
    if statistic == "matched":
        return math.ceil(exponent / -math.log1p(math.expm1(-(error**2) / 2) / variance))
    if statistic == "mean":
        return math.ceil(exponent * (2 * variance + 2 * (variance + 1) * error / 3) / error**2)
    return n_groups(exponent) * math.ceil(MEDIAN_CONSTANT * variance / error**2)
