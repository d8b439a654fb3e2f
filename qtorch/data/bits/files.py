"""Read a table that has no target, whose header no name can point to."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.options import Options
from qtorch.data.reading import ANY_NUMBER, MAX_TITLE_LINES, read_table

JUDGED_COLUMNS = 40


def read_columns(path: Path, wanted: Sequence[str], options: Options) -> tuple[Columns, bool]:
    """The file's rows, and whether it has a header. Unless the options say, its cells tell."""
    problems: list[str] = []
    frame, separator = read_table(path, wanted, replace(options, header=False), problems)
    has_header = True
    if separator is not None:
        frame = _below_titles(frame)
        has_header = _starts_with_header(frame, path) if options.header is None else options.header
        if has_header:
            problems = []
            names = wanted or list(filter(None, frame.iloc[0]))  # by which the header is found
            frame, separator = read_table(path, names, options, problems)
    columns = Columns(frame, separator, options, problems)
    if columns.require(wanted) or frame.empty:
        columns.refuse(path)
    if not has_header:
        columns.note("(header)", "there is none, so the columns are named 0, 1, and so on")
    if roles.ends_with_totals(frame):
        columns.keep_rows(frame.index[:-1], f"the totals in row {frame.index[-1]}")
    return columns, has_header


def _looks_like_data(column: pd.Series) -> bool:
    """Whether the first cell comes again below, or is one of many numbers or bit strings."""
    first, others = column.iloc[0], column.iloc[1:]
    if (others == first).any():
        return True
    is_as_long = others.str.len() == len(first)
    if re.fullmatch("[01]{2,}", first):
        return bool(is_as_long.any())
    is_number = re.fullmatch(ANY_NUMBER, first) is not None
    return is_number and bool(is_as_long.any()) and roles.has_too_many_labels(others)


def _below_titles(frame: pd.DataFrame) -> pd.DataFrame:
    for _ in range(min(MAX_TITLE_LINES, len(frame) - 2)):
        if not _starts_with_title(frame):
            break
        frame = frame.iloc[1:]
    return frame


def _starts_with_title(frame: pd.DataFrame) -> bool:
    """A title is one text above several columns, or above the name of a column of bit strings."""
    column = frame[frame.columns[frame.iloc[0] != ""][0]]
    if (frame.iloc[0] != "").sum() > 1 or _looks_like_data(column):
        return False
    if (frame.iloc[: 2 * MAX_TITLE_LINES] != "").any().sum() > 1:
        return True
    return not column.iloc[1][:1].isdigit() and bool(re.fullmatch("[01]{2,}", column.iloc[-1]))


def _starts_with_header(frame: pd.DataFrame, path: Path) -> bool:
    first = frame.iloc[0]
    if len(first) > 2 and first.tolist() == list(frame):  # as pandas names columns
        return True
    filled = frame.columns[first != ""][:JUDGED_COLUMNS]
    n_like_data = sum(_looks_like_data(frame[name]) for name in filled)
    if 2 * n_like_data < len(filled):
        return True
    if n_like_data == len(filled) and first.tolist() != list(frame):
        return False
    raise ValueError(
        f"{path}, row {frame.index[0]}: {first.tolist()[:5]} could be a header or data; add "
        "data.header=true or data.header=false"
    )
