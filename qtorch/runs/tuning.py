"""Choose each model's settings and length of training, on validation data alone."""

import json
import zlib
from math import isfinite, nan
from pathlib import Path
from typing import Any

from qtorch.runs import plateau, search
from qtorch.runs.arguments import key_of
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.runs.launchers import Launcher
from qtorch.runs.model_jobs import Jobs, Model, folder_of, launch, shortening, tuning_jobs
from qtorch.tasks.statistics import direction, tolerance

Trials = dict[str, search.Point]  # by folder


class Tuner:
    """Runs the planned trials, extends ranges whose edge wins, and trains to a plateau.

    Each decision follows from finished runs, so a resumed comparison retraces it at no cost.
    """

    def __init__(
        self, config: Config, arguments: list[str], root: Path, launcher: Launcher
    ) -> None:
        self.config = config
        self.comparison = config["comparison"]
        self.arguments = arguments
        self.root = root
        self.launcher = launcher

    def choose(self, models: list[Model]) -> None:
        """Fill in `chosen`. A choice, once made, stands: the final runs depend on it."""
        models = [model for model in models if model["chosen"] is None]
        self._run([(model, model["trials"]) for model in models], short=True)
        for model in models:
            if best := self._best(model["trials"]):
                model["chosen"] = model["trials"][best]
        models = [model for model in models if model["chosen"] is not None]
        if self.config["trainer"]["fast_dev_run"]:
            return
        for _ in range(self.comparison["extensions"]):
            self._extend(models)
        self._lengthen(models)

    def _extend(self, models: list[Model]) -> None:
        """Try one step beyond each winning edge, and move there if it gains enough to matter."""
        further = []
        for model in models:
            space = search.space_of(self.comparison, model["name"])
            points = search.beyond(model["chosen"], list(model["trials"].values()), space)
            further.append((model, {_folder(model, "beyond", point): point for point in points}))
        self._run(further, short=True)
        for model, trials in further:
            gaining = {name: point for name, point in trials.items() if self._gains(model, name)}
            if len(gaining) > 1:  # then all those steps together may gain more
                start = model["chosen"]
                moved = {k: v for one in gaining.values() for k, v in one.items() if v != start[k]}
                gaining[_folder(model, "beyond", start | moved)] = start | moved
                self._run([(model, gaining)], short=True)
            model["trials"] |= trials | gaining
            if best := self._best(gaining):
                model["chosen"] = gaining[best]

    def _gains(self, model: Model, trial: str) -> bool:
        """Whether the trial beats the choice by enough to matter.

        A loss that is an NLL counts in nats. By relative gains, a small validation split would lead
        it down to zero, at settings that overfit.
        """
        chosen = _chosen_trial(model)
        metrics = RunFolder(self.root / chosen).metrics()
        name = self.config["objective"]
        if metrics.get("val/nll") == metrics[name]:
            name = "val/nll"
        return self._score(trial) - self._score(chosen) > tolerance(name, metrics[name])

    def _lengthen(self, models: list[Model]) -> None:
        """Double the training of each model that is still improving, as the budget allows."""
        key = self.comparison["length"]
        if key in map(key_of, self.arguments):
            return
        for _ in range(self.comparison["doublings"]):
            improving = []
            for model, probe in zip(models, self._full_runs(models), strict=True):
                length = _length(probe, key) if probe.finished else 0
                if length and plateau.is_improving([probe], self.comparison["tolerance"]):
                    model["chosen"] = model["chosen"] | {key: 2 * length}
                    improving.append(model)
            models = improving

    def _full_runs(self, models: list[Model]) -> list[RunFolder]:
        """For each model, a run of its choice at full length that leaves the test split alone."""
        are_trials_full = not shortening(self.config, self.arguments)
        names = [
            _chosen_trial(model)
            if are_trials_full and model["chosen"] in model["trials"].values()
            else _folder(model, "plateau", model["chosen"])
            for model in models
        ]
        probes = [(m, {name: m["chosen"]}) for m, name in zip(models, names, strict=True)]
        self._run(probes, short=False)
        return [RunFolder(self.root / name) for name in names]

    def _run(self, trials: list[tuple[Model, Trials]], short: bool) -> None:
        jobs: Jobs = {}
        for model, points in trials:
            jobs |= tuning_jobs(model, points, self.config, self.arguments, short)
        launch(jobs, self.root, self.launcher)

    def _best(self, trials: Trials) -> str | None:
        usable = [name for name in trials if isfinite(self._score(name))]
        return max(usable, key=self._score, default=None)

    def _score(self, name: str) -> float:
        """A trial's objective, with the sign that makes more better. NaN if it failed."""
        run = RunFolder(self.root / name)
        objective = self.config["objective"]
        value = run.metrics()[objective] if run.finished else nan
        return value if direction(objective, self.config) == "max" else -value


def _chosen_trial(model: Model) -> str:
    return str(next(name for name, point in model["trials"].items() if point == model["chosen"]))


def _folder(model: Model, kind: str, point: search.Point) -> str:
    """Named after the settings, so that a finished run never stands in for other ones."""
    digest = zlib.crc32(json.dumps(point, sort_keys=True).encode())
    return f"{folder_of(model)}/{kind}-{digest:08x}"


def _length(run: RunFolder, key: str) -> int:
    """How long the run trained, or 0 if `key` has no say in that, as the trainer has in a study."""
    if key.startswith("trainer.") and "progress" in run.metrics():
        return 0
    value: Any = run.config()
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return max(value, 0) if isinstance(value, int) else 0
