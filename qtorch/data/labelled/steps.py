"""Take the steps out of any layout, and read them as numbers or symbols."""

import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.labelled.layouts import SAMPLE, holds_number_lists, step_columns
from qtorch.data.reading import TEXT
from qtorch.data.series.times import holds_numbers, read_times

TOKENS = ("numbers", "letters", "words")
_WORD = re.compile(r"""\w+(?:['\u2019.-]\w+)*|[^\w\s,;|'"\[\]]""")
_NUCLEOTIDES = r"(?i)[acgtun\s-]+"


class Steps(NamedTuple):
    """The steps of all sequences in order: numbers (steps, channels), or symbols (steps,).

    `owners` gives each step's sequence, as a place among the rows that stand for the sequences.
    """

    values: np.ndarray
    owners: np.ndarray


def choose_tokens(columns: Columns, schema: dict[str, Any]) -> dict[str, Any]:
    """What a step is, unless the user has said so, and whether the case of symbols matters."""
    tokens, keep_case = schema["tokens"], columns.options.keep_case
    names = next(iter(channel_columns(columns, schema).values()))[:10]
    cells = pd.concat(columns.filled(name).iloc[:SAMPLE].astype(TEXT) for name in names)
    if schema["layout"] != "cells":
        tokens = tokens or ("numbers" if roles.holds_numbers(cells) else "words")
    else:
        is_dna = cells.str.fullmatch(_NUCLEOTIDES).mean() >= 0.9
        has_words = cells.str.contains(r"[\s,;|]").mean() >= 0.5 and not is_dna
        guess = "numbers" if holds_number_lists(cells) else "words" if has_words else "letters"
        tokens = tokens or guess
        if tokens == "letters" and keep_case is None:  # as in a molecule's formula
            is_mixed = cells.str.contains("[a-z]") & cells.str.contains("[A-Z]")
            keep_case = bool(is_mixed.mean() >= 0.1 and not is_dna)
    if tokens != "numbers" and len(schema["channels"]) > 1:
        columns.problems.append(
            f"symbols have one channel, not {schema['channels']}; choose it with data.sequence"
        )
    return {"tokens": tokens, "keep_case": bool(keep_case)}


def channel_columns(columns: Columns, schema: dict[str, Any]) -> dict[str, list[str]]:
    """The columns of each channel. A new wide file may have more or fewer than in training."""
    if schema["layout"] != "wide":
        return {name: [name] for name in schema["channels"]}
    if "columns" in schema:
        return {"steps": schema["columns"]}
    options = columns.options
    taken = {options.target, schema["group"], *options.drop, *schema["skipped"]}
    found = step_columns([name for name in columns.frame if name not in taken], least=1)
    return {stem: found.get(stem, [stem]) for stem in schema["channels"]}


def span(names: list[str]) -> str:
    """How a channel's columns are named to the user."""
    return names[0] if len(names) == 1 else f"{names[0]} to {names[-1]}"


def sequence_ids(columns: Columns, name: str) -> pd.Series:
    """Each row's sequence in a long file, counted from 0 in the order of first appearance."""
    cells = columns.frame[name].astype(TEXT)
    is_gap = ~cells.index.isin(columns.filled(name).index)
    columns.reject(cells.fillna(""), is_gap, "names no sequence; give each row its id")
    columns.bad_cells.pop(name, None)  # data.missing would not help
    return pd.Series(pd.factorize(cells)[0], cells.index)


def read_steps(columns: Columns, schema: dict[str, Any]) -> Steps:
    """Gaps at either end of a sequence are padding. Those within are interpolated, if numbers."""
    channels = channel_columns(columns, schema)
    if schema["layout"] == "long":
        order, owners = _long_order(columns, schema)
        frame = columns.frame.loc[order, list(channels)]
    else:
        unpack = _unpack_row if schema["layout"] == "wide" else _unpack_cells
        parts = {span(own): unpack(columns, own, schema) for own in channels.values()}
        frame = _side_by_side(parts)
        owners = columns.frame.index.get_indexer(frame.index)
    cells = Columns(frame, columns.separator, columns.options, columns.problems)
    cells.bad_cells = columns.bad_cells
    if schema["tokens"] != "numbers":
        symbols = frame.iloc[:, 0]
        is_known = _is_filled(cells, symbols.name)
        is_known |= schema["layout"] == "cells"  # in a text, "null" and "?" are no gaps
        is_kept = _within_ends(is_known, owners)
        places, spellings = pd.factorize(symbols.astype(TEXT).where(is_known, ""))
        usual = [text if schema["keep_case"] else text.casefold() for text in spellings]
        return Steps(np.array(usual, object)[places[is_kept]], owners[is_kept])

    found = columns.options.decimal or cells.find_decimal_mark(list(frame), schema.get("decimal"))
    cells.decimal = found
    schema.setdefault("decimal", found)
    values = np.full(frame.shape, np.nan)
    for place, name in enumerate(frame):
        numbers = cells.numbers(name)
        if len(numbers) == len(cells.filled(name)):  # or else the file is refused
            values[_is_filled(cells, name), place] = numbers
    is_kept = _within_ends(np.isfinite(values).sum(1) > 0, owners)
    values, owners = values[is_kept], owners[is_kept]
    if n_gaps := np.isnan(values).sum():
        columns.note("(steps)", f"{n_gaps} gap(s) within sequences interpolated")
        _interpolate(values, owners)
    return Steps(values, owners)


def _is_filled(cells: Columns, name: Any) -> np.ndarray:
    """By place, since all steps of a row share its number."""
    by_place = Columns(cells.frame[[name]].reset_index(drop=True), None, cells.options, [])
    return by_place.frame.index.isin(by_place.filled(name).index)


def _long_order(columns: Columns, schema: dict[str, Any]) -> tuple[pd.Index, np.ndarray]:
    keys = sequence_ids(columns, schema["id"]).to_frame("owner")
    if name := schema["time"]:
        if holds_numbers(columns.filled(name)):
            numeric = [name, *(schema["channels"] if schema["tokens"] == "numbers" else ())]
            trained = schema.get("decimal")
            columns.decimal = columns.options.decimal or columns.find_decimal_mark(numeric, trained)
        times = read_times(columns, name, schema.get("time_format"))
        schema.setdefault("time_format", times.format)
        keys["time"] = times.values
        cells = columns.frame[name].astype(TEXT).fillna("")
        columns.reject(cells, ~cells.index.isin(columns.filled(name).index), "is no time")
        is_repeated = keys.duplicated() & keys["time"].notna()
        advice = "check data.id, or add data.time=false to take the rows in the file's order"
        columns.reject(cells, is_repeated, f"is repeated within its sequence; {advice}")
        columns.bad_cells.pop(name, None)
    keys = keys.sort_values(list(keys), kind="stable")
    return keys.index, keys["owner"].to_numpy()


def _unpack_row(columns: Columns, names: list[str], schema: dict[str, Any]) -> pd.Series:
    block = columns.frame[names]
    block = block if block.dtypes.nunique() == 1 else block.astype(TEXT).fillna("")
    by_column = pd.concat([block[name] for name in names])
    return by_column.iloc[np.arange(block.size).reshape(len(names), -1).T.ravel()]


def _unpack_cells(columns: Columns, names: list[str], schema: dict[str, Any]) -> pd.Series:
    cells = columns.filled(names[0]).astype(TEXT)
    if schema["tokens"] == "numbers":
        cells = cells.str.strip("[]() ")
        if cells.str.contains("[;|]").any():
            separator = "[;|]"
        else:  # beside another separator, commas are decimal marks
            separator = r"\s+" if cells.str.contains(r"[^,\s]\s+[^,\s]").any() else ","
        tokens = cells.str.split(separator, regex=True).explode().astype(TEXT).str.strip()
        if (is_cut := tokens == "...").any():
            columns.problems.append(
                f"row {is_cut.idxmax()}, column {names[0]!r}: '...' stands for steps that NumPy "
                "left out when the file was written; save lists in place of arrays, or use Parquet"
            )
        return tokens.replace(["None", "..."], "")
    find = _WORD.findall if schema["tokens"] == "words" else re.compile(r"\S").findall
    lists = [find(unicodedata.normalize("NFC", cell)) for cell in cells]
    return pd.Series(lists, cells.index, object).explode().dropna().astype(TEXT)


def _side_by_side(parts: dict[str, pd.Series]) -> pd.DataFrame:
    """Channels of unequal length are aligned at their starts."""
    first = next(iter(parts.values()))
    if all(part.index.equals(first.index) for part in parts.values()):
        return pd.DataFrame({name: part.array for name, part in parts.items()}, first.index)
    by_step = {
        name: part.astype(TEXT).set_axis([part.index, part.groupby(level=0).cumcount().to_numpy()])
        for name, part in parts.items()
    }
    return pd.DataFrame(by_step).sort_index().droplevel(1).fillna("")


def _within_ends(is_known: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The steps from each sequence's first known one to its last."""
    known = pd.Series(is_known, dtype=int).groupby(owners)
    so_far = known.cumsum().to_numpy()
    return (so_far > 0) & (is_known | (so_far < known.transform("sum").to_numpy()))


def _interpolate(values: np.ndarray, owners: np.ndarray) -> None:
    """In place, within each sequence. A channel that a sequence lacks entirely stays NaN."""
    gappy = np.unique(owners[np.isnan(values).any(1)])
    for start, end in zip(owners.searchsorted(gappy), owners.searchsorted(gappy + 1), strict=True):
        for channel in values[start:end].T:
            if len(known := np.flatnonzero(~np.isnan(channel))):
                channel[:] = np.interp(np.arange(len(channel)), known, channel[known])
