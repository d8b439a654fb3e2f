"""Between a table's cells and bits.

A column of K labels takes ceil(log2 K) bits, which spell the label's place in binary. A column of
bit strings takes one bit for each character.
"""

import re
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.reading import TEXT

# By column, its labels or the length of its bit strings. The label "" stands for a gap.
Fields = dict[str, list[str] | int]
GAP = ""
LONG_BIT_STRING = 6  # shorter ones without a leading zero, such as 10 or 100, could be numbers
# Without leading zeros, which mark codes, and without 1.000 and 1,000, which can be read two ways.
PLAIN_NUMBER = r"(?!-?[0-9]{1,3}[.,][0-9]{3}$)-?(0|[1-9][0-9]*)([.,][0-9]+)?([eE][-+]?[0-9]{1,3})?"


def choose_fields(columns: Columns, given: list[str], counts: str | None) -> Fields:
    """What each column is, in the file's order. Those that are left out get a note."""
    options = columns.options
    fields: Fields = {}
    for name in columns.frame.columns.drop(counts or []):
        filled = columns.filled(name)
        n_labels = filled.nunique()
        is_varied = n_labels > roles.MAX_LEVELS if counts else roles.has_too_many_labels(filled)
        are_labels = name in (*given, *options.categorical)
        if name in options.drop and name not in given:
            columns.note(name, "listed in data.drop")
        elif filled.empty and name not in given:
            columns.note(name, "empty")
        elif not are_labels and (length := _length_of_bit_strings(filled)):
            fields[name] = length
        elif not are_labels and n_labels > 2 and is_varied:
            way_out = options.adding("categorical", [name])
            columns.note(name, f"{n_labels} different values; {way_out} uses them as labels")
        else:
            fields[name] = _labels(columns, name) + [GAP] * (len(filled) < len(columns.frame))
    if not any(width(field) for name, field in fields.items() if name not in given):
        reasons = "; ".join(
            f"{name!r}: {columns.notes[name]['note'] or 'constant or given'}"
            for name in columns.frame.columns[:5]
        )
        columns.problems.append(f"no column has bits or labels to learn ({reasons})")
    return fields


def _labels(columns: Columns, name: str) -> list[str]:
    """The distinct labels. Of one number's spellings, such as 1 and 1.0, the shortest stands."""
    levels = columns.levels(name)
    shortest = {_meaning(columns, name, text): text for text in sorted(levels, key=len)[::-1]}
    return [text for text in levels if shortest[_meaning(columns, name, text)] == text]


def _meaning(columns: Columns, name: str, text: str) -> Decimal | str:
    is_number = name not in columns.options.categorical and re.fullmatch(PLAIN_NUMBER, text)
    return Decimal(text.replace(",", ".")) if is_number else text


def _length_of_bit_strings(filled: pd.Series) -> int | None:
    """Their usual length, if most cells are strings of 0 and 1 that are not just small numbers."""
    counts = filled.astype(TEXT).value_counts()
    lengths = {text: len(text) for text in counts.index if not text.strip("01")}
    is_telling = any(n >= LONG_BIT_STRING or (n > 1 and t[0] == "0") for t, n in lengths.items())
    if not is_telling or 2 * counts[list(lengths)].sum() <= len(filled):
        return None
    return int(counts[list(lengths)].groupby(lengths).sum().idxmax())


def width(field: list[str] | int) -> int:
    return field if isinstance(field, int) else (len(field) - 1).bit_length()


def places(columns: Columns, name: str, labels: list[str]) -> np.ndarray:
    """Each row's place in `labels`. Cells that have none are recorded as problems."""
    known = [label for label in labels if label != GAP]
    by_meaning = {_meaning(columns, name, label): place for place, label in enumerate(known)}
    spellings = dict(zip(known, range(len(known)), strict=True))
    for text in sorted(set(columns.filled(name).astype(TEXT).unique()) - set(known)):
        if (place := by_meaning.get(_meaning(columns, name, text))) is not None:
            spellings[text] = place
            columns.note(name, f"{text!r} read as {known[place]!r}")
    codes = columns.codes(name, list(spellings)).map(dict(enumerate(spellings.values())))
    is_gap = ~columns.frame.index.isin(columns.filled(name).index)
    if GAP not in labels:
        columns.reject(columns.frame[name], is_gap, "is a gap, which training did not have")
    elif is_gap.any():
        columns.note(name, f"{columns.describe_gaps(name)} count as one more label")
    return codes.reindex(columns.frame.index).fillna(len(labels) - 1).to_numpy(np.int64)


def encode(columns: Columns, name: str, field: list[str] | int) -> np.ndarray:
    """The column's bits, (rows, width) in uint8."""
    columns.note(name, "", use=f"{width(field)} bit(s)")
    if not isinstance(field, int):
        shifts = np.arange(width(field))[::-1]
        return (places(columns, name, field)[:, None] >> shifts & 1).astype(np.uint8)
    cells = columns.frame[name].astype(TEXT).fillna("")
    is_valid = cells.str.fullmatch("[01]*") & (cells.str.len() == field)
    advice = f"is no string of {field} bits (a spreadsheet may have dropped its leading zeros)"
    if not columns.options.for_new_rows:
        advice += f"; if these are labels, add {columns.options.adding('categorical', [name])}"
    columns.reject(cells, ~is_valid, advice)
    joined = "".join(cells.where(is_valid, "0" * field)).encode()
    return np.frombuffer(joined, np.uint8).reshape(-1, field) - ord("0")


def decode(bits: np.ndarray, field: list[str] | int) -> list[Any]:
    """The cells that (rows, width) bits stand for. A spare code loses its leading bit."""
    if isinstance(field, int):
        return [row.tobytes().decode() for row in bits + np.uint8(ord("0"))]
    codes = bits @ (1 << np.arange(width(field))[::-1])
    codes[codes >= len(field)] -= (1 << width(field)) // 2
    cells = list(map(as_cell, field))
    return [cells[code] for code in codes.tolist()]


def as_cell(label: str) -> str | int:
    """A label that is a plain whole number is written as one, without quotes."""
    return int(label) if re.fullmatch("0|-?[1-9][0-9]{0,14}", label) else label
