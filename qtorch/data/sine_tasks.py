"""A family of small regression tasks for meta-learning."""

from typing import Any

import torch
from torch import Tensor

from qtorch.data.splits import Batches, Splits, Tensors

EVALUATION_BATCH = 32


class SineTasks(Splits):
    """y = A sin(x + φ) plus noise, with A in [0.5, 1], φ in [0, π/2], and x on a grid over [-π, π].

    A row is one task: (support x, support y, query x, query y). The queries of validation and test
    tasks are the whole grid without noise. The tasks are the same for every `seed`.

    Args:
        batch_size: the tasks of a training batch, counted over all processes.
        seed: sets the order of the tasks in each epoch.
        support: the number of points to which a task adapts.
        query: the number of points on which a training task is scored.
        noise: the standard deviation of the noise on y.
        n_train: the number of training tasks.
        n_val: the number of validation tasks.
        n_test: the number of test tasks.
    """

    def __init__(
        self,
        batch_size: int = 4,
        seed: int = 0,
        support: int = 5,
        query: int = 10,
        noise: float = 0.1,
        n_train: int = 1024,
        n_val: int = 64,
        n_test: int = 192,
    ) -> None:
        super().__init__(batch_size, seed)
        self.support, self.query, self.noise = support, query, noise
        self.counts = {"train": n_train, "val": n_val, "test": n_test}

    @staticmethod
    def curve(height: Tensor, phase: Tensor, x: Tensor) -> Tensor:
        """A task's y without noise. Its `height` and `phase` are drawn uniformly from [0, 1]."""
        return (0.5 + height / 2) * torch.sin(x + phase * torch.pi / 2)

    def load(self) -> dict[str, Tensors]:
        return {name: self._tasks(name, number) for number, name in enumerate(self.counts)}

    def _tasks(self, split: str, seed: int) -> Tensors:
        generator, count = torch.Generator().manual_seed(seed), self.counts[split]
        height, phase = torch.rand(2, count, 1, generator=generator)
        grid = torch.linspace(-torch.pi, torch.pi, 101).expand(count, -1)
        curves = self.curve(height, phase, grid)
        places = torch.randint(101, (count, self.support + self.query), generator=generator)
        x, y = grid.gather(1, places), curves.gather(1, places)
        y = y + self.noise * torch.randn(y.shape, generator=generator)
        query = (x[:, self.support :], y[:, self.support :]) if split == "train" else (grid, curves)
        return x[:, : self.support], y[:, : self.support], *query

    def facts(self) -> dict[str, Any]:
        return {"metric": "test/rmse"}

    def val_dataloader(self) -> Batches:
        return Batches(self.splits["val"], EVALUATION_BATCH)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits["test"], EVALUATION_BATCH)
