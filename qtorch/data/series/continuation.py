"""The rows that follow a series, with their times."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from qtorch.data.series.module import Series
from qtorch.data.series.times import Times
from qtorch.data.series.windows import Batch

MAX_STEPS = 100_000
SERIES_PER_BATCH = 1024
Row = dict[str, Any]


def continued(
    data: Series, forecast: Callable[[Batch], Tensor], path: Path | None, steps: int | None
) -> list[Row]:
    """`steps` new rows for each series of the file. Past the horizon, forecasts are fed back."""
    layout = data.layout
    steps = data.horizon if steps is None else steps
    if not 1 <= steps <= MAX_STEPS:
        raise ValueError(f"steps must be from 1 to {MAX_STEPS}, got {steps}")
    if steps > data.horizon and layout.covariates:
        raise ValueError(
            f"the covariates are unknown beyond the horizon of {data.horizon}; ask for fewer "
            "steps, or train with a longer data.horizon"
        )
    room = steps + -steps % data.horizon
    windows, times = data.read_to_continue(path, room)
    panel = windows.panel
    targets = panel.values[:, : windows.n_targets]
    ends = panel.bounds[1:] - room - 1
    for done in range(0, room, data.horizon):
        for origins in np.split(ends + done, range(SERIES_PER_BATCH, len(ends), SERIES_PER_BATCH)):
            changes = forecast(windows.batch(origins))
            targets[origins[:, None] + windows.ahead] = windows.in_target_units(origins, changes)

    rows = []
    for name, start, end in zip(panel.names, panel.bounds[:-1], ends, strict=True):
        label = {} if layout.series is None else {layout.series: name}
        values = targets[end + 1 : end + 1 + steps]
        if not np.isfinite(values).all():
            raise ValueError(
                f"the forecast{f' of {name!r}' if label else ''} is NaN or infinite; look for a "
                "target without values, or for values far outside those in training"
            )
        stamps = _stamps(data, panel.times[start : end + 1], times, steps)
        for stamp, row in zip(stamps, values.tolist(), strict=True):
            rows.append(label | stamp | dict(zip(layout.targets, row, strict=True)))
    return rows


def _stamps(data: Series, past: np.ndarray, times: Times, count: int) -> list[Row]:
    if data.step is None:
        return [{"steps ahead": ahead} for ahead in range(1, count + 1)]
    return [{data.layout.time_name: times.write(time)} for time in data.step.after(past, count)]
