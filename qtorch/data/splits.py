"""Data that fit in memory, batched by slicing."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor, distributed

from qtorch.support.distributed import is_distributed

Tensors = tuple[Tensor, ...]
SPLITS = ("train", "val", "test")


class Batches:
    """Batches of tensors' rows, of which each process gets its share, and no row twice.

    `shuffle` returns the epoch's seed. Shuffled batches are split evenly, so the mean of the
    processes' gradients is the batch's; fewer rows than there are processes may be left out.
    """

    def __init__(
        self, tensors: Tensors, batch_size: int, shuffle: Callable[[], Any] | None = None
    ) -> None:
        self.tensors, self.shuffle = tensors, shuffle
        self.rank, self.world = (
            (distributed.get_rank(), distributed.get_world_size()) if is_distributed() else (0, 1)
        )
        if batch_size % self.world:
            raise ValueError(
                f"batch_size={batch_size} counts the samples of all {self.world} processes; "
                f"make it a multiple of {self.world}"
            )
        self.size = batch_size // self.world
        total = len(tensors[0])
        self.rows = total // self.world if shuffle else len(range(self.rank, total, self.world))
        if shuffle and self.rows % self.size == 1 < self.rows:
            self.rows -= 1  # batch norm cannot train on a single row

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[Tensors]:
        total = len(self.tensors[0])
        order = (
            np.random.default_rng(self.shuffle()).permutation(total)
            if self.shuffle
            else np.arange(total)
        )
        for rows in torch.from_numpy(order[self.rank :: self.world][: self.rows]).split(self.size):
            yield tuple(tensor.index_select(0, rows) for tensor in self.tensors)


class Splits(LightningDataModule):
    """A data module of training, validation and test tensors. Subclasses implement `load`.

    The order of an epoch depends only on its number and on `seed`, so a resumed run repeats it.

    Args:
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    def __init__(self, batch_size: int = 64, seed: int = 0) -> None:
        super().__init__()
        if batch_size < 1:
            raise ValueError(f"batch_size must be positive, got {batch_size}")
        self.batch_size, self.seed = batch_size, seed
        self.splits: dict[str, Tensors] = {}

    def load(self) -> dict[str, Tensors]:
        """The tensors of "train", "val" and "test"."""
        raise NotImplementedError

    def input_files(self) -> list[Path]:
        """The user's own files that `load` reads. A run is not resumed after one has changed."""
        return []

    def setup(self, stage: str | None = None) -> None:
        self.splits = self.splits or self.load()

    def facts(self) -> dict[str, Any]:
        """What a model must know of the data. Configs read it as `${facts.NAME}`."""
        self.setup()
        x, y = self.splits["train"][:2]
        if not y.is_floating_point():
            n_classes = 1 + max(int(split[1].max()) for split in self.splits.values())
            outputs = {"n_outputs": n_classes, "target_mean": 0.0, "target_scale": 1.0}
            return {"input_shape": list(x.shape[1:]), "metric": "test/acc", **outputs}
        return {
            "input_shape": list(x.shape[1:]),
            "metric": "test/rmse",
            "n_outputs": y[0].numel(),
            "target_mean": float(y.mean()),
            "target_scale": float(y.std()) or 1.0,
        }

    def transfer_batch_to_device(self, batch: Any, device: torch.device, index: int) -> Any:
        if device.type == "cpu":
            return batch
        return super().transfer_batch_to_device(batch, device, index)

    def _epoch_seed(self) -> list[int]:
        return [self.seed, self.trainer.current_epoch if self.trainer else 0]

    def train_dataloader(self) -> Batches:
        return Batches(self.splits["train"], self.batch_size, self._epoch_seed)

    def val_dataloader(self) -> Batches:
        return Batches(self.splits["val"], 4 * self.batch_size)

    def test_dataloader(self) -> Batches:
        return Batches(self.splits["test"], 4 * self.batch_size)


def split_rows(
    n_rows: int, val: float, test: float, seed: int, classes: Tensor | None = None
) -> dict[str, Tensor]:
    """Row numbers of the three splits, with each class shared out in proportion."""
    n_val, n_test = round(val * n_rows), round(test * n_rows)
    if min(n_val, n_test, n_rows - n_val - n_test - 1) < 1:
        raise ValueError(
            f"{n_rows} rows cannot be split with val_fraction={val} and test_fraction={test}; "
            "give more rows or other fractions"
        )
    sizes = [n_rows - n_val - n_test, n_val, n_test]
    return dict(zip(SPLITS, _shuffled(n_rows, seed, classes).split(sizes), strict=True))


def split_groups(
    groups: Tensor, val: float, test: float, seed: int, classes: Tensor | None = None
) -> dict[str, Tensor]:
    """As `split_rows`, but the rows of each group 0, 1, ... stay together.

    A group counts as its most common class. The splits end at the groups nearest to the fractions.
    """
    sizes = groups.bincount()
    if len(sizes) < len(SPLITS):
        raise ValueError(
            f"{len(sizes)} group(s) cannot fill a training, a validation and a test split; "
            "choose another data.group"
        )
    n_train, n_val, _ = map(len, split_rows(len(groups), val, test, seed).values())
    if classes is not None:
        by_group = classes[groups.argsort()].split(sizes.tolist())
        classes = torch.stack([own.mode().values for own in by_group])
    order = _shuffled(len(sizes), seed, classes)
    ends = sizes[order].cumsum(0)
    first_val = 1 + int((ends[:-2] - n_train).abs().argmin())
    first_test = 1 + first_val + int((ends[first_val:-1] - n_train - n_val).abs().argmin())
    shares = order.tensor_split([first_val, first_test])
    rows = _shuffled(len(groups), seed, None)
    return {
        name: rows[torch.isin(groups[rows], own)] for name, own in zip(SPLITS, shares, strict=True)
    }


def _shuffled(count: int, seed: int, classes: Tensor | None) -> Tensor:
    order = torch.from_numpy(np.random.default_rng(seed).permutation(count))
    if classes is not None:
        # Spread each class evenly along the order. Its first row lands in the training split.
        position = torch.empty(count)
        for label in classes.unique():
            members = order[classes[order] == label]
            position[members] = torch.arange(len(members)) / len(members)
        order = order[position[order].argsort(stable=True)]
    return order
