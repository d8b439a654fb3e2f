"""One run: build the data and the model from a config, train or study, and store the results."""

import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from lightning import LightningModule
from lightning.pytorch.loggers import WandbLogger
from omegaconf import DictConfig, OmegaConf

from qtorch.baselines.feedforward import count_parameters
from qtorch.runs import (
    building,
    checkpoints,
    circuit_records,
    claims,
    curves,
    errors,
    fingerprints,
    fitting,
    folders,
    loggers,
    processes,
    provenance,
    reads,
    report,
    settings,
)
from qtorch.runs.building import Config
from qtorch.runs.fingerprints import Fingerprints
from qtorch.runs.folders import RunFolder
from qtorch.support.files import write_atomically
from qtorch.tasks.findings import Findings, Study


def run(composed: DictConfig, path: Path, sweep: Path | None = None) -> None:
    """`sweep` is the folder of the comparison or grid that the run belongs to."""
    folder = RunFolder(path)
    overrides = cast(list[str], OmegaConf.to_container(HydraConfig.get().overrides.task))
    rank = processes.join(composed, in_sweep=sweep is not None)
    inputs = Fingerprints()
    with reads.listening(inputs.on_open):
        config, data = settings.prepare(composed, sweep or path)
        config.pop("comparison")
        inputs.add_data(data, config, path)
        inputs.add_config(config, ["model", "trainer"], path)
        if sweep is not None:
            others = [sweep, *(job for job in claims.jobs_in(sweep) if job != path.resolve())]
            fingerprints.refuse_changes(others, ("files", "code", "configs"))
        # Every process checks, so that all of them stop if the first does.
        if claims.check(path, config, inputs, overrides):
            claims.check_data_of_format_1(folder, data)
        if rank > 0:
            _assist(config, data, folder)
            return
        with claims.claim(path, config, inputs, overrides):
            if folder.finished:
                print(f"{path} is already finished and stays as it is")
            else:
                if sweep is None:
                    print(folders.resume_hint(path))
                    report.announce_columns(folder, data)
                _complete(config, data, folder, sweep, inputs)
            if sweep is None:
                report.publish(path)


def _assist(config: Config, data: Any, folder: RunFolder) -> None:
    """The part of each process but the first: it trains along, and writes nothing."""
    if not folder.finished:
        task = building.build_task(config)
        if isinstance(task, LightningModule):
            logger = building.build(config["logger"] | {"save_dir": str(folder.path)})
            fitting.fit(task, data, config, folder, logger)
            with suppress(OSError):
                folder.path.rmdir()  # without hydra.run.dir, Hydra makes one for each process


def _complete(
    config: Config, data: Any, folder: RunFolder, sweep: Path | None, inputs: Fingerprints
) -> None:
    folder.failure_file.unlink(missing_ok=True)
    try:
        with loggers.text_log(folder.path), loggers.metric_logger(config, folder, sweep) as logger:
            task = building.build_task(config)
            inputs.save()
            findings = _compute(task, config, data, folder, logger)
            inputs.save()
            is_wandb = isinstance(logger, WandbLogger)
            draws = is_wandb or _shows_figures(config, folder, sweep)
            if not draws:
                findings.figures = {}
            circuits = circuit_records.record(task, data, config, folder) if draws else []
            folder.save_provenance(provenance.of_run(data, circuits, in_sweep=sweep is not None))
            folder.save(findings)
            logger.log_metrics(findings.metrics)
            if is_wandb:
                _log_figures(logger, folder)
    except Exception as error:
        summary = errors.one_line(errors.explain(error))
        write_atomically(folder.failure_file, f"{summary}\n\n{traceback.format_exc()}")
        raise


def _shows_figures(config: Config, folder: RunFolder, sweep: Path | None) -> bool:
    """Drawing outlasts a small run, and a comparison shows the figures of one seed per model."""
    if sweep is None or not (sweep / folders.INDEX).exists():
        return True
    seeds = map(RunFolder, folder.path.parent.glob("seed*"))
    return config["test"] and not any(seed.finished for seed in seeds)


def _log_figures(logger: WandbLogger, folder: RunFolder) -> None:
    drawn = curves.draw_all({"": [folder]})
    files = {title: folder.figure_file(folder.save_figure(f, title)) for title, f in drawn.items()}
    for title, file in (files | folder.figures()).items():
        logger.log_image(f"plots/{title}", [str(file)])


def _compute(task: Any, config: Config, data: Any, folder: RunFolder, logger: Any) -> Findings:
    if isinstance(task, LightningModule):
        findings = fitting.fit(task, data, config, folder, logger)
        assert findings is not None  # this is the first process
    elif isinstance(task, Study):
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
    findings.metrics.setdefault("parameters", count_parameters(task))
    return findings
