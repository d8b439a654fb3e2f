"""Turn a table's cells into numbers and labels, and collect all cells that are in the way."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from qtorch.data.options import Options
from qtorch.data.reading import NUMBER, TEXT, in_chunks, is_text, normalised, release_memory

GAPS = ("NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "Null", "null", "?", ".")
MAX_GAP_MARKS = 10  # a column with more kinds of bad cells has another fault than gaps
_TRUTH_VALUES = ("yes", "no", "true", "false")


class Columns:
    """A file's columns. Problems are collected, not raised, so that one refusal lists them all."""

    def __init__(
        self, frame: pd.DataFrame, separator: str | None, options: Options, problems: list[str]
    ) -> None:
        self.frame = frame
        self.separator = separator
        self.options = options
        self.problems = problems
        self.decimal = options.decimal
        self.bad_cells: dict[str, list[str]] = {}  # by column, those that are no number or label
        self.notes = {name: {"used as": "ignored", "note": ""} for name in frame}
        self._filled: dict[str, pd.Series] = {}
        self._numbers: dict[str, pd.Series] = {}

    def keep_rows(self, rows: pd.Index, others: str) -> None:
        """Go on with these rows alone. `others` tells the user which were left out."""
        self.frame = self.frame.loc[rows]
        self._filled.clear()
        self.note("(rows)", others, use="left out")

    def discard_cells(self) -> None:
        """Give back the memory of a long file's text. The notes stay."""
        self.frame = pd.DataFrame()
        self._filled.clear()
        self._numbers.clear()
        release_memory()

    def note(self, name: str, remark: str, use: str | None = None) -> None:
        """Add to what the user is told about a column."""
        entry = self.notes.setdefault(name, {"used as": "", "note": ""})
        entry["used as"] = use or entry["used as"]
        entry["note"] = "; ".join(filter(None, [entry["note"], remark]))

    def reject(self, cells: pd.Series, is_bad: Any, problem: str) -> None:
        """Record the cells that the mask `is_bad` selects, if there are any."""
        if is_bad.any():
            bad = cells[is_bad].astype(str)
            self.problems.append(_describe(bad, problem))
            self.bad_cells.setdefault(str(bad.name), []).extend(bad.unique())

    def require(self, names: Sequence[str]) -> list[str]:
        """Record which of these columns the file lacks, and return them."""
        if absent := [name for name in dict.fromkeys(names) if name not in self.frame]:
            listed = ", ".join(map(repr, absent))
            found = list(self.frame)[:30]
            self.problems.append(f"there is no column {listed}; its columns are {found}")
        return absent

    def refuse(self, source: object, advice: Sequence[str] = ()) -> NoReturn:
        """Raise one error with all problems, and the override that turns bad cells into gaps."""
        lines = [f"{source} cannot be used as it is:"]
        lines += [*(f"- {problem}" for problem in dict.fromkeys(self.problems)), *advice]
        gappy = [name for name, cells in self.bad_cells.items() if len(cells) <= MAX_GAP_MARKS]
        if marks := [cell for name in gappy for cell in self.bad_cells[name]]:
            override = self.options.adding("missing", marks)
            lines.append(f"To read them as gaps in {gappy}, add {override}")
        raise ValueError("\n".join(lines))

    def filled(self, name: str) -> pd.Series:
        """The column without its gaps."""
        if name not in self._filled:
            column = self.frame[name]
            is_gap = self._is_gap(column)
            self._filled[name] = column[~is_gap] if is_gap.any() else column
        return self._filled[name]

    def _is_gap(self, column: pd.Series) -> pd.Series:
        """A number in `missing` matches however it is written: -200 is also -200,0."""
        marks = self.options.missing
        usual = () if column.name in self.options.categorical else GAPS
        is_gap = column.isin(["", *marks, *usual]) if is_text(column) else column.isna()
        if marks and len(numbers := pd.to_numeric(pd.Series(marks), errors="coerce").dropna()):
            written = column.astype(str).str.replace(",", ".")
            is_gap |= pd.to_numeric(written, errors="coerce").isin(numbers)
        return is_gap

    def describe_gaps(self, name: str) -> str:
        """How many gaps the column has, and how they are written."""
        gaps = self.frame[name].drop(self.filled(name).index)
        return f"{len(gaps)} gap(s) ({', '.join(repr(str(mark)) for mark in gaps.unique())})"

    def find_decimal_mark(self, names: Sequence[str], trained: str | None = None) -> str | None:
        """The mark with which most cells of these columns are numbers, or None if neither is.

        The training file's mark `trained` settles cells such as 1.234, and else the user must.
        """
        texts = [column for column in map(self.filled, names) if is_text(column)]
        cells = pd.concat(texts or [pd.Series(dtype=TEXT)])
        if trained and _ambiguous(cells).str.contains(trained, regex=False).any():
            return trained
        n_numbers = {mark: cells.str.fullmatch(NUMBER[mark]).sum() for mark in NUMBER}
        if n_numbers["."] != n_numbers[","]:
            return "." if n_numbers["."] > n_numbers[","] else ","
        if trained or _ambiguous(cells).empty:
            return trained
        advice = " or ".join(self.options.setting("decimal", mark) for mark in NUMBER)
        for column in texts:
            has_fixed_decimals = self.separator == "," and column.str.contains("[.]").all()
            if not has_fixed_decimals and len(unclear := _ambiguous(column)):
                problem = f"could have a decimal or a thousands mark; set {advice}"
                self.problems.append(_describe(unclear, problem))
        return None

    def numbers(self, name: str) -> pd.Series:
        """The filled cells as float64, without those that are rejected."""
        if name not in self._numbers:
            self._numbers[name] = self._parse(self.filled(name))
        return self._numbers[name]

    def _parse(self, cells: pd.Series) -> pd.Series:
        values = cells
        if is_text(cells):
            decimal = self.decimal or "."
            is_number = cells.str.fullmatch(NUMBER[decimal])
            self.reject(cells, ~is_number, f"is not a number with the decimal mark {decimal!r}")
            texts = cells if is_number.all() else cells.where(is_number)
            values = in_chunks(lambda part: _as_floats(part, decimal), texts)
        array = values.to_numpy(np.float64, na_value=np.nan)
        self.reject(cells, np.isinf(array), "is not finite")
        is_finite = np.isfinite(array)
        numbers = pd.Series(array, cells.index, name=cells.name)
        return numbers if is_finite.all() else numbers[is_finite]

    def levels(self, name: str) -> list[str]:
        """The distinct labels, each in its most common spelling."""
        keep_case = self.options.keep_case
        counts = self.filled(name).astype(TEXT).value_counts()
        spellings: dict[str, str] = {}
        for text, count in counts.items():
            usual = spellings.setdefault(normalised(text, keep_case), text)
            differs_in_case = normalised(usual, keep_case=True) != normalised(text, keep_case=True)
            is_common = count >= 3 and (len(text) <= 2 or count >= counts[usual] / 4)
            may_differ = differs_in_case and is_common and normalised(text) not in _TRUTH_VALUES
            if may_differ and keep_case is None:
                self.problems.append(
                    f"column {name!r}: both {usual!r} and {text!r} are common; set "
                    "data.keep_case=true if they differ, else data.keep_case=false"
                )
        if single := [text for text in spellings.values() if counts[text] == 1]:
            self.note(name, f"{len(single)} label(s) in one row only, such as {single[:3]}")
        return [spellings[key] for key in sorted(spellings)]

    def codes(self, name: str, levels: list[Any]) -> pd.Series:
        """Each filled cell's place in `levels`, which are all texts or all numbers."""
        self.note(name, f"{len(levels)} labels")
        places = {level: place for place, level in enumerate(levels)}
        if any(isinstance(level, str) for level in levels):
            cells = self.filled(name).astype(TEXT)
            spellings = {normalised(level, self.options.keep_case): level for level in levels}
            for text in sorted(set(cells.unique()) - set(levels)):
                if level := spellings.get(normalised(text, self.options.keep_case)):
                    places[text] = places[level]
                    self.note(name, f"{text!r} read as {level!r}")
        else:
            cells = self.numbers(name)
        codes = cells.map(places).astype(np.float64)
        self.reject(cells, codes.isna(), f"is none of the known labels {levels[:20]}")
        return codes.dropna()

    def encode(
        self, name: str, levels: list[str] | None, filling: str = "from the training split"
    ) -> np.ndarray:
        """A feature as (rows, 1) numbers or (rows, levels) one-hot labels, with NaN in its gaps."""
        filled = self.numbers(name) if levels is None else self.codes(name, levels)
        values = filled.reindex(self.frame.index).to_numpy()[:, None]
        self.note(name, "", use="number" if levels is None else "category")
        if len(filled) < len(values):
            self.note(name, f"{self.describe_gaps(name)} filled {filling}")
        if levels is None:
            return values
        return np.where(np.isnan(values), np.nan, values == np.arange(len(levels)))


def _as_floats(numbers: pd.Series, decimal: str) -> pd.Series:
    plain = numbers.str.replace("\u2212", "-").str.replace(f"[^0-9{decimal}eE+-]", "", regex=True)
    return plain.str.replace(",", ".").astype("float64[pyarrow]")


def _ambiguous(cells: pd.Series) -> pd.Series:
    """The cells that are different numbers by the two decimal marks, such as 1,234 and 1.234."""
    marked = cells[cells.str.contains("[.,][0-9]{3}(?:$|[^0-9])")]  # a group of thousands
    return marked[marked.str.fullmatch(NUMBER["."]) & marked.str.fullmatch(NUMBER[","])]


def _describe(bad: pd.Series, problem: str) -> str:
    more = f" ({len(bad) - 1} more like it)" if len(bad) > 1 else ""
    return f"row {bad.index[0]}, column {bad.name!r}: {bad.iloc[0]!r} {problem}{more}"
