"""Callbacks that show a run's progress, make it resumable, stop it if it diverges, and log it.

A small model's step takes under a millisecond, so these do next to nothing per step.
"""

import random
import time
from collections import defaultdict
from math import inf, isfinite
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from torch import Tensor
from tqdm.auto import tqdm

from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.tasks.findings import Curve
from qtorch.tasks.statistics import direction


class TrainingBar(ProgressBar):
    """One bar over all steps of the run, with the latest validation metrics."""

    is_enabled = True

    def disable(self) -> None:
        self.is_enabled = False

    def enable(self) -> None:
        self.is_enabled = True

    def print(self, *args: Any, sep: str = " ", **kwargs: Any) -> None:
        tqdm.write(sep.join(map(str, args)), **kwargs)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        steps = trainer.estimated_stepping_batches
        self._bar = tqdm(
            total=steps if 0 < steps < inf else None,
            initial=trainer.global_step,
            unit="step",
            disable=not self.is_enabled,
            dynamic_ncols=True,
        )

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:  # type: ignore[override]
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        shown = {"epoch": trainer.current_epoch + 1} | trainer.progress_bar_metrics
        self._bar.set_postfix(shown, refresh=False)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._bar.close()

    def on_exception(self, trainer: Trainer, task: LightningModule, error: BaseException) -> None:
        if hasattr(self, "_bar"):
            self._bar.close()


class SeedEachEpoch(Callback):
    """An epoch's random numbers depend only on the seed, its number and the process."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        sequence = np.random.SeedSequence([self.seed, trainer.current_epoch, trainer.global_rank])
        seed = int(sequence.generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        # Seeding devices that are not in use costs as much as a step.
        (torch.default_generator if task.device.type == "cpu" else torch).manual_seed(seed)


class ResumeTogether(Callback):
    """Processes that started from different epochs would wait for each other for ever."""

    def __init__(self, run: RunFolder, resumes: bool) -> None:
        self.run = run
        self.resumes = resumes

    def setup(self, trainer: Trainer, task: LightningModule, stage: str) -> None:
        all_resume = trainer.strategy.reduce_boolean_decision(self.resumes, all=True)
        some_resume = trainer.strategy.reduce_boolean_decision(self.resumes, all=False)
        if some_resume and not all_resume:
            raise ValueError(
                f"only some processes see {self.run.last_checkpoint}; give all of them one "
                "hydra.run.dir on a shared file system"
            )


class StopOnNaN(Callback):
    """Raises before last.ckpt could be written from broken weights."""

    def on_before_backward(self, trainer: Trainer, task: LightningModule, loss: Tensor) -> None:
        if not isfinite(loss.item()):
            self._stop(trainer, f"the loss is {loss.item()}")

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        if not all(weight.isfinite().all() for weight in task.parameters()):
            self._stop(trainer, "the weights are not finite")
        for name, value in trainer.callback_metrics.items():
            if name.endswith("/loss") and not isfinite(value):
                self._stop(trainer, f"{name} is {value.item()}")

    def _stop(self, trainer: Trainer, what: str) -> None:
        epoch = trainer.current_epoch
        kept = "checkpoints/last.ckpt has an earlier one" if epoch else "no epoch was completed"
        raise FloatingPointError(
            f"{what} in epoch {epoch + 1}, step {trainer.global_step}; {kept}. "
            "Lower the learning rate or check the data."
        )


class KeepLast(Checkpoint):
    """Writes last.ckpt after the first epoch, after the last, and between them at intervals."""

    def __init__(self, run: RunFolder, seconds: float) -> None:
        self.path = run.last_checkpoint
        self.seconds = seconds
        self._saved_at = -inf
        self._is_behind = False

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._is_behind = True
        if trainer.strategy.broadcast(time.monotonic() - self._saved_at >= self.seconds):
            self._save(trainer)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        if self._is_behind:
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self._saved_at = time.monotonic()
        self._is_behind = False


class KeepBest(Checkpoint):
    """Writes the weights to best.ckpt whenever a validation improves on the objective.

    Unlike Lightning's `ModelCheckpoint`, it also judges a validation that follows the training.
    Its attributes bear that class's names, which loggers read to upload a model.
    """

    save_top_k = 1

    def __init__(self, run: RunFolder, config: Config) -> None:
        self.best_model_path = str(run.best_checkpoint)
        self.monitor = config["objective"]
        self.sign = 1 if direction(self.monitor, config) == "min" else -1
        self.best_model_score = self.sign * inf
        self.judged_step = -1

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        if trainer.sanity_checking or self.judged_step == trainer.global_step:
            return
        metrics = trainer.callback_metrics
        self.judged_step = trainer.global_step
        if self.monitor not in metrics:
            raise ValueError(
                f"validation does not log the objective {self.monitor}; "
                f"set objective= to one of {list(metrics)}"
            )
        score = trainer.strategy.broadcast(float(metrics[self.monitor]))
        if self.sign * score < self.sign * self.best_model_score:
            self.best_model_score = score
            trainer.save_checkpoint(self.best_model_path, weights_only=True)
            if trainer.is_global_zero:
                for logger in trainer.loggers:
                    logger.after_save_checkpoint(self)  # type: ignore[arg-type]

    def state_dict(self) -> dict[str, Any]:
        return {"score": self.best_model_score, "step": self.judged_step}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best_model_score = state_dict["score"]
        self.judged_step = state_dict["step"]


class History(Checkpoint):
    """Each epoch's metrics and the time spent, carried through checkpoints.

    As a `Checkpoint`, it runs after the module has logged the epoch's training metrics.
    """

    def __init__(self) -> None:
        self.epochs: list[dict[str, float]] = []
        self.seconds = 0.0

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        self._started = time.perf_counter()
        self._validated = False

    def on_validation_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._validated = True

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.seconds += time.perf_counter() - self._started
        metrics = trainer.callback_metrics.items()
        self.epochs.append(
            {n: float(value) for n, value in metrics if self._validated or not n.startswith("val")}
        )

    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epochs = state_dict["epochs"]
        self.seconds = state_dict["seconds"]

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
