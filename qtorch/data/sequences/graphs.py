"""Simulated records of the graph task."""

from typing import Any

import torch

from qtorch.data.splits import Splits, Tensors
from qtorch.sequence.graph_measurements import GraphMeasurements
from qtorch.support.checks import check_positive
from qtorch.support.memory import require_bytes


class GraphRecords(Splits):
    """Inputs x of `GraphMeasurements`, and the answers y of its quantum solution.

    The validation and test splits also hold the true law's NLL. The records depend on
    `split_seed` alone.
    """

    def __init__(
        self,
        n_sites: int = 3,
        n_train: int = 49152,
        n_test: int = 2048,
        split_seed: int = 0,
        batch_size: int = 128,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        check_positive(n_train=n_train, n_test=n_test)
        self.task = GraphMeasurements(n_sites)
        self.n_train = n_train
        self.n_test = n_test
        self.split_seed = split_seed

    def _draw(self, count: int, stream: int) -> Tensors:
        needed = count * (6 * self.task.n_edges + 400 * self.task.n_sites)
        require_bytes(needed, torch.device("cpu"), "the records", "use fewer records or sites")
        generator = torch.Generator().manual_seed(3 * self.split_seed + stream)
        x = self.task.draw(count, generator=generator)
        return x, self.task.sample(x, generator=generator)

    def load(self) -> dict[str, Tensors]:
        splits = {"train": self._draw(self.n_train, stream=0)}
        for stream, name in enumerate(["val", "test"], start=1):
            x, y = self._draw(self.n_test, stream)
            splits[name] = x, y, -self.task.log_prob(y, x).float()
        return splits

    def facts(self) -> dict[str, Any]:
        return {"n_sites": self.task.n_sites}
