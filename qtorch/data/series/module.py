"""The user's own time series as a data module."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from qtorch.data.columns import Columns
from qtorch.data.options import Names, Options, as_list
from qtorch.data.reading import normalised, read_table, release_memory
from qtorch.data.series import examples, panel, scales
from qtorch.data.series.layout import Layout
from qtorch.data.series.panel import Panel
from qtorch.data.series.scales import Scales
from qtorch.data.series.steps import Step
from qtorch.data.series.times import Times
from qtorch.data.series.windows import WindowBatches, Windows
from qtorch.data.splits import Tensors
from qtorch.data.user_file import UserFile, check_unchanged
from qtorch.support.checks import check_choice, check_positive

PARTS = {"train": "training", "val": "validation", "test": "test"}


class Series(UserFile):
    """Forecast the next `horizon` values of the `target` columns from the last `window` rows.

    The file is read as a `Table` is. The splits follow each other in time, and all scales come
    from the training part. Each value is stored once, and windows are cut out batch by batch.

    Args:
        path: a CSV, TSV, Parquet or NPZ file. Without one, `example` is used.
        target: the column to forecast, or several. A file needs it, and an example has its own.
        time: the column of dates or numbers, or several such as a date and an hour. By default it
            is the one that looks like it, and False takes the rows in the file's order.
        series: the column that tells several series apart. They share one model.
        covariates: further columns whose past the model sees.
        window: the number of past steps that the model sees.
        horizon: the number of future steps that it forecasts at once.
        season: the steps in a cycle; by default from the calendar, or from the autocorrelation.
        trend: whether levels move, so that each window is centred on its own mean; by default
            judged for each column on the training part.
        regular: False takes the rows as equally spaced, whatever their times.
        time_format: as for `strftime`; needed if day and month are ambiguous.
        example: "el_nino", "co2" or "sunspots", from statsmodels.
        categorical: covariates whose numbers are labels.
        missing: further values that mark a gap, such as -200.
        decimal: the decimal mark, "." or ","; by default it is read off the numbers.
        keep_case: whether labels such as CO and Co differ. By default they are merged, but if both
            are common an error asks you to choose.
        encoding: the text encoding of the file, such as "cp1252". The default reads UTF-8.
        val_fraction: the share of the rows that validates. They follow the training rows in time.
        test_fraction: the share of the rows, at the end, that is held out for the test.
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        target: Names = None,
        time: Names | bool = None,
        series: str | None = None,
        covariates: Names = None,
        window: int = 24,
        horizon: int = 1,
        season: int | None = None,
        trend: bool | None = None,
        regular: bool = True,
        time_format: str | None = None,
        example: str = "el_nino",
        categorical: Names = None,
        missing: Names = None,
        decimal: str | None = None,
        keep_case: bool | None = None,
        encoding: str = "utf-8-sig",
        val_fraction: float = 0.15,
        test_fraction: float = 0.2,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        check_positive(window=window, horizon=horizon, season=1 if season is None else season)
        check_choice("example", example, examples.TARGETS)
        if not isinstance(trend, bool | None) or not isinstance(regular, bool):
            raise ValueError(f"trend and regular must be true or false, got {trend!r}, {regular!r}")
        if min(val_fraction, test_fraction, 1 - val_fraction - test_fraction) <= 0:
            raise ValueError("val_fraction and test_fraction must be positive, and sum to under 1")
        if path is not None and not as_list(target):
            raise ValueError("name the column to forecast with data.target=COLUMN")
        self.path = None if path is None else Path(path).expanduser()
        self.example = example
        self.layout = Layout(
            targets=as_list(target) or [examples.TARGETS[example]],
            covariates=as_list(covariates),
            time=[] if time is False else None if time is True else as_list(time) or None,
            series=None if series is None else str(series),
        )
        self.options = Options(
            target=self.layout.targets[0],
            task="regression",
            drop=[],
            keep=[],
            categorical=as_list(categorical) + as_list(series),
            missing=as_list(missing),
            decimal=decimal,
            keep_case=keep_case,
            encoding=encoding,
            header=None,
            time_format=time_format,
        )
        self.window = window
        self.horizon = horizon
        self.season = season
        self.trend = trend
        self.regular = regular
        self.fractions = (val_fraction, test_fraction)
        self.step: Step | None = None
        self.trained: dict[str, Any] = {}  # what the training part showed

    def facts(self) -> dict[str, Any]:
        self.setup()
        return {
            "window": self.window,
            "n_features": 2 * len(self.layout.value_columns()),
            "n_outputs": self.horizon * len(self.layout.targets),
            "metric": "test/rmse",
        }

    def load(self) -> dict[str, Tensors]:
        """The origins of each split's windows. One that straddles two splits is in neither."""
        found, _, columns = self._read(self.path, self.layout, self.options)
        digest = hashlib.sha256()
        for array in (found.bounds, found.values, found.is_known):
            digest.update(np.ascontiguousarray(array).data)
        check_unchanged(self.path, self.trained, digest.hexdigest())
        times = np.sort(found.times[found.is_known.any(1)])
        places = len(times) * (1 - np.cumsum(self.fractions[::-1])[::-1])
        cuts = times[np.rint(places).astype(int).clip(max=len(times) - 1)]
        parts = np.searchsorted(cuts, found.times, side="right")
        if not self.trained:
            n_training = np.add.reduceat(parts == 0, found.bounds[:-1], dtype=int)
            self.trained = self._learn(found, n_training, columns)
            self.trained |= {
                "digest": digest.hexdigest(),
                "test_start": float(cuts[1].astype(float)),
            }
        self.windows = self._windows(found, columns)
        origins = self.windows.origins()
        origins = origins[parts[origins + 1] == parts[origins + self.horizon]]
        splits: dict[str, Tensors] = {}
        for number, (name, part) in enumerate(PARTS.items()):
            splits[name] = (torch.from_numpy(origins[parts[origins + 1] == number]),)
            if not len(splits[name][0]):
                self._refuse_part(part, found.is_known[parts == number].any(1))
        counts = ", ".join(f"{len(splits[name][0])} {part}" for name, part in PARTS.items())
        columns.note("(windows)", f"{counts}; a season has {self.season} step(s)", use="splits")
        if self.window < (self.season or 1):
            columns.note("(windows)", f"data.window={self.window} does not cover it")
        release_memory()
        return splits

    def use_as_test(self, path: Path) -> None:
        """Test on all windows of this file, but for those at times of training or validation."""
        found, _, columns = self._read_like_training(path)
        self.windows = self._windows(found, columns)
        origins = self.windows.origins()
        if self.layout.time:
            is_trained = (self._places_in_training(found) >= 0)[found.series_of(origins)]
            is_early = found.times[origins + 1].astype(float) < self.trained["test_start"]
            if n_seen := np.count_nonzero(is_trained & is_early):
                columns.note("(windows)", f"{n_seen} before the test part began", use="left out")
            origins = origins[~(is_trained & is_early)]
        if not len(origins):
            raise ValueError(
                f"{path} has no {self.window} rows followed by {self.horizon} that are later than "
                "the training and validation parts; give more rows, or later ones"
            )
        self.splits = {"test": (torch.from_numpy(origins),)}

    def read_to_continue(self, path: Path | None, room: int) -> tuple[Windows, Times]:
        """The series of a file, by default the training one, with `room` empty steps after each."""
        found, times, columns = self._read_like_training(path or self.path, room)
        return self._windows(found, columns), times

    def batches(self, split: str, shuffle: Callable[[], Any] | None = None) -> WindowBatches:
        size = self.batch_size if shuffle else 4 * self.batch_size
        return WindowBatches(self.windows, self.splits[split][0], size, shuffle)

    def train_dataloader(self) -> WindowBatches:
        return self.batches("train", self._epoch_seed)

    def val_dataloader(self) -> WindowBatches:
        return self.batches("val")

    def test_dataloader(self) -> WindowBatches:
        return self.batches("test")

    def state_dict(self) -> dict[str, Any]:
        return {
            "layout": dataclasses.asdict(self.layout),
            "step": self.step and dataclasses.asdict(self.step),
            "season": self.season,
            "trained": self.trained,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trained.get("digest") != state_dict["trained"]["digest"]:
            self.layout = Layout(**state_dict["layout"])
            self.step = state_dict["step"] and Step(**state_dict["step"])
            self.season = state_dict["season"]
            self.trained = state_dict["trained"]
            self.splits = self.splits and self.load()

    def _refuse_part(self, part: str, has_row: np.ndarray) -> NoReturn:
        """Say why a part, whose steps `has_row` marks, holds no window."""
        has_gaps = 4 * has_row.sum() < 3 * len(has_row)
        way_out = "or give more rows"
        if has_gaps:
            way_out = "or set data.regular=false to skip pauses such as nights"
        raise ValueError(
            f"the series {'has too many gaps' if has_gaps else 'is too short'}: its {part} part "
            f"has {has_row.sum()} row(s), and no window of data.window={self.window} steps, half "
            f"of them with values, is followed by data.horizon={self.horizon} steps there; lower "
            f"those, {way_out}"
        )

    def _read_like_training(self, path: Path | None, room: int = 0) -> tuple[Panel, Times, Columns]:
        options = dataclasses.replace(self.options, for_new_rows=True)
        return self._read(path, dataclasses.replace(self.layout), options, room)

    def _read(
        self, path: Path | None, layout: Layout, options: Options, room: int = 0
    ) -> tuple[Panel, Times, Columns]:
        """The file's series, each followed by `room` empty steps."""
        source = str(path or f"without a data.path, data.example={self.example}")
        columns = self._columns(path, options)
        self._notes = columns.notes
        rows, names, times = layout.read(columns, source)
        distances = np.ones(len(rows.follows))
        if self.regular and layout.time:
            self.step = self.step or Step.find(rows.times, rows.follows)
            self.season = self.season or self.step.season()
            distances = panel.count_steps(rows, self.step, columns, layout.time_name)
        rows, distances = panel.without_short_series(rows, distances, names, self.window, columns)
        if columns.problems:
            columns.refuse(source)
        # No window and no season reaches across a longer gap, so the rest of it is not stored.
        longest = max(self.window, self.season or 0) + self.horizon
        return panel.lay_out(rows, names, distances.clip(max=longest), room), times, columns

    def _columns(self, path: Path | None, options: Options) -> Columns:
        problems: list[str] = []
        if path is None:
            return Columns(examples.read_example(self.example), None, options, problems)
        return Columns(*read_table(path, self.layout.names, options, problems), options, problems)

    def _learn(self, found: Panel, n_training: np.ndarray, columns: Columns) -> dict[str, Any]:
        """A series that starts later is measured on its first window, which holds no target."""
        ends = found.bounds[:-1] + n_training
        trends: list[bool | None] = []
        for place, name in enumerate(self.layout.value_columns()):
            trend = None if name is None else self.trend
            if name is not None and trend is None:
                trend = scales.has_trend(scales.known_values(found, ends, place))
            if name is not None and trend:
                columns.note(name, "its level moves, so each window is centred")
            trends.append(trend)
        self.season = self.season or scales.find_season(
            scales.known_values(found, ends, 0), self.window
        )
        ends = np.maximum(ends, found.bounds[:-1] + self.window)
        measured = scales.measure(found, ends, trends, self.window, self.horizon)
        return {"series": found.names, "trends": trends, "scales": np.stack(measured).tolist()}

    def _places_in_training(self, found: Panel) -> np.ndarray:
        """For each series, its place among those of the training file, or else -1."""
        key = functools.partial(normalised, keep_case=self.options.keep_case)
        places = {key(name): place for place, name in enumerate(self.trained["series"])}
        return np.array([places.get(key(name), -1) for name in found.names])

    def _windows(self, found: Panel, columns: Columns) -> Windows:
        """A series that training did not have is measured on its first window."""
        known = self._places_in_training(found)
        table = np.array(self.trained["scales"])[:, known]
        if len(new := np.flatnonzero(known < 0)):
            ends = found.bounds[:-1] + self.window
            own = scales.measure(found, ends, self.trained["trends"], self.window, self.horizon)
            table[:, new] = np.stack(own)[:, new]
            remark = f"{len(new)} not in training, such as {found.names[new[0]]!r}"
            columns.note(str(self.layout.series), remark)
        n_targets = len(self.layout.targets)
        return Windows(
            found, Scales(*table), n_targets, self.window, self.horizon, self.season or 1
        )
