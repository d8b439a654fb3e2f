"""Turn a table's cells into numbers and labels, and collect all cells that are in the way."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from qtorch.data.options import Options
from qtorch.data.reading import TEXT, is_text, plain

GAPS = ("NA", "na", "N/A", "n/a", "#N/A", "NaN", "nan", "NAN", "NULL", "Null", "null", "?", ".")
_TRUTH_VALUES = ("yes", "no", "true", "false")


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u00a0\u202f\u2019][0-9]{{3}})+)"
    return f"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"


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
        self.faulty: dict[str, str] = {}  # the first bad cell of each column that has one
        self.notes = {name: {"used as": "ignored", "note": ""} for name in frame}
        self._filled: dict[str, pd.Series] = {}
        self._numbers: dict[str, pd.Series] = {}

    def keep_rows(self, rows: pd.Index, others: str) -> None:
        """`others` describes the rows that are left out."""
        self.frame = self.frame.loc[rows]
        self._filled.clear()
        self.note("(rows)", others, use="left out")

    def note(self, name: str, remark: str, use: str | None = None) -> None:
        entry = self.notes.setdefault(name, {"used as": "", "note": ""})
        entry["used as"] = use or entry["used as"]
        entry["note"] = "; ".join(filter(None, [entry["note"], remark]))

    def complain(self, bad: pd.Series, problem: str) -> None:
        """Record the first of the cells `bad`, if there are any."""
        if len(bad):
            place = f"row {bad.index[0]}, column {bad.name!r}"
            more = f" ({len(bad) - 1} more like it)" if len(bad) > 1 else ""
            self.problems.append(f"{place}: {str(bad.iloc[0])!r} {problem}{more}")
            self.faulty.setdefault(str(bad.name), str(bad.iloc[0]))

    def filled(self, name: str) -> pd.Series:
        """The column without its gaps."""
        if name not in self._filled:
            self._filled[name] = self._without_gaps(name)
        return self._filled[name]

    def _without_gaps(self, name: str) -> pd.Series:
        column = self.frame[name]
        marks = self.options.missing
        if not is_text(column):
            return column[column.notna() & ~column.isin(pd.to_numeric(marks, errors="coerce"))]
        patterns = [f"{re.escape(mark)}(?:[.,]0+)?" for mark in marks]  # -200 may be -200,0
        if name not in self.options.categorical:
            patterns += map(re.escape, GAPS)
        return column[~column.str.fullmatch(f"(?:{'|'.join(patterns)})?")]

    def describe_gaps(self, name: str) -> str:
        gaps = self.frame[name].drop(self.filled(name).index)
        return f"{len(gaps)} gap(s) ({', '.join(repr(str(mark)) for mark in gaps.unique())})"

    def find_decimal_mark(self, names: Sequence[str], usual: str | None = None) -> str | None:
        """The mark of most numbers in these columns; `usual` is that of the training file."""
        votes = {".": 0, ",": 0}
        unclear = []  # for each column, its cells such as 1,234 and 1.234
        for texts in filter(is_text, map(self.filled, names)):
            marked = texts[texts.str.contains("[.,]")]
            by_point = marked.str.fullmatch(NUMBER["."])
            by_comma = marked.str.fullmatch(NUMBER[","])
            votes["."] += int((by_point & ~by_comma).sum())
            votes[","] += int((by_comma & ~by_point).sum())
            both_ways = marked[by_point & by_comma]
            if usual and both_ways.str.contains(usual, regex=False).any():
                return usual
            # A comma-separated file with a point in every cell has a fixed number of decimals.
            if self.separator != "," or not texts.str.contains("[.]").all():
                unclear.append(both_ways)
        if any(votes.values()):
            return "," if votes[","] > votes["."] else "."
        advice = "set data.decimal=. or \"data.decimal=','\" (in predict and evaluate, --decimal)"
        for cells in unclear if usual is None else []:
            self.complain(cells, f"could have a decimal or a thousands mark; {advice}")
            self.faulty.pop(str(cells.name), None)  # the usual overrides do not mend this
        return usual

    def numbers(self, name: str) -> pd.Series:
        """The filled cells as float64."""
        if name not in self._numbers:
            self._numbers[name] = self._parse(self.filled(name))
        return self._numbers[name]

    def _parse(self, cells: pd.Series) -> pd.Series:
        values = cells
        if is_text(cells):
            decimal = self.decimal or "."
            is_number = cells.str.fullmatch(NUMBER[decimal])
            self.complain(cells[~is_number], f"is not a number with the decimal mark {decimal!r}")
            values = cells[is_number].str.replace("\u2212", "-")
            values = values.str.replace(f"[^0-9{decimal}eE+-]", "", regex=True)
            values = values.str.replace(",", ".").astype("float64[pyarrow]")
        values = values.astype(np.float64)
        self.complain(values[np.isinf(values)], "is not finite")
        return values[np.isfinite(values)]

    def levels(self, name: str) -> list[str]:
        """The distinct labels, each in its most common spelling."""
        texts = self.filled(name).astype(TEXT)
        counts = texts.value_counts()
        spellings: dict[str, str] = {}
        for text, count in counts.items():
            usual = spellings.setdefault(plain(text, self.options.keep_case), text)
            differs_in_case = plain(usual, keep_case=True) != plain(text, keep_case=True)
            is_common = count >= 3 and (len(text) <= 2 or count >= counts[usual] / 4)
            may_differ = differs_in_case and is_common and plain(text) not in _TRUTH_VALUES
            if may_differ and self.options.keep_case is None:
                self.problems.append(
                    f"column {name!r}: both {usual!r} and {text!r} are common; set "
                    "data.keep_case=true if they differ, else data.keep_case=false"
                )
        return [spellings[key] for key in sorted(spellings)]

    def codes(self, name: str, levels: list[Any]) -> pd.Series:
        """Each filled cell's place in `levels`, which are all texts or all numbers."""
        places: dict[Any, int | None] = {level: place for place, level in enumerate(levels)}
        if any(isinstance(level, str) for level in levels):
            cells = self.filled(name).astype(TEXT)
            keep_case = self.options.keep_case
            loose = {plain(level, keep_case): place for level, place in places.items()}
            places = {text: loose.get(plain(text, keep_case)) for text in cells.unique()} | places
        else:
            cells = self.numbers(name)
        codes = cells.map(places).astype(np.float64)
        self.complain(cells[codes.isna()], f"is none of the known labels {levels[:20]}")
        self.note(name, f"{len(levels)} labels")
        if n_merged := cells[codes.notna()].nunique() - codes.nunique():
            self.note(name, f"{n_merged} other spelling(s) merged into them")
        return codes.dropna()

    def encode(self, name: str, levels: list[str] | None) -> np.ndarray:
        """A feature as (rows, 1) numbers or (rows, levels) one-hot labels, with NaN in its gaps."""
        filled = self.numbers(name) if levels is None else self.codes(name, levels)
        values = filled.reindex(self.frame.index).to_numpy()[:, None]
        self.note(name, "", use="number" if levels is None else "category")
        if len(filled) < len(values):
            self.note(name, f"{self.describe_gaps(name)} filled from the training split")
        if levels is None:
            return values
        return np.where(np.isnan(values), np.nan, values == np.arange(len(levels)))
