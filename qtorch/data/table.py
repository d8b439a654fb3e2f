"""The user's own table as a data module."""

import dataclasses
import hashlib
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import torch
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.options import Names, Options, as_list
from qtorch.data.reading import normalised, read_table
from qtorch.data.splits import Splits, Tensors, split_rows

MAX_GAP_MARKS = 10  # a column with more kinds of bad cells has another fault than gaps


class Table(Splits):
    """Predict the column `target` of a CSV, TSV, Parquet or NPZ file from its other columns.

    Identifiers, names and dates are ignored, labels are one-hot encoded, and features are filled
    in and standardised from the training split. `column_notes` tells what became of each column.

    Args:
        task: "classification", "regression", or "auto": text and up to 20 distinct whole numbers
            are classes.
        drop: columns to leave out.
        decimal: "." or ","; by default read off the numbers.
        keep_case: whether labels such as CO and Co differ; asked for if both are common.
        header: False names the columns 0, 1, ...; True accepts a header that looks like data.
        keep: columns to use although they look like identifiers.
        categorical: columns whose cells are labels as written, even numbers and "NA".
        missing: further values that mark a gap, such as -200.
    """

    def __init__(
        self,
        path: str | Path,
        target: str,
        task: str = "auto",
        drop: Names = (),
        decimal: str | None = None,
        keep_case: bool | None = None,
        encoding: str = "utf-8-sig",
        val_fraction: float = 0.15,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        batch_size: int = 64,
        seed: int = 0,
        header: bool | None = None,
        keep: Names = None,
        categorical: Names = None,
        missing: Names = None,
    ) -> None:
        super().__init__(batch_size, seed)
        self.path = Path(path).expanduser()
        self.target = str(target)
        self.options = Options(
            target=self.target,
            task=task,
            drop=as_list(drop),
            keep=as_list(keep),
            categorical=as_list(categorical),
            missing=as_list(missing),
            decimal=decimal,
            keep_case=keep_case,
            encoding=encoding,
            header=header,
        )
        self.fractions = (val_fraction, test_fraction)
        self.split_seed = split_seed
        self.schema: dict[str, Any] = {}  # all that is needed to encode new rows
        self._notes: dict[str, dict[str, str]] = {}

    def input_files(self) -> list[Path]:
        return [self.path]

    def column_notes(self) -> list[dict[str, str]]:
        """What became of each column of the file read last, as "column", "used as" and "note"."""
        return [{"column": name} | entry for name, entry in self._notes.items()]

    def load(self) -> dict[str, Tensors]:
        """A schema from a checkpoint is followed as it is, whatever would be chosen today."""
        options = self.options
        named = [*options.drop, *options.keep, *options.categorical]
        wanted = [self.target, *named, *self.schema.get("features", ())]
        columns = self._read(self.path, wanted, options)
        layout = {"width": columns.frame.shape[1], "separator": columns.separator}
        schema = self.schema or roles.choose_schema(columns) | layout
        columns.decimal = schema["decimal"]
        y = self._targets(columns, schema["classes"])
        x = self._features(columns, schema["features"], self.path)
        digest = hashlib.sha256(x.tobytes() + y.numpy().tobytes()).hexdigest()
        if schema.setdefault("digest", digest) != digest:
            raise ValueError(
                f"{self.path} has changed since training, so its split is void; "
                "restore it, start a new run, or evaluate with --table"
            )
        classes = y if schema["classes"] else None
        rows = split_rows(len(y), *self.fractions, self.split_seed, classes)
        if not self.schema:
            train = x[rows["train"]]
            scaler = StandardScaler()
            scaler.fit(SimpleImputer(keep_empty_features=True).fit_transform(train))
            scaler.scale_[np.isnan(train).all(0)] = np.inf  # what training never saw stays 0
            self.schema = schema | {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
        scaled = self._scaled(x)
        return {name: (scaled[own], y[own]) for name, own in rows.items()}

    def read_inputs(self, path: Path) -> Tensor:
        """New rows, encoded like the training data. Other columns are ignored."""
        return self.read_new_rows(path)[0]

    def read_new_rows(self, path: Path) -> tuple[Tensor, pd.DataFrame]:
        """The encoded features, and the columns that are neither features nor the target."""
        columns = self._read_like_training(path, [])
        x = self._features(columns, self.schema["features"], path)
        targets = [name for name in columns.frame if normalised(name) == normalised(self.target)]
        used = {*self.schema["features"], self.target, *(targets if len(targets) == 1 else ())}
        others = [name for name in columns.frame if name not in used and len(columns.filled(name))]
        return self._scaled(x), columns.frame[others]

    def use_as_test(self, path: Path) -> None:
        """Replace the splits by a test split of all rows of this file."""
        columns = self._read_like_training(path, [self.target])
        y = self._targets(columns, self.schema["classes"])
        x = self._features(columns, self.schema["features"], path)
        self.splits = {"test": (self._scaled(x), y)}

    def describe_outputs(self, output: Tensor) -> list[dict[str, Any]]:
        """One record per row: the prediction, and for classes their probabilities."""
        if len(broken := (~output.isfinite()).nonzero()):
            raise ValueError(
                f"the model gives NaN or infinity for data row {int(broken[0, 0]) + 1}; "
                "look there for values far outside those it was trained on"
            )
        classes = self.schema["classes"]
        if classes is None:
            return [{self.target: value} for value in output.flatten().tolist()]
        return [
            {self.target: classes[int(np.argmax(row))]}
            | {f"p({label})": p for label, p in zip(classes, row, strict=True)}
            for row in output.softmax(1).tolist()
        ]

    def state_dict(self) -> dict[str, Any]:
        return self.schema

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self.schema:
            self.schema = state_dict
        elif self.schema["digest"] != state_dict["digest"]:  # the file or the rules have changed
            self.schema = state_dict
            self.splits = {}
            self.setup()

    def _read(self, path: Path, wanted: list[str], options: Options) -> Columns:
        """The rows to use, with the `wanted` columns under exactly those names."""
        problems: list[str] = []
        frame, separator = read_table(path, wanted, options, problems)
        is_text_file = separator is not None
        if is_text_file and options.header is False and self.schema:
            frame.columns = pd.Index(self._names_by_place(path, frame.shape[1]))
        columns = Columns(frame, separator, options, problems)
        if absent := [name for name in dict.fromkeys(wanted) if name not in frame]:
            listed = ", ".join(map(repr, absent))
            problems.append(f"there is no column {listed}; its columns are {list(frame)[:30]}")
        lacks_target = self.target in absent
        may_lack_header = is_text_file and options.header is None and not self.schema
        if may_lack_header and (lacks_target or roles.header_may_be_data(frame, self.target)):
            problems.append(_header_advice(list(frame), self.target))
            _refuse(columns, path)
        if lacks_target or frame.empty:
            _refuse(columns, path)

        was_trained_with_totals = self.schema and "width" not in self.schema  # by release 0.1.0
        if not was_trained_with_totals and roles.ends_with_totals(frame):
            columns.keep_rows(frame.index[:-1], f"the totals in row {frame.index[-1]}")
        if self.target in wanted:
            labelled = columns.filled(self.target).index
            if labelled.empty:
                problems.append(f"no row has a value in column {self.target!r}")
                _refuse(columns, path)
            if len(labelled) < len(columns.frame):
                columns.keep_rows(labelled, f"{columns.describe_gaps(self.target)} in the target")
        self._notes = columns.notes
        return columns

    def _names_by_place(self, path: Path, width: int) -> list[str]:
        """A new file without a header has the training file's columns, or all but the target."""
        names = [str(place) for place in range(self.schema["width"])]
        if width == len(names) - 1:
            names.remove(self.target)
        if width != len(names):
            raise ValueError(f"{path} has {width} columns, but the training file had {len(names)}")
        return names

    def _read_like_training(self, path: Path, targets: list[str]) -> Columns:
        """A new file's features and `targets`, by the conventions of the training file."""
        features = self.schema["features"]
        separator = self.schema["separator"] if self.options.header is False else None
        options = dataclasses.replace(self.options, separator=separator, for_new_rows=True)
        columns = self._read(path, [*features, *targets], options)
        numeric = [name for name in features if features[name] is None and name in columns.frame]
        trained = self.schema["decimal"]
        columns.decimal = options.decimal or columns.find_decimal_mark(numeric + targets, trained)
        return columns

    def _targets(self, columns: Columns, classes: list[Any] | None) -> Tensor:
        """Numbers, or each row's place in `classes`."""
        columns.note(self.target, "", use="target")
        if classes is None:
            return torch.tensor(columns.numbers(self.target).to_numpy())
        return torch.tensor(columns.codes(self.target, classes).to_numpy(np.int64))

    def _features(self, columns: Columns, features: dict[str, Any], path: Path) -> np.ndarray:
        """The last step of reading, so it refuses a file in which any step found a problem."""
        parts = [columns.encode(name, features[name]) for name in features if name in columns.frame]
        if columns.problems:
            _refuse(columns, path)
        return np.hstack(parts)

    def _scaled(self, x: np.ndarray) -> Tensor:
        """Gaps become 0, which is the training mean."""
        scaled = (x - self.schema["mean"]) / self.schema["scale"]
        return torch.from_numpy(np.where(np.isnan(x), 0, scaled)).float()


def _refuse(columns: Columns, path: Path) -> NoReturn:
    """Raise one error with all problems, and with each override that can mend bad cells."""
    options = columns.options
    bad_cells = columns.bad_cells
    features = [name for name in bad_cells if name != options.target]
    labels = features if options.task == "regression" else list(bad_cells)
    labels = [name for name in labels if not roles.has_too_many_labels(columns.filled(name))]
    gappy = [name for name in bad_cells if len(bad_cells[name]) <= MAX_GAP_MARKS]
    lines = [f"{path} cannot be used as it is:"]
    lines += [f"- {problem}" for problem in dict.fromkeys(columns.problems)]
    if features and not options.for_new_rows:
        lines.append(f"To leave out {features}, add {options.adding('drop', features)}")
    if labels and not options.for_new_rows:
        lines.append(f"If {labels} hold labels, add {options.adding('categorical', labels)}")
    if marks := [cell for name in gappy for cell in bad_cells[name]]:
        lines.append(f"To read them as gaps in {gappy}, add {options.adding('missing', marks)}")
    raise ValueError("\n".join(lines))


def _header_advice(names: list[str], target: str) -> str:
    """How to say whether the line `names` is a header."""
    last = len(names) - 1
    place = names.index(target) if target in names else last
    if target.isdecimal() and int(target) <= last:
        place = int(target)
    advice = (
        f"if the line {names[:5]} is data and no header, add data.header=false "
        f"data.target={place} (the columns are then named 0 to {last})"
    )
    return f"{advice}; else add data.header=true" if target in names else advice
