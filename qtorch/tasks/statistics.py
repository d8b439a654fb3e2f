"""95% intervals, corrected p-values and verdicts."""

import re
from math import floor, hypot, inf, isfinite, log10, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

ALPHA = 0.05

_KNOWN = {
    "maximise": "acc accuracy auc auroc f1 precision recall r2 bleu chrf valid".split(),
    "minimise": "loss nll mse rmse mae error ece tvd excess free_energy solves".split(),
}
# Shares and nats, in which 0.01 is the least difference that matters. Other metrics have a unit.
_ABSOLUTE = (
    "acc accuracy auc auroc f1 precision recall r2 valid gain ece tvd nll excess free_energy"
).split()
ABSOLUTE_TOLERANCE = 0.01
RELATIVE_TOLERANCE = 0.02


class Estimate(NamedTuple):
    mean: float
    margin: float  # half the width of the 95% interval; infinite for a single value

    def __str__(self) -> str:
        """The margin has two digits, and the mean as many decimals."""
        if isfinite(self.mean) and 1e-6 <= self.margin < inf:
            decimals = max(0, 1 - floor(log10(self.margin)))
            return f"{self.mean:z,.{decimals}f} ± {self.margin:,.{decimals}f}"
        margin = f" ± {self.margin:.2g}" if 1e-12 < self.margin < inf else ""
        return f"{self.mean:.4g}{margin}" if abs(self.mean) < 1e3 else f"{self.mean:,.0f}{margin}"


def estimate(values: ArrayLike, alpha: float = ALPHA) -> Estimate:
    """The mean with Student's t interval."""
    values = np.asarray(values, dtype=float)
    if len(values) < 2 or not np.isfinite(values).all():
        return Estimate(float(values.mean()), inf)
    error = values.std(ddof=1) / sqrt(len(values))
    return Estimate(float(values.mean()), float(stats.t.isf(alpha / 2, len(values) - 1) * error))


def paired_difference(
    by_seed: ArrayLike, by_sample: ArrayLike | None = None, alpha: float = ALPHA
) -> Estimate:
    """The mean of per-seed differences.

    All seeds share one test set, so they cannot show its luck. Where the differences on its
    samples are known, their margin is added in quadrature.
    """
    mean, margin = estimate(by_seed, alpha)
    if by_sample is not None:
        margin = hypot(margin, estimate(by_sample, alpha).margin)
    return Estimate(mean, margin)


def p_value(by_seed: ArrayLike, by_sample: ArrayLike | None = None) -> float:
    """The least alpha at which the interval of `paired_difference` excludes zero, from 1e-12."""

    def clearance(exponent: float) -> float:
        mean, margin = paired_difference(by_seed, by_sample, 10**exponent)
        return abs(mean) - margin

    if not clearance(0) > 0:
        return 1.0
    return 1e-12 if clearance(-12) > 0 else float(10 ** optimize.brentq(clearance, -12, 0))


def holm(p_values: ArrayLike) -> list[float]:
    """Holm's adjusted p-values, in the order given.

    The chance that any true null hypothesis gets one below alpha is at most alpha.
    """
    values = np.asarray(p_values, dtype=float)
    order = np.argsort(values)
    adjusted = np.empty_like(values)
    adjusted[order] = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return [min(float(value), 1.0) for value in adjusted]


def tolerance(metric: str, level: float) -> float:
    """The least difference that matters in a metric whose values are about `level`."""
    is_absolute = _bare(metric) in _ABSOLUTE
    return ABSOLUTE_TOLERANCE if is_absolute else RELATIVE_TOLERANCE * abs(level)


def _bare(metric: str) -> str:
    return re.sub(r"^(.*/|val_|test_)", "", metric)


def direction(metric: str, config: dict[str, Any]) -> str:
    """Whether more ("max") or less ("min") of a metric is better. A guess could pick the worst."""
    name = _bare(metric)
    for known in (config, _KNOWN):
        for key in ("maximise", "minimise"):
            if name in known.get(key, ()):
                return key[:3]
    raise ValueError(
        f"is more or less of {metric} better? Add maximise=[{name}] or minimise=[{name}]"
    )


def verdict(difference: Estimate, better: str, matters: float, p: float = 0.0) -> str:
    """What a difference shows: "better", "worse", "no measurable difference" or "inconclusive".

    Args:
        difference: ours minus the rival's, with its 95% interval.
        better: "max" or "min", from `direction`.
        matters: the least difference that matters. A tie needs an interval within that of zero.
        p: the difference's p-value after `holm`, if there are several rivals.
    """
    if not (isfinite(difference.mean) and isfinite(difference.margin)):
        return "not finite"
    if abs(difference.mean) > difference.margin and p < ALPHA:
        return "better" if (difference.mean > 0) == (better == "max") else "worse"
    is_tie = abs(difference.mean) + difference.margin <= matters
    return "no measurable difference" if is_tie else "inconclusive"
