"""The user's own table as a data module."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from qtorch.data import columns
from qtorch.data.reading import counts_rows, plain, read_table
from qtorch.data.splits import Splits, Tensors, split_rows

MAX_NUMERIC_CLASSES = 20
MAX_LEVELS = 100
ROW_ID = r"id$|index|^row|^(no|nr|#|number)$|^unnamed"


class Table(Splits):
    """Predict the column `target` of a CSV, TSV, Parquet or NPZ file from all others but `drop`.

    Text features are one-hot encoded, and features are standardised on the training split.
    With `task="auto"`, text and up to 20 distinct whole numbers are classes.
    """

    def __init__(
        self,
        path: str | Path,
        target: str,
        task: str = "auto",
        drop: Sequence[str] = (),
        decimal: str | None = None,
        keep_case: bool | None = None,
        encoding: str = "utf-8-sig",
        val_fraction: float = 0.15,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        if task not in ("auto", "classification", "regression"):
            raise ValueError(f"task must be auto, classification or regression, got {task!r}")
        if decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', got {decimal!r}")
        self.path, self.target, self.task = Path(path).expanduser(), str(target), task
        self.drop = [drop] if isinstance(drop, str) else list(map(str, drop))
        self.decimal, self.keep_case, self.encoding = decimal, keep_case, encoding
        self.fractions, self.split_seed = (val_fraction, test_fraction), split_seed
        self.schema: dict[str, Any] = {}  # all that is needed to encode new rows

    def load(self) -> dict[str, Tensors]:
        frame, decimal = self._read(self.path, [self.target], self.drop)
        features = {
            str(name): None
            if columns.holds_numbers(column)
            else _feature_levels(column, self.keep_case)
            for name, column in frame.items()
            if name != self.target and not _is_empty_or_row_id(column)
        }
        if not features:
            raise ValueError(f"{self.path} has no column besides the target; check its separator")
        schema: dict[str, Any] = {
            "features": features,
            "classes": self._classes(frame[self.target], decimal),
        }
        x, y = _features(frame, features, decimal), _targets(frame[self.target], schema, decimal)
        digest = hashlib.sha256(x.tobytes() + y.numpy().tobytes()).hexdigest()
        rows = split_rows(
            len(y), *self.fractions, self.split_seed, y if schema["classes"] else None
        )
        scaler = StandardScaler().fit(x[rows["train"]])
        schema |= {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist(), "digest": digest}
        self.load_state_dict(schema | {"decimal": decimal})
        scaled = self._scaled(x)
        return {name: (scaled[r], y[r]) for name, r in rows.items()}

    def input_files(self) -> list[Path]:
        return [self.path]

    def column_notes(self) -> list[dict[str, str]]:
        """What `load` did with each column, under the keys "column", "used as" and "note"."""
        return [
            {"column": name, "used as": "number" if levels is None else "category", "note": ""}
            for name, levels in self.schema.get("features", {}).items()
        ]

    def read_inputs(self, path: Path) -> Tensor:
        """New rows, encoded like the training data. Other columns are ignored."""
        frame, decimal = self._read(path, list(self.schema["features"]))
        return self._scaled(_features(frame, self.schema["features"], decimal))

    def use_as_test(self, path: Path) -> None:
        frame, decimal = self._read(path, [*self.schema["features"], self.target])
        x = self._scaled(_features(frame, self.schema["features"], decimal))
        self.splits = {"test": (x, _targets(frame[self.target], self.schema, decimal))}

    def describe_outputs(self, output: Tensor) -> list[dict[str, Any]]:
        """One record per row: the prediction, and for classes their probabilities."""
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
        if self.schema and self.schema["digest"] != state_dict["digest"]:
            raise ValueError(
                f"{self.path} has changed since training, so its split is void; "
                "restore it, start a new run, or evaluate with --table"
            )
        self.schema = self.schema or state_dict

    def _read(
        self, path: Path, wanted: list[str], drop: Sequence[str] = ()
    ) -> tuple[pd.DataFrame, str]:
        frame = read_table(path, [*wanted, *drop], self.encoding).drop(columns=list(drop))
        return frame, self.decimal or columns.find_decimal_mark(frame, self.schema.get("decimal"))

    def _scaled(self, x: np.ndarray) -> Tensor:
        return torch.from_numpy((x - self.schema["mean"]) / self.schema["scale"]).float()

    def _classes(self, column: pd.Series, decimal: str) -> list[Any] | None:
        if self.task == "regression":
            return None
        classes: list[Any]
        if columns.holds_numbers(column):
            values = np.unique(columns.numbers(column, decimal))
            whole = (values % 1 == 0).all()
            if self.task == "auto" and (len(values) > MAX_NUMERIC_CLASSES or not whole):
                return None
            classes = (values.astype(int) if whole else values).tolist()
        else:
            classes = columns.levels_of(column, self.keep_case)
        if not 2 <= len(classes) <= len(column) // 2:
            raise ValueError(
                f"column {column.name!r} has {len(classes)} class(es) in {len(column)} rows; "
                "choose another data.target, or data.task=regression"
            )
        return classes


def _is_empty_or_row_id(column: pd.Series) -> bool:
    """In a file sorted by class, a row's number would give its label away."""
    cells = column.astype(str).tolist()
    return not any(cells) or (bool(re.search(ROW_ID, plain(column.name))) and counts_rows(cells))


def _feature_levels(column: pd.Series, keep_case: bool | None) -> list[str]:
    levels = columns.levels_of(column, keep_case)
    if len(levels) > min(MAX_LEVELS, len(column) // 2):
        raise ValueError(
            f"column {column.name!r} has {len(levels)} different texts such as {levels[0]!r}, too "
            f"many for categories; make it numeric, or leave it out: data.drop=[{column.name!r}]"
        )
    return levels


def _features(frame: pd.DataFrame, features: dict[str, Any], decimal: str) -> np.ndarray:
    return np.column_stack(
        [
            columns.numbers(frame[name], decimal)
            if levels is None
            else np.eye(len(levels))[columns.codes(frame[name], levels)]
            for name, levels in features.items()
        ]
    )


def _targets(column: pd.Series, schema: dict[str, Any], decimal: str) -> Tensor:
    classes = schema["classes"]
    if classes and isinstance(classes[0], str):
        return torch.tensor(columns.codes(column, classes))
    values = columns.numbers(column, decimal)
    if classes is None:
        return torch.tensor(values)
    as_floats = pd.Series(values + 0.0, column.index, name=column.name)
    return torch.tensor(columns.codes(as_floats, [str(float(label)) for label in classes]))
