"""Join each sequence's steps to its label and its group, and leave out those that lack one."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.labelled.files import stop_at_problems
from qtorch.data.labelled.steps import Steps, channel_columns, read_steps, sequence_ids, span

MAX_STEPS = 20_000


def gather(
    columns: Columns, schema: dict[str, Any], path: Path, labelled: bool, max_length: int | None
) -> tuple[Steps, pd.Index, Tensor]:
    """The steps, and each sequence's first row and class. It refuses a file with problems."""
    channels = channel_columns(columns, schema)
    needed = [name for own in channels.values() for name in own]
    needed += filter(
        None, [schema["id"], schema["time"], columns.options.target if labelled else None]
    )
    columns.require(needed)
    stop_at_problems(columns, path)
    _describe_columns(columns, schema, channels)
    steps = read_steps(columns, schema)
    owners = _owners(columns, schema)
    rows = owners.drop_duplicates().index
    stop_at_problems(columns, path)

    has_steps = np.isin(np.arange(len(rows)), steps.owners)
    y = _labels(columns, schema, owners, has_steps) if labelled else np.zeros(len(rows))
    if not labelled and not has_steps.all():
        columns.problems.append(f"row {rows[~has_steps][0]} has no sequence to classify")
    for lacking, is_left_out in (("steps", ~has_steps), ("a label", has_steps & np.isnan(y))):
        if is_left_out.any():
            first = rows[is_left_out][0]
            remark = f"{is_left_out.sum()} sequence(s) without {lacking}, as in row {first}"
            columns.note("(rows)", remark, use="left out")
    is_kept = has_steps & ~np.isnan(y)
    if not is_kept.any():
        columns.problems.append("no sequence has both steps and a label")
    stop_at_problems(columns, path)
    steps = _shortened(steps, is_kept, columns, max_length)
    stop_at_problems(columns, path)
    return steps, rows[is_kept], torch.from_numpy(y[is_kept]).long()


def _labels(
    columns: Columns, schema: dict[str, Any], owners: pd.Series, has_steps: np.ndarray
) -> np.ndarray:
    """Each sequence's place among the classes, or NaN. In long format, one row may give it."""
    target = columns.options.target
    cells = columns.frame.loc[has_steps[owners], [target]]
    labels = Columns(cells, columns.separator, columns.options, columns.problems)
    labels.notes, labels.bad_cells = columns.notes, columns.bad_cells
    labels.note(target, "", use="target")
    labels.decimal = labels.options.decimal or labels.find_decimal_mark([target], ".")
    if "classes" not in schema:
        schema["classes"] = _choose_classes(labels, target, has_steps.sum())
    codes = labels.codes(target, schema["classes"]).reindex(owners.index)
    first = codes.groupby(owners).transform("first")
    differs = codes.notna() & (codes != first)
    if differs.any():
        columns.problems.append(
            f"row {differs.idxmax()}: the label differs from an earlier one of its sequence; "
            "give each sequence one class, or check data.id"
        )
    return codes.groupby(owners).first().to_numpy()


def _shortened(
    steps: Steps, is_kept: np.ndarray, columns: Columns, max_length: int | None
) -> Steps:
    """Without the other sequences, and without the steps past `max_length`."""
    place = np.arange(len(steps.owners)) - steps.owners.searchsorted(steps.owners)
    stays = is_kept[steps.owners]
    if max_length is None and place.max() >= MAX_STEPS:
        columns.problems.append(
            f"a sequence has {place.max() + 1} steps, and the limit is {MAX_STEPS}; train with "
            "data.max_length=1000 or the like to keep the first ones"
        )
    elif max_length and (n_cut := (place[stays] == max_length).sum()):
        remark = f"{n_cut} sequence(s) read as their first {max_length} steps"
        columns.note("(steps)", remark)
        stays &= place < max_length
    return Steps(steps.values[stays], (is_kept.cumsum() - 1)[steps.owners[stays]])


def group_of_each(
    groups: Tensor, rows: pd.Index, columns: Columns, schema: dict[str, Any]
) -> Tensor:
    """From each row's group to each sequence's."""
    by_row = pd.Series(groups.numpy(), columns.frame.index)
    if by_row.groupby(_owners(columns, schema)).nunique().max() > 1:
        columns.problems.append(
            f"a sequence of {schema['id']!r} has rows in several groups of {schema['group']!r}; "
            "give each sequence an id of its own"
        )
    return torch.from_numpy(pd.factorize(by_row[rows], sort=True)[0])


def _owners(columns: Columns, schema: dict[str, Any]) -> pd.Series:
    """Each row's sequence."""
    if schema["layout"] == "long":
        return sequence_ids(columns, schema["id"])
    return pd.Series(np.arange(len(columns.frame)), columns.frame.index)


def _describe_columns(
    columns: Columns, schema: dict[str, Any], channels: dict[str, list[str]]
) -> None:
    for names in channels.values():
        for name in names:
            columns.notes.pop(name, None)
        use = "channel" if schema["tokens"] == "numbers" else "sequence"
        columns.note(span(names), "", use=use)
    if schema["layout"] == "long":
        order = "" if schema["time"] else "steps are in the file's order; data.time orders them"
        columns.note(schema["id"], order, use="sequence id")
        if schema["time"]:
            columns.note(schema["time"], "", use="time")


def _choose_classes(columns: Columns, target: str, n_sequences: int) -> list[Any]:
    filled = columns.filled(target)
    classes: list[Any]
    if len(filled) and roles.holds_numbers(filled):
        values = np.unique(columns.numbers(target))
        classes = (values if (values % 1).any() else values.astype(int)).tolist()
    else:
        classes = columns.levels(target)
    if not 2 <= len(classes) <= n_sequences // 2:
        columns.problems.append(
            f"column {target!r} has {len(classes)} class(es) in {n_sequences} sequences; "
            "choose another data.target"
        )
    return classes
