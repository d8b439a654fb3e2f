"""Spikes of salamander retinal ganglion cells."""

import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from qtorch.data.downloads import data_root, fetch
from qtorch.data.splits import Splits, Tensors

NAME = "bint_fishmovie32_100.mat"
URL = f"https://research-explorer.ista.ac.at/download/5562/5622/IST-2017-61-v1%2B1_{NAME}"
CHECKSUM = "sha256:50fa85a05950b76033809c8468f70c91fcd0c76d04587a685c1b76085f7f4dae"
MIN_REPEATS = 4


class Retina(Splits):
    """160 cells in 953 bins of 20 ms, over 297 repeats of one film.

    Recorded by Marre, Tkačik, Amodei, Schneidman, Bialek and Berry (doi:10.15479/AT:ISTA:61, CC0).
    Each split is one uint8 tensor (repeats, bins, cells). Every third repeat is for testing, and a
    quarter of the others validate.

    Args:
        cells: how many of the first cells to keep, or their numbers.
        path: another MATLAB file whose variable `bint` is (repeats, cells, bins) of 0 and 1.
    """

    def __init__(self, cells: int | Sequence[int] = 8, path: str | Path | None = None) -> None:
        super().__init__()
        self.cells, self.path = cells, path

    def input_files(self) -> list[Path]:
        return [Path(self.path)] if self.path else []

    def load(self) -> dict[str, Tensors]:
        spikes = _read(Path(self.path or fetch(URL, data_root() / "retina" / NAME, CHECKSUM)))
        count = spikes.shape[1]
        cells = self.cells if isinstance(self.cells, Sequence) else range(int(self.cells))
        if not 0 < len(cells) <= count or len(set(cells) & set(range(count))) != len(cells):
            raise ValueError(
                f"cells must be a count up to {count} or distinct numbers below, got {self.cells}"
            )
        bits = torch.from_numpy(spikes[:, list(cells)].astype(np.uint8)).mT.contiguous()
        repeats = torch.arange(len(bits))
        test, val = repeats % 3 == 2, repeats % 6 == 3
        return {"train": (bits[~test & ~val],), "val": (bits[val],), "test": (bits[test],)}

    def facts(self) -> dict[str, Any]:
        self.setup()
        return {"n_wires": self.splits["train"][0].shape[-1], "metric": "test/nll"}


def _read(path: Path) -> Any:
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    try:
        spikes = loadmat(path, variable_names=["bint"]).get("bint")
    except (
        MatReadError,
        OSError,
        ValueError,
        IndexError,
        NotImplementedError,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} is damaged, or no MATLAB file of version 7 or below") from error
    if spikes is None or spikes.ndim != 3 or len(spikes) < MIN_REPEATS or not spikes.size:
        raise ValueError(
            f"{path} must hold `bint` of shape (repeats, cells, bins), with at least "
            f"{MIN_REPEATS} repeats"
        )
    if not ((spikes == 0) | (spikes == 1)).all():
        raise ValueError(f"`bint` in {path} may hold only 0 and 1; threshold counts with x > 0")
    return spikes
