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

TEXT = "string[pyarrow]"
SEPARATORS = ("\t", ";", "|", ",", " ")
MAX_TITLE_LINES = 50
_SIMPLE_NUMBER = re.compile(r"[-+]?(\d*[.,]?\d+|\d+\.)([eE][-+]?\d+)?")


def plain(text: str, keep_case: bool | None = False) -> str:
    """The form in which names and labels are compared: without case, spare space or full stop."""
    text = " ".join(unicodedata.normalize("NFKC", text).split()).removesuffix(".")
    return text if keep_case else text.casefold()


def is_text(column: pd.Series) -> bool:
    return not (is_any_real_numeric_dtype(column) or is_bool_dtype(column))


def read_table(
    path: Path, wanted: Sequence[str], has_header: bool, encoding: str, problems: list[str]
) -> tuple[pd.DataFrame, str | None]:
    """The cells of a CSV, TSV, Parquet or NPZ file, as stripped text or as stored numbers.

    The header is the line that names most of `wanted`. Rows of another length are added to
    `problems`. The second result is the separator, if the file is text.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV (UTF-8)")
    if suffix in (".parquet", ".pq", ".npz"):
        frame, separator = _read_binary(path), None
    else:
        frame, separator = _read_text(path, wanted, has_header, encoding, problems)
    frame.columns = pd.Index([" ".join(str(name).split()) for name in frame.columns])
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise ValueError(f"{path} has two columns named {repeated[0]!r}; rename one")
    if frame.empty and not problems:
        raise ValueError(f"{path} has a header but no rows")
    return pd.DataFrame({name: _as_stripped_text(frame[name]) for name in frame}), separator


def _as_stripped_text(column: pd.Series) -> pd.Series:
    if not is_text(column):
        return column
    cells = column.astype(object).to_numpy(na_value="")
    return pd.Series([str(cell).strip() for cell in cells], column.index, TEXT)


def _read_binary(path: Path) -> pd.DataFrame:
    """In an NPZ file, an array x of shape (rows, k) gives the columns x0 to x(k-1)."""
    try:
        if path.suffix.lower() != ".npz":
            frame = pd.read_parquet(path)
        else:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                parts = [_npz_columns(name, np.atleast_1d(archive[name])) for name in archive]
            if len(lengths := {len(part) for part in parts}) != 1:
                raise ValueError(f"its arrays must have one length, but have {sorted(lengths)}")
            frame = pd.concat(parts, axis=1)
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix} table: {error}") from error
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _npz_columns(name: str, array: np.ndarray) -> pd.DataFrame:
    part = pd.DataFrame(array.reshape(len(array), -1))
    return part.set_axis([name], axis=1) if part.shape[1] == 1 else part.add_prefix(name)


def _read_text(
    path: Path, wanted: Sequence[str], has_header: bool, encoding: str, problems: list[str]
) -> tuple[pd.DataFrame, str]:
    rows: dict[int, list[str]] = {}
    start = 0
    try:
        lines = io.StringIO(path.read_text(encoding)).readlines()
        separator, start = _find_layout(lines[:MAX_TITLE_LINES], wanted, has_header)
        for number, row in enumerate(_split(lines[start:], separator, strict=True), start + 1):
            rows[number] = row
    except (UnicodeError, LookupError) as error:
        advice = "save it as CSV UTF-8, or set data.encoding"
        raise ValueError(f"{path} is not {encoding} text ({error}); {advice}") from error
    except csv.Error as error:
        number = start + len(rows) + 1
        raise ValueError(f"{path}, row {number}: {error}; check its quotes") from error
    rows = {number: row for number, row in rows.items() if _filled_width(row)}
    if not rows:
        raise ValueError(f"{path} is empty")

    if has_header:
        first = rows.pop(min(rows))
        names = [name.strip() or f"Unnamed: {place}" for place, name in enumerate(first)]
        names = names[: _filled_width(first)]
    else:
        names = [str(place) for place in range(statistics.mode(map(len, rows.values())))]
    widths = {number: _filled_width(row) for number, row in rows.items()}
    needed = min(len(names), max(widths.values(), default=0))
    if uneven := [n for n, row in rows.items() if widths[n] > len(names) or len(row) < needed]:
        problems.append(
            f"row {uneven[0]}: {len(rows[uneven[0]])} cells under a header of {len(names)} (uneven "
            f"rows: {uneven[:10]}); give each row all cells, and quote any that hold {separator!r}"
        )
    padding = [""] * len(names)
    cells = [(row + padding)[: len(names)] for row in rows.values()]
    return pd.DataFrame(cells, list(rows), names, dtype=object).drop(index=uneven), separator


def _split(lines: list[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    if separator == " ":
        lines = [line.replace("\t", " ") for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _filled_width(row: list[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def _find_layout(lines: list[str], wanted: Sequence[str], has_header: bool) -> tuple[str, int]:
    """The separator, and the number of title lines above the table."""
    names = set(map(plain, wanted)) if has_header else set()
    splits = {mark: [next(_split([line], mark), []) for line in lines] for mark in SEPARATORS}

    def header_merit(row: list[str]) -> tuple[int, int]:
        if not has_header:
            return 0, min(2, _filled_width(row))
        return len(names.intersection(map(plain, row))), _filled_width(row)

    def separator_merit(mark: str) -> tuple[int, ...]:
        n_names, width = max(map(header_merit, splits[mark]), default=(0, 0))
        cells = [cell.strip() for row in splits[mark] for cell in row]
        n_numbers = sum(bool(_SIMPLE_NUMBER.fullmatch(cell)) for cell in cells)
        if mark == " ":  # spaces occur within cells too, so they must do better than the others
            return n_names, not has_header, n_numbers, 0
        return n_names, True, n_numbers, width

    separator = max(SEPARATORS, key=separator_merit)
    merits = list(map(header_merit, splits[separator]))
    return separator, merits.index(max(merits)) if merits else 0
