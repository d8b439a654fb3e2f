"""Tell how a table holds its sequences.

- "cells": a cell holds a whole sequence, and each such column is a channel.
- "wide": a row holds a sequence, with a column for each step.
- "long": a row holds a step, and an id column tells the sequences apart.
"""

import re
from collections import defaultdict
from typing import Any

import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.reading import ANY_NUMBER, TEXT, is_text
from qtorch.data.series.times import may_hold_times

LAYOUTS = ("cells", "wide", "long")
MIN_STEPS = 3  # fewer numbered columns are not taken for steps
MIN_CHARACTERS = 12  # shorter cells are not taken for sequences if there are other columns
SAMPLE = 1000  # the rows by which a column is judged
_NUMBERED = re.compile(r"(.*?)([0-9]+(?:[.,][0-9]+)?)([^0-9]*)")
_CLOCK_COLON = re.compile("(?<=[0-9]):(?=[0-9]{2})")  # without it, 8:15 is one number
_NO_DATA = f"unnamed .*|{roles.ID_NAME}"


def choose_layout(columns: Columns, given: dict[str, Any]) -> dict[str, Any]:
    """Fill in the "layout", "channels", "id" and "time" that the user left open, or say why not."""
    options = columns.options
    taken = {options.target, given["group"], given["id"], given["time"], *options.drop}
    free = [name for name in columns.frame if name not in taken and len(columns.filled(name))]
    usable = given["channels"] or [name for name in free if not _is_no_data(columns, name)]
    if not usable or columns.filled(options.target).empty:
        lacking = f"values in column {options.target!r}" if usable else "a column of sequences"
        columns.problems.append(f"it lacks {lacking}; check data.target and the separator")
        return given
    layout = given["layout"] or ("long" if given["id"] or given["time"] else None)
    are_named_by_dates = may_hold_times(pd.Series([usable[len(usable) // 2]], dtype=TEXT))
    steps = {} if are_named_by_dates else step_columns(usable)
    in_cells = [name for name in usable if _holds_sequences(columns.filled(name), len(usable) == 1)]
    if layout == "cells" or (layout is None and in_cells):
        if layout is None and not given["channels"] and _has_steps_too(usable, in_cells):
            columns.problems.append(
                f"the sequences could be in column {in_cells[0]!r} or along the numbered columns; "
                f"add {options.setting('sequence', in_cells[0])} or data.layout=wide"
            )
        channels = given["channels"] or sorted(
            _one_text_or_all_numbers(columns, in_cells or usable)
        )
        return given | {"layout": "cells", "channels": channels}

    stepping = {name for names in steps.values() for name in names[2:]}
    others = [name for name in free if name not in stepping and name not in given["channels"]]
    ids = [given["id"]] if given["id"] else [name for name in others if _may_be_id(columns, name)]
    if layout == "wide" or (layout is None and steps and not ids):
        skipped = [name for name in free if name not in usable or _holds_names(columns, name)]
        if not steps or given["channels"]:
            names = given["channels"] or [name for name in usable if name not in skipped]
            return given | {"layout": "wide", "channels": ["steps"], "columns": names}
        if len(steps) > max(map(len, steps.values())):
            columns.problems.append(
                f"the numbered columns would be {len(steps)} channels, such as {list(steps)[:3]}; "
                "the last number in a column's name must be its step"
            )
        return given | {"layout": "wide", "channels": list(steps), "skipped": skipped}
    if layout is None and len(usable) == 1 and ids in ([], usable):  # whole sequences may repeat
        return given | {"layout": "cells", "channels": usable}
    if len(ids) == 1 and (layout or not steps):
        return given | _long(columns, given, ids[0], [name for name in usable if name != ids[0]])
    long = " or ".join(options.setting("id", name) for name in ids) or "data.id=COLUMN"
    columns.problems.append(
        f"the layout is unclear. If each row is one step, name the column that tells the sequences "
        f"apart, as in {long}. If each row is a sequence with a column per step, add "
        "data.layout=wide. If a cell holds a whole sequence, add data.sequence=COLUMN"
    )
    return given


def step_columns(names: list[str], least: int = MIN_STEPS) -> dict[str, list[str]]:
    """Numbered columns in order, by channel: x1, x2, x3, y1, y2, y3 are "x#" and "y#"."""
    found: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for name in names:
        if match := _NUMBERED.fullmatch(_CLOCK_COLON.sub("", name)):
            before, number, after = match.groups()
            sign = -1 if re.fullmatch("[A-Za-z]?-", before) else 1  # as in t-2, t-1, t0
            stem = f"{before[:-1] if sign < 0 else before}#{after}".casefold()
            found[stem].append((sign * float(number.replace(",", ".")), name))
    ordered = {stem: [name for _, name in sorted(own)] for stem, own in sorted(found.items())}
    return {stem: own for stem, own in ordered.items() if len(own) >= least}


def holds_number_lists(cells: pd.Series) -> bool:
    """Whether most cells are several numbers, such as "1.5 2" or "[1.5, nan, 2]"."""
    sample = cells.iloc[:SAMPLE].astype(TEXT).str.replace(r"(?i)nan?|none|null|\?", "0", regex=True)
    is_list = sample.str.fullmatch(r"[-+\[\]()0-9.,;|\seE\x{2212}]*[0-9][\].,;|)\s]*")
    is_one = sample.str.fullmatch(r"[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)?")
    return len(sample) > 0 and (is_list & ~is_one & sample.str.contains(r"[,;|\s]")).mean() >= 0.5


def _is_no_data(columns: Columns, name: str) -> bool:
    """In a file sorted by class, a row's number would give its label away."""
    cells = columns.filled(name)
    if roles.is_named(cells, _NO_DATA):
        return True
    is_leading = name in columns.frame.columns[:2] and len(cells) >= roles.MIN_IDENTIFIERS
    if not is_leading or not cells.astype(TEXT).str.fullmatch("[0-9]{1,11}").all():
        return False
    return bool((cells.astype(float).diff().iloc[1:] > 0).all())


def _holds_names(columns: Columns, name: str) -> bool:
    """Whether one of the first columns has another text in each row, and so is no step."""
    cells = columns.filled(name)
    is_leading = name in columns.frame.columns[:3] and len(cells) >= roles.MIN_IDENTIFIERS
    return is_leading and cells.is_unique and not cells.astype(TEXT).str.fullmatch(ANY_NUMBER).any()


def _holds_sequences(cells: pd.Series, is_alone: bool) -> bool:
    """Lists of numbers, or texts that are long and varied. The only column need not be long."""
    cells = cells.iloc[:SAMPLE]
    if cells.empty or not is_text(cells):
        return False
    is_long = cells.str.len().mean() >= MIN_CHARACTERS
    if cells.str.fullmatch(ANY_NUMBER).mean() >= 0.5:
        return is_long and cells.str.fullmatch("[0-9]+").all()  # such as strings of bits
    is_varied = cells.nunique() > len(cells) / 2
    return holds_number_lists(cells) or (
        is_varied and (is_alone or (is_long and not may_hold_times(cells)))
    )


def _has_steps_too(usable: list[str], in_cells: list[str]) -> bool:
    return bool(step_columns([name for name in usable if name not in in_cells]))


def _one_text_or_all_numbers(columns: Columns, names: list[str]) -> list[str]:
    if len(names) != 1 and not all(holds_number_lists(columns.filled(name)) for name in names):
        choices = " or ".join(columns.options.setting("sequence", name) for name in names[:5])
        columns.problems.append(f"several columns could hold the sequences; add {choices}")
    return names


def _may_be_id(columns: Columns, name: str) -> bool:
    """Whether the column's values repeat, and each has a single label."""
    cells = columns.filled(name)
    if not 4 <= cells.nunique() <= len(cells) / 2:
        return False
    labels = columns.filled(columns.options.target).astype(TEXT).str.lower()
    n_labels = labels.groupby(cells).nunique()
    return len(n_labels) > labels.nunique() and (n_labels <= 1).mean() >= 0.9


def _long(columns: Columns, given: dict[str, Any], id_: str, names: list[str]) -> dict[str, Any]:
    """The channels are the numbers that vary within a sequence, or else such a column of text."""
    time = given["time"]
    if time is None:
        times = [name for name in columns.frame if name not in (id_, *given["channels"])]
        times = [name for name in times if name not in columns.options.drop]
        times = [name for name in times if _may_order_steps(columns, name, id_)]
        if len(times) > 1:
            choices = " or ".join(columns.options.setting("time", name) for name in times)
            columns.problems.append(f"several columns could order the steps; add {choices}")
        time = next(iter(times), None)
    varied = [name for name in names if name != time and _varies(columns, name, id_)]
    numeric = [name for name in varied if roles.holds_numbers(columns.filled(name))]
    clocks = [name for name in numeric if _rises_throughout(columns.filled(name))]
    if len(clocks) < len(varied) and not given["channels"]:
        for name in clocks:
            columns.note(name, "it rises through the whole file, as a row's number does")
            numeric.remove(name)
            varied.remove(name)
    channels = given["channels"] or sorted(numeric) or varied
    if not given["channels"] and len(varied) > max(1, len(numeric)):
        words = [name for name in varied if name not in numeric]
        ways = [columns.options.setting("sequence", name) for name in words]
        ways += [f"{columns.options.adding('drop', words)} for the numbers"] if numeric else []
        columns.problems.append(f"several columns could hold the steps; add {' or '.join(ways)}")
    if not channels:
        columns.problems.append(f"no column varies within a sequence of {id_!r}; check data.id")
    return {"layout": "long", "channels": channels, "id": id_, "time": time or None}


def _rises_throughout(cells: pd.Series) -> bool:
    """A counter or a clock, which in a file sorted by class would give the label away."""
    numbers = pd.to_numeric(cells.astype(TEXT).str.replace(",", "."), errors="coerce")
    return numbers.is_monotonic_increasing


def _varies(columns: Columns, name: str, id_: str) -> bool:
    return columns.filled(name).groupby(columns.frame[id_]).nunique().max() > 1


def _may_order_steps(columns: Columns, name: str, id_: str) -> bool:
    cells = columns.filled(name)
    names = "(time ?)?(step|point)s?|time .*|frame|pos|position|seconds?|ms|hours?|elapsed.*"
    is_time = roles.is_named(cells, names) or may_hold_times(cells)
    return is_time and _varies(columns, name, id_)
