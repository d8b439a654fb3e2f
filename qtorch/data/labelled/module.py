"""The user's labelled sequences as a data module."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import StandardScaler

from qtorch.data.columns import Columns
from qtorch.data.labelled import files, layouts
from qtorch.data.labelled.gathering import gather, group_of_each
from qtorch.data.labelled.ragged import FIRST_SYMBOL, UNKNOWN, Ragged
from qtorch.data.labelled.steps import TOKENS, Steps, channel_columns
from qtorch.data.options import Names, as_list
from qtorch.data.reading import normalised
from qtorch.data.sequences.symbols import promoters_file
from qtorch.data.splits import split_groups, split_rows
from qtorch.data.table import Table
from qtorch.data.user_file import check_unchanged
from qtorch.support.checks import check_choice, check_positive

MAX_SYMBOLS = 20_000  # the most common ones; all others are unknown
EMBEDDING_SIZE = 16


class LabelledSequences(Table):
    """Sequences of numbers, letters or words, of unequal length, each with a class.

    Batches are (x, y). Numbers are standardised, as x (batch, time, channels) with NaN after each
    end. Symbols are x (batch, time), where 0 is padding and 1 a symbol that training did not have.
    The vocabulary and the scales come from the training split alone.

    Args:
        path: a CSV, TSV, Parquet, NPZ or .ts file; by default UCI's E. coli promoters.
        target: the column of classes. A place such as 0 means that there is no header.
        sequence: the column that holds the sequences, or one for each channel.
        layout: "cells" (a sequence in a cell), "wide" (a column per step) or "long" (a row per
            step). Like `sequence`, `tokens`, `id` and `time`, it is by default read off the file.
        tokens: what a step is: "numbers", "letters" or "words".
        id: in long format, the column that tells the sequences apart.
        time: in long format, the column that orders the steps; False keeps the file's order.
        max_length: keep only so many steps from the start of each sequence.
        separator: the character between columns; by default read off the file.
        time_format: such as "%d/%m/%Y"; asked for if day and month are ambiguous.
        options: those of `Table`, such as `group`, `drop`, `missing` and `batch_size`.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        target: str | int | None = None,
        sequence: Names = None,
        layout: str | None = None,
        tokens: str | None = None,
        id: str | None = None,
        time: str | bool | None = None,
        max_length: int | None = None,
        separator: str | None = None,
        time_format: str | None = None,
        **options: Any,
    ) -> None:
        self.is_example = path is None
        if path is None and target is not None:
            raise ValueError("data.target needs your file as data.path")
        if path is not None and target is None and not files.is_ts(Path(path)):
            raise ValueError(
                "name the column of classes as data.target; without a header, give its place, as "
                "in data.target=0"
            )
        if len(as_list(target)) > 1:  # type: ignore[arg-type]
            raise ValueError(f"a sequence has one class, but data.target is {target}")
        default = "0" if path is None else "class"
        super().__init__(path or "", default if target is None else target, **options)  # type: ignore[arg-type]
        check_choice("layout", layout or "cells", layouts.LAYOUTS)
        check_choice("tokens", tokens or "numbers", TOKENS)
        check_positive(max_length=1 if max_length is None else max_length)
        self.options.separator = "\t" if separator in ("tab", "\\t") else separator
        self.options.time_format = time_format
        self.options.whole_lists = True
        self.max_length = max_length
        self.given = {
            "layout": layout,
            "channels": as_list(sequence),
            "tokens": tokens,
            "id": None if id is None else str(id),
            "time": time if time is None or time is False else str(time),
            "group": self.group,
        }

    def input_files(self) -> list[Path]:
        return [] if self.is_example else [self.path]

    def load(self) -> dict[str, Any]:
        """A schema from a checkpoint is followed as it is, whatever would be chosen today."""
        path = promoters_file() if self.is_example else self.path
        columns, schema = files.open_training_file(path, self.options, self.given, self.schema)
        self._notes = columns.notes
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        check_unchanged(path, schema, digest)
        schema["digest"] = digest
        steps, rows, y = gather(columns, schema, path, labelled=True, max_length=self.max_length)
        groups = self._groups(columns)
        files.stop_at_problems(columns, path)
        if groups is None:
            splits = split_rows(len(y), *self.fractions, self.split_seed, y)
        else:
            groups = group_of_each(groups, rows, columns, schema)
            files.stop_at_problems(columns, path)
            splits = split_groups(groups, *self.fractions, self.split_seed, y)
            self.test_groups = groups[splits["test"]]
        if not self.schema:
            in_training = np.isin(steps.owners, splits["train"].numpy())
            self.schema = schema | _learn_encoding(steps.values[in_training])
        x = self._encoded(steps, columns)
        return {name: (x[own], y[own]) for name, own in splits.items()}

    def facts(self) -> dict[str, Any]:
        """`n_features` is the number of channels, or the size of a symbol's embedding."""
        self.setup()
        train: Any = self.splits["train"][0]
        n_symbols = len(self.schema.get("symbols", ()))
        return {
            "kind": "symbols" if n_symbols else "numbers",
            "n_symbols": n_symbols,
            "n_features": min(n_symbols, EMBEDDING_SIZE) or len(self.schema["channels"]),
            "max_length": int(train.lengths.max()),
            "n_outputs": len(self.schema["classes"]),
            "metric": "test/acc",
        }

    def read_new_rows(self, path: Path) -> tuple[Any, pd.DataFrame]:
        """The encoded sequences, and for each the columns that are neither steps nor the target."""
        columns, schema = files.open_new_file(Path(path), self.options, self.schema)
        self._notes = columns.notes
        steps, rows, _ = gather(columns, schema, path, labelled=False, max_length=self.max_length)
        used = {name for own in channel_columns(columns, schema).values() for name in own}
        others = [schema["id"]] if schema["layout"] == "long" else list(columns.frame)
        others = [name for name in others if normalised(name) != normalised(self.target)]
        others = [name for name in others if name not in used and len(columns.filled(name))]
        return self._encoded(steps, columns), columns.frame.loc[rows, others]

    def use_as_test(self, path: Path) -> None:
        """Replace the splits by a test split of all sequences of this file."""
        columns, schema = files.open_new_file(Path(path), self.options, self.schema)
        self._notes = columns.notes
        steps, _, y = gather(columns, schema, path, labelled=True, max_length=self.max_length)
        self.test_groups = None
        self.splits = {"test": (self._encoded(steps, columns), y)}  # type: ignore[dict-item]

    def _encoded(self, steps: Steps, columns: Columns) -> Ragged:
        lengths = torch.from_numpy(np.bincount(steps.owners))
        sizes = " to ".join(map(str, sorted({int(lengths.min()), int(lengths.max())})))
        remark = f"{len(lengths)} sequences of {sizes} steps"
        if self.schema["tokens"] == "numbers" and not np.nansum(steps.values % 1):
            remark += "; if these whole numbers are codes, add data.tokens=words"
        columns.note("(steps)", remark, use=self.schema["tokens"])
        if "symbols" in self.schema:
            places = pd.Index(self.schema["symbols"], object).get_indexer(steps.values)
            if (is_new := places < 0).any():
                examples = pd.unique(steps.values[is_new])[:5].tolist()
                remark = f"{is_new.sum()} symbol(s) not in training, such as {examples}"
                columns.note("(steps)", f"{remark}, are read as unknown")
            values = torch.from_numpy(np.where(is_new, UNKNOWN, places + FIRST_SYMBOL))
        else:
            scaled = (steps.values - self.schema["mean"]) / self.schema["scale"]
            values = torch.from_numpy(np.where(np.isnan(scaled), 0, scaled)).float()
        return Ragged(values, lengths.cumsum(0) - lengths, lengths)


def _learn_encoding(values: np.ndarray) -> dict[str, Any]:
    """The training split's vocabulary, or the mean and scale of each channel."""
    if values.dtype == object:
        counts = pd.Series(values[values != ""], dtype=object).value_counts().sort_index()
        return {"symbols": sorted(counts.nlargest(MAX_SYMBOLS).index)}
    scaler = StandardScaler().fit(values)
    return {"mean": scaler.mean_.tolist(), "scale": scaler.scale_.tolist()}
