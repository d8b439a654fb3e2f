"""Choose what each column of a training table is: numbers, labels, or nothing to learn from."""

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from qtorch.data.columns import ANY_NUMBER, GAPS, Columns
from qtorch.data.reading import TEXT, is_text

MAX_NUMERIC_CLASSES = 20
MAX_LEVELS = 100
MAX_REQUESTED_LEVELS = 1000
USUAL_GAP_CODES = (-9, -99, -200, -999, -9999)
# Patterns of names, once PassengerId or passenger_id is written "passenger id".
ID_NAME = "(.* )?(id|uuid|guid)|id .*|index|idx|row|level 0"
COUNTER_NAME = f"{ID_NAME}|(.* )?(no|nr|num|number|code|key|serial|#)"


def choose_schema(columns: Columns) -> dict[str, Any]:
    """Each feature's labels, or None for numbers; the target's classes; and the decimal mark."""
    options = columns.options
    is_numeric = {}  # for each column that is not ignored
    for name in columns.frame:
        filled = columns.filled(name)
        as_numbers = name not in options.categorical and _holds_numbers(filled)
        is_requested = name in (options.target, *options.keep, *options.categorical)
        if name in options.drop and name != options.target:
            columns.note(name, "listed in data.drop")
        elif filled.empty:
            columns.note(name, "empty")
        elif not is_requested and (reason := _reason_to_ignore(filled, as_numbers)):
            columns.note(name, f"{reason}; {options.override('keep', [name])} uses it")
        else:
            is_numeric[name] = as_numbers
    numeric = [name for name in is_numeric if is_numeric[name]]
    columns.decimal = options.decimal or columns.find_decimal_mark(numeric)
    classes = _choose_classes(columns, is_numeric.pop(options.target))

    features: dict[str, list[str] | None] = {}
    for name, as_numbers in is_numeric.items():
        if as_numbers:
            if name in options.keep or _is_measurement(columns, name):
                features[name] = None
        elif len(levels := columns.levels(name)) <= MAX_REQUESTED_LEVELS:
            features[name] = levels
        else:
            columns.problems.append(f"column {name!r} has over {MAX_REQUESTED_LEVELS} labels")
    if not features:
        ignored = [f"{name!r}: {e['note']}" for name, e in columns.notes.items() if e["note"]]
        reasons = "; ".join(ignored) or "check the separator"
        columns.problems.append(f"no column besides the target is a feature ({reasons})")
    return {"features": features, "classes": classes, "decimal": columns.decimal}


def _choose_classes(columns: Columns, as_numbers: bool) -> list[Any] | None:
    target = columns.options.target
    if columns.options.task == "regression":
        return None
    if as_numbers:
        values = np.unique(columns.numbers(target))
        whole = (values % 1 == 0).all()
        if columns.options.task == "auto" and (len(values) > MAX_NUMERIC_CLASSES or not whole):
            return None
        classes = (values.astype(int) if whole else values).tolist()
    else:
        classes = columns.levels(target)
    if target not in columns.faulty and not 2 <= len(classes) <= len(columns.frame) // 2:
        columns.problems.append(
            f"column {target!r} has {len(classes)} class(es) in {len(columns.frame)} rows; "
            "choose another data.target, or data.task=regression"
        )
    return list(classes)


def _holds_numbers(filled: pd.Series) -> bool:
    """Whether the column is meant as numbers, so that any other cell in it is a mistake."""
    if not is_text(filled) or _share(filled, "-?[0-9]+[.]?[0-9]*") == 1:
        return True
    if not _has_too_many_labels(filled):
        return _share(filled, f"[$€£]? ?{ANY_NUMBER} ?[%$€£]?") >= 0.5
    distinct = filled.drop_duplicates()
    are_codes = _share(distinct, "[A-Za-z].*[0-9].*") >= 0.1  # such as the ticket PC 17599
    return not are_codes and _share(distinct, f"[^0-9]{{0,3}}{ANY_NUMBER}[^0-9]{{0,8}}") >= 0.5


def _reason_to_ignore(filled: pd.Series, as_numbers: bool) -> str | None:
    if _is_named(filled, "unnamed .*"):
        return "has no name"
    if _is_named(filled, ID_NAME) and _share(filled, "-?[0-9]*[.,][0-9]*[1-9].*") < 0.5:
        return "named like an identifier"
    if not as_numbers and _has_too_many_labels(filled):
        return f"{filled.nunique()} different texts such as {filled.iloc[0][:40]!r}"
    return None


def _is_measurement(columns: Columns, name: str) -> bool:
    """False for row numbers, which give the label away in a file that is sorted by class."""
    values = columns.numbers(name)
    override = columns.options.override
    if values.min() in USUAL_GAP_CODES and values[values < 0].nunique() == 1:
        code = f"{values.min():g}"
        columns.note(name, f"if {code} marks a gap, add {override('missing', [code])}")
    n_distinct = values.nunique()
    are_distinct = n_distinct >= max(10, 0.9 * len(values))
    is_named = _is_named(values, COUNTER_NAME)
    if (values % 1 != 0).any() or not (are_distinct or (is_named and n_distinct > 20)):
        return True
    is_ordered = values.is_monotonic_increasing or values.is_monotonic_decreasing
    # Among n measurements in a range of r values, at least n² / 2r pairs should coincide.
    expected_repeats = len(values) ** 2 / (2 * (np.ptp(values) + 1))
    is_packed = expected_repeats >= 5 * (len(values) - n_distinct + 1)
    is_identifier = are_distinct and (is_named or is_ordered or is_packed)
    if is_identifier:
        guess = f"is taken for an identifier; {override('keep', [name])} uses it"
    else:
        guess = f"could be an identifier; {override('drop', [name])} leaves it out"
    columns.note(name, guess)
    warnings.warn(f"column {name!r} {guess}", stacklevel=1)
    return not is_identifier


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
    return any(
        re.fullmatch(r"(?i)(grand )?totals?:?", str(last)) and (frame[name] == last).sum() == 1
        for name, last in frame.iloc[-1].items()
    )


def _has_too_many_labels(filled: pd.Series) -> bool:
    return filled.nunique() > min(MAX_LEVELS, len(filled) // 2)


def _share(cells: pd.Series, pattern: str) -> float:
    return float(cells.astype(TEXT).str.fullmatch(pattern).sum() / max(1, len(cells)))


def _is_named(column: pd.Series, pattern: str) -> bool:
    words = re.findall(r"[^\W_]+|#", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(column.name)))
    return bool(re.fullmatch(pattern, " ".join(words).lower()))
