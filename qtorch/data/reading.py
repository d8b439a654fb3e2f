"""Read a user's table into a frame whose index is the row number that they would look up."""

import csv
import io
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

SEPARATORS = (",", ";", "\t", "|")
MAX_TITLE_LINES = 50


def plain(text: object) -> str:
    """The form in which names and labels are compared: without case, spare space or full stop."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold().removesuffix(".")


def read_table(path: Path, wanted: Sequence[str], encoding: str = "utf-8-sig") -> pd.DataFrame:
    """CSV, TSV, Parquet or NPZ. In text files, the header is the first line naming all `wanted`."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a spreadsheet; save the sheet as CSV (UTF-8)")
    if suffix in (".parquet", ".pq", ".npz"):
        frame = _read_npz(path) if suffix == ".npz" else pd.read_parquet(path)
        frame.index = pd.RangeIndex(1, len(frame) + 1)
    else:
        frame = _read_text(path, wanted, encoding)
    frame.columns = pd.Index([" ".join(str(name).split()) for name in frame.columns])
    names = pd.Index(map(plain, frame.columns))
    if names.has_duplicates:
        raise ValueError(
            f"{path} has two columns named {names[names.duplicated()][0]!r}; rename one"
        )
    if missing := [name for name in wanted if plain(name) not in names]:
        raise _missing_column(path, missing[0], frame.columns)
    if frame.empty:
        raise ValueError(f"{path} has a header but no rows")
    return frame.rename(
        columns={frame.columns[names.get_loc(plain(name))]: name for name in wanted}
    )


def _missing_column(path: Path, name: str, found: Iterable[str]) -> ValueError:
    return ValueError(f"{path} has no column {name!r}; its columns are {list(found)[:30]}")


def _read_npz(path: Path) -> pd.DataFrame:
    """Each array is a column; one of shape (rows, k) named x gives the columns x0 to x(k-1)."""
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an NPZ archive; write it with numpy.savez")
    columns: dict[str, np.ndarray] = {}
    with np.load(path, allow_pickle=False) as archive:
        for name, array in archive.items():
            flat = np.atleast_1d(array).reshape(len(np.atleast_1d(array)), -1)
            names = [name] if flat.shape[1] == 1 else [f"{name}{k}" for k in range(flat.shape[1])]
            columns.update(zip(names, flat.T, strict=True))
    if len(lengths := {len(column) for column in columns.values()}) > 1:
        raise ValueError(f"the arrays in {path} must have one length, but have {sorted(lengths)}")
    return pd.DataFrame(columns)


def _read_text(path: Path, wanted: Sequence[str], encoding: str) -> pd.DataFrame:
    try:
        text = path.read_text(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding} text ({error}); save it as CSV UTF-8, or set data.encoding"
        ) from error
    lines = io.StringIO(text).readlines()
    start, separator = _find_header(path, lines, wanted)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        rows = dict((start + reader.line_num, list(map(str.strip, row))) for row in reader)  # noqa: C402
    except csv.Error as error:
        raise ValueError(
            f"{path}, row {start + reader.line_num}: {error}; check its quotes"
        ) from error
    header = rows.pop(min(rows))
    rows = {number: row for number, row in rows.items() if any(row)}
    for number, row in rows.items():
        if any(row[len(header) :]):
            raise ValueError(
                f"{path}, row {number}: {len(row)} cells under a header of {len(header)}; "
                f"put quotes around cells that hold a {separator!r}"
            )
        rows[number] = (row + [""] * len(header))[: len(header)]
    frame = pd.DataFrame(list(rows.values()), list(rows), range(len(header)), dtype=object)
    for place, name in enumerate(header):
        if not name and not counts_rows(frame[place].tolist()):
            raise ValueError(
                f"{path}: column {place + 1} has values but no name; name or delete it"
            )
    named = [place for place, name in enumerate(header) if name]
    return frame[named].set_axis([header[place] for place in named], axis=1)


def counts_rows(cells: list[str]) -> bool:
    """Whether the cells are blank, or just number the rows."""
    counts = ([str(first + k) for k in range(len(cells))] for first in (0, 1))
    return not any(cells) or cells in counts


def _find_header(path: Path, lines: list[str], wanted: Sequence[str]) -> tuple[int, str]:
    candidates = [
        (
            number,
            separator,
            next(csv.reader([line], delimiter=separator, skipinitialspace=True), []),
        )
        for number, line in enumerate(lines[:MAX_TITLE_LINES])
        for separator in SEPARATORS
    ]
    if not candidates:
        raise ValueError(f"{path} is empty")

    def fitness(candidate: tuple[int, str, list[str]]) -> tuple[int, int]:
        names = [plain(cell) for cell in candidate[2] if cell.strip()]
        words = [name for name in names if any(map(str.isalpha, name))]
        return sum(plain(name) in names for name in wanted), len(words)

    number, separator, _ = max(candidates, key=fitness)
    return number, separator
