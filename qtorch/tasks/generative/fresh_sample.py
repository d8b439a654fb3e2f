"""The discrepancy of a perfect model: that of a second sample from the data's own distribution."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.generative import BitModel
from qtorch.tasks.generative.task import Generative


class TrainingRows(BitModel):
    """Its samples are the training rows in a random order. Its `state_dict` holds none of them."""

    takes_steps = False
    has_likelihood = False
    judged_by = "mmd"

    def __init__(self, n_wires: int) -> None:
        super().__init__(n_wires)
        self.no_weights = nn.Parameter(torch.zeros(0))  # an optimiser refuses an empty list
        self.rows = torch.zeros(0, n_wires, dtype=torch.uint8)

    def start(self, bits: Tensor) -> None:
        self.rows = bits.to("cpu", torch.uint8)
        self.max_samples = len(bits)  # a row that is drawn twice would bias the discrepancy

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        order = torch.randperm(len(self.rows), generator=generator)
        return self.rows[order[torch.arange(count) % len(order)]].to(self.no_weights)


class FreshSample(Generative):
    """`Generative` for `TrainingRows`, which are read anew from the data whenever they are needed.

    Where rows are independent draws, its expected discrepancy is 0, the least of any model.
    """

    def setup(self, stage: str) -> None:
        self._read_rows(getattr(self.trainer, "datamodule", None))
        super().setup(stage)

    def sample_rows(self, data: Any, count: int | None, given: Path | None) -> list[dict[str, Any]]:
        data.setup()
        self._read_rows(data)
        return super().sample_rows(data, count, given)

    def _read_rows(self, data: Any) -> None:
        if "train" not in getattr(data, "splits", ()):
            raise ValueError(
                "this reference is the training rows themselves, which its checkpoint does not "
                "hold; score it on the data that it was run with"
            )
        self.start(*data.splits["train"])
