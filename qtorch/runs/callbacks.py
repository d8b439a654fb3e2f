"""Callbacks that make a run resumable, stop it when it diverges, and keep its history."""

import random
import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from torch import Tensor

from qtorch.tasks.findings import Curve


class TrainingBar(TQDMProgressBar):
    """One line for the whole run: no second bar while validating or testing."""

    def init_validation_tqdm(self) -> Tqdm:
        return Tqdm(disable=True)

    init_test_tqdm = init_validation_tqdm


class SeedEachEpoch(Callback):
    """An epoch's random numbers depend only on the seed, its number and the process."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        seed = int(sequence.generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)


class StopOnNaN(Callback):
    """Raises before a checkpoint could be written from broken weights."""

    def on_before_backward(self, trainer: Trainer, task: LightningModule, loss: Tensor) -> None:
        if not loss.isfinite():
            self._stop(trainer, f"the loss is {loss.item()}")

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        if not all(weight.isfinite().all() for weight in task.parameters()):
            self._stop(trainer, "the weights are not finite")
        for name, value in trainer.callback_metrics.items():
            if name.endswith("/loss") and not value.isfinite():
                self._stop(trainer, f"{name} is {value.item()}")

    def _stop(self, trainer: Trainer, what: str) -> None:
        epoch = trainer.current_epoch
        kept = "checkpoints/last.ckpt has the epoch before" if epoch else "no epoch was completed"
        raise FloatingPointError(
            f"{what} in epoch {epoch + 1}, step {trainer.global_step}; {kept}. "
            "Lower the learning rate or check the data."
        )


class History(Checkpoint):
    """Each epoch's metrics and the time spent, carried through checkpoints.

    As a `Checkpoint`, it runs after the module has logged the epoch's training metrics.
    """

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self.seconds = 0.0

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._started, self._validated = time.perf_counter(), False

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._validated = True

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.seconds += time.perf_counter() - self._started
        fresh = [n for n in trainer.callback_metrics if self._validated or not n.startswith("val")]
        self.epochs.append({name: float(trainer.callback_metrics[name]) for name in fresh})

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs, self.seconds = state_dict["epochs"], state_dict["seconds"]

    def curves(self, metrics: list[str]) -> dict[str, Curve]:
        """One plot for each of the metrics, with its training and validation line."""
        lines: dict[str, dict[str, Any]] = defaultdict(dict)
        for metric in dict.fromkeys(name.rpartition("/")[2] for name in metrics):
            for stage in ("val", "train"):
                key = f"{stage}/{metric}"
                if any(key in epoch for epoch in self.epochs):
                    lines[metric][stage] = [epoch.get(key, np.nan) for epoch in self.epochs]
        epochs = list(range(1, len(self.epochs) + 1))
        return {f"Learning curve: {m}": Curve("epoch", m, epochs, own) for m, own in lines.items()}
