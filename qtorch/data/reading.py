"""Read a user's file into a frame whose index is the row number that a spreadsheet would show."""

import csv
import io
import re
import statistics
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_any_real_numeric_dtype, is_bool_dtype

from qtorch.data.options import Options

TEXT = "string[pyarrow]"
SEPARATORS = ("\t", ";", "|", ",", " ")
MAX_TITLE_LINES = 50


def _number_pattern(decimal: str, thousands: str) -> str:
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '\u00a0\u202f\u2019][0-9]{{3}})+)"
    return f"[-+\u2212]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}  # by decimal mark
ANY_NUMBER = f"(?:{NUMBER['.']}|{NUMBER[',']})"


def normalised(text: str, keep_case: bool | None = False) -> str:
    """The form in which names and labels are compared: without case, spare space or full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".")
    return text if keep_case else text.casefold()


def is_text(column: pd.Series) -> bool:
    """False for the numbers and truth values that Parquet and NPZ files store as such."""
    return not (is_any_real_numeric_dtype(column) or is_bool_dtype(column))


def read_table(
    path: Path, wanted: Sequence[str], options: Options, problems: list[str]
) -> tuple[pd.DataFrame, str | None]:
    """The cells of a CSV, TSV, Parquet or NPZ file, and its separator if it is text.

    Cells are stripped text or stored numbers. The header is the line that names most of `wanted`.
    Rows of another length and columns of one name are left out, and added to `problems`.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV (UTF-8)")
    if suffix in (".parquet", ".pq", ".npz"):
        frame, separator = _read_binary(path), None
    else:
        frame, separator = _read_text(path, wanted, options, problems)
    if frame.empty and not problems:
        raise ValueError(f"{path} has a header but no rows")
    frame.columns = pd.Index([" ".join(str(name).split()) for name in frame.columns])
    for name in frame.columns[frame.columns.duplicated()]:
        problems.append(f"there are two columns named {name!r}; rename one")
    return frame.loc[:, ~frame.columns.duplicated()], separator


def _read_binary(path: Path) -> pd.DataFrame:
    """Whatever is not stored as a number, such as a date, becomes text."""
    try:
        frame = _read_npz(path) if path.suffix.lower() == ".npz" else pd.read_parquet(path)
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix} table: {error}") from error
    is_default_index = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    frame = frame.reset_index(drop=is_default_index or any(frame.columns.isin(frame.index.names)))
    frame.index += 1
    return frame.apply(lambda column: _as_text(column) if is_text(column) else column)


def _as_text(column: pd.Series) -> pd.Series:
    cells = column.astype(object).to_numpy(na_value="")
    return pd.Series([str(cell).strip() for cell in cells], column.index, TEXT)


def _read_npz(path: Path) -> pd.DataFrame:
    """An array x of shape (rows, k) gives the columns x0 to x(k-1)."""
    parts = []
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        for name in archive:
            array = np.atleast_1d(archive[name])
            part = pd.DataFrame(array.reshape(len(array), -1))
            parts.append(
                part.set_axis([name], axis=1) if part.shape[1] == 1 else part.add_prefix(name)
            )
    if len(lengths := {len(part) for part in parts}) != 1:
        raise ValueError(f"its arrays must have one length, but have {sorted(lengths)}")
    return pd.concat(parts, axis=1)


def _read_text(
    path: Path, wanted: Sequence[str], options: Options, problems: list[str]
) -> tuple[pd.DataFrame, str]:
    """Uses `csv`, because pandas pads short rows and lets a stray quote swallow rows, unasked."""
    try:
        text = path.read_text(options.encoding)
    except (UnicodeError, LookupError) as error:
        advice = f"save it as CSV UTF-8, or add {options.setting('encoding', 'cp1252')} or the like"
        raise ValueError(f"{path} is not {options.encoding} text ({error}); {advice}") from error
    # Padding after a closing quote is an error to `csv`.
    lines = io.StringIO(re.sub(r'"(?<!"") +(?=[,;|\t\n])', '"', text)).readlines()
    rows = {}
    number = 0
    try:
        separator, number = _find_layout(lines[:MAX_TITLE_LINES], wanted, options)
        for row in _split(lines[number:], separator, strict=True):
            number += 1
            if any(row):
                rows[number] = row
    except csv.Error as error:
        raise ValueError(f"{path}, row {number + 1}: {error}; check its quotes") from error
    if not rows:
        raise ValueError(f"{path} is empty")

    if options.header is False:
        names = [str(place) for place in range(statistics.mode(map(len, rows.values())))]
    else:
        header = _without_empty_end(rows.pop(min(rows)))
        names = [name or f"Unnamed: {place}" for place, name in enumerate(header)]
    width = len(names)
    # The last columns may be absent from all rows, unless spaces within the names explain that.
    longest = max(map(len, rows.values()), default=0)
    needed = width if separator == " " else min(width, longest)
    if uneven := [number for number, row in rows.items() if len(row) < needed or any(row[width:])]:
        problems.append(
            f"row {uneven[0]}: {len(rows[uneven[0]])} cells under a header of {width} (uneven "
            f"rows: {uneven[:10]}); give each row all cells, and quote any that hold {separator!r}"
        )
    cells = [(row + [""] * width)[:width] for row in rows.values()]
    return pd.DataFrame(cells, list(rows), names, TEXT).drop(index=uneven), separator


def _split(lines: list[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Each row's stripped cells. The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield list(map(str.strip, row))


def _without_empty_end(row: list[str]) -> list[str]:
    width = max((place + 1 for place, cell in enumerate(row) if cell), default=0)
    return row[:width]


def _find_layout(lines: list[str], wanted: Sequence[str], options: Options) -> tuple[str, int]:
    """The separator, and the number of title lines above the table.

    The best separator uncovers most of the `wanted` names. Among equals, it splits most lines,
    and leaves the fewest other separators, and then the fewest texts, outside of numbers.
    """
    has_header = options.header is not False
    names = set(map(normalised, wanted))
    separators = [options.separator] if options.separator else SEPARATORS
    splits = {mark: [next(_split([line], mark), []) for line in lines] for mark in separators}

    def first_row_merit(row: list[str]) -> tuple[int, int]:
        if not has_header:
            return 0, min(2, len(row))
        return len(names.intersection(map(normalised, row))), len(_without_empty_end(row))

    def separator_merit(mark: str) -> tuple[int, ...]:
        n_names, width = max(map(first_row_merit, splits[mark]), default=(0, 0))
        is_usual = mark != " " or n_names == 0  # names are often padded with spaces
        widths = [len(row) for row in splits[mark] if row]
        splits_most = width > 1 and statistics.median(widths) > 1
        texts = [cell for row in splits[mark] for cell in row if not re.fullmatch(ANY_NUMBER, cell)]
        n_left = len(re.findall(r"[,;|\t]", "".join(texts)))
        return n_names, splits_most, is_usual, -n_left, -len(texts)

    separator = max(separators, key=separator_merit)
    merits = list(map(first_row_merit, splits[separator]))
    return separator, merits.index(max(merits)) if merits else 0
