"""Read the cells of a file of sequences: a table, with or without a header, or a .ts file."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import GAPS, Columns
from qtorch.data.labelled.layouts import choose_layout
from qtorch.data.labelled.steps import channel_columns, choose_tokens
from qtorch.data.options import Options
from qtorch.data.reading import ANY_NUMBER, TEXT, normalised, read_table

UNREAD_FORMATS = {".arff": "ARFF"} | dict.fromkeys([".fasta", ".fa", ".fna", ".faa"], "FASTA")


def is_ts(path: Path) -> bool:
    return path.suffix.lower() == ".ts"


def stop_at_problems(columns: Columns, path: Path) -> None:
    if columns.problems:
        columns.refuse(path)


def open_training_file(
    path: Path, options: Options, given: dict[str, Any], stored: dict[str, Any]
) -> tuple[Columns, dict[str, Any]]:
    """The file and its schema: the `stored` one, or else one that completes what is `given`."""
    named = [*given["channels"], given["id"], given["time"], given["group"], *options.drop]
    wanted = [options.target, *filter(None, named)]
    if is_ts(path):
        columns = _read_ts(path, options, None)
        channels = [name for name in columns.frame if name not in (options.target, *named)]
        given = given | {"layout": "cells", "channels": given["channels"] or channels}
        given["tokens"] = given["tokens"] or "numbers"
    else:
        columns = _read_cells(path, wanted, options)
    uneven = list(columns.problems)
    if uneven:
        columns = _read_cells(path, wanted, options, ragged=True)
    if options.target in columns.require(wanted):
        columns.problems.append("if there is no header, give a place, as in data.target=0")
    stop_at_problems(columns, path)
    schema = stored or choose_layout(columns, given)
    if uneven and not _may_be_ragged(columns, schema):
        columns.problems[:] = uneven
    stop_at_problems(columns, path)
    if not stored:
        schema |= choose_tokens(columns, schema)
        schema |= {"header": columns.options.header, "separator": columns.separator}
        schema["width"] = columns.frame.shape[1]
    return columns, schema


def open_new_file(
    path: Path, options: Options, stored: dict[str, Any]
) -> tuple[Columns, dict[str, Any]]:
    """The file by the conventions of the training file, and the schema that applies to it."""
    schema = dict(stored)
    options = dataclasses.replace(options, for_new_rows=True, header=schema["header"])
    if is_ts(path):
        return _read_ts(path, options, schema["channels"]), schema | {"layout": "cells"}
    is_wide = schema["layout"] == "wide"
    wanted = schema.get("columns", []) if is_wide else schema["channels"]
    wanted = [*wanted, *filter(None, [schema["id"], schema["time"]]), options.target]
    if options.header is False and not is_wide:
        options.separator = schema["separator"]
    columns = _read_cells(path, wanted, options)
    uneven = list(columns.problems)
    if uneven and is_wide:
        columns = _read_cells(path, wanted, options, ragged=True)
    if options.header is False and columns.separator is not None:
        columns = _with_label_column(columns, schema)
    if uneven and not _may_be_ragged(columns, schema):
        columns.problems[:] = uneven
    return columns, schema


def _may_be_ragged(columns: Columns, schema: dict[str, Any]) -> bool:
    """Short rows are safe only if what they lack are the last steps of a single channel."""
    if schema["layout"] != "wide" or len(schema["channels"]) > 1:
        return False
    (steps,) = channel_columns(columns, schema).values()
    filled = [name for name in columns.frame if name in steps or len(columns.filled(name))]
    return filled[-len(steps) :] == steps


def _read_ts(path: Path, options: Options, channels: list[str] | None) -> Columns:
    """The format of aeon and sktime, as a column for each channel and one of labels, if any."""
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    tags: dict[str, list[str]] = {}
    rows = {}
    for number, line in enumerate(path.read_text(options.encoding).splitlines(), start=1):
        line = line.strip()
        if line.startswith("@"):
            tag, *words = line.lower().split()
            tags[tag] = words[:1]
        elif "@data" in tags and line and line[0] not in "#%":
            rows[number] = [cell.strip() for cell in line.split(":")]
    if not rows:
        raise ValueError(f"{path} has no sequences below a line @data")
    if tags.get("@timestamps") == ["true"]:
        raise ValueError(f"{path} has time stamps; save it in long format, with a row per step")
    if tags.get("@targetlabel") == ["true"]:
        raise ValueError(f"{path} has real targets (@targetLabel), but classes are needed")
    labels = [] if tags.get("@classlabel") == ["false"] else [options.target]
    n_channels = len(next(iter(rows.values()))) - len(labels)
    names = [f"channel {k}" for k in range(max(1, n_channels))]
    if channels and not channels[0].startswith("channel "):  # those of a table, in their order
        names = channels
    for number, row in rows.items():
        if len(row) != len(names) + len(labels):
            raise ValueError(
                f"{path}, row {number}: {len(row)} part(s) between colons, where {len(names)} "
                f"channel(s) and {len(labels)} label(s) are expected"
            )
    frame = pd.DataFrame(rows.values(), list(rows), [*names, *labels], TEXT)
    return Columns(frame, None, options, [])


def _read_cells(path: Path, wanted: list[str], options: Options, ragged: bool = False) -> Columns:
    """A target given by its place, such as 0, means that there is no header."""
    if name := UNREAD_FORMATS.get(path.suffix.lower()):
        raise ValueError(
            f"{path} is in the {name} format, which is not read; save it as CSV, with a row for "
            "each sequence and a column for its class"
        )
    if options.header is None and options.target.isdecimal():
        columns = _read_cells(path, wanted, dataclasses.replace(options, header=False), ragged)
        if columns.separator is not None and _starts_with_numbered_header(columns.frame):
            return _read_cells(path, wanted, dataclasses.replace(options, header=True), ragged)
        labels = columns.frame.get(options.target)
        if labels is not None and len(labels) and (labels == labels.iloc[0]).sum() == 1:
            columns.problems.append(
                f"only the first row has the label {labels.iloc[0]!r}; delete that row if it is a "
                "title, give data.target by its name if it is the header, or add data.header=false"
            )
        return columns
    problems: list[str] = []
    options = dataclasses.replace(options, ragged=ragged)
    frame, separator = read_table(path, wanted, options, problems)
    if path.suffix.lower() == ".npz":
        _refuse_three_axes(path)
    columns = Columns(frame, separator, options, problems)
    if roles.ends_with_totals(frame):
        columns.keep_rows(frame.index[:-1], f"the totals in row {frame.index[-1]}")
    return columns


def _starts_with_numbered_header(frame: pd.DataFrame) -> bool:
    """Whether the first row is 0, 1, 2 and so on, as pandas names columns."""
    cells = [cell for cell in frame.iloc[:1].to_numpy().ravel() if cell]
    return len(cells) > 1 and cells == list(map(str, range(len(cells))))


def _refuse_three_axes(path: Path) -> None:
    with np.load(path) as archive:
        for name in archive:
            if sum(size > 1 for size in archive[name].shape[1:]) > 1:
                raise ValueError(
                    f"{path}: either axis of {name!r} could be time; save each channel as an "
                    "array (sequences, steps) of its own"
                )


def _with_label_column(columns: Columns, schema: dict[str, Any]) -> Columns:
    """A new file without a header, with its columns in the places of the training file's."""
    frame, target = columns.frame, columns.options.target
    if schema["layout"] != "wide":
        lacks_labels = frame.shape[1] == schema["width"] - 1
        if not lacks_labels and frame.shape[1] != schema["width"]:
            columns.problems.append(
                f"it has {frame.shape[1]} columns, but the training file had {schema['width']}"
            )
    elif not (lacks_labels := target not in frame or _are_steps(frame[target], schema["classes"])):
        columns.note(target, "it is read as the label, as in training", use="target")
        if len(columns.codes(target, schema["classes"])) < len(columns.filled(target)):
            columns.problems.append(f"keep column {target} for the label, if only as empty cells")
    if not lacks_labels:
        return columns
    frame.insert(min(int(target), frame.shape[1]), "label", pd.Series("", frame.index, TEXT))
    frame.columns = pd.Index(map(str, range(frame.shape[1])))
    return Columns(frame, columns.separator, columns.options, columns.problems)


def _are_steps(cells: pd.Series, classes: list[Any]) -> bool:
    """Whether the cells where the labels were hold numbers that cannot be meant as labels."""
    cells = cells[~cells.isin(["", *GAPS])]
    if cells.empty or not cells.str.fullmatch(ANY_NUMBER).all():
        return False
    if isinstance(classes[0], str):
        return not cells.map(normalised).isin(list(map(normalised, classes))).any()
    values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    return bool(((values % 1 > 0) & ~values.isin(classes)).any())
