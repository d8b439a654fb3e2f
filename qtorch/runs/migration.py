"""Bring what an earlier release stored up to today's names, as it is read.

Checkpoints and run folders hold configs, which name classes and their arguments. A comparison also
holds overrides, which name configs and keys. Whoever renames one of these, or changes what a value
means, adds a row to `CHANGES`. Nothing here imports or builds what a config names.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from qtorch.runs.building import Config

FORMAT = 2  # of the checkpoints and folders that are written today


@dataclass(frozen=True)
class Target:
    """A package, module, class or function that has a new import path."""

    old: str
    new: str


@dataclass(frozen=True)
class Choice:
    """A config that has a new name, written as the override that chooses it."""

    old: str
    new: str


@dataclass(frozen=True)
class Argument:
    """An argument that has a new name or a new meaning.

    Attributes:
        owner: today's name of the qtorch class or function, without its module.
        convert: gives the value that means today what the stored one meant then.
    """

    owner: str
    old: str
    new: str
    convert: Callable[[Any], Any] = lambda value: value


Change = Target | Choice | Argument

# By format, what changed after it.
CHANGES: dict[int, list[Change]] = {
    1: [
        Target("qtorch.tasks.SpikeStudy", "qtorch.studies.boltzmann.spikes.SpikeStudy"),
        Target("qtorch.tasks.XXZStudy", "qtorch.studies.boltzmann.xxz.XXZStudy"),
        Target("qtorch.tasks.boltzmann", "qtorch.studies.boltzmann"),
        Target("qtorch.tasks.born.inference", "qtorch.studies.born.inference"),
        Target("qtorch.tasks.born.meta.TanhBasis", "qtorch.studies.born.sine_curves.TanhBasis"),
        Target("qtorch.tasks.kernels.calibration", "qtorch.studies.kernels.calibration"),
        Target("qtorch.tasks.kernels.discrete_log", "qtorch.studies.kernels.discrete_log"),
        Target("qtorch.tasks.kernels.fashion", "qtorch.studies.kernels.fashion"),
        Target("qtorch.tasks.kernels.pauli_learning", "qtorch.studies.kernels.pauli_learning"),
        Target("qtorch.tasks.kernels.single_particle", "qtorch.studies.kernels.single_particle"),
        Target("qtorch.tasks.sequence.density", "qtorch.studies.sequence.density"),
        Target("qtorch.tasks.sequence.outcomes", "qtorch.studies.sequence.outcomes"),
        Target("qtorch.tasks.shadows.cube_root", "qtorch.studies.shadows.cube_root"),
        Target("qtorch.tasks.shadows.grover", "qtorch.studies.shadows.grover"),
        Target("qtorch.tasks.shadows.least_squares", "qtorch.studies.shadows.least_squares"),
        Target("qtorch.tasks.shadows.surrogate", "qtorch.studies.shadows.surrogate"),
        Choice("model=born_inference", "model=born/inference"),
        Choice("model=born_meta", "model=born/meta"),
        Choice("model=cube_root_mlp", "model=shadows/cube_root_mlp"),
        Choice("model=cube_root_shadow", "model=shadows/cube_root"),
        Choice("model=cube_root_trees", "model=shadows/cube_root_trees"),
        Choice("model=markov_density", "model=sequence/markov_density"),
        Choice("model=outcome_baseline", "model=sequence/outcome_baseline"),
        Choice("model=pauli_learning", "model=kernels/pauli_learning"),
        Choice("model=pqk_calibration", "model=kernels/calibration"),
        Choice("model=pqk_discrete_log", "model=kernels/discrete_log"),
        Choice("model=pqk_fashion", "model=kernels/fashion"),
        Choice("model=qbm_spikes", "model=boltzmann/spikes"),
        Choice("model=qbm_xxz", "model=boltzmann/xxz"),
        Choice("model=shadow_explicit", "model=shadows/explicit"),
        Choice("model=shadow_flipped", "model=shadows/flipped"),
        Choice("model=shadow_fourier", "model=shadows/fourier"),
        Choice("model=shadow_logistic", "model=shadows/logistic"),
        Choice("model=shadow_mlp", "model=shadows/mlp"),
        Choice("model=shadow_ridge", "model=shadows/ridge"),
        Choice("model=single_particle", "model=kernels/single_particle"),
        Argument("Inference", "estimator", "gradient"),
        Argument("Hypernetwork", "estimator", "gradient"),
    ],
}


def refuse_newer(path: str | Path, version: int) -> None:
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}; upgrade qtorch to read it")


def upgrade_config(config: Config, version: int) -> Config:
    """A resolved config of that format, as it would be written today."""
    for changes in _changes_since(version):
        config = _upgrade_node(config, changes)
        if comparison := config.get("comparison"):
            _upgrade_comparison(comparison, config, changes)
    return config


def upgrade_index(index: dict[str, Any], config: Config) -> dict[str, Any]:
    """Upgrade a comparison.json in place. `config` is the comparison's, already upgraded."""
    for changes in _changes_since(index["format"]):
        for model in index["models"]:
            for key in {"overrides", "skipped"} & set(model):
                model[key] = [_upgrade_override(text, config, changes) for text in model[key]]
            for point in filter(None, [model["chosen"], *model["trials"].values()]):
                settings = [
                    _upgrade_setting(key, value, config, changes) for key, value in point.items()
                ]
                point.clear()
                point.update(settings)
    index["format"] = FORMAT
    return index


def _changes_since(version: int) -> list[list[Change]]:
    return [CHANGES[earlier] for earlier in range(max(version, 1), FORMAT)]


def _upgrade_node(node: Any, changes: list[Change]) -> Any:
    """A copy with new `_target_` paths and arguments, at every depth."""
    if isinstance(node, list | tuple):
        return [_upgrade_node(item, changes) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _upgrade_node(value, changes) for key, value in node.items()}
    if "_target_" in node:
        node["_target_"] = _upgrade_target(str(node["_target_"]), changes)
    return dict(_upgrade_argument(node, name, value, changes) for name, value in node.items())


def _upgrade_target(path: str, changes: list[Change]) -> str:
    for change in changes:
        if isinstance(change, Target) and f"{path}.".startswith(f"{change.old}."):
            return change.new + path.removeprefix(change.old)
    return path


def _upgrade_argument(node: Any, name: str, value: Any, changes: list[Change]) -> tuple[str, Any]:
    """Today's name and value of an argument to what `node` builds. None stays None."""
    target = str(node.get("_target_")) if isinstance(node, dict) else ""
    owner = target.rpartition(".")[2] if target.startswith("qtorch.") else None
    for change in changes:
        if isinstance(change, Argument) and (change.owner, change.old) == (owner, name):
            return change.new, None if value is None else change.convert(value)
    return name, value


def _upgrade_setting(
    key: str, value: Any, config: Config, changes: list[Change]
) -> tuple[str, Any]:
    """Likewise for a dotted key such as `circuit.depth`. `config` tells whose argument it is."""
    *parents, name = key.split(".")
    node: Any = config
    for parent in parents:
        node = node.get(parent.lstrip("+~")) if isinstance(node, dict) else None
    name, value = _upgrade_argument(node, name, value, changes)
    return ".".join([*parents, name]), value


def _upgrade_override(override: str, config: Config, changes: list[Change]) -> str:
    for change in changes:
        if isinstance(change, Choice) and change.old == override:
            return change.new
    key, equals, text = override.partition("=")
    if key.endswith("._target_"):
        return f"{key}={_upgrade_target(text, changes)}"
    try:
        value = json.loads(text)
    except ValueError:
        value = text
    key, new_value = _upgrade_setting(key, value, config, changes)
    return f"{key}{equals}{text if new_value == value else new_value}"


def _upgrade_comparison(comparison: Config, config: Config, changes: list[Change]) -> None:
    """Upgrade the overrides and the keys of the search spaces in place."""
    for part in filter(None, [comparison, *comparison["models"].values()]):
        for key in {"overrides", "trial_overrides"} & set(part):
            part[key] = [_upgrade_override(text, config, changes) for text in part[key]]
        if "space" in part:
            part["space"] = {
                _upgrade_setting(key, None, config, changes)[0]: values
                for key, values in part["space"].items()
            }
