"""Plots that set models side by side. They never use pyplot's global state."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from qtorch.tasks.pictures import LITERAL, label, name_axes
from qtorch.tasks.statistics import Estimate

COLOURS = [colormaps["tab10"](k) for k in (0, 1, 2, 3, 4, 5, 6, 9, 8)]  # grey marks references
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.2, 1, 1.2)))
MARKERS = "osD^v"
REFERENCE_COLOURS = {"trivial": "0.55", "best": "black"}
MAX_REFERENCE_DISTANCE = 3  # in widths of the range that the other models cover


class Look(NamedTuple):
    """How a model is drawn: by its number in the comparison, or in grey or black as a reference."""

    number: int
    reference: str | None = None

    @property
    def colour(self) -> Any:
        if self.reference:
            return REFERENCE_COLOURS[self.reference]
        return COLOURS[self.number % len(COLOURS)]

    @property
    def style(self) -> dict[str, Any]:
        """No two of 36 lines have the same colour and dashes, and neighbours differ in both."""
        return {"color": self.colour, "linestyle": DASHES[self.number % len(DASHES)]}


def draw_estimates(
    estimates: Mapping[str, Estimate], looks: Mapping[str, Look], metric: str
) -> Figure:
    """Each model's mean with its 95% interval.

    A reference row that lies far from the models would squeeze them, so it is given as a number.
    """
    axes = Figure(figsize=(4.6, 0.7 + 0.3 * len(estimates))).subplots()
    distant = _distant_references(estimates, looks)
    for row, (name, (mean, margin)) in enumerate(estimates.items()):
        colour = looks[name].colour
        if name in distant:
            text = f"← {mean:.3g}" if distant[name] == "left" else f"{mean:.3g} →"
            place = 0.01 if distant[name] == "left" else 0.99
            where: dict[str, Any] = {
                "ha": distant[name],
                "va": "center",
                "transform": axes.get_yaxis_transform(),
            }
            axes.text(place, row, text, color=colour, **where)
        elif isfinite(mean):
            error = margin if isfinite(margin) else None
            axes.errorbar(mean, row, xerr=error, fmt="o", capsize=3, color=colour)
    axes.set_yticks(range(len(estimates)), list(map(label, estimates)), **LITERAL)
    axes.set_ylim(len(estimates) - 0.5, -0.5)
    name_axes(axes, metric, "")
    finish(axes)
    return axes.figure  # type: ignore[return-value]


def _distant_references(
    estimates: Mapping[str, Estimate], looks: Mapping[str, Look]
) -> dict[str, str]:
    """For each, whether it lies to the "left" or the "right"."""
    references = [name for name in estimates if looks[name].reference]
    ends = [
        mean + sign * (margin if isfinite(margin) else 0)
        for name, (mean, margin) in estimates.items()
        for sign in (-1, 1)
        if name not in references and isfinite(mean)
    ]
    if len(set(ends)) < 2:
        return {}
    room = MAX_REFERENCE_DISTANCE * (max(ends) - min(ends))
    left = {name: "left" for name in references if estimates[name].mean < min(ends) - room}
    return left | {name: "right" for name in references if estimates[name].mean > max(ends) + room}


def draw_trend(
    families: Mapping[str, Sequence[tuple[float, Estimate]]], plot: Mapping[str, Any]
) -> Figure:
    """One metric against another, with a line through the models of each family."""
    axes = Figure(figsize=(4.6, 3.4)).subplots()
    lines = {}
    for number, (family, points) in enumerate(families.items()):
        x, estimates = zip(*sorted(points), strict=True)
        mean, margin = np.array(estimates, dtype=float).T
        style: dict[str, Any] = Look(number).style | {"marker": MARKERS[number % len(MARKERS)]}
        (lines[family],) = axes.plot(x, mean, markersize=5, **style)
        bounds = axes.dataLim.frozen()
        axes.vlines(x, mean - margin, mean + margin, color=style["color"], alpha=0.5, lw=1)
        axes.dataLim.set(bounds)  # wide intervals from a few seeds must not set the scale
    name_axes(axes, plot["x"], plot["y"])
    finish(axes, plot.get("log_x", False), plot.get("log_y", False))
    add_legend(axes, lines)
    return axes.figure  # type: ignore[return-value]


def finish(axes: Axes, log_x: bool = False, log_y: bool = False) -> None:
    """Call it once all lines are drawn."""
    if log_x:
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis, axes.get_xlim())
    if log_y:
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis, axes.get_ylim())
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)


def _plain_log_ticks(axis: Axis, limits: tuple[float, float]) -> None:
    """Over a few decades, 0.2 and 0.5 read better than powers of ten alone."""
    if limits[1] < 1000 * limits[0]:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_formatter(NullFormatter())


def add_legend(axes: Axes, lines: Mapping[str, Line2D]) -> None:
    """Beside the panel. The names come last, as matplotlib may drop one with an underscore."""
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "handlelength": 2.8}
    legend = axes.legend(lines.values(), ["-"] * len(lines), frameon=False, fontsize=9, **place)
    for text, name in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label(name), **LITERAL)
