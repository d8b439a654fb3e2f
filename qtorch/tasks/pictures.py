"""What the figures of tasks and reports share: users' text as it is, and a matrix of cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

# Without these, matplotlib reads text between dollar signs as mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_LABEL_LENGTH = 60
MAX_LABELLED_CELLS = 30  # along each side of a matrix
CHARACTER_WIDTH = 0.075  # inches, of a tick label


def label(text: Any) -> str:
    """One short line without control characters, which no font has and SVG forbids."""
    line = "".join(c if c.isprintable() else " " for c in str(text))
    half = MAX_LABEL_LENGTH // 2
    return line if len(line) <= MAX_LABEL_LENGTH else f"{line[:half]}…{line[1 - half :]}"


def name_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(label(x), **LITERAL)
    axes.set_ylabel(label(y), **LITERAL)


def draw_matrix(
    values: np.ndarray,
    texts: Sequence[Sequence[str]],
    rows: Sequence[str],
    columns: Sequence[str],
    cell: tuple[float, float],
    **colours: Any,
) -> tuple[Axes, AxesImage]:
    """Coloured cells with a text in each, and a name for each row and column.

    `cell` is a cell's width and height in inches, and `colours` go to `imshow`. A matrix that is
    too large to read has no texts, and only some of its names.
    """
    rows, columns = list(map(label, rows)), list(map(label, columns))
    n_rows, n_columns = (min(count, MAX_LABELLED_CELLS) for count in values.shape)
    left, below = (CHARACTER_WIDTH * max(map(len, names)) for names in (rows, columns))
    is_slanted = below > 0.9 * cell[0]
    width = 1.5 + left + n_columns * cell[0]
    height = 0.8 + is_slanted * 0.7 * below + n_rows * cell[1]
    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    image = axes.imshow(values, aspect="auto", interpolation="none", **colours)
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    )
    for axis, names, style in ((axes.yaxis, rows, {}), (axes.xaxis, columns, slant)):
        step = -(-len(names) // MAX_LABELLED_CELLS)
        axis.set_ticks(range(0, len(names), step), names[::step], fontsize=9, **style, **LITERAL)
    axes.tick_params(length=0)
    axes.set_facecolor("0.85")  # of the cells without a value
    if (n_rows, n_columns) == values.shape:
        _write_in_cells(axes, image, values, texts)
    return axes, image


def _write_in_cells(
    axes: Axes, image: AxesImage, values: np.ndarray, texts: Sequence[Sequence[str]]
) -> None:
    brightness = image.to_rgba(values)[..., :3] @ np.array([0.3, 0.59, 0.11])
    for (row, column), value in np.ndenumerate(values):
        if text := texts[row][column]:
            colour = "white" if np.isfinite(value) and brightness[row, column] < 0.5 else "black"
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9, "color": colour}
            axes.text(column, row, text, in_layout=False, **style, **LITERAL)
