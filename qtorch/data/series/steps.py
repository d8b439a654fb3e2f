"""The distance from one time of a series to the next, on a calendar or on the number line."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DAY = 86_400e6  # in microseconds
TOLERANCE = 0.25  # of a step, by which the distance between two times may miss a whole number
ALL_WEEK = "1111111"
DAY_NAMES = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


@dataclass
class Step:
    """`size` times a `unit`, which is "numbers", "microseconds", "weekdays" or "months".

    `weekdays` marks the days that count, from Monday on.
    """

    unit: str
    size: float
    weekdays: str = ALL_WEEK

    @classmethod
    def find(cls, times: np.ndarray, follows: np.ndarray) -> "Step":
        """The usual step between sorted times. `follows` marks neighbours of the same series."""
        step = cls("microseconds" if times.dtype.kind == "M" else "numbers", 1.0)
        distances = step.count(times)[follows]
        if not len(distances):
            return step
        usual = _median(distances)
        if step.unit == "microseconds" and usual >= 28 * DAY and (distances % usual).any():
            months = cls("months", 1.0).count(times)[follows]
            if months.all():
                return cls("months", _median(months))
        if step.unit == "microseconds" and usual < 7 * DAY and not (distances % DAY).any():
            days = np.bincount(pd.DatetimeIndex(times).day_of_week, minlength=7) > 0
            if not days.all():
                return cls("weekdays", 1.0, "".join(str(int(day)) for day in days))
        if step.unit == "numbers" and (distances % 1).any():  # decimals are rounded, as in 1958.04
            usual = distances.sum() / np.rint(distances / usual).sum()
        return cls(step.unit, float(usual))

    def count(self, times: np.ndarray) -> np.ndarray:
        """How many steps lead from each time to the next."""
        if self.unit == "weekdays":
            days = times.astype("datetime64[D]")
            return np.busday_count(days[:-1], days[1:], self.weekdays).astype(float)
        if self.unit != "numbers":
            resolution = "M" if self.unit == "months" else "us"
            times = times.astype(f"datetime64[{resolution}]").astype(np.int64)
        return np.diff(times) / self.size

    def after(self, past: np.ndarray, count: int) -> list[pd.Timestamp | float]:
        """The `count` times that follow the sorted times `past`."""
        ahead = range(1, count + 1)
        if self.unit == "numbers":
            return [float(past[-1] + k * self.size) for k in ahead]
        last = pd.Timestamp(past[-1])
        if self.unit == "microseconds":
            return [last + pd.Timedelta(microseconds=k * self.size) for k in ahead]
        if self.unit == "weekdays":
            day = past[-1].astype("datetime64[D]")
            days = np.busday_offset(day, ahead, "backward", self.weekdays)
            return [last + (later - day) for later in days]
        dates = pd.DatetimeIndex(past)
        day = 31 if dates.is_month_end.all() else int(_median(dates.day.to_numpy()))
        return [last + pd.DateOffset(months=round(k * self.size), day=day) for k in ahead]

    def season(self) -> int | None:
        """The steps in the next larger cycle of the calendar: a day, a week or a year."""
        if self.unit == "weekdays":
            return self.weekdays.count("1")
        cycles = {"months": [12.0], "microseconds": [DAY, 7 * DAY, 364 * DAY]}.get(self.unit, [])
        fitting = (round(cycle / self.size) for cycle in cycles if cycle % self.size == 0)
        return next((steps for steps in fitting if 1 < steps <= 1440), None)

    def __str__(self) -> str:
        if self.unit == "microseconds":
            length = str(pd.Timedelta(microseconds=self.size))
            return length.removeprefix("0 days ").removesuffix(" 00:00:00").replace("ys", "y(s)")
        if self.unit == "weekdays":
            names = (name for day, name in enumerate(DAY_NAMES) if self.weekdays[day] == "1")
            return f"1 day among {', '.join(names)}"
        return f"{self.size:g} month(s)" if self.unit == "months" else f"{self.size:g}"


def _median(values: np.ndarray) -> float:
    return float(np.quantile(values, 0.5, method="lower"))
