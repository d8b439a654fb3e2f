"""What the training part tells about each series: its sizes, its trend and its season."""

from typing import NamedTuple

import numpy as np
from scipy import signal

from qtorch.data.series.panel import Panel

N_PARTS = 8
TREND_SHARE = 0.1  # a random walk's parts explain about 0.8 of its variance, and hardly ever 0.2
MIN_SEASONAL_CORRELATION = 0.2


class Scales(NamedTuple):
    """Each is (series, columns)."""

    centre: np.ndarray  # the mean level, or NaN if each window is centred on its own mean
    spread: np.ndarray  # the root mean square of the distance from that centre
    change: np.ndarray  # that of the change in one step
    reach: np.ndarray  # that of the changes over the horizon
    naive_error: np.ndarray  # the mean absolute change in one step, by which MASE divides


def known_values(panel: Panel, ends: np.ndarray, column: int) -> list[np.ndarray]:
    """A column of each series up to its step in `ends`, without gaps."""
    parts = map(slice, panel.bounds, ends)
    return [panel.values[part, column][panel.is_known[part, column]] for part in parts]


def has_trend(series: list[np.ndarray]) -> bool:
    """Whether the level moves: the means of 8 parts in time explain over 10% of the variance."""
    shares = []
    for values in series:
        if len(values) >= N_PARTS and np.ptp(values):
            means = [part.mean() for part in np.array_split(values, N_PARTS)]
            shares.append(np.var(means) / values.var())
    return not shares or bool(np.mean(shares) > TREND_SHARE)


def find_season(series: list[np.ndarray], longest: int) -> int:
    """The lag of the highest peak in the autocorrelation of the changes, or 1 if none is clear."""
    correlations = []
    for values in series:
        if len(values) > longest + 2 and np.ptp(changes := np.diff(values)):
            changes = (changes - changes.mean())[-100_000:]
            sums = signal.correlate(changes, changes)[len(changes) - 1 :][: longest + 2]
            correlations.append(sums / sums[0])
    if not correlations:
        return 1
    mean = np.mean(correlations, 0)
    lags = signal.find_peaks(mean, height=MIN_SEASONAL_CORRELATION)[0]
    return int(lags[mean[lags].argmax()]) if len(lags) else 1


def measure(
    panel: Panel, ends: np.ndarray, trends: list[bool | None], window: int, horizon: int
) -> Scales:
    """The scales of each series up to its step in `ends`. A trend of None marks a label's 0 or 1.

    A series that is constant there borrows the others' sizes. If all are, its inputs become 0.
    """
    table = np.ones((len(Scales._fields), len(panel.names), len(trends)))
    table[0] = 0
    for column, trend in enumerate(trends):
        if trend is not None:
            series = known_values(panel, ends, column)
            sizes = [_sizes(values, trend, window, horizon) for values in series]
            table[..., column] = np.transpose(sizes)
    scales = Scales(*table)
    for size, otherwise in ((scales.spread, np.inf), (scales.change, np.inf), (scales.reach, 1)):
        for own in size.T:
            own[own == 0] = np.median(own[own > 0]) if own.any() else otherwise
    return scales


def _sizes(values: np.ndarray, trend: bool, window: int, horizon: int) -> tuple[float, ...]:
    if len(values) < 2 or not np.ptp(values):
        return np.nan, 0, 0, 0, 0
    changes = np.diff(values)
    blocks = _blocks(values, horizon + 1)
    has_centre = not trend and len(values) > window
    return (
        values.mean() if has_centre else np.nan,
        values.std() if has_centre else _blocks(values, window).var(1).mean() ** 0.5,
        np.mean(changes**2) ** 0.5,
        np.mean((blocks[:, 1:] - blocks[:, :1]) ** 2) ** 0.5,
        np.abs(changes).mean(),
    )


def _blocks(values: np.ndarray, length: int) -> np.ndarray:
    """Stretches of `length` values, each of which starts where the one before it ends."""
    length = min(max(2, length), len(values))
    return np.lib.stride_tricks.sliding_window_view(values, length)[:: length - 1]
