"""Sequences of unequal length, stored end to end and padded only batch by batch."""

from collections.abc import Iterator

import torch
from torch import Tensor

PADDING, UNKNOWN, FIRST_SYMBOL = 0, 1, 2
STEPS_PER_CHUNK = 1 << 15


class Ragged:
    """Stands in for a padded tensor, in as much memory as the sequences themselves take.

    A batch of numbers is (batch, time, channels), with NaN after each end. One of symbols is
    (batch, time), with `PADDING` there.

    Args:
        steps: the steps of all sequences, as (steps, channels) numbers or (steps,) symbols.
        starts: where in `steps` each sequence begins.
        lengths: how many steps it has.
    """

    def __init__(self, steps: Tensor, starts: Tensor, lengths: Tensor) -> None:
        self.steps = steps
        self.starts = starts
        self.lengths = lengths

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: Tensor | slice) -> "Ragged":
        return Ragged(self.steps, self.starts[rows], self.lengths[rows])

    def index_select(self, dim: int, rows: Tensor) -> Tensor:
        """The batch of these rows, padded to the longest of them. `dim` is always 0."""
        lengths = self.lengths[rows, None]
        time = torch.arange(int(lengths.max()))
        batch = self.steps[self.starts[rows, None] + time.minimum(lengths - 1)]
        batch[time >= lengths] = torch.nan if batch.is_floating_point() else PADDING
        return batch

    def split(self, size: int) -> Iterator[Tensor]:
        """All rows in order, in batches of up to `size`, or fewer if the sequences are long."""
        size = min(size, 1 + STEPS_PER_CHUNK // int(self.lengths.max()))
        return (self.index_select(0, rows) for rows in torch.arange(len(self)).split(size))


def lengths_of(batch: Tensor) -> Tensor:
    """The number of steps before each sequence's padding."""
    return (~batch[..., 0].isnan() if batch.is_floating_point() else batch != PADDING).sum(1)
