"""What a run hands to its report."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from torch import nn


@dataclass
class Curve:
    """Lines over common x values. A comparison averages them over seeds and overlays its models."""

    x_label: str
    y_label: str
    x: Sequence[float]
    lines: dict[str, Sequence[float]]
    log_x: bool = False
    log_y: bool = False


@dataclass
class Findings:
    """Returned by `Study.run`, or by a LightningModule's optional `findings(data)` after its test.

    Curves, tables and figures are keyed by their titles.
    """

    metrics: dict[str, float] = field(default_factory=dict)
    # For a metric that is a mean over test samples, its value for each one, in a fixed order.
    scores: dict[str, ArrayLike] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    figures: dict[str, Figure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Study(nn.Module, ABC):
    """An experiment that is not a gradient-descent loop. Its `state_dict` is its checkpoint.

    It runs in one process, on the `device` to which it was moved.
    """

    device = torch.device("cpu")

    def _apply(self, fn: Any, recurse: bool = True) -> Any:
        self.device = fn(torch.empty(0, device=self.device)).device
        return super()._apply(fn, recurse)

    @abstractmethod
    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        """Without `test`, leave the test data alone. With `quick`, finish within seconds."""
