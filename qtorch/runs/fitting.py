"""Train, validate and test one LightningModule."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities.exceptions import SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from qtorch.runs import callbacks, checkpoints
from qtorch.runs.folders import Config, RunFolder
from qtorch.tasks.findings import Findings
from qtorch.tasks.statistics import direction

# Lightning's own fast_dev_run would also switch off checkpoints and logs.
_QUICK = {"max_epochs": 1, "min_epochs": None, "max_steps": -1, "check_val_every_n_epoch": 1}
_QUICK |= {f"limit_{stage}_batches": 2 for stage in ("train", "val", "test")}


def fit(
    task: LightningModule, data: Any, config: Config, run: RunFolder, logger: Any
) -> Findings | None:
    """Resume if the folder has a checkpoint. Processes other than the first return None."""
    history = callbacks.History()
    with _quiet():
        trainer = _make_trainer(config, run, logger, history)
        with _exit_on_sigterm(trainer):
            resume = run.last_checkpoint if run.last_checkpoint.exists() else None
            trainer.fit(task, datamodule=data, ckpt_path=resume, weights_only=True)
        trainer.strategy.barrier()
        if run.best_checkpoint.exists():
            task.load_state_dict(checkpoints.read(run.best_checkpoint)["state_dict"])
        metrics: dict[str, float] = {}
        for stage in (trainer.validate, trainer.test)[: 1 + config["test"]]:
            with _exit_on_sigterm(trainer):
                for results in stage(task, datamodule=data, verbose=False):
                    metrics |= results
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()  # from here on, loaders serve whole splits
    if not trainer.is_global_zero:
        return None
    findings = Findings()
    if config["test"] and hasattr(task, "findings"):
        with torch.no_grad():
            findings = task.to(trainer.strategy.root_device).eval().findings(data)  # type: ignore[operator]
    findings.metrics = metrics | {"seconds": history.seconds} | findings.metrics
    findings.curves = history.curves([config["objective"], config["metric"]]) | findings.curves
    return findings


def evaluate(task: Any, data: Any) -> dict[str, float]:
    if not isinstance(task, LightningModule):
        raise ValueError("this checkpoint is of a study; its results are in the run's metrics.json")
    with _quiet():
        trainer = Trainer(
            accelerator="cpu", logger=False, enable_progress_bar=False, inference_mode=False
        )
        return dict(trainer.test(task, datamodule=data, verbose=False)[0])


def _make_trainer(
    config: Config, run: RunFolder, logger: Any, history: callbacks.History
) -> Trainer:
    options = dict(config["trainer"])
    if options.pop("fast_dev_run"):
        options |= _QUICK
    saving: dict[str, Any] = {
        "dirpath": run.last_checkpoint.parent,
        "enable_version_counter": False,
        "save_on_train_epoch_end": True,
    }
    every = options.get("check_val_every_n_epoch", 1)
    own = [
        callbacks.SeedEachEpoch(config["seed"]),
        callbacks.StopOnNaN(),
        history,
        ModelCheckpoint(
            filename="best",
            monitor=config["objective"],
            mode=direction(config["objective"], config),
            every_n_epochs=every,
            **saving,
        ),
        ModelCheckpoint(filename="last", **saving),  # after "best", so a kill between loses neither
    ]
    if options["enable_progress_bar"]:
        own.append(callbacks.TrainingBar(refresh_rate=20))
    own += options["callbacks"]
    options |= {"callbacks": own, "logger": logger, "default_root_dir": run.path}
    options["plugins"] = [checkpoints.CheckpointIO(config)]
    return checkpoints.build({"_target_": "lightning.Trainer", **options})


@contextmanager
def _exit_on_sigterm(trainer: Trainer) -> Iterator[None]:
    """Lightning alone would exit with status 0, or carry on if it is not training."""
    with suppress(SIGTERMException):
        yield
    if trainer.received_sigterm:
        print("stopped by SIGTERM", file=sys.stderr)
        sys.exit(128 + signal.SIGTERM)


@contextmanager
def _quiet() -> Iterator[None]:
    """Drop Lightning's advice on hardware, workers and folders, none of which applies here."""
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", "Checkpoint directory .* exists")
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
