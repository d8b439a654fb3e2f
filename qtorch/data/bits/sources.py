"""Public data sets as rows of bits."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import Tensor

from qtorch.data.images import read_fashion_mnist
from qtorch.data.retina import Retina
from qtorch.data.splits import Tensors, split_rows

PATTERN_ROWS = {"train": 2000, "val": 2000, "test": 10_000}
HELD_OUT_BINS = 10_000


class Source(NamedTuple):
    splits: dict[str, Tensors]  # bits (rows, n) and, if there are any, labels (rows,) from 0
    column: str  # what a bit is called, before its number
    image_shape: list[int] | None


def bars_and_stripes(side: int) -> Source:
    """Independent draws of square images whose rows, or whose columns, are all constant."""
    if not 2 <= side <= 16:
        raise ValueError(f"side must be from 2 to 16, got {side}")
    lines = (torch.arange(1 << side)[:, None] >> torch.arange(side) & 1).to(torch.uint8)
    bars = lines[:, None].expand(-1, side, -1)
    patterns = torch.cat([bars, bars[1:-1].mT]).flatten(1)  # blank and full are bars already
    generator = torch.Generator().manual_seed(0)
    splits: dict[str, Tensors] = {
        name: (patterns[torch.randint(len(patterns), (count,), generator=generator)],)
        for name, count in PATTERN_ROWS.items()
    }
    return Source(splits, "pixel", [side, side])


def digits() -> Source:
    """The 8 x 8 images of `Digits`, in the same split. A pixel is 1 from half its range."""
    loaded = load_digits()
    bits, labels = (
        _bright(torch.from_numpy(loaded.data), 16),
        torch.from_numpy(loaded.target).long(),
    )
    rows = split_rows(len(labels), 0.15, 0.2, 0, labels)
    return Source({name: (bits[own], labels[own]) for name, own in rows.items()}, "pixel", [8, 8])


def fashion() -> Source:
    """The 28 x 28 images of `FashionMNIST`, in the same split. A pixel is 1 from half its range."""
    (images, labels), (test_images, test_labels) = map(read_fashion_mnist, (True, False))
    bits = _bright(images, 256)
    splits: dict[str, Tensors] = {
        "train": (bits[:-5000], labels[:-5000]),
        "val": (bits[-5000:], labels[-5000:]),
        "test": (_bright(test_images, 256), test_labels),
    }
    return Source(splits, "pixel", [28, 28])


def retina() -> Source:
    """All 160 cells of `Retina`, split by repeat. Held-out splits keep 10,000 random time bins."""
    splits: dict[str, Tensors] = {}
    generator = torch.Generator().manual_seed(0)
    for name, (repeats,) in Retina(160).load().items():
        bins = repeats.flatten(0, 1)
        if name != "train":
            bins = bins[torch.randperm(len(bins), generator=generator)[:HELD_OUT_BINS]]
        splits[name] = (bins,)
    return Source(splits, "cell", None)


def _bright(images: Tensor, full_range: int) -> Tensor:
    return (images.flatten(1) >= full_range // 2).to(torch.uint8)


REAL: dict[str, Callable[[], Source]] = {"digits": digits, "retina": retina, "fashion": fashion}
NAMES = (*REAL, "bars_and_stripes")
