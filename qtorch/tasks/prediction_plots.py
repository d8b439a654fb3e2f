"""A model's test predictions against the truth."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from qtorch.tasks.pictures import draw_matrix, name_axes

MAX_CLASSES_WITH_ZEROS = 6  # among more, zeros would hide the few mistakes
MAX_VECTOR_POINTS = 5000  # more points are stored as pixels, also in a PDF or SVG file


def draw_confusion(chosen: Tensor, y: Tensor, classes: Sequence[str], target: str) -> Figure:
    """How often each true class, in the rows, was taken for each class."""
    size = len(classes)
    counts = (y * size + chosen).flatten().bincount(minlength=size**2).view(size, size).numpy()
    zero = "0" if size <= MAX_CLASSES_WITH_ZEROS else ""
    texts = [[f"{count:,}" if count else zero for count in row] for row in counts.tolist()]
    side = max(2.2 / size, 0.14 + 0.08 * len(f"{counts.max():,}"))
    axes, image = draw_matrix(counts, texts, classes, classes, (side, side), cmap="Blues", vmin=0)
    name_axes(axes, f"predicted {target or 'class'}", f"true {target or 'class'}")
    axes.figure.colorbar(image, label="test samples", ticks=MaxNLocator(5, integer=True))
    return axes.figure  # type: ignore[return-value]


def draw_scatter(predicted: Tensor, y: Tensor, target: str) -> Figure:
    figure = Figure(figsize=(4, 3.4), layout="constrained")
    axes = figure.subplots()
    points = y.flatten().numpy(), predicted.flatten().double().numpy()
    axes.scatter(*points, s=8, alpha=0.6, rasterized=y.numel() > MAX_VECTOR_POINTS)
    axes.axline((float(y.mean()),) * 2, slope=1, color="grey", linewidth=1)
    axes.spines[["top", "right"]].set_visible(False)
    name_axes(axes, f"true {target or 'value'}", f"predicted {target or 'value'}")
    return figure
