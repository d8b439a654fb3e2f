"""Record how a result came about: its command, the versions of the libraries, and its data."""

import functools
import platform
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

import qtorch
from qtorch.data.names import class_names, target_names
from qtorch.data.splits import SPLITS, Splits
from qtorch.runs.arguments import key_of

LIBRARIES = "torch lightning numba numpy sklearn torchquantum pennylane qiskit".split()
# These say where one attempt was written, or are added by Hydra itself.
_PLACE_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.mode")
_SWEEP_KEYS = ("launcher", "hydra/launcher", "hydra.launcher", "hydra/sweeper", "hydra.sweeper")


def of_run(data: Any, circuits: list[dict[str, Any]], in_sweep: bool) -> dict[str, Any]:
    """For the run that Hydra is in. A sweep's job gets the command that repeats it alone."""
    return _invocation(HydraConfig.get(), [], _SWEEP_KEYS if in_sweep else ()) | {
        "versions": versions(),
        "targets": target_names(data),
        "classes": class_names(data),
        "splits": _split_sizes(data),
        "circuits": circuits,
    }


def of_sweep(hydra: Any) -> dict[str, Any]:
    """For a comparison or a grid, from the node `hydra` of its config."""
    return _invocation(hydra, ["-m"], ())


def _invocation(hydra: Any, flags: list[str], left_out: tuple[str, ...]) -> dict[str, Any]:
    """The command names no folder for its results, since a finished one is not trained again."""
    given: Any = OmegaConf.to_container(hydra.overrides)
    prefixes = tuple(f"{key}." for key in (*_PLACE_KEYS, *left_out))
    overrides = [
        override
        for override in given["task"] + given["hydra"]
        if not f"{key_of(override)}.".startswith(prefixes)
    ]
    experiment = hydra.runtime.choices.get("experiment")
    if experiment and "experiment" not in map(key_of, overrides):  # the default depends on `data`
        overrides.insert(0, f"experiment={experiment}")
    words = [*_program(), *flags, *_config_flags(hydra), *overrides]
    return {
        "command": f"cd {shlex.quote(hydra.runtime.cwd)} && {shlex.join(words)}",
        "overrides": overrides,
    }


def _program() -> list[str]:
    return ["python", sys.argv[0]] if Path(sys.argv[0]).name == "train.py" else ["qtorch-train"]


def _config_flags(hydra: Any) -> list[str]:
    flags = [] if hydra.job.config_name == "config" else ["--config-name", hydra.job.config_name]
    own_folders = [Path(qtorch.__file__).resolve().parents[up] / "conf" for up in (0, 1)]
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            flags += ["--config-dir", source.path]
        elif source.provider == "main" and Path(source.path) not in own_folders:
            flags += ["--config-path", source.path]
    return flags


def versions() -> dict[str, str]:
    """Of Python, qtorch, and those of the main libraries that this process has loaded."""
    found = {"Python": platform.python_version(), "qtorch": qtorch.__version__ + _commit()}
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in LIBRARIES}
    return found | {name: str(version) for name, version in loaded.items() if version}


@functools.cache
def _commit() -> str:
    """In a checkout, the commit says more than the version."""
    root = Path(qtorch.__file__).resolve().parents[1]
    if (root / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "rev-parse", "--short", "HEAD"]
            done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=True)
            return f" (commit {done.stdout.strip()})"
    return ""


def _split_sizes(data: Any) -> dict[str, int]:
    """A user's own data module tells them through its loaders' data sets, if it can."""
    sizes = {}
    for name in SPLITS:
        with suppress(Exception):  # a user's module may lack a split, or its length
            is_stored = isinstance(data, Splits) and name in data.splits
            rows = (
                data.splits[name][0] if is_stored else getattr(data, f"{name}_dataloader")().dataset
            )
            sizes[name] = len(rows)
    return sizes
