"""Whether a model was still improving when its training ended.

Its *progress* is what the second half of the training gained on validation data. A falling learning
rate flattens the end of any curve, so a shorter stretch would show a plateau where there is none.
"""

from collections.abc import Sequence
from math import inf, isfinite
from typing import Any

import numpy as np

from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.tasks.statistics import direction, tolerance


def is_improving(runs: Sequence[RunFolder], matters: float | None) -> bool:
    """Whether the runs' mean progress exceeds `matters`, in the unit of the config's `metric`."""
    gains, limits = np.array([_progress(run, matters) for run in runs]).T
    return bool(gains.mean() > limits.mean())


def _progress(run: RunFolder, matters: float | None) -> tuple[float, float]:
    """The gain and the least one that matters: in the `metric` if validated, else the objective."""
    config = run.config()
    metrics = run.metrics()
    curves = run.findings()["curves"]
    name = config["metric"]
    is_validated = f"val/{_bare(name)}" in metrics
    if not is_validated or ("progress" in metrics and _bare(name) != _bare(config["objective"])):
        name, matters = config["objective"], None
    if matters is None:
        matters = tolerance(name, metrics.get(f"val/{_bare(name)}", 0.0))
    if "progress" in metrics:  # a study that iterates reports its own
        return metrics["progress"], matters
    objective = _lines(curves, config["objective"], config)
    if not objective or _stopped_early(config, len(next(iter(objective.values())))):
        return 0.0, matters
    return _gain(objective, _lines(curves, name, config)), matters


def _gain(objective: dict[str, np.ndarray], metric: dict[str, np.ndarray]) -> float:
    """The metric at the best epoch, less that at the best epoch of the first half.

    Training scores stand in if the first half had no validation. One epoch shows no plateau.
    """
    for stage in ("val", "train"):
        if stage in objective and stage in metric:
            scores = objective[stage]
            first_half = scores[: len(scores) // 2]
            if np.isfinite(first_half).any():
                gain = metric[stage][np.nanargmax(scores)] - metric[stage][np.nanargmax(first_half)]
                return float(gain) if isfinite(gain) else inf
    return inf


def _lines(curves: dict[str, Any], name: str, config: Config) -> dict[str, np.ndarray]:
    """A metric by stage and epoch, with the sign that makes more better."""
    lines = curves.get(f"Learning curve: {_bare(name)}", {}).get("lines", {})
    sign = 1 if lines and direction(name, config) == "max" else -1
    return {stage: sign * np.array(line, dtype=float) for stage, line in lines.items()}


def _stopped_early(config: Config, n_epochs: int) -> bool:
    """Whether the model ended its own training, by early stopping or as a fit in one go."""
    trainer = config["trainer"]
    is_cut = trainer["fast_dev_run"] or trainer.get("max_time") or trainer.get("max_steps", -1) > 0
    return not is_cut and n_epochs != trainer["max_epochs"]


def _bare(name: str) -> str:
    return name.rpartition("/")[2]
