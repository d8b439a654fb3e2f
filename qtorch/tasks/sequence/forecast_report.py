"""A forecaster's findings: its errors in detail, and its forecasts against the truth."""

import itertools
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from torch import Tensor

from qtorch.data.series.module import Series
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.pictures import name_axes

MAX_BLOCKS = 20
MAX_PANELS = 4
MAX_PLOTTED_STEPS = 150


def describe(data: Series, changes: Tensor) -> Findings:
    """`changes` (windows, horizon, targets) are the model's outputs for the test split."""
    windows = data.windows
    origins = data.splits["test"][0][: len(changes)].numpy()
    forecasts = windows.in_target_units(origins, changes)
    ahead = origins[:, None] + windows.ahead
    is_known = windows.panel.is_known[ahead, : windows.n_targets] & ~np.isnan(forecasts)
    errors = np.where(is_known, forecasts - windows.panel.values[ahead, : windows.n_targets], 0)

    def mean(values: np.ndarray, axis: Any) -> np.ndarray:
        counts = is_known.sum(axis)
        return values.sum(axis) / np.where(counts, counts, np.nan)

    findings = Findings(figures={"Test forecasts": _plot(data, origins, forecasts)})
    blocks = _blocks(windows.panel.times[origins], data.horizon)
    counts = np.bincount(blocks, is_known.sum((1, 2)))
    if len(counts) > 1:
        for name, values in (("mse", errors**2), ("mae", np.abs(errors))):
            sums = np.bincount(blocks, values.sum((1, 2)))
            findings.scores[f"test/{name}"] = sums / counts.mean()
    if data.horizon > 1:
        by_step = {"": (mean(errors**2, (0, 2)) ** 0.5).tolist()}
        curve = Curve("steps ahead", "test/rmse", windows.ahead.tolist(), by_step)
        findings.curves["Error against steps ahead"] = curve
    if windows.n_targets > 1:
        by_target = mean(errors**2, (0, 1)) ** 0.5, mean(np.abs(errors), (0, 1))
        findings.tables["Test errors of each target"] = [
            {"target": name, "rmse": float(rmse), "mae": float(mae)}
            for name, rmse, mae in zip(data.layout.targets, *by_target, strict=True)
        ]
    return findings


def _blocks(times: np.ndarray, horizon: int) -> np.ndarray:
    """Each window's stretch of time. Neighbours err alike, so a stretch counts as one sample."""
    distinct, places = np.unique(times, return_inverse=True)
    n_blocks = np.clip(len(distinct) // (2 * horizon), 2, MAX_BLOCKS)
    return places * min(n_blocks, len(distinct)) // len(distinct)


def _plot(data: Series, origins: np.ndarray, forecasts: np.ndarray) -> Figure:
    """The end of the test part for the first series and targets, one step and a horizon ahead."""
    panel = data.windows.panel
    series = panel.series_of(origins)
    pairs = itertools.product(np.unique(series), range(data.windows.n_targets))
    shown = list(itertools.islice(pairs, MAX_PANELS))
    n_rows, n_columns = -(-len(shown) // 2), min(2, len(shown))
    figure = Figure(figsize=(4 + 3 * n_columns, 1 + 1.8 * n_rows), layout="constrained")
    for place, (code, target) in enumerate(shown, start=1):
        axes = figure.add_subplot(n_rows, n_columns, place)
        own = np.flatnonzero(series == code)
        own = own[origins[own] > origins[own[-1]] - MAX_PLOTTED_STEPS]
        steps = np.arange(origins[own[0]] + 1, origins[own[-1]] + data.horizon + 1)
        is_known = panel.is_known[steps, target]
        truth = np.where(is_known, panel.values[steps, target], np.nan)
        axes.plot(panel.times[steps], truth, ".-", color="black", lw=1, ms=3, label="truth")
        for ahead in sorted({1, data.horizon}):
            line = np.full(len(steps), np.nan)
            line[origins[own] + ahead - steps[0]] = forecasts[own, ahead - 1, target]
            line[~is_known] = np.nan
            axes.plot(panel.times[steps], line, lw=1.2, label=f"{ahead} step(s) ahead")
        name = ", ".join(filter(None, [panel.names[code], data.layout.targets[target]]))
        name_axes(axes, data.layout.time_name or "row", name)
        axes.spines[["top", "right"]].set_visible(False)
        if panel.times.dtype.kind == "M":
            axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
            axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    figure.legend(handles=figure.axes[0].lines, loc="outside upper center", ncols=3, frameon=False)
    return figure
