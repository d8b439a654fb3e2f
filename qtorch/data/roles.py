"""Choose what each column of a training table is: numbers, labels, or nothing to learn from."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from qtorch.data.columns import GAPS, Columns
from qtorch.data.reading import ANY_NUMBER, TEXT, is_text

MAX_NUMERIC_CLASSES = 20
MAX_LEVELS = 100
MAX_REQUESTED_LEVELS = 1000
MIN_IDENTIFIERS = 10  # with fewer different values, only a name in ID_NAME marks an identifier
USUAL_GAP_CODES = (-9, -99, -200, -999, -9999)
# Patterns of names, once PassengerId or passenger_id is written "passenger id".
ID_NAME = "(.* )?(id|uuid|guid)|id .*|index|idx|row|(index )?level [0-9]"
_COUNTER = "(id|no|nr|num|number|code|key|serial|#)"
_PERSON = "(patient|subject|participant|respondent|person|student|customer|client|user)"
PERSON_OR_DATE_NAME = f"{_PERSON}( ?{_COUNTER})?|(.* )?(timestamp|date)"
COUNTER_NAME = f"(.* )?{_COUNTER}|(row|record|sample|case|item|order|u|p)id"


def choose_schema(columns: Columns, targets: list[str], group: str | None) -> dict[str, Any]:
    """Each feature's labels, or None for numbers; each target's classes; and the decimal mark."""
    options = columns.options
    is_numeric = {}  # for each column that is not ignored
    for name in columns.frame:
        filled = columns.filled(name)
        as_numbers = name not in options.categorical and holds_numbers(filled)
        is_requested = name in (*targets, *options.keep, *options.categorical)
        if name == group:
            continue
        if name in options.drop and name not in targets:
            columns.note(name, "listed in data.drop")
        elif filled.empty:
            columns.note(name, "empty")
        elif not is_requested and (reason := _reason_to_ignore(filled, as_numbers)):
            columns.note(name, f"{reason}; {options.adding('keep', [name])} uses it")
        else:
            is_numeric[name] = as_numbers
    numeric = [name for name in is_numeric if is_numeric[name]]
    columns.decimal = options.decimal or columns.find_decimal_mark(numeric)
    classes = _classes_of_all(columns, {name: is_numeric.pop(name) for name in targets})

    features: dict[str, list[str] | None] = {}
    for name, as_numbers in is_numeric.items():
        is_requested = name in (*options.keep, *options.categorical)
        if not is_requested and _is_identifier(columns, name, as_numbers):
            continue
        if as_numbers:
            features[name] = None
            _point_out_gap_code(columns, name)
        elif len(levels := columns.levels(name)) <= MAX_REQUESTED_LEVELS:
            features[name] = levels
        else:
            advice = f"{options.adding('drop', [name])} leaves it out"
            columns.problems.append(f"{name!r} has over {MAX_REQUESTED_LEVELS} labels; {advice}")
    if not features and not columns.problems:
        ignored = [name for name in columns.frame if name not in targets]
        reasons = "; ".join(f"{name!r}: {columns.notes[name]['note']}" for name in ignored)
        reasons = reasons or "check the separator"
        columns.problems.append(f"no column besides the target is a feature ({reasons})")
    schema = {"features": features, "classes": classes[0], "decimal": columns.decimal}
    return schema | ({"further_classes": classes[1:]} if classes[1:] else {})


def _classes_of_all(columns: Columns, is_numeric: dict[str, bool]) -> list[list[Any] | None]:
    """Each target's labels in order. If one is a measurement, all are, and have None."""
    task = columns.options.task
    measured = [name for name in is_numeric if is_numeric[name] and _is_measured(columns, name)]
    if task == "classification" or (task == "auto" and not measured):
        return [_choose_classes(columns, name, is_numeric[name]) for name in is_numeric]
    if task == "auto" and (labels := [name for name in is_numeric if not is_numeric[name]]):
        columns.problems.append(
            f"the target {measured[0]!r} is a measurement and {labels[0]!r} holds labels; train "
            "on each kind in a run of its own, with the other in data.drop"
        )
    return [None] * len(is_numeric)


def _is_measured(columns: Columns, target: str) -> bool:
    values = np.unique(columns.numbers(target))
    return len(values) > MAX_NUMERIC_CLASSES or bool((values % 1).any())


def _choose_classes(columns: Columns, target: str, as_numbers: bool) -> list[Any]:
    if as_numbers:
        values = np.unique(columns.numbers(target))
        classes = (values if (values % 1).any() else values.astype(int)).tolist()
    else:
        classes = columns.levels(target)
    if target not in columns.bad_cells and not 2 <= len(classes) <= len(columns.frame) // 2:
        columns.problems.append(
            f"column {target!r} has {len(classes)} class(es) in {len(columns.frame)} rows; "
            "choose another data.target, or data.task=regression"
        )
    return list(classes)


def holds_numbers(filled: pd.Series) -> bool:
    """Whether the column is meant as numbers, so that any other cell in it is a mistake."""
    if not is_text(filled) or _share(filled, ANY_NUMBER) == 1:
        return True
    distinct = filled.drop_duplicates()
    if not has_too_many_labels(filled):  # "11th" and "<=50K" are labels
        return _share(distinct, f"[$€£]? ?{ANY_NUMBER} ?[%$€£]?") >= 0.5
    are_codes = _share(distinct, "[A-Za-z].*[0-9].*") >= 0.1  # such as the ticket PC 17599
    return not are_codes and _share(distinct, f"[^0-9]{{0,3}}{ANY_NUMBER}[^0-9]{{0,8}}") >= 0.5


def _reason_to_ignore(filled: pd.Series, as_numbers: bool) -> str | None:
    """Why the column's name, or its variety of texts, shows that it is no feature."""
    if is_named(filled, "unnamed .*"):
        return "has no name"
    if is_named(filled, ID_NAME) and _share(filled, "-?[0-9]*[.,][0-9]*[1-9].*") < 0.5:
        return "named like an identifier"
    if is_named(filled, PERSON_OR_DATE_NAME) and filled.nunique() >= MIN_IDENTIFIERS:
        return "named like an identifier or a date"
    if not as_numbers and has_too_many_labels(filled):
        return f"{filled.nunique()} different texts such as {filled.iloc[0][:40]!r}"
    return None


def _is_identifier(columns: Columns, name: str, as_numbers: bool) -> bool:
    """Whether the values number the rows. Warns if they do, or if they could be an identifier."""
    cells = columns.filled(name)
    n_distinct = cells.nunique()  # before float64 rounds long numbers
    values = columns.numbers(name) if as_numbers else cells
    if n_distinct < MIN_IDENTIFIERS or name in columns.bad_cells:
        return False
    has_fractions = as_numbers and (values.to_numpy() % 1).any()
    if as_numbers and n_distinct >= 0.9 * len(cells):
        is_ordered = values.is_monotonic_increasing or values.is_monotonic_decreasing
        # Among n measurements in a range of r values, at least n² / 2r pairs should coincide.
        expected_repeats = len(cells) ** 2 / (2 * (np.ptp(values.to_numpy()) + 1))
        is_packed = expected_repeats >= 5 * (len(cells) - n_distinct + 1)
        is_doubtful = is_ordered or not has_fractions
        is_identifier = not has_fractions and (is_ordered or is_packed or _looks_like_codes(cells))
    else:
        target = columns.frame[columns.options.target]
        is_doubtful = not has_fractions and _may_identify_groups(cells, target)
        is_identifier = False
    if is_identifier:
        guess = f"is taken for an identifier; {columns.options.adding('keep', [name])} uses it"
    elif is_doubtful:
        guess = f"could be an identifier; {columns.options.adding('drop', [name])} leaves it out"
        guess += "" if n_distinct == len(cells) else ", and data.group keeps its rows together"
    else:
        return False
    columns.note(name, guess)
    warnings.warn(f"column {name!r} {guess}", stacklevel=1)
    return bool(is_identifier)


def _may_identify_groups(cells: pd.Series, target: pd.Series) -> bool:
    """Whether repeated values could each stand for one patient, say, with several rows.

    Such rows follow one another, or have codes, or are equally many, or share their target.
    """
    groups, values = pd.factorize(cells)
    if (np.diff(groups) >= 0).all():
        return True
    if len(values) <= 20:
        return False
    sizes = np.bincount(groups)
    if _looks_like_codes(cells) or sizes.min() == sizes.max():
        return True
    n_repeats = len(cells) - len(values)
    targets = pd.factorize(target.loc[cells.index])[0]
    first_rows = np.unique(groups, return_index=True)[1]
    return n_repeats >= 10 and (targets == targets[first_rows][groups]).all()


def _looks_like_codes(cells: pd.Series) -> bool:
    """Whether the column is named like "sample number", or has cells such as 007 or P12."""
    return is_named(cells, COUNTER_NAME) or _share(cells, "0[0-9]{2,}|[A-Za-z]+.?[0-9]+") >= 0.05


def _point_out_gap_code(columns: Columns, name: str) -> None:
    """Add a note if the only negative value is one that often stands for a gap, such as -999."""
    values = columns.numbers(name).to_numpy()
    negative = np.unique(values[values < 0])
    if len(negative) == 1 and negative[0] in USUAL_GAP_CODES:
        advice = columns.options.adding("missing", [f"{negative[0]:g}"])
        columns.note(name, f"if {negative[0]:g} marks a gap, add {advice}")


def header_may_be_data(frame: pd.DataFrame, target: str) -> bool:
    """Whether the target's name could be one of its values, and no word heads any numbers."""
    numeric = [name for name in frame if re.fullmatch(ANY_NUMBER, name)]
    if numeric == list(map(str, range(max(2, len(numeric))))):  # as pandas names columns
        return all((frame[name] == name).any() for name in [*numeric, target])
    if target not in numeric and not (frame[target] == target).any():
        return False
    words = [name for name in frame if name not in (*numeric, *GAPS) and "Unnamed" not in name]
    return all(_share(frame[name], ANY_NUMBER) < 0.5 for name in words)


def ends_with_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row is labelled "Total", as no other row is."""
    return len(frame) > 2 and any(
        re.fullmatch(r"(?i)(grand )?totals?:?", str(last)) and (frame[name] == last).sum() == 1
        for name, last in frame.iloc[-1].items()
    )


def has_too_many_labels(filled: pd.Series) -> bool:
    """Whether the cells vary like names do, too much to learn from as labels."""
    return filled.nunique() > min(MAX_LEVELS, len(filled) // 2)


def _share(cells: pd.Series, pattern: str) -> float:
    """The fraction of the cells that match."""
    matches = cells.astype(TEXT).str.fullmatch(pattern).to_numpy(bool)
    return np.count_nonzero(matches) / max(1, len(cells))


def is_named(column: pd.Series, pattern: str) -> bool:
    """Whether the name matches, once it is written as lower-case words."""
    words = re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(column.name)))
    return bool(re.fullmatch(pattern, " ".join(words).lower()))
