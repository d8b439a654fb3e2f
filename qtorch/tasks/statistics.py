"""95% intervals and verdicts."""

import re
from math import floor, hypot, inf, isfinite, log10, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

_KNOWN = {
    "maximise": "acc accuracy auc auroc f1 precision recall r2 bleu chrf valid".split(),
    "minimise": "loss nll mse rmse mae error ece tvd excess free_energy solves".split(),
}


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


def estimate(values: ArrayLike) -> Estimate:
    """The mean with Student's t interval."""
    values = np.asarray(values, dtype=float)
    if len(values) < 2 or not np.isfinite(values).all():
        return Estimate(float(values.mean()), inf)
    error = values.std(ddof=1) / sqrt(len(values))
    return Estimate(float(values.mean()), float(stats.t.ppf(0.975, len(values) - 1) * error))


def paired_difference(by_seed: ArrayLike, by_sample: ArrayLike | None = None) -> Estimate:
    """The mean of per-seed differences.

    All seeds share one test set, so they cannot show its luck. Where the differences on its
    samples are known, their margin is added in quadrature.
    """
    mean, margin = estimate(by_seed)
    return Estimate(
        mean, margin if by_sample is None else hypot(margin, estimate(by_sample).margin)
    )


def direction(metric: str, config: dict[str, Any]) -> str:
    """Whether more ("max") or less ("min") of a metric is better. A guess could pick the worst."""
    name = re.sub(r"^(.*/|val_|test_)", "", metric)
    for known in (config, _KNOWN):
        for key in ("maximise", "minimise"):
            if name in known.get(key, ()):
                return key[:3]
    raise ValueError(
        f"is more or less of {metric} better? Add maximise=[{name}] or minimise=[{name}]"
    )


def verdict(difference: Estimate, better: str) -> str:
    if not (isfinite(difference.mean) and isfinite(difference.margin)):
        return "not finite"
    if abs(difference.mean) <= difference.margin:
        return "no measurable difference"
    return "better" if (difference.mean > 0) == (better == "max") else "worse"
