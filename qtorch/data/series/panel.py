"""Put a file's rows in order of series and time, with a row for every step."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qtorch.data.columns import Columns
from qtorch.data.series.steps import TOLERANCE, Step

MAX_STEPS_PER_ROW = 20  # a file with more gaps than this is no regular series


@dataclass
class Rows:
    """A file's rows: their numbers, and each one's series, time and values with NaN in gaps."""

    numbers: np.ndarray
    series: np.ndarray
    times: np.ndarray
    values: np.ndarray

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(self.numbers[index], self.series[index], self.times[index], self.values[index])

    def time(self, place: int) -> str:
        """A row's time, for a message."""
        return str(self.times[place].item()).removesuffix(" 00:00:00").removesuffix(".0")

    @property
    def follows(self) -> np.ndarray:
        """For each row but the first, whether the one before it is of the same series."""
        return self.series[1:] == self.series[:-1]


@dataclass
class Panel:
    """All series end to end, a row for each step. A gap repeats the time and values before it.

    Attributes:
        values: (steps, columns), targets first. It is NaN before a column's first value.
        is_known: like `values`, and false in gaps.
        bounds: series k has the steps from `bounds[k]` up to `bounds[k + 1]`.
    """

    names: list[str]
    bounds: np.ndarray
    times: np.ndarray
    values: np.ndarray
    is_known: np.ndarray

    def series_of(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.bounds, steps, side="right") - 1


def in_order(rows: Rows, columns: Columns, time: str) -> Rows:
    """Sorted, without rows that repeat another in full. Two values for one time are a problem."""
    order = np.lexsort((rows.times, rows.series))
    if (np.diff(order) < 0).any():
        rows = rows[order]
    if (np.diff(order)[rows.follows] < 0).any():
        columns.note(time, "rows were put in order")
    repeats = np.flatnonzero(rows.follows & (rows.times[1:] == rows.times[:-1]))
    first, second = rows.values[repeats], rows.values[repeats + 1]
    clashes = repeats[((first != second) & ~(np.isnan(first) & np.isnan(second))).any(1)]
    if len(clashes):
        one, other = rows.numbers[clashes[0] : clashes[0] + 2]
        columns.problems.append(
            f"rows {one} and {other} have the same time {rows.time(clashes[0])} but "
            f"other values (repeated times: {len(clashes)}); keep one row for each time, or name "
            "the column that tells several series apart with data.series=COLUMN"
        )
    elif len(repeats):
        remark = f"{len(repeats)} repeated in full, such as row {rows.numbers[repeats[0] + 1]}"
        columns.note("(rows)", remark, use="left out")
    return rows[np.delete(np.arange(len(order)), repeats + 1)] if len(repeats) else rows


def without_empty_ends(rows: Rows, n_targets: int, columns: Columns) -> Rows:
    """Each series from its first row that has a target to its last."""
    has_target = pd.Series(~np.isnan(rows.values[:, :n_targets]).all(1))
    has_begun = has_target.groupby(rows.series).cummax().to_numpy()
    goes_on = has_target[::-1].groupby(rows.series[::-1]).cummax().to_numpy()[::-1]
    if n_empty := np.count_nonzero(~(has_begun & goes_on)):
        columns.note("(rows)", f"{n_empty} without a target at an end of the series", "left out")
    return rows[has_begun & goes_on] if n_empty else rows


def count_steps(rows: Rows, step: Step, columns: Columns, time: str) -> np.ndarray:
    """The whole steps from each row to the next. Times between the steps are a problem."""
    if (step.unit == "numbers") != (rows.times.dtype.kind == "f"):
        columns.problems.append(
            f"column {time!r} must hold dates or numbers, as it did in training"
        )
        return np.ones(len(rows.follows))
    columns.note(time, f"a step is {step}")
    exact = np.where(rows.follows, step.count(rows.times), 1)
    whole = np.rint(exact)
    if len(off := np.flatnonzero((whole < 1) | (np.abs(exact - whole) > TOLERANCE))):
        one, other = rows.numbers[off[0] : off[0] + 2]
        times = f"{rows.time(off[0])} and {rows.time(off[0] + 1)}"
        way_out = ", or take the rows as equally spaced with data.regular=false"
        columns.problems.append(
            f"rows {one} and {other}: the times {times} are {exact[off[0]]:.3g} steps of {step} "
            f"apart (irregular times: {len(off)}); resample the series"
            f"{'' if columns.options.for_new_rows else way_out}"
        )
    elif rows.follows.any() and whole[rows.follows].min() > 1:
        columns.problems.append(f"no two rows are one step of {step} apart, as those in training")
    elif len(gaps := np.flatnonzero(whole > 1)):
        columns.note(
            time,
            f"{len(gaps)} gap(s) of {int(whole.sum()) - len(whole)} step(s) in all, the first "
            f"after row {rows.numbers[gaps[0]]}",
        )
    return whole


def without_short_series(
    rows: Rows, distances: np.ndarray, names: list[str], window: int, columns: Columns
) -> tuple[Rows, np.ndarray]:
    """The rows of the series that fill a window, and the distances between those rows."""
    from_previous = np.concatenate([[1], np.where(rows.follows, distances, 1)])
    lengths = np.bincount(rows.series, from_previous, len(names))
    if lengths.max() < window:
        way_out = "" if columns.options.for_new_rows else ", or lower data.window"
        columns.problems.append(
            f"the series has {lengths.max():.0f} step(s), and is shorter than its window of "
            f"{window}; give more rows{way_out}"
        )
    elif len(short := np.flatnonzero(lengths < window)):
        examples = [names[code] for code in short[:5]]
        remark = f"{len(short)} shorter than the window of {window}, such as {examples}"
        columns.note("(series)", remark, use="left out")
        is_kept = lengths[rows.series] >= window
        return rows[is_kept], from_previous[is_kept][1:]
    return rows, distances


def lay_out(rows: Rows, names: list[str], distances: np.ndarray, room: int) -> Panel:
    """Place the rows `distances` apart, with `room` empty steps after each series."""
    distances = np.where(rows.follows, distances, 1 + room).astype(np.int64)
    places = np.concatenate([[0], distances.cumsum()])
    n_steps = places[-1] + 1 + room
    starts = np.flatnonzero(np.concatenate([[True], ~rows.follows]))
    if n_steps - room * len(starts) > MAX_STEPS_PER_ROW * len(places):
        raise ValueError(
            f"under 1 in {MAX_STEPS_PER_ROW} steps of the series has a row; resample it, or take "
            "the rows as equally spaced with data.regular=false"
        )
    source = np.repeat(np.arange(len(places)), np.diff(places, append=n_steps))
    filled = pd.DataFrame(rows.values).groupby(rows.series).ffill().to_numpy()
    is_known = np.zeros((n_steps, filled.shape[1]), bool)
    is_known[places] = ~np.isnan(rows.values)
    return Panel(
        names=[names[code] for code in rows.series[starts]],
        bounds=np.append(places[starts], n_steps),
        times=rows.times[source],
        values=filled[source],
        is_known=is_known,
    )
