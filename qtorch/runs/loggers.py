"""A run's metric logger and its train.log."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from qtorch.runs import building
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.support.files import write_atomically


@contextmanager
def metric_logger(config: Config, run: RunFolder, sweep: Path | None) -> Iterator[Any]:
    settings = config["logger"] | {"save_dir": str(run.path)}
    if settings["_target_"].endswith("WandbLogger"):
        settings |= _wandb_identity(config, run, sweep)
    logger = building.build(settings)
    logger.log_hyperparams(config)
    if isinstance(logger, WandbLogger):
        write_atomically(run.wandb_id_file, str(logger.experiment.id))
    status = 1
    try:
        yield logger
        status = 0
    finally:
        logger.finalize("failed" if status else "success")
        if isinstance(logger, WandbLogger):
            logger.experiment.finish(exit_code=status)  # or the next job would continue this run


def _wandb_identity(config: Config, run: RunFolder, sweep: Path | None) -> dict[str, Any]:
    """One wandb run per job, however often it is resumed, named after its folder in the sweep."""
    given = config["logger"]
    name = run.path.resolve().relative_to(sweep).as_posix() if sweep else None
    group = f"{config['name']}/{sweep.name}" if sweep else config["name"]
    identity = {"name": given.get("name") or name, "group": given.get("group") or group}
    if not (given.get("id") or given.get("version") or os.environ.get("WANDB_RUN_ID")):
        identity["id"] = _earlier_wandb_id(run)
    return identity


def _earlier_wandb_id(run: RunFolder) -> str | None:
    if run.wandb_id_file.exists():
        return run.wandb_id_file.read_text("utf-8").strip() or None
    # Format 1 has it only in the name of wandb's folder, [offline-]run-TIME-ID.
    attempts = sorted(path.name.partition("run-")[2] for path in run.path.glob("wandb/*run-*-*"))
    return attempts[-1].partition("-")[2] if attempts else None


@contextmanager
def text_log(folder: Path) -> Iterator[None]:
    """Copy Python's logging to train.log."""
    handler = logging.FileHandler(folder / "train.log", encoding="utf-8", delay=True)
    handler.setFormatter(logging.Formatter("[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"))
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
        handler.close()
