"""Three public sets of symbol sequences of a fixed length."""

import io
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from qtorch.data import downloads
from qtorch.data.splits import Splits, Tensors, split_rows
from qtorch.support.checks import check_choice
from qtorch.support.files import write_atomically

UCI = "https://archive.ics.uci.edu/static/public"
SPECT_URL = f"{UCI}/95/spect+heart.zip"
PROMOTERS_URL = f"{UCI}/67/molecular+biology+promoter+gene+sequences.zip"
BIOFAM_URL = "https://cran.r-project.org/src/contrib/Archive/TraMineR/TraMineR_2.2-12.tar.gz"


def _unpacked(path: Path, url: str) -> Path:
    """The file, which is taken out of the archive at `url` if it is missing."""
    if not path.exists():
        with zipfile.ZipFile(downloads.fetch(url, path.parent / url.rpartition("/")[2])) as archive:
            write_atomically(path, archive.read(path.name))
    return path


def _lines(path: Path, url: str) -> list[str]:
    lines = _unpacked(path, url).read_text("utf-8-sig").splitlines()
    return [line for line in lines if line.strip()]


def promoters_file() -> Path:
    """UCI's file of a class, a name and 57 nucleotides in each row. It is downloaded once."""
    return _unpacked(downloads.data_root() / "promoters" / "promoters.data", PROMOTERS_URL)


def _spect(folder: Path) -> list[list[str]]:
    lines = _lines(folder / "SPECT.train", SPECT_URL) + _lines(folder / "SPECT.test", SPECT_URL)
    return [line.split(",") for line in lines]


def _promoters(folder: Path) -> list[list[str]]:
    lines = _lines(folder / "promoters.data", PROMOTERS_URL)
    return [list(line.rpartition(",")[2].strip().lower()) for line in lines]


def _biofam(folder: Path) -> list[list[str]]:
    path = folder / "biofam.csv"
    if not path.exists():
        try:
            import rdata
        except ImportError as error:
            raise ImportError(
                "biofam is published as an R file, which needs rdata; "
                "install qtorch's [experiments] extra"
            ) from error

        with tarfile.open(downloads.fetch(BIOFAM_URL, folder / "TraMineR.tar.gz")) as archive:
            packed: Any = archive.extractfile("TraMineR/data/biofam.RData")
            frame = rdata.read_rda(io.BytesIO(packed.read()), default_encoding="latin-1")["biofam"]
        states = frame[[f"a{age}" for age in range(15, 31)]].astype(int)
        write_atomically(path, states.to_csv(header=False, index=False))
    return [line.split(",") for line in _lines(path, BIOFAM_URL)]


SETS: dict[str, tuple[Callable[[Path], list[list[str]]], str, int]] = {  # reader, symbols, length
    "spect": (_spect, "01", 23),
    "promoters": (_promoters, "acgt", 57),
    "biofam": (_biofam, "01234567", 16),
}


class SymbolSequences(Splits):
    """A public set of symbol sequences of one length, pooled and split at random.

    A batch holds one tensor of integers, `(batch, length)`.

    Args:
        name: "spect" (23 steps of 2 symbols), "promoters" (57 of 4) or "biofam" (16 of 8).
        val_fraction: the share of the data that validates.
        test_fraction: the share of the data that is held out for the test.
        split_seed: picks the split, which does not depend on `seed`.
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    def __init__(
        self,
        name: str,
        val_fraction: float = 0.2,
        test_fraction: float = 0.25,
        split_seed: int = 0,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        check_choice("name", name, SETS)
        self.name: str = name
        self.fractions, self.split_seed = (val_fraction, test_fraction), split_seed

    def load(self) -> dict[str, Tensors]:
        (read, symbols, length), folder = SETS[self.name], downloads.data_root() / self.name
        rows = [[cell.strip() for cell in row] for row in read(folder)]
        for number, row in enumerate(rows, start=1):
            if len(row) != length or not set(row) <= set(symbols):
                raise ValueError(
                    f"{folder}: sequence {number} must be {length} of the symbols {symbols}"
                )
        tokens = torch.from_numpy(np.searchsorted(list(symbols), rows))
        splits = split_rows(len(tokens), *self.fractions, self.split_seed)
        return {name: (tokens[own],) for name, own in splits.items()}

    def facts(self) -> dict[str, Any]:
        return {"n_outcomes": len(SETS[self.name][1])}
