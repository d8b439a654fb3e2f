"""Draw the curves that runs have stored, as means over seeds, in as many panels as they need."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from qtorch.runs import plots
from qtorch.runs.folders import RunFolder
from qtorch.runs.plots import Look
from qtorch.tasks.pictures import LITERAL, label, name_axes
from qtorch.tasks.statistics import estimate

MAX_MODELS_IN_PANEL = 8
MAX_BANDS_IN_PANEL = 4
MAX_COLUMNS = 3
LOG_RANGE = 10  # a loss whose values differ by more than this factor gets a logarithmic axis
_LOSS = re.compile(r"\b(loss|nll|r?mse|mae|mase|error|excess|tvd|kl|mmd|relative entropy)\b", re.I)
_STAGES = {"train": "training", "val": "validation"}

Curve = Mapping[str, Any]  # a `Curve` as it is stored


class Line(NamedTuple):
    """The mean over the seeds that have a value, at each x where any has."""

    x: np.ndarray
    mean: np.ndarray
    margin: np.ndarray
    has_all_seeds: np.ndarray  # false from where the first seed has stopped


class Panel(NamedTuple):
    title: str
    lines: dict[str, Line]


def draw_all(
    runs: Mapping[str, Sequence[RunFolder]], looks: Mapping[str, Look] | None = None
) -> dict[str, Figure]:
    """One figure for each title among the curves of the models' runs."""
    looks = looks or {model: Look(number) for number, model in enumerate(runs)}
    by_title: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for model, seeds in runs.items():
        for run in seeds:
            for title, curve in run.findings()["curves"].items():
                # A trivial predictor learns nothing, and its line would only stretch the scale.
                is_flat = looks[model].reference == "trivial" and curve["x_label"] == "epoch"
                if curve["x"] and curve["lines"] and not is_flat:
                    by_title[title][model].append(curve)
    return {title: draw(curves, looks) for title, curves in by_title.items()}


def draw(curves: Mapping[str, Sequence[Curve]], looks: Mapping[str, Look]) -> Figure:
    """Each model's curves, one per seed."""
    first = next(iter(curves.values()))[0]
    by_model = {model: _lines_of(seeds) for model, seeds in curves.items()}
    values = {
        model: np.concatenate([line.mean for line in own.values()])
        for model, own in by_model.items()
    }
    exact = [model for model in values if looks[model].reference == "best"]
    scaled = np.concatenate(
        [values[model] for model in values if model not in exact] or [np.empty(0)]
    )
    log_y = first["log_y"] or _needs_log(first["y_label"], scaled)
    for model in exact if log_y and len(scaled) else ():
        if (values[model] < scaled.min() / LOG_RANGE).all():
            del by_model[model]  # an error of zero has no place on such an axis
    return _draw_rows(*_arranged(by_model, looks), first, log_y)


def _lines_of(seeds: Sequence[Curve]) -> dict[str, Line]:
    names = dict.fromkeys(name for seed in seeds for name in seed["lines"])
    return {
        _STAGES.get(name, name): average([seed for seed in seeds if name in seed["lines"]], name)
        for name in sorted(names, key=lambda name: name != "train")
    }


def _arranged(
    by_model: dict[str, dict[str, Line]], looks: Mapping[str, Look]
) -> tuple[list[list[Panel]], Mapping[str, Look]]:
    """Rows of panels, and the looks of the lines in them."""
    names = list(dict.fromkeys(name for own in by_model.values() for name in own))
    are_shared = all(len(own) == len(names) for own in by_model.values())
    if not (are_shared or set(names) <= set(_STAGES.values())):
        # Each model has lines of its own, which can be compared only within a panel.
        lines = {
            ", ".join(filter(None, [model, name])): (line, looks[model])
            for model, own in by_model.items()
            for name, line in own.items()
        }
        rows = _panels_by_line({name: {"": line} for name, (line, _) in lines.items()}, [""])
        return rows, {name: look for name, (_, look) in lines.items()}
    if len(by_model) > 1 and len(names) <= MAX_COLUMNS:
        return _panels_by_line(by_model, names), looks
    return _panels_by_model(by_model), {name: Look(number) for number, name in enumerate(names)}


def average(seeds: Sequence[Curve], name: str) -> Line:
    """Seeds may differ in length, and have gaps where nothing was measured."""
    lengths = [len(seed["x"]) for seed in seeds]
    x, y = np.full((2, len(seeds), max(lengths)), np.nan)
    for row, (seed, length) in enumerate(zip(seeds, lengths, strict=True)):
        x[row, :length], y[row, :length] = seed["x"], seed["lines"][name][:length]
    known = np.isfinite(y)
    places = np.flatnonzero(known.any(0))
    mean, margin = np.reshape([estimate(y[known[:, k], k]) for k in places], (-1, 2)).T
    return Line(np.nanmean(x[:, places], 0), mean, margin, places < min(lengths))


def _panels_by_line(by_model: dict[str, dict[str, Line]], names: list[str]) -> list[list[Panel]]:
    """A column for each line, such as training and validation, and a row for each few models."""
    models = list(by_model)
    n_rows = -(-len(models) // MAX_MODELS_IN_PANEL)
    return [
        [
            Panel(name, {model: by_model[model][name] for model in own if name in by_model[model]})
            for name in names
        ]
        for own in _in_groups(models, -(-len(models) // n_rows))
    ]


def _panels_by_model(by_model: dict[str, dict[str, Line]]) -> list[list[Panel]]:
    return _in_groups([Panel(model, lines) for model, lines in by_model.items()], MAX_COLUMNS)


def _in_groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _needs_log(name: str, values: np.ndarray) -> bool:
    is_loss = bool(_LOSS.search(name)) and len(values) > 0
    return is_loss and bool(0 < LOG_RANGE * values.min() < values.max())


def _draw_rows(
    rows: list[list[Panel]], looks: Mapping[str, Look], curve: Curve, log_y: bool
) -> Figure:
    n_columns = len(rows[0])
    figure = Figure(figsize=(1 + 3.3 * n_columns, 0.3 + 3 * len(rows)))
    spacing = {"wspace": 0.08, "hspace": 0.4}
    grid = figure.subplots(len(rows), n_columns, sharey=True, squeeze=False, gridspec_kw=spacing)
    for panels, row in zip(rows, grid, strict=True):
        for unused in row[len(panels) :]:
            unused.remove()
        _draw_row(row[: len(panels)], panels, looks, curve)
    for axes in figure.axes:
        plots.finish(axes, curve["log_x"], log_y)
    return figure


def _draw_row(row: Any, panels: list[Panel], looks: Mapping[str, Look], curve: Curve) -> None:
    """Panels with one legend. Lines keep their looks, unless two would then share a colour."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    colours = [looks[name].colour for name in names if not looks[name].reference]
    if len(set(colours)) < len(colours):
        looks = {name: looks[name]._replace(number=k) for k, name in enumerate(names)}
    places = np.concatenate(
        [line.x for panel in panels for line in panel.lines.values()] or [np.empty(0)]
    )
    has_epochs = curve["x_label"] == "epoch" and bool((places > 1).any())
    handles = {}
    for axes, panel in zip(row, panels, strict=True):
        has_bands = len(panel.lines) <= MAX_BANDS_IN_PANEL
        for name, line in panel.lines.items():
            is_level = has_epochs and list(line.x) == [1]
            handles[name] = _draw_line(axes, line, looks[name].style, has_bands, is_level)
        axes.set_title(label(panel.title), fontsize="medium", **LITERAL)
        name_axes(axes, curve["x_label"], curve["y_label"] if axes is row[0] else "")
        if axes is not row[0]:
            axes.sharex(row[0])
    if not (places % 1).any():
        whole = MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1)
        row[0].xaxis.set_major_locator(whole)
    if any(names):
        plots.add_legend(row[-1], {name: handles[name] for name in names})


def _draw_line(
    axes: Axes, line: Line, style: dict[str, Any], has_band: bool, is_level: bool
) -> Line2D:
    """A model that is fitted in one go is a level. Where seeds have stopped, a line is faded."""
    if is_level:
        return axes.axhline(line.mean[0], linewidth=1.2, **style)
    style = style | {"marker": "o" if len(line.x) < 3 else None, "markersize": 4}
    whole = line.has_all_seeds
    (drawn,) = axes.plot(line.x[whole], line.mean[whole], **style)
    if not whole.all():
        rest = slice(max(int(whole.sum()) - 1, 0), None)
        axes.plot(line.x[rest], line.mean[rest], alpha=0.4, **style)
    if has_band:
        shown = whole & np.isfinite(line.margin)
        x, mean, margin = line.x[shown], line.mean[shown], line.margin[shown]
        bounds = axes.dataLim.frozen()
        axes.fill_between(x, mean - margin, mean + margin, color=style["color"], alpha=0.12, lw=0)
        axes.dataLim.set(bounds)  # wide bands from a few seeds must not set the scale
    return drawn
