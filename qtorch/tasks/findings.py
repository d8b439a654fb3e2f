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
    """Lines over common x values. A comparison averages them over seeds and overlays its models.

    Attributes:
        x_label: the title of the x axis.
        y_label: the title of the y axis.
        x: the x values.
        lines: for each line's name, its y value at each x. A single line may have the name "".
        log_x: whether the x axis is logarithmic.
        log_y: whether the y axis is logarithmic.
    """

    x_label: str
    y_label: str
    x: Sequence[float]
    lines: dict[str, Sequence[float]]
    log_x: bool = False
    log_y: bool = False


@dataclass
class Findings:
    """What a run hands to its report.

    `Study.run` returns it, and so does a LightningModule's optional `findings(data)`, which is
    called after its test.

    Attributes:
        metrics: numbers by name, such as "test/acc".
        scores: for a metric that is a mean over test samples, its value for each one, in a fixed
            order.
        curves: curves by title.
        tables: tables by title. Each is a list of rows, and a row is a dict of cells by column.
        figures: matplotlib figures by title.
        notes: sentences for the reader of the report.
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
        """Carry out the experiment.

        Args:
            data: the data module.
            test: whether to score on the test data. Without it, they must be left alone.
            quick: whether to cut the work so that it finishes within seconds.
        """
