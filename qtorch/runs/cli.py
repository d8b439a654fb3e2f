"""The entry point of `python train.py` and `qtorch-train`. Heavy imports wait until needed."""

import sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from qtorch.runs import arguments, commands, default_experiment
from qtorch.runs.errors import errors_from_hydra, job_errors, plain_errors

_PACKAGE = Path(__file__).resolve().parents[1]
CONFIG_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def train(config: DictConfig) -> None:
    from qtorch.runs import job

    runtime = HydraConfig.get()
    folder = Path(runtime.runtime.output_dir)
    if runtime.mode == RunMode.MULTIRUN:
        with job_errors():
            job.run(config, folder, Path(runtime.sweep.dir).resolve())
        return
    with plain_errors():
        if runtime.runtime.choices["hydra/launcher"] == "submitit_slurm":
            raise ValueError(
                "launcher=slurm submits the jobs of a sweep, and this run would train here; "
                "add -m, or drop it and start the run with srun"
            )
        job.run(config, folder)


def main() -> None:
    # A user's configs name modules in their project, which an installed command would not find.
    sys.path.append(str(Path.cwd()))
    if sys.argv[1:2] and sys.argv[1] in commands.COMMANDS:
        with plain_errors():
            commands.run(sys.argv[1:])
        return
    sys.argv[1:] = map(arguments.quote_paths, sys.argv[1:])
    with errors_from_hydra(), plain_errors():
        sys.argv[1:] = default_experiment.added_to(sys.argv[1:])
        hydra.main(str(CONFIG_DIR), "config", version_base="1.3")(train)()
