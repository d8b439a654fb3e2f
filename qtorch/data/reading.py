"""Read a user's file into a frame whose index is the row number that a spreadsheet would show."""

import csv
import re
import statistics
import unicodedata
import zipfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
from pandas.api.types import is_any_real_numeric_dtype, is_bool_dtype

from qtorch.data.options import Options

TEXT = "string[pyarrow]"
SEPARATORS = ("\t", ";", "|", ",", " ")
MAX_TITLE_LINES = 50
CELLS_PER_CHUNK = 30_000
NumberedRow = tuple[int, list[str]]
_PADDED_QUOTE = re.compile(r'"(?<!"") +(?=[,;|\t\n])')  # such padding is an error to `csv`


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


def in_chunks(convert: Callable[[pd.Series], pd.Series], cells: pd.Series) -> pd.Series:
    """`convert(cells)`, without the intermediate texts of a long column all in memory at once."""
    if len(cells) <= CELLS_PER_CHUNK:
        return convert(cells)
    starts = range(0, len(cells), CELLS_PER_CHUNK)
    parts = (convert(cells.iloc[start : start + CELLS_PER_CHUNK]) for start in starts)
    converted = pd.concat(parts, ignore_index=True).set_axis(cells.index)
    release_memory()
    return converted


def release_memory() -> None:
    """Arrow's allocator and the system's both hold on to what a long file's columns have freed."""
    pyarrow.default_memory_pool().release_unused()
    pyarrow.system_memory_pool().release_unused()


def read_table(
    path: Path, wanted: Sequence[str], options: Options, problems: list[str]
) -> tuple[pd.DataFrame, str | None]:
    """The cells of a CSV, TSV, Parquet or NPZ file, and its separator if it is text.

    Cells are stripped text or stored numbers. The header is the line that names most of `wanted`,
    and columns that differ from those names only in case or spacing are renamed to them.
    Rows of another length and columns of one name are left out, and added to `problems`.
    """
    suffix = path.suffix.lower()
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV (UTF-8)")
    if suffix in (".parquet", ".pq", ".npz"):
        frame, separator = _read_binary(path, options), None
    else:
        frame, separator = _read_text(path, wanted, options, problems)
    release_memory()
    if frame.empty and not problems:
        raise ValueError(f"{path} has a header but no rows")
    frame.columns = pd.Index([" ".join(str(name).split()) for name in frame.columns])
    for name in frame.columns[frame.columns.duplicated()]:
        problems.append(f"there are two columns named {name!r}; rename one")
    return _with_names(frame.loc[:, ~frame.columns.duplicated()], wanted), separator


def _with_names(frame: pd.DataFrame, wanted: Sequence[str]) -> pd.DataFrame:
    for name in [name for name in dict.fromkeys(wanted) if name not in frame]:
        similar = [own for own in frame if normalised(own) == normalised(name)]
        if len(similar) == 1 and similar[0] not in wanted:
            frame = frame.rename(columns={similar[0]: name})
    return frame


def _read_binary(path: Path, options: Options) -> pd.DataFrame:
    """Whatever is not stored as a number, such as a date, becomes text."""
    try:
        frame = _read_npz(path) if path.suffix.lower() == ".npz" else pd.read_parquet(path)
    except (ValueError, OSError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be read as a {path.suffix} table: {error}") from error
    is_default_index = frame.index.name is None and frame.index.equals(pd.RangeIndex(len(frame)))
    frame = frame.reset_index(drop=is_default_index or any(frame.columns.isin(frame.index.names)))
    frame.index += 1
    as_text = partial(_as_text, whole_lists=options.whole_lists)
    return frame.apply(lambda own: in_chunks(as_text, own) if is_text(own) else own)


def _as_text(column: pd.Series, whole_lists: bool) -> pd.Series:
    """NumPy rounds and shortens a list, but stored tables have their labels in that spelling."""
    cells: Iterable[object] = column.astype(object).to_numpy(na_value="")
    if whole_lists:
        cells = (cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in cells)
    return pd.Series([str(cell).strip() for cell in cells], column.index, TEXT)


def _read_npz(path: Path) -> pd.DataFrame:
    """An array x of shape (rows, k) gives the columns x0 to x(k-1)."""
    parts = []
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        for name in archive:
            values = np.atleast_1d(archive[name])
            part = pd.DataFrame(values.reshape(len(values), -1))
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
        first_lines = list(islice(_lines(path, options), MAX_TITLE_LINES))
        separator, n_titles = _find_layout(first_lines, wanted, options)
    except csv.Error as error:
        raise _unreadable(f"{path}, within its first {MAX_TITLE_LINES} rows", error) from error
    rows = _rows(path, options, separator, n_titles)
    if (first := next(rows, None)) is None:
        raise ValueError(f"{path} is empty")
    if options.header is False:
        widths = (len(row) for _, row in chain([first], rows))
        width = max(widths) if options.ragged else statistics.mode(widths)
        names = [str(place) for place in range(width)]
        rows = _rows(path, options, separator, n_titles)
    else:
        header = _without_empty_end(first[1])
        names = [name or f"Unnamed: {place}" for place, name in enumerate(header)]
        width = len(names)

    frame, lengths, overflows = _collect(rows, width)
    # The last columns may be absent from all rows, unless spaces within the names explain that.
    needed = width if separator == " " else min(width, lengths.max(initial=0))
    is_uneven = overflows if options.ragged else (lengths < needed) | overflows
    if uneven := frame.index[is_uneven][:10].tolist():
        problems.append(
            f"row {uneven[0]}: {lengths[is_uneven][0]} cells under a header of {width} (uneven "
            f"rows: {uneven}); give each row all cells, and quote any that hold {separator!r}"
        )
        frame = frame[~is_uneven]
    return frame.set_axis(names, axis=1), separator


def _lines(path: Path, options: Options) -> Iterator[str]:
    try:
        with path.open(encoding=options.encoding) as file:
            for line in file:
                yield _PADDED_QUOTE.sub('"', line) if '"' in line else line
    except (UnicodeError, LookupError) as error:
        advice = f"save it as CSV UTF-8, or add {options.setting('encoding', 'cp1252')} or the like"
        raise ValueError(f"{path} is not {options.encoding} text ({error}); {advice}") from error


def _rows(path: Path, options: Options, separator: str, n_titles: int) -> Iterator[NumberedRow]:
    """The rows below the title lines that are not empty."""
    number = n_titles
    try:
        for row in _split(islice(_lines(path, options), n_titles, None), separator, strict=True):
            number += 1
            if any(row):
                yield number, row
    except csv.Error as error:
        raise _unreadable(f"{path}, row {number + 1}", error) from error


def _unreadable(place: str, error: csv.Error) -> ValueError:
    if "field limit" in str(error):
        return ValueError(
            f"{place}: a cell exceeds the field limit of {csv.field_size_limit()} characters; "
            "if it is that long, save the file as Parquet, and else check its quotes"
        )
    return ValueError(f"{place}: {error}; check its quotes")


def _collect(
    rows: Iterator[NumberedRow], width: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The first `width` cells of each row, its length, and whether it has text beyond those.

    Python's strings take several times the memory of Arrow's, so few of them live at once.
    """
    frames = []
    lengths = array("i")
    overflows = array("b")
    padding = [""] * width
    while chunk := dict(islice(rows, 1 + CELLS_PER_CHUNK // width)):
        lengths.extend(map(len, chunk.values()))
        overflows.extend(any(row[width:]) for row in chunk.values())
        cells = [row if len(row) == width else (row + padding)[:width] for row in chunk.values()]
        frames.append(pd.DataFrame(cells, list(chunk), dtype=TEXT))
    frame = pd.concat(frames) if frames else pd.DataFrame(columns=range(width), dtype=TEXT)
    if len(frame) and frame.index[-1] - frame.index[0] == len(frame) - 1:
        frame.index = pd.RangeIndex(frame.index[0], frame.index[-1] + 1)  # takes no memory
    return frame, np.asarray(lengths), np.array(overflows, bool)


def _split(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    """Each row's stripped cells. The separator " " stands for any run of spaces and tabs."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    for row in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield list(map(str.strip, row))


def _without_empty_end(row: list[str]) -> list[str]:
    width = max((place + 1 for place, cell in enumerate(row) if cell), default=0)
    return row[:width]


def _is_even_with_prose(rows: list[list[str]]) -> bool:
    """Whether the rows have equally many cells, and the commas that are left stand in sentences."""
    rows = [_without_empty_end(row) for row in rows if any(row)]
    is_padding = any(cell.endswith((",", ";", "|")) for row in rows for cell in row[:-1])
    has_prose = any(re.search(r"[^\W\d], ", cell) for row in rows for cell in row)
    return len(set(map(len, rows))) == 1 and len(rows[0]) > 1 and has_prose and not is_padding


def _find_layout(lines: list[str], wanted: Sequence[str], options: Options) -> tuple[str, int]:
    """The separator, and the number of title lines above the table.

    The best separator uncovers most of the `wanted` names. Among equals, it splits most lines,
    and leaves the fewest other separators, and then the fewest texts, outside of numbers. Tabs
    that split all lines alike win over the commas of a text.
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
        is_tabbed = mark == "\t" and _is_even_with_prose(splits[mark])
        return n_names, splits_most, is_usual, is_tabbed, -n_left, -len(texts)

    separator = max(separators, key=separator_merit)
    merits = list(map(first_row_merit, splits[separator]))
    return separator, merits.index(max(merits)) if merits else 0
