"""The user's own table as a data module."""

import dataclasses
import hashlib
from collections.abc import Sequence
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
from qtorch.data.reading import TEXT, normalised, read_table
from qtorch.data.splits import Tensors, split_groups, split_rows
from qtorch.data.user_file import UserFile, check_unchanged


class Table(UserFile):
    """Predict the column `target` of a CSV, TSV, Parquet or NPZ file from its other columns.

    Identifiers, names and dates are ignored, labels are one-hot encoded, and features are filled
    in and standardised from the training split. `column_notes` tells what became of each column.

    Args:
        path: the file.
        target: one column or several, which are then all classes or all real numbers.
        task: "classification", "regression", or "auto": text and up to 20 distinct whole numbers
            are classes.
        drop: columns to leave out.
        decimal: the decimal mark, "." or ","; by default it is read off the numbers.
        keep_case: whether labels such as CO and Co differ. By default they are merged, but if both
            are common an error asks you to choose.
        encoding: the text encoding of the file, such as "cp1252". The default reads UTF-8.
        val_fraction: the share of the data that validates.
        test_fraction: the share of the data that is held out for the test.
        split_seed: picks the split, which does not depend on `seed`.
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
        header: False names the columns 0, 1, ...; True accepts a header that looks like data.
        keep: columns to use although they look like identifiers.
        categorical: columns whose cells are labels as written, even numbers and "NA".
        missing: further values that mark a gap, such as -200.
        group: a column, such as a patient or a site, whose equal rows stay in one split.
    """

    path: Path

    def __init__(
        self,
        path: str | Path,
        target: str | Sequence[str],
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
        group: str | None = None,
    ) -> None:
        super().__init__(batch_size, seed)
        self.path = Path(path).expanduser()
        self.targets = as_list(target)
        self.group = None if group is None else str(group)
        named = [*self.targets, *as_list(group)]
        if not self.targets or len(set(named)) < len(named):
            raise ValueError(f"data.target and data.group must name different columns, got {named}")
        self.target = self.targets[0]
        self.test_groups: Tensor | None = None  # the group of each test row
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

    def load(self) -> dict[str, Tensors]:
        """A schema from a checkpoint is followed as it is, whatever would be chosen today."""
        options = self.options
        named = [*options.drop, *options.keep, *options.categorical]
        wanted = [*self.targets, *as_list(self.group), *named, *self.schema.get("features", ())]
        columns = self._read(self.path, wanted, options)
        layout = {"width": columns.frame.shape[1], "separator": columns.separator}
        schema = self.schema or roles.choose_schema(columns, self.targets, self.group) | layout
        columns.decimal = schema["decimal"]
        groups = self._groups(columns)
        x, y = self._features_and_targets(columns, schema, self.path)
        content = [x, y.numpy(), *([] if groups is None else [groups.numpy()])]
        digest = hashlib.sha256(b"".join(array.tobytes() for array in content)).hexdigest()
        check_unchanged(self.path, schema, digest)
        schema["digest"] = digest
        classes = y.reshape(len(y), -1)[:, 0] if schema["classes"] else None
        if groups is None:
            rows = split_rows(len(y), *self.fractions, self.split_seed, classes)
        else:
            rows = split_groups(groups, *self.fractions, self.split_seed, classes)
            self.test_groups = groups[rows["test"]]
        if not self.schema:
            train = x[rows["train"]]
            scaler = StandardScaler()
            scaler.fit(SimpleImputer(keep_empty_features=True).fit_transform(train))
            scaler.scale_[np.isnan(train).all(0)] = np.inf  # what training never saw stays 0
            self.schema = schema | {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
        scaled = self._scaled(x)
        return {name: (scaled[own], y[own]) for name, own in rows.items()}

    def facts(self) -> dict[str, Any]:
        """Several targets each have their own outputs, and if real their own mean and scale."""
        facts = super().facts()
        y = self.splits["train"][1]
        facts["task"] = "regression" if y.is_floating_point() else "classification"
        facts["n_targets"] = y[0].numel()
        if y.dim() == 2 and y.is_floating_point():
            facts["target_mean"] = y.mean(0).tolist()
            facts["target_scale"] = [scale or 1.0 for scale in y.std(0).tolist()]
            facts["metric"] = "test/loss"  # errors in different units cannot be added
        elif y.dim() == 2:
            facts["n_outputs"] *= y.shape[1]
        return facts

    def read_inputs(self, path: Path) -> Tensor:
        """The rows of the file `path`, encoded as in training. Other columns are ignored."""
        return self.read_new_rows(path)[0]

    def read_new_rows(self, path: Path) -> tuple[Tensor, pd.DataFrame]:
        """The encoded features, and the columns that are neither features nor the target."""
        columns = self._read_like_training(path, [])
        x = self._features(columns, self.schema["features"], path)
        used = {*self.schema["features"], *self.targets}
        for target in self.targets:
            similar = [name for name in columns.frame if normalised(name) == normalised(target)]
            used.update(similar if len(similar) == 1 else ())
        others = [name for name in columns.frame if name not in used and len(columns.filled(name))]
        return self._scaled(x), columns.frame[others]

    def use_as_test(self, path: Path) -> None:
        """Replace the splits by a test split of all rows of this file."""
        columns = self._read_like_training(path, self.targets)
        x, y = self._features_and_targets(columns, self.schema, path)
        self.test_groups = None
        self.splits = {"test": (self._scaled(x), y)}

    def describe_outputs(self, output: Tensor) -> list[dict[str, Any]]:
        """One record for each row of a model's `output`: the prediction, and any probabilities."""
        if len(broken := (~output.isfinite()).nonzero()):
            raise ValueError(
                f"the model gives NaN or infinity for data row {int(broken[0, 0]) + 1}; "
                "look there for values far outside those it was trained on"
            )
        described: dict[str, list[Any]] = {}
        outputs = output.reshape(len(output), len(self.targets), -1).unbind(1)
        for (name, classes), own in zip(self._classes(self.schema).items(), outputs, strict=True):
            if classes is None:
                described[name] = own.flatten().tolist()
                continue
            chances = own[:, : len(classes)].softmax(1)  # another target may have more classes
            described[name] = [classes[k] for k in chances.argmax(1).tolist()]
            owner = f"{name}=" if len(self.targets) > 1 else ""
            for label, column in zip(classes, chances.T.tolist(), strict=True):
                described[f"p({owner}{label})"] = column
        return [
            dict(zip(described, row, strict=True)) for row in zip(*described.values(), strict=True)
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
        absent = columns.require(wanted)
        lacks_target = self.target in absent
        may_lack_header = is_text_file and options.header is None and not self.schema
        if may_lack_header and (lacks_target or roles.header_may_be_data(frame, self.target)):
            problems.append(_header_advice(list(frame), self.target))
            _refuse(columns, path, self.targets)
        if frame.empty or any(name in absent for name in self.targets):
            _refuse(columns, path, self.targets)

        was_trained_with_totals = self.schema and "width" not in self.schema  # by release 0.1.0
        if not was_trained_with_totals and roles.ends_with_totals(frame):
            columns.keep_rows(frame.index[:-1], f"the totals in row {frame.index[-1]}")
        for target in self.targets if self.target in wanted else ():
            labelled = columns.filled(target).index
            if labelled.empty:
                problems.append(f"no row has a value in column {target!r}")
                _refuse(columns, path, self.targets)
            if len(labelled) < len(columns.frame):
                place = "the target" if len(self.targets) == 1 else f"the target {target!r}"
                columns.keep_rows(labelled, f"{columns.describe_gaps(target)} in {place}")
        self._notes = columns.notes
        return columns

    def _names_by_place(self, path: Path, width: int) -> list[str]:
        """A new file without a header has the training file's columns, or all but the target."""
        names = [str(place) for place in range(self.schema["width"])]
        if width == len(names) - len(self.targets):
            names = [name for name in names if name not in self.targets]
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

    def _classes(self, schema: dict[str, Any]) -> dict[str, list[Any] | None]:
        classes = [schema["classes"], *schema.get("further_classes", ())]
        return dict(zip(self.targets, classes, strict=True))

    def _features_and_targets(
        self, columns: Columns, schema: dict[str, Any], path: Path
    ) -> tuple[np.ndarray, Tensor]:
        """Targets are numbers or places among the classes: (rows,), or (rows, targets)."""
        targets = []
        for name, classes in self._classes(schema).items():
            columns.note(name, "", use="target")
            cells = columns.numbers(name) if classes is None else columns.codes(name, classes)
            targets.append(
                torch.tensor(cells.to_numpy(np.float64 if classes is None else np.int64))
            )
        x = self._features(columns, schema["features"], path)
        return x, torch.stack(targets, dim=1).squeeze(1)

    def _groups(self, columns: Columns) -> Tensor | None:
        """Each row's group, from 0. Spellings are merged, since parting a patient would leak."""
        if self.group is None or self.group not in columns.frame:
            return None
        cells = columns.filled(self.group)
        if len(cells) < len(columns.frame):
            gaps = columns.describe_gaps(self.group)
            columns.problems.append(f"the group column {self.group!r} has {gaps}; fill them in")
        places, spellings = pd.factorize(cells.astype(TEXT))
        numbers, names = pd.factorize(np.array([normalised(text) for text in spellings]), sort=True)
        columns.note(self.group, f"{len(names)} groups, each in one split", use="group")
        return torch.from_numpy(numbers[places])

    def _features(self, columns: Columns, features: dict[str, Any], path: Path) -> np.ndarray:
        """The last step of reading, so it refuses a file in which any step found a problem."""
        parts = [columns.encode(name, features[name]) for name in features if name in columns.frame]
        if columns.problems:
            _refuse(columns, path, self.targets)
        return np.hstack(parts)

    def _scaled(self, x: np.ndarray) -> Tensor:
        """Gaps become 0, which is the training mean."""
        scaled = (x - self.schema["mean"]) / self.schema["scale"]
        return torch.from_numpy(np.where(np.isnan(x), 0, scaled)).float()


def _refuse(columns: Columns, path: Path, targets: list[str]) -> NoReturn:
    """Raise one error with all problems, and with each override that can mend bad cells."""
    options = columns.options
    bad_cells = columns.bad_cells
    features = [name for name in bad_cells if name not in targets]
    labels = features if options.task == "regression" else list(bad_cells)
    labels = [name for name in labels if not roles.has_too_many_labels(columns.filled(name))]
    lines = []
    if features and not options.for_new_rows:
        lines.append(f"To leave out {features}, add {options.adding('drop', features)}")
    if labels and not options.for_new_rows:
        lines.append(f"If {labels} hold labels, add {options.adding('categorical', labels)}")
    columns.refuse(path, lines)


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
