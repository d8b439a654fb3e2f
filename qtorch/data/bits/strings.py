"""`BitStrings`: the data module of the generative models."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.data.bits import coding, sources
from qtorch.data.bits.counts import ask_about_counts, read_counts
from qtorch.data.bits.files import read_columns
from qtorch.data.columns import Columns
from qtorch.data.options import Names, Options, as_list
from qtorch.data.splits import Batches, Tensors, split_rows
from qtorch.data.user_file import UserFile, check_unchanged
from qtorch.support.checks import check_choice, check_positive

MAX_WIRES = 4096
MAX_CONDITIONS = 100
ROWS_PER_CONDITION = 10  # at least, on average
VALIDATION_ROWS = 2000
TEST_BATCH = 10_000
WIDTHS = {"tiny": 10, "narrow": 16, "wide": MAX_WIRES}  # the most wires of each
LABEL = "label"  # the column that holds a public data set's classes


class BitStrings(UserFile):
    """A file of bit strings or of labels, or a public data set, as (bits, conditions).

    Bits are (rows, n_wires) in uint8. Conditions are (rows,) numbers of the combinations of labels
    in the `given` columns, and all 0 without those. Validation uses at most 2,000 rows.

    Args:
        path: a CSV, TSV, Parquet or NPZ file.
        name: without a path, "digits", "retina", "fashion" or "bars_and_stripes".
        side: the height and width of the images of bars and stripes.
        given: columns to condition on. The digits and Fashion-MNIST have the column "label".
        drop: columns to leave out.
        categorical: columns whose cells are labels as written, however many there are.
        missing: further values that mark a gap.
        header: whether the first line names the columns; by default its cells tell.
        keep_case: whether labels such as CO and Co differ. By default they are merged, but if both
            are common an error asks you to choose.
        encoding: the text encoding of the file, such as "cp1252". The default reads UTF-8.
        val_fraction: the share of the data that validates.
        test_fraction: the share of the data that is held out for the test.
        split_seed: picks the split, which does not depend on `seed`.
        batch_size: the samples of a training batch, counted over all processes.
        epoch_batches: the length of an epoch. It takes a part of a large training split, and
            repeats a small one.
        seed: sets the order of the samples in each epoch.
        counts: a column that says how often each row occurs, as in a sampler's histogram.
    """

    name: str

    def __init__(
        self,
        path: str | Path | None = None,
        name: str = "digits",
        side: int = 3,
        given: Names = None,
        drop: Names = None,
        categorical: Names = None,
        missing: Names = None,
        header: bool | None = None,
        keep_case: bool | None = None,
        encoding: str = "utf-8-sig",
        val_fraction: float = 0.15,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        batch_size: int = 256,
        epoch_batches: int = 50,
        seed: int = 0,
        counts: str | None = None,
    ) -> None:
        super().__init__(batch_size, seed)
        check_choice("name", name, sources.NAMES)
        check_positive(epoch_batches=epoch_batches)
        self.path = None if path is None else Path(path).expanduser()
        self.name, self.side = name, side
        self.given = list(dict.fromkeys(as_list(given)))
        self.counts = None if counts is None else str(counts)
        self.options = Options(
            target="",
            task="auto",
            drop=as_list(drop),
            keep=[],
            categorical=as_list(categorical),
            missing=as_list(missing),
            decimal=None,
            keep_case=keep_case,
            encoding=encoding,
            header=header,
        )
        self.fractions = (val_fraction, test_fraction)
        self.split_seed, self.epoch_batches = split_seed, epoch_batches
        self.schema: dict[str, Any] = {}  # all that is needed to read and write rows

    @property
    def image_shape(self) -> list[int] | None:
        return self.schema.get("image_shape")

    def facts(self) -> dict[str, Any]:
        self.setup()
        n_wires = self.splits["train"][0].shape[1]
        return {
            "n_wires": n_wires,
            "width": next(name for name, most in WIDTHS.items() if n_wires <= most),
            "n_conditions": len(self.schema["conditions"]),
            "metric": "test/mmd",
        }

    def load(self) -> dict[str, Tensors]:
        """A schema from a checkpoint is followed as it is."""
        if self.path is None:
            return self._load_public()
        options = self.options
        named = [*self.given, *options.drop, *options.categorical, *self.schema.get("fields", ())]
        columns, has_header = read_columns(self.path, named + as_list(self.counts), options)
        self._notes = columns.notes
        schema = self.schema or self._choose_schema(columns, has_header)
        bits, conditions = self._encode(columns, schema, self.path)
        digest = hashlib.sha256(bits.numpy().tobytes() + conditions.numpy().tobytes()).hexdigest()
        check_unchanged(self.path, schema, digest)
        schema["digest"] = digest
        self.schema = schema
        rows = split_rows(len(bits), *self.fractions, self.split_seed, conditions)
        for name in ("val", "test"):
            if conditions[rows[name]].bincount().max() < 2:
                raise ValueError(f"{len(bits)} rows are too few to score on; give more rows")
        self._note_unseen_labels(columns, bits.numpy(), rows["train"].numpy())
        return {name: (bits[own], conditions[own]) for name, own in rows.items()}

    def _load_public(self) -> dict[str, Tensors]:
        if self.options.drop or self.options.categorical or self.options.missing or self.counts:
            raise ValueError(
                "counts, drop, categorical and missing describe a file; give data.path=FILE"
            )
        is_real = self.name in sources.REAL
        source = sources.REAL[self.name]() if is_real else sources.bars_and_stripes(self.side)
        bits, *labels = source.splits["train"]
        if self.given not in ([], [LABEL] * len(labels)):
            offer = f"only {LABEL!r}" if labels else "no column"
            raise ValueError(f"{self.name} has {offer} for data.given, got {self.given}")
        fields = {f"{source.column}{place}": ["0", "1"] for place in range(bits.shape[1])}
        self.schema = {"fields": fields, "conditions": [[]], "image_shape": source.image_shape}
        self.schema |= {"header": True, "separator": None}
        if not self.given:
            return {
                name: (own, torch.zeros(len(own), dtype=torch.int64))
                for name, (own, *_) in source.splits.items()
            }
        classes = labels[0].unique().tolist()
        fields[LABEL] = list(map(str, classes))
        self.schema["conditions"] = [[place] for place in classes]
        return source.splits

    def _choose_schema(self, columns: Columns, has_header: bool) -> dict[str, Any]:
        if self.counts is None:
            ask_about_counts(columns, self.given)
        n_rows = (
            len(columns.frame) if self.counts is None else read_counts(columns, self.counts).sum()
        )
        fields = coding.choose_fields(columns, self.given, self.counts)
        n_wires = sum(coding.width(fields[name]) for name in fields if name not in self.given)
        if n_wires > MAX_WIRES:
            columns.problems.append(f"its rows take {n_wires} bits, and the limit is {MAX_WIRES}")
        conditions = np.unique(self._given_places(columns, fields), axis=0).tolist()
        most = max(1, min(MAX_CONDITIONS, n_rows // ROWS_PER_CONDITION))
        if len(conditions) > most:
            columns.problems.append(
                f"data.given has {len(conditions)} combinations of labels, and these rows allow "
                f"{most}; give fewer columns, or ones with fewer labels"
            )
        layout = {"header": has_header, "separator": columns.separator}
        return {"fields": fields, "conditions": conditions, **layout}

    def _given_places(self, columns: Columns, fields: dict[str, Any]) -> np.ndarray:
        """(rows, given columns), without the notes that a second reading would repeat."""
        places = np.zeros((len(columns.frame), len(self.given)), np.int64)
        for number, name in enumerate(self.given):
            columns.notes[name] = {"used as": "condition", "note": ""}
            places[:, number] = coding.places(columns, name, fields[name])
        return places

    def _conditions(self, columns: Columns, schema: dict[str, Any], path: Path) -> Tensor:
        """The last step of reading, so it refuses a file in which any step found a problem."""
        numbers = {tuple(places): number for number, places in enumerate(schema["conditions"])}
        places = self._given_places(columns, schema["fields"]).tolist()
        conditions = np.array([numbers.get(tuple(row), -1) for row in places])
        if self.given and not columns.problems:
            problem = f"was never seen with this row's other labels in {self.given}"
            columns.reject(columns.frame[self.given[0]], conditions < 0, problem)
        if columns.problems:
            columns.bad_cells.clear()  # calling them gaps would not help
            columns.refuse(path)
        return torch.from_numpy(conditions)

    def _encode(self, columns: Columns, schema: dict[str, Any], path: Path) -> Tensors:
        fields = schema["fields"]
        parts = [coding.encode(columns, n, fields[n]) for n in fields if n not in self.given]
        counts = read_counts(columns, self.counts) if self.counts else 1
        conditions = self._conditions(columns, schema, path)
        rows = np.repeat(np.arange(len(conditions)), counts)
        return torch.from_numpy(np.hstack(parts)[rows]), conditions[rows]

    def _cells(self, bits: np.ndarray) -> dict[str, list[Any]]:
        """The columns that the bits stand for."""
        fields = {n: field for n, field in self.schema["fields"].items() if n not in self.given}
        parts = np.split(bits, np.cumsum(list(map(coding.width, fields.values())))[:-1], axis=1)
        return {n: coding.decode(part, fields[n]) for n, part in zip(fields, parts, strict=True)}

    def _note_unseen_labels(self, columns: Columns, bits: np.ndarray, train: np.ndarray) -> None:
        for name, cells in self._cells(bits[train]).items():
            if isinstance(labels := self.schema["fields"][name], list):
                seen = set(cells)
                if unseen := [label for label in labels if coding.as_cell(label) not in seen]:
                    columns.note(name, f"{unseen[:5]} only in held-out rows, so never trained on")

    def _read_new(self, path: Path, wanted: list[str]) -> Columns:
        header = self.schema["header"] or None
        options = dataclasses.replace(self.options, header=header, for_new_rows=True)
        columns = read_columns(path, wanted, options)[0]
        self._notes = columns.notes
        return columns

    def use_as_test(self, path: Path) -> None:
        """Replace the splits by a test split of all rows of this file."""
        columns = self._read_new(path, [*self.schema["fields"], *as_list(self.counts)])
        self.splits = {"test": self._encode(columns, self.schema, path)}

    def read_conditions(self, path: Path) -> Tensor:
        """The condition of each row of a file that has the `given` columns."""
        if not self.given:
            raise ValueError("this model was trained without data.given, so it takes no --given")
        return self._conditions(self._read_new(path, self.given), self.schema, path)

    def describe_rows(self, bits: Tensor, conditions: Tensor) -> list[dict[str, Any]]:
        """One record for each row of bits, with the file's columns in the file's order."""
        fields = self.schema["fields"]
        cells = self._cells(bits.numpy(force=True))
        places = np.array(self.schema["conditions"], np.int64)[conditions.numpy(force=True)]
        for name, own in zip(self.given, places.T.tolist(), strict=True):
            cells[name] = [coding.as_cell(fields[name][place]) for place in own]
        rows = zip(*(cells[name] for name in fields), strict=True)
        return [dict(zip(fields, row, strict=True)) for row in rows]

    def state_dict(self) -> dict[str, Any]:
        return self.schema

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.splits and self.schema != state_dict:  # the file or the rules have changed
            self.schema, self.splits = state_dict, {}
            self.setup()
        self.schema = state_dict

    def train_dataloader(self) -> Batches:
        return _Epochs(self.splits["train"], self.batch_size, self.epoch_batches, self._epoch_seed)

    def val_dataloader(self) -> Batches:
        return Batches(tuple(part[:VALIDATION_ROWS] for part in self.splits["val"]), TEST_BATCH)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits["test"], TEST_BATCH)


class _Epochs(Batches):
    """A fixed number of batches, from a new shuffle of the rows or of enough copies of them."""

    def __init__(self, tensors: Tensors, batch_size: int, n_batches: int, shuffle: Any) -> None:
        copies = -(-n_batches * batch_size // len(tensors[0]))
        if copies > 1:
            tensors = tuple(torch.cat([tensor] * copies) for tensor in tensors)
        super().__init__(tensors, batch_size, shuffle)
        self.rows = n_batches * self.size
