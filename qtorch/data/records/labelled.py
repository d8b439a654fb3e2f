"""`LabelledRecords`: classical shadows with one class each."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from qtorch.data.columns import Columns
from qtorch.data.options import Options
from qtorch.data.reading import read_table
from qtorch.data.records import chain
from qtorch.data.splits import Splits, Tensors, split_rows
from qtorch.shadows import ClassicalShadow
from qtorch.shadows.similarity import unfit_because
from qtorch.support.checks import check_positive

VAL_FRACTION = 0.1


class LabelledRecords(Splits):
    """Measurement records. A split holds numbers for `record`, (rows, 1), and places in `classes`.

    Without a table, each record measures the ground state of H = -sum (h X + j ZZ + g ZXZ), with
    couplings drawn uniformly from h + j + g = 1, and its label is the phase.

    Args:
        path: a table with a row for each record.
        file: its column of files that `ClassicalShadow.load` reads, relative to the table.
        target: its column of labels.
        n_records: of the simulated chain, as are `n_wires` and `n_snapshots`.
        test_fraction: by default 0.3 of a table, and 0.6 of the chain's records.
        split_seed: draws the split, and the chain's couplings and outcomes.
        keep_case: as in `Table`, and so is `encoding`.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        file: str = "file",
        target: str = "label",
        *,
        n_records: int = 500,
        n_wires: int = 50,
        n_snapshots: int = 500,
        test_fraction: float | None = None,
        split_seed: int = 0,
        keep_case: bool | None = None,
        encoding: str = "utf-8-sig",
    ) -> None:
        super().__init__()
        check_positive(n_records=n_records, n_wires=n_wires, n_snapshots=n_snapshots)
        self.path = None if path is None else Path(path)
        self.file = str(file)
        self.options = Options(
            str(target), "classification", [], [], [], [], None, keep_case, encoding, None
        )
        self.n_records = n_records
        self.n_wires = n_wires
        self.n_snapshots = n_snapshots
        usual_fraction = 0.6 if path is None else 0.3
        self.test_fraction = usual_fraction if test_fraction is None else test_fraction
        self.split_seed = split_seed
        self.classes: list[str] = []
        self._couplings: list[list[float]] = []
        self._records: list[ClassicalShadow] = []
        self._files: list[Path] = []

    def input_files(self) -> list[Path]:
        if self.path is None:
            return []
        self.setup()
        return [self.path, *self._files]

    def load(self) -> dict[str, Tensors]:
        labels = torch.tensor(self._draw_chains() if self.path is None else self._read(self.path))
        splits = split_rows(len(labels), VAL_FRACTION, self.test_fraction, self.split_seed, labels)
        return {name: (rows[:, None], labels[rows]) for name, rows in splits.items()}

    def facts(self) -> dict[str, Any]:
        self.setup()
        return {"n_outputs": len(self.classes), "metric": "test/acc"}

    def record(self, number: int) -> ClassicalShadow:
        """A table's record. One of the chain is measured now, with the same outcomes each time."""
        self.setup()
        if self.path is not None:
            return self._records[number]
        covariance = chain.ground_covariance(self.n_wires, *self._couplings[number])
        rng = np.random.default_rng([self.split_seed, 2, number])
        return chain.measure(covariance, self.n_snapshots, rng)

    def _draw_chains(self) -> list[int]:
        rng = np.random.default_rng([self.split_seed, 1])
        self._couplings = rng.dirichlet(np.ones(3), self.n_records).tolist()
        self.classes = list(chain.PHASES)
        return [chain.phase(*couplings) for couplings in self._couplings]

    def _read(self, path: Path) -> list[int]:
        problems: list[str] = []
        target = self.options.target
        frame, separator = read_table(path, [self.file, target], self.options, problems)
        columns = Columns(frame, separator, self.options, problems)
        if columns.require([self.file, target]):
            columns.refuse(path, ["data.file names the column of files, and data.target of labels"])
        for name in (self.file, target):
            for row in frame.index.difference(columns.filled(name).index):
                problems.append(f"row {row} has no {name}; fill it in, or delete the row")
        self.classes = columns.levels(target)
        labels = columns.codes(target, self.classes)
        files = {row: path.parent / str(cell) for row, cell in columns.filled(self.file).items()}
        self._files = list(files.values())
        self._records = _load(files, problems)
        if problems:
            columns.refuse(path)
        return labels.astype(int).tolist()


def _load(files: dict[Any, Path], problems: list[str]) -> list[ClassicalShadow]:
    """The records of a table's rows. One that is listed twice could both train and test."""
    records: list[ClassicalShadow] = []
    first_rows: dict[bytes, Any] = {}
    for row, file in files.items():
        try:
            records.append(record := ClassicalShadow.load(file))
        except (OSError, ValueError) as error:
            problems.append(f"row {row}: {error}")
            continue
        first = first_rows.setdefault(record.bases.tobytes() + record.bits.tobytes(), row)
        if first != row:
            problems.append(f"row {row}: {file} has the snapshots of row {first}; delete one row")
        elif problem := unfit_because(record, records[0].n_wires):
            problems.append(f"row {row}: {file} {problem}")
    return records
