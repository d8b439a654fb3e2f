"""Cut windows out of a panel, a batch at a time, so that they are never all in memory.

A window is named by its *origin*, the last step that the model sees.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.data.series.panel import Panel
from qtorch.data.series.scales import Scales
from qtorch.data.splits import Batches, Tensors


class Batch(NamedTuple):
    """Windows and what follows them. Forecasts are changes from the last value, in `unit`s.

    Attributes:
        x: (batch, window, 2 * columns), each column's level and then each one's change.
        y: (batch, horizon, targets), the true changes.
        is_known: like y, 1 where the target has a value and else 0.
        seasonal: like y, the changes that would repeat the last season.
        unit: (batch, 1, targets).
        mase_unit: `unit` over the naive error in training, or 0 if that is 0.
    """

    x: Tensor
    y: Tensor
    is_known: Tensor
    seasonal: Tensor
    unit: Tensor
    mase_unit: Tensor


class Windows:
    """Values are centred in float64, so a large level does not swallow small changes."""

    def __init__(
        self, panel: Panel, scales: Scales, n_targets: int, window: int, horizon: int, season: int
    ) -> None:
        self.panel = panel
        self.scales = scales
        self.n_targets = n_targets
        self.back = np.arange(1 - window, 1)
        self.ahead = np.arange(1, horizon + 1)
        self.season_back = -(-self.ahead % season)

    def origins(self) -> np.ndarray:
        """Those with a target at the origin, in half of the window, and once in the horizon."""
        window, horizon = len(self.back), len(self.ahead)
        is_known = self.panel.is_known[:, : self.n_targets].any(1)
        origins = np.flatnonzero(is_known)
        series = self.panel.series_of(origins)
        has_window = origins + 1 - window >= self.panel.bounds[series]
        origins = origins[has_window & (origins + horizon < self.panel.bounds[series + 1])]
        n_before = np.concatenate([[0], is_known.cumsum()])
        n_inputs = n_before[origins + 1] - n_before[origins + 1 - window]
        n_outputs = n_before[origins + 1 + horizon] - n_before[origins + 1]
        return origins[(2 * n_inputs >= window) & (n_outputs > 0)]

    def batch(self, origins: np.ndarray) -> Batch:
        series = self.panel.series_of(origins)
        centre, spread, change, reach, naive_error = (own[series, None] for own in self.scales)
        origins = origins[:, None]
        past = self.panel.values[origins + self.back]
        has_begun = ~np.isnan(past)
        mean = past.sum(1, where=has_begun) / has_begun.sum(1).clip(min=1)
        levels = (past - np.where(np.isnan(centre), mean[:, None], centre)) / spread
        changes = np.diff(past, axis=1, prepend=past[:, :1]) / change

        targets = self.panel.values[:, : self.n_targets]
        last = targets[origins]
        unit = reach[..., : self.n_targets]
        naive_error = naive_error[..., : self.n_targets]
        season_ago = origins + self.season_back
        season_ago = np.where(season_ago < self.panel.bounds[series, None], origins, season_ago)
        parts = (
            np.concatenate([levels, changes], 2),
            (targets[origins + self.ahead] - last) / unit,
            self.panel.is_known[origins + self.ahead, : self.n_targets] & ~np.isnan(last),
            (targets[season_ago] - last) / unit,
            unit,
            unit / np.where(naive_error > 0, naive_error, np.inf),
        )
        return Batch(*(torch.from_numpy(np.where(np.isnan(p), 0, p)).float() for p in parts))

    def in_target_units(self, origins: np.ndarray, changes: Tensor) -> np.ndarray:
        """The values (batch, horizon, targets) that a model's output stands for."""
        unit = self.scales.reach[self.panel.series_of(origins), None, : self.n_targets]
        return self.panel.values[origins, None, : self.n_targets] + unit * changes.double().numpy()


class WindowBatches(Batches):
    """The windows of `origins`, shared out and shuffled as any rows are."""

    def __init__(
        self,
        windows: Windows,
        origins: Tensor,
        batch_size: int,
        shuffle: Callable[[], Any] | None = None,
    ) -> None:
        super().__init__((origins,), batch_size, shuffle)
        self.windows = windows

    def __iter__(self) -> Iterator[Tensors]:
        """The fields of a `Batch` as a plain tuple, which a captured step can take."""
        return (tuple(self.windows.batch(origins.numpy())) for (origins,) in super().__iter__())
