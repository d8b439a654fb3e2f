"""A histogram, such as a sampler's counts, in which each row stands for several equal ones."""

import numpy as np

from qtorch.data import roles
from qtorch.data.columns import Columns

COUNT_NAME = "counts?|shots|occurrences|freq|frequency"
MAX_ROWS = 10_000_000


def read_counts(columns: Columns, name: str) -> np.ndarray:
    """How many rows each row stands for. Bad cells are recorded as problems."""
    columns.decimal = columns.find_decimal_mark([name])
    counts = columns.numbers(name).reindex(columns.frame.index)
    is_count = (counts >= 0) & (counts % 1 == 0)
    columns.reject(columns.frame[name], ~is_count, "is no whole number of rows")
    if is_count.all() and not 0 < counts.sum() <= MAX_ROWS:
        columns.problems.append(
            f"column {name!r} adds up to {counts.sum():.0f} rows, and 1 to {MAX_ROWS} are allowed"
        )
    columns.note(name, "", use="counts")
    return counts.where(is_count, 0).clip(upper=MAX_ROWS).to_numpy(np.int64)


def ask_about_counts(columns: Columns, given: list[str]) -> None:
    """Taken row by row, a histogram would pass for a uniform distribution."""
    options = columns.options
    for name in columns.frame.columns.difference([*given, *options.drop, *options.categorical]):
        cells = columns.filled(name)
        if not roles.is_named(cells, COUNT_NAME) or cells.empty or not roles.holds_numbers(cells):
            continue
        others = columns.frame.drop(columns=name)
        if not others.empty and not others.duplicated().any():
            columns.problems.append(
                f"column {name!r} could say how often each row occurs; if so, add "
                f"{options.setting('counts', name)}, and else {options.adding('drop', [name])} or "
                f"{options.adding('categorical', [name])}"
            )
