"""One run: build the data and the model from a config, train or study, and store the results."""

import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning import LightningModule
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities import rank_zero_only
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from qtorch.baselines.feedforward import count_parameters
from qtorch.files import write_atomically
from qtorch.runs import building, checkpoints, errors, fitting, folders, report
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.tasks.findings import Findings, Study


def prepare(config: DictConfig) -> tuple[Config, Any]:
    """Load the data, and return it with the config resolved against its facts."""
    config = config.copy()
    with read_write(config), open_dict(config):
        config.pop("hydra", None)
        if "path" in config.data and config.data.path is not None:
            config.data.path = str(Path(config.data.path).expanduser().resolve())
        data = building.build_data(_resolved(config.data))
        if data is not None:
            data.prepare_data()
            data.setup("fit")
        config.facts = data.facts() if data is not None and hasattr(data, "facts") else {}
    return _resolved(config), data


def _resolved(node: DictConfig) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


def run(hydra_config: DictConfig, path: Path, sweep: Path | None = None) -> None:
    folder = RunFolder(path)
    config, data = prepare(hydra_config)
    config.pop("comparison")
    if rank_zero_only.rank:  # type: ignore[attr-defined]
        if not folder.finished:
            _compute(
                config, data, folder, building.build(config["logger"] | {"save_dir": str(path)})
            )
        return
    with folders.claim(path, config):
        if folder.finished:
            print(f"{path} is already finished and stays as it is")
        else:
            if sweep is None:
                print(folders.resume_hint(path))
            _complete(config, data, folder, sweep)
        if sweep is None:
            report.publish(path)


def _complete(config: Config, data: Any, folder: RunFolder, sweep: Path | None) -> None:
    folder.failure_file.unlink(missing_ok=True)
    try:
        with _logger(config, folder.path, sweep) as logger:
            findings = _compute(config, data, folder, logger)
            assert findings is not None
            is_wandb = isinstance(logger, WandbLogger)
            # Drawing takes a third of a small run's time, and a comparison draws the means.
            plots = folder.save(findings, draw_curves=sweep is None or is_wandb)
            logger.log_metrics(findings.metrics)
            for title, file in plots.items() if is_wandb else ():
                logger.log_image(f"plots/{title}", [str(file)])
    except Exception as error:
        write_atomically(
            folder.failure_file, f"{errors.explain(error)}\n\n{traceback.format_exc()}"
        )
        raise


def _compute(config: Config, data: Any, folder: RunFolder, logger: Any) -> Findings | None:
    task = building.build_task(config)
    if isinstance(task, LightningModule):
        findings = fitting.fit(task, data, config, folder, logger)
    elif isinstance(task, Study):
        if rank_zero_only.rank:  # type: ignore[attr-defined]
            return None
        task.to(fitting.first_device(config))
        started = time.perf_counter()
        findings = task.run(
            data, test=config["test"], quick=bool(config["trainer"]["fast_dev_run"])
        )
        findings.metrics.setdefault("seconds", time.perf_counter() - started)
        if weights := task.state_dict():
            stored = {type(data).__qualname__: data.state_dict()} if data is not None else {}
            checkpoints.save(folder.last_checkpoint, {"state_dict": weights, **stored}, config)
    else:
        raise ValueError(f"model must be a LightningModule or a Study, got {type(task).__name__}")
    if findings is not None:
        findings.metrics.setdefault("parameters", count_parameters(task))
    return findings


@contextmanager
def _logger(config: Config, path: Path, sweep: Path | None) -> Iterator[Any]:
    """For wandb: one run per job, named after its folder and grouped by its sweep."""
    options: dict[str, Any] = {"save_dir": str(path)}
    if config["logger"]["_target_"].endswith("WandbLogger"):
        name = path.resolve().relative_to(sweep.resolve()).as_posix() if sweep else None
        group = f"{config['name']}/{sweep.name}" if sweep else config["name"]
        options |= {
            "name": config["logger"]["name"] or name,
            "group": config["logger"]["group"] or group,
        }
    logger = building.build(config["logger"] | options)
    logger.log_hyperparams(config)
    status = 1
    try:
        yield logger
        status = 0
    finally:
        logger.finalize("failed" if status else "success")
        if isinstance(logger, WandbLogger):
            logger.experiment.finish(exit_code=status)  # or the next job would continue this run
