"""The report's line plots. They use matplotlib's objects only, never pyplot's global state."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qtorch.tasks.statistics import Estimate, estimate

COLOURS = [colormaps["tab20"](k) for k in (*range(0, 20, 2), *range(1, 20, 2))]
LINE_STYLES = ("-", "--", ":", "-.")


def to_png(figure: Figure) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=130, bbox_inches="tight")
    return file.getvalue()


def draw_curves(curves: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """Each model's stored `Curve`s, one per seed, as mean lines with 95% bands."""
    first = next(iter(curves.values()))[0]
    axes = _axes(first["x_label"], first["y_label"], first["log_x"], first["log_y"])
    for number, (model, seeds) in enumerate(curves.items()):
        x = min((seed["x"] for seed in seeds), key=len)
        for index, line in enumerate(seeds[0]["lines"]):
            values = np.array([seed["lines"][line][: len(x)] for seed in seeds], dtype=float)
            label = ", ".join(filter(None, [model, line]))
            style: dict[str, Any] = {"linestyle": LINE_STYLES[index % len(LINE_STYLES)]}
            style["color"] = COLOURS[(number if len(curves) > 1 else index) % len(COLOURS)]
            _band(axes, x, list(map(estimate, values.T)), label, style)
    return _finish(axes)


def draw_trend(
    families: Mapping[str, Sequence[tuple[float, Estimate]]], plot: Mapping[str, Any]
) -> Figure:
    """One metric against another, with a line through the models of each family."""
    axes = _axes(plot["x"], plot["y"], plot.get("log_x", False), plot.get("log_y", False))
    for family, points in families.items():
        x, estimates = zip(*sorted(points), strict=True)
        _band(axes, x, estimates, family, {"marker": "o"})
    return _finish(axes)


def draw_estimates(estimates: Mapping[str, Estimate], label: str) -> Figure:
    """Each model's mean with its 95% interval, in the colours of `draw_curves`."""
    axes = _axes(label, "", False, False)
    for row, (mean, margin) in enumerate(estimates.values()):
        axes.errorbar(mean, row, xerr=margin, fmt="o", capsize=4, color=COLOURS[row % len(COLOURS)])
    axes.set_yticks(range(len(estimates)), list(map(_literal, estimates)))
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    return _finish(axes)


def _literal(text: str) -> str:
    """matplotlib reads text between dollar signs as mathematics, and hides a leading underscore."""
    return text.replace("$", r"\$").lstrip("_")


def _axes(x_label: str, y_label: str, log_x: bool, log_y: bool) -> Axes:
    axes = Figure(figsize=(5.2, 3.6)).subplots()
    axes.set(xlabel=_literal(x_label), ylabel=_literal(y_label))
    axes.set(xscale="log" if log_x else "linear", yscale="log" if log_y else "linear")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _band(
    axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], label: str, style: dict[str, Any]
) -> None:
    mean, margin = np.array(estimates, dtype=float).reshape(-1, 2).T
    known = np.isfinite(mean)
    places = np.asarray(x)[known]
    mean = mean[known]
    margin = margin[known]
    style = {"marker": "o" if len(places) < 3 else None} | style
    (line,) = axes.plot(places, mean, label=_literal(label), **style)
    if np.isfinite(margin).all():
        # Wide bands from a few seeds must not set the scale.
        bounds = axes.dataLim.frozen()
        axes.fill_between(
            places, mean - margin, mean + margin, color=line.get_color(), alpha=0.12, lw=0
        )
        axes.dataLim.set(bounds)


def _finish(axes: Axes) -> Figure:
    low, high = axes.get_xlim()
    if axes.get_xscale() == "log" and high > 10 * low:
        axes.tick_params("x", which="minor", labelbottom=False)  # they would overlap
    if any(not str(line.get_label()).startswith("_") for line in axes.lines):
        axes.legend(frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return axes.figure  # type: ignore[return-value]
