"""Held-out rows beside a model's: samples and covariances."""

from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

MAX_SHOWN_WIRES = 168
IMAGE_GRID = (4, 8)
RASTER_ROWS = 80


def shown_wires(n_wires: int) -> range:
    """The wires whose covariances are drawn: all, or those in the middle."""
    first = max(0, n_wires - MAX_SHOWN_WIRES) // 2
    return range(first, min(n_wires, first + MAX_SHOWN_WIRES))


def covariance(bits: Tensor) -> Tensor:
    return torch.atleast_2d(bits.float().T.cov(correction=0))


def draw_samples(held_out: Tensor, drawn: Tensor | None, image: Sequence[int] | None) -> Figure:
    """Rows as a grid of images of the shape `image`, or else one below the other."""
    figure = Figure(figsize=(9, 2.8), layout="constrained")
    for axes, title, bits in zip(
        figure.subplots(1, 2), ("held-out rows", "samples"), (held_out, drawn), strict=True
    ):
        axes.set_title(title)
        if bits is None:
            axes.text(0.5, 0.5, "too wide to sample", ha="center")
        elif image is None:
            raster = bits[:RASTER_ROWS].numpy()
            axes.imshow(raster, "Greys", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
            axes.set(xlabel="bit", ylabel="row")
            continue
        else:
            grid = _grid(bits, image).numpy()
            axes.imshow(grid, "Greys", vmin=0, vmax=1, interpolation="nearest")
        axes.set_axis_off()
    return figure


def _grid(bits: Tensor, image: Sequence[int]) -> Tensor:
    """The first images, with grey lines between them."""
    rows, columns = IMAGE_GRID
    images = bits[: rows * columns].float().unflatten(1, tuple(image))
    padding = (0, 1, 0, 1, 0, rows * columns - len(images))
    images = nn.functional.pad(images, padding, value=0.3).unflatten(0, IMAGE_GRID)
    return nn.functional.pad(
        images.transpose(1, 2).flatten(2).flatten(0, 1), (1, 0, 1, 0), value=0.3
    )


def draw_covariances(held_out: Tensor, model: Tensor, wires: range) -> Figure:
    """Both on the scale of the held-out rows, and without the variances, which would dominate."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    matrices = [matrix.clone().fill_diagonal_(0) for matrix in (held_out, model)]
    limit = float(matrices[0].abs().quantile(0.998)) or 0.25
    first, last = wires.start - 0.5, wires.stop - 0.5
    panels = figure.subplots(1, 2)
    for axes, title, matrix in zip(panels, ("held-out rows", "model"), matrices, strict=True):
        shown = axes.imshow(
            matrix.numpy(), "RdBu_r", vmin=-limit, vmax=limit, extent=(first, last, last, first)
        )
        axes.set(title=title, xlabel="bit")
    figure.colorbar(shown, ax=panels, label="covariance")
    return figure
