"""Train, validate and test one LightningModule."""

import logging
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from qtorch.runs import building, callbacks, checkpoints, errors
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.support.distributed import is_distributed
from qtorch.tasks.findings import Findings

PLACEMENT_KEYS = ("accelerator", "devices", "num_nodes", "strategy", "plugins")
# Lightning's own fast_dev_run would also switch off checkpoints and logs.
_QUICK = {"max_epochs": 1, "min_epochs": None, "max_steps": -1, "check_val_every_n_epoch": 1}
_QUICK |= {f"limit_{stage}_batches": 2 for stage in ("train", "val", "test")}


def fit(
    task: LightningModule, data: Any, config: Config, run: RunFolder, logger: Any
) -> Findings | None:
    """Resume if the folder has a checkpoint. Processes other than the first return None."""
    history = callbacks.History()
    best = callbacks.KeepBest(run, config)
    resume = run.last_checkpoint if run.last_checkpoint.exists() else None
    if resume and run.best_checkpoint.exists():
        checkpoints.read(run.best_checkpoint)  # if it is damaged, say so before training on
    together = callbacks.ResumeTogether(run, resume is not None)
    with _quiet(), _portable_lstm(task, config):
        trainer = _make_trainer(task, config, run, logger, [together, history, best])
        with _exit_on_sigterm(trainer):
            trainer.fit(task, datamodule=data, ckpt_path=resume, weights_only=True)
            if best.judged_step != trainer.global_step:  # the last steps came after any validation
                trainer.validate(task, datamodule=data, verbose=False)
        _restore_best(task, trainer, run)
        metrics: dict[str, float] = {}
        stages = [trainer.validate, trainer.test] if config["test"] else [trainer.validate]
        for stage in stages:
            with _exit_on_sigterm(trainer):
                for results in stage(task, datamodule=data, verbose=False):
                    metrics |= results
    if is_distributed():
        torch.distributed.destroy_process_group()  # from here on, loaders serve whole splits
    if not trainer.is_global_zero:
        return None
    findings = Findings()
    if config["test"] and hasattr(task, "findings"):
        if task.dtype in (torch.float16, torch.bfloat16):
            task.float()  # outside the trainer nothing casts the batches, and NumPy has no bfloat16
        with torch.no_grad():
            findings = task.to(trainer.strategy.root_device).eval().findings(data)  # type: ignore[operator]
    findings.metrics = metrics | {"seconds": history.seconds} | findings.metrics
    findings.curves = history.curves([config["objective"], config["metric"]]) | findings.curves
    return findings


def _restore_best(task: LightningModule, trainer: Trainer, run: RunFolder) -> None:
    """The first process wrote the file, and the others may not see it yet, or at all."""
    weights = None
    if trainer.is_global_zero and run.best_checkpoint.exists():
        weights = checkpoints.read(run.best_checkpoint)["state_dict"]
    weights = trainer.strategy.broadcast(weights)
    if weights is not None:
        task.load_state_dict(weights)


def evaluate(task: Any, data: Any) -> dict[str, float]:
    if not isinstance(task, LightningModule):
        raise ValueError("this checkpoint is of a study; its results are in the run's metrics.json")
    with _quiet():
        trainer = Trainer(
            accelerator="cpu", logger=False, enable_progress_bar=False, inference_mode=False
        )
        return dict(trainer.test(task, datamodule=data, verbose=False)[0])


def first_device(config: Config) -> torch.device:
    """Where the config's trainer would put a model."""
    return placement(config["trainer"]).strategy.root_device


def placement(settings: Mapping[str, Any]) -> Trainer:
    """A trainer that only tells which devices and processes these settings would use."""
    options = {key: settings[key] for key in PLACEMENT_KEYS if key in settings}
    with _quiet():
        return _build_trainer(options | {"logger": False, "enable_checkpointing": False})


def _make_trainer(
    task: LightningModule, config: Config, run: RunFolder, logger: Any, records: list[Callback]
) -> Trainer:
    options = {"profiler": _NoProfiler()} | config["trainer"]
    if options.pop("fast_dev_run"):
        options |= _QUICK
    has_half_weights = options.get("precision") in ("16-true", "bf16-true")
    if has_half_weights and getattr(task, "needs_float32_weights", False):
        mixed = options["precision"].replace("true", "mixed")
        print(f"this model keeps float32 weights, so {options['precision']} runs as {mixed}")
        options["precision"] = mixed
    own = [callbacks.SeedEachEpoch(config["seed"]), callbacks.StopOnNaN(), *records]
    own.append(callbacks.KeepLast(run, config["checkpoint_seconds"]))  # it stores those before it
    if options["enable_progress_bar"]:
        own.append(callbacks.TrainingBar())
    own += options["callbacks"]
    options |= {"callbacks": own, "logger": logger, "default_root_dir": run.path}
    options["plugins"] = [checkpoints.CheckpointIO(config), *options.get("plugins", ())]
    return _build_trainer(options)


@contextmanager
def _portable_lstm(task: LightningModule, config: Config) -> Iterator[None]:
    """Under autocast torch hands an LSTM to oneDNN, which fails on a CPU without bfloat16."""
    has_lstm = any(isinstance(module, torch.nn.LSTM) for module in task.modules())
    is_half = "16" in str(config["trainer"].get("precision"))
    was_enabled = torch.backends.mkldnn.enabled
    torch.backends.mkldnn.enabled = was_enabled and not (has_lstm and is_half)  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.backends.mkldnn.enabled = was_enabled


def _build_trainer(options: Config) -> Trainer:
    try:
        return building.build({"_target_": "lightning.Trainer", **options})
    except (MisconfigurationException, ValueError, RuntimeError, ImportError) as error:
        if errors.is_mistake(error) or errors.passed_through_users_code(error):
            raise
        message = errors.one_line(str(error)).rstrip(".")
        raise ValueError(
            f"{message}. Change the trainer's settings, or use trainer=cpu."
        ) from error


class _NoProfiler(PassThroughProfiler):
    """Lightning's default starts a generator around each of some 60 hooks in a step."""

    _nothing = nullcontext()

    def profile(self, action_name: str) -> Any:
        return self._nothing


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
