"""Which columns of a file hold times, series and values, and the rows that follow from that."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from qtorch.data import roles
from qtorch.data.columns import Columns
from qtorch.data.reading import ANY_NUMBER, is_text
from qtorch.data.series import panel
from qtorch.data.series.panel import Rows
from qtorch.data.series.times import Times, holds_numbers, joined, may_hold_times, read_times


@dataclass
class Layout:
    """What the user named, and what the first file showed. Later files are read alike.

    Attributes:
        time: the columns whose cells, joined by spaces, are the time. None is still to be found.
        labels: for each covariate, its labels, or None if it holds numbers.
    """

    targets: list[str]
    covariates: list[str]
    time: list[str] | None
    series: str | None
    labels: dict[str, list[str] | None] = field(default_factory=dict)
    decimal: str | None = None
    time_format: str | None = None

    def __post_init__(self) -> None:
        if twice := [name for name in self.names if self.names.count(name) > 1]:
            raise ValueError(
                f"the column {twice[0]!r} is named twice among data.target, data.covariates, "
                "data.time and data.series; name it once"
            )

    @property
    def names(self) -> list[str]:
        series = [] if self.series is None else [self.series]
        return [*self.targets, *self.covariates, *(self.time or ()), *series]

    @property
    def time_name(self) -> str:
        return " ".join(self.time or ())

    def value_columns(self) -> list[str | None]:
        """The name of each column of the values, or None for the 0 or 1 of a covariate's label."""
        names: list[str | None] = list(self.targets)
        for name, labels in self.labels.items():
            names += [name] if labels is None else [None] * len(labels)
        return names

    def read(self, columns: Columns, source: str) -> tuple[Rows, list[str], Times]:
        """The rows in order, the names of their series, and how their times are written."""
        columns.require(self.names)
        for stage in (self._find_time, self._drop_unplaced_rows, self._choose_labels_and_decimal):
            if columns.problems:
                columns.refuse(source)
            stage(columns)

        for name in columns.frame.columns.difference([*self.names, self.time_name]):
            columns.note(name, "not in data.covariates")
        index = columns.frame.index
        names, series = self._read_series(columns)
        values = np.hstack([self._read_values(columns, n) for n in self.targets + self.covariates])
        if self.time:
            times = read_times(columns, self.time_name, self.time_format)
            columns.note(self.time_name, "", use="time")
            self.time_format = times.format
        else:
            times = Times(pd.Series(series, index).groupby(series).cumcount() + 1.0)
            columns.note("(time)", "the file's order of rows", use="time")
        if columns.problems:
            columns.refuse(source)
        columns.discard_cells()
        rows = Rows(index.to_numpy(), series, times.values.to_numpy(), values)
        rows = panel.in_order(rows, columns, self.time_name)
        if columns.problems:
            columns.refuse(source)
        return panel.without_empty_ends(rows, len(self.targets), columns), names, times

    def _find_time(self, columns: Columns) -> None:
        """A file that has times must not be taken in its own order, which may be backwards."""
        if self.time is not None:
            return
        others = [name for name in columns.frame if name not in self.names]
        found = [name for name in others if may_hold_times(columns.filled(name))]
        if len(found) > 1:
            columns.problems.append(
                f"the time could be in any of {found}; name its column or columns, as in "
                f"{columns.options.setting('time', found[0])}, or add data.time=false to take the "
                "rows in the file's order"
            )
        self.time = found

    def _drop_unplaced_rows(self, columns: Columns) -> None:
        """Leave out totals, and rows without a time or series. Several time columns become one."""
        if roles.ends_with_totals(columns.frame):
            last = columns.frame.index[-1]
            columns.keep_rows(columns.frame.index[:-1], f"the totals in row {last}")
        for name in [*(self.time or ()), *([] if self.series is None else [self.series])]:
            if len(lacking := columns.frame.index.difference(columns.filled(name).index)):
                remark = f"{len(lacking)} with nothing in {name!r}, such as row {lacking[0]}"
                columns.keep_rows(columns.filled(name).index, remark)
        for name in self.targets:
            if columns.filled(name).empty:
                columns.problems.append(f"no row has a time and a value in column {name!r}")
        if self.time and len(self.time) > 1:
            time = joined(columns.frame[self.time])
            columns.frame = columns.frame.assign(**{self.time_name: time})
            for name in self.time:
                columns.note(name, "", use="part of the time")

    def _choose_labels_and_decimal(self, columns: Columns) -> None:
        for name in self.covariates:
            if name not in self.labels:
                cells = columns.filled(name)
                is_words = is_text(cells) and not cells.str.fullmatch(ANY_NUMBER).any()
                has_labels = is_words or name in columns.options.categorical
                self.labels[name] = labels = columns.levels(name) if has_labels else None
                if cells.empty or len(labels or ()) > roles.MAX_LEVELS:
                    columns.problems.append(
                        f"the covariate {name!r} must hold numbers, or 1 to {roles.MAX_LEVELS} "
                        "labels; take it out of data.covariates"
                    )
                    self.labels[name] = []
        numeric = [name for name in self.value_columns() if name is not None]
        if self.time and holds_numbers(columns.filled(self.time_name)):
            numeric.append(self.time_name)
        self.decimal = columns.options.decimal or columns.find_decimal_mark(numeric, self.decimal)
        columns.decimal = self.decimal

    def _read_series(self, columns: Columns) -> tuple[list[str], np.ndarray]:
        if self.series is None:
            return [""], np.zeros(len(columns.frame), np.int64)
        names = columns.levels(self.series)
        columns.note(self.series, "", use="series")
        return names, columns.codes(self.series, names).to_numpy(np.int64)

    def _read_values(self, columns: Columns, name: str) -> np.ndarray:
        values = columns.encode(name, self.labels.get(name), filling="with the value before")
        columns.note(name, "", use="target" if name in self.targets else "covariate")
        return values
