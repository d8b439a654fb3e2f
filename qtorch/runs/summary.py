"""Read a comparison's folder and work out what it shows."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from qtorch.runs import fingerprints, plateau, search, verdicts
from qtorch.runs.folders import RunFolder
from qtorch.tasks.statistics import Estimate, direction, estimate, tolerance

Row = dict[str, Any]
REFERENCE_MARKS = {None: "", "trivial": " (trivial)", "best": " (best possible)"}


class Model:
    """One entry of `comparison.json`, with the results found on disk."""

    def __init__(self, root: Path, entry: dict[str, Any], comparison: dict[str, Any]) -> None:
        self.comparison = comparison
        self.name = entry["name"]
        self.family = entry["family"]
        self.baseline = entry["baseline"]
        self.reference = (comparison["models"].get(self.name) or {}).get("reference")
        self.chosen = entry["chosen"]
        self.trials = [(RunFolder(root / name), point) for name, point in entry["trials"].items()]
        self.runs = {seed: RunFolder(root / name) for name, seed in entry["runs"].items()}
        self.finished = {seed: run for seed, run in self.runs.items() if run.finished}
        self.metrics = {seed: run.metrics() for seed, run in self.finished.items()}

    def estimate(self, metric: str) -> Estimate | None:
        values = [metrics[metric] for metrics in self.metrics.values() if metric in metrics]
        return estimate(values) if values else None

    @cached_property
    def edges(self) -> dict[str, str]:
        """The settings whose chosen value is the "lowest" or "highest" that was tried."""
        tried = [point for _, point in self.trials]
        return search.edges(self.chosen or {}, tried, search.space_of(self.comparison, self.name))

    @cached_property
    def is_improving(self) -> bool:
        runs = list(self.finished.values())
        if self.reference or not runs:
            return False
        return plateau.is_improving(runs, self.comparison.get("tolerance"))

    def doubts(self) -> list[str]:
        """Reasons to think that the model could do better."""
        found = ["was still improving"] if self.is_improving else []
        if self.edges:
            found.append(f"has its best {' and '.join(self.edges)} at the edge of the range tried")
        return found

    def is_chosen(self, point: dict[str, Any]) -> bool:
        """The choice may also set the length of the training, which no trial does."""
        return self.chosen is not None and point == {key: self.chosen[key] for key in point}

    def status(self, run: RunFolder) -> str:
        if run.finished:
            return "finished"
        if run.failure:
            return f"failed: {run.failure}"
        all_failed = self.trials and all(
            trial.failure or trial.finished for trial, _ in self.trials
        )
        return (
            "failed: no tuning trial succeeded" if self.chosen is None and all_failed else "not run"
        )


class Summary:
    def __init__(self, root: Path) -> None:
        index = RunFolder(root).index()
        config = RunFolder(root).config()
        self.config = config
        self.metric = config["metric"]
        self.models = [Model(root, entry, config["comparison"]) for entry in index["models"]]
        fingerprints.refuse_mixture(run.path for m in self.models for run in m.finished.values())
        names = dict.fromkeys(
            n for m in self.models for metrics in m.metrics.values() for n in metrics
        )
        shown = config["comparison"]["columns"] or [
            name for name in names if name.startswith("test/") and name != "test/loss"
        ]
        self.columns = list(dict.fromkeys([self.metric, *shown, "parameters", "seconds"]))

    def results(self) -> list[Row]:
        return [
            {"model": model.name + REFERENCE_MARKS[model.reference]}
            | {"seeds": f"{len(model.finished)} of {len(model.runs)}"}
            | {name: model.estimate(name) or "" for name in self.columns}
            for model in self.models
        ]

    def results_by_run(self) -> list[Row]:
        return [
            {"model": model.name, "seed": seed, "status": model.status(run)}
            | {"reference": model.reference or ""}
            | model.metrics.get(seed, {})
            | {
                key: v if isinstance(v, int | float) else str(v)
                for key, v in (model.chosen or {}).items()
            }
            for model in self.models
            for seed, run in model.runs.items()
        ]

    def _pairs(self) -> Iterator[tuple[Model, Model]]:
        """The pairs that the experiment names, or else each model with each baseline."""
        by_name = {model.name: model for model in self.models}
        if named := self.config["comparison"]["pairs"]:
            yield from ((by_name[a], by_name[b]) for a, b in named if {a, b} <= set(by_name))
            return
        contenders = [model for model in self.models if not model.reference]
        rivals = [model for model in self.models if model.baseline] or contenders[1:]
        yield from ((a, b) for a in contenders if a not in rivals for b in rivals)

    def differences(self) -> list[Row]:
        matches = [self._match(ours, rival) for ours, rival in self._pairs()]
        return verdicts.judge(matches, direction(self.metric, self.config))

    def _match(self, ours: Model, rival: Model) -> verdicts.Match:
        scores = {
            seed: (metrics[self.metric], rival.metrics[seed][self.metric])
            for seed, metrics in ours.metrics.items()
            if self.metric in metrics and self.metric in rival.metrics.get(seed, {})
        }
        matters = self.config["comparison"].get("tolerance")
        if matters is None:
            level = np.mean([theirs for _, theirs in scores.values()] or 0.0)
            matters = tolerance(self.metric, float(level))
        return verdicts.Match(
            verdicts.Side(ours.name, ours.doubts()),
            verdicts.Side(rival.name, rival.doubts()),
            [own - theirs for own, theirs in scores.values()],
            self._by_sample(ours, rival, list(scores)) if len(scores) > 1 else None,
            matters,
        )

    def _by_sample(self, ours: Model, rival: Model, seeds: list[int]) -> np.ndarray | None:
        """Per-sample differences, averaged over seeds; for an RMSE, linearised squared errors."""
        is_root = self.metric.endswith("/rmse")
        name = self.metric.replace("/rmse", "/mse")
        scores: list[Any] = [m.runs[seed].scores(name) for m in (ours, rival) for seed in seeds]
        if any(s is None for s in scores) or len({s.shape for s in scores}) > 1:
            return None
        first, second = np.array(scores, dtype=float).reshape(2, len(seeds), -1).mean(1)
        scale = first.mean() ** 0.5 + second.mean() ** 0.5 if is_root else 1.0
        return (first - second) / (scale or 1.0)

    def trials(self) -> list[Row]:
        objective = self.config["objective"]
        return [
            {
                "model": model.name,
                "settings": ", ".join(f"{key}={value}" for key, value in point.items()),
                objective: run.metrics()[objective] if run.finished else model.status(run),
                "chosen": "yes" if model.is_chosen(point) else "",
            }
            for model in self.models
            for run, point in model.trials
        ]

    def warnings(self) -> list[str]:
        comparison = self.config["comparison"]
        found = [
            f"comparison.pairs names {name!r}, which is none of comparison.models."
            for name in sorted({name for pair in comparison["pairs"] for name in pair})
            if name not in comparison["models"]
        ]
        for model in self.models:
            if model.is_improving:
                found.append(f"{model.name} was still improving; longer training may do better.")
            found += [
                f"{model.name}: the best {key}, {model.chosen[key]}, is the {side} tried; "
                "a wider range may do better."
                for key, side in model.edges.items()
            ]
            found += [
                f"{model.name}, {trial.path.name} of the tuning: {model.status(trial)}"
                for trial, _ in model.trials
                if trial.failure
            ]
            found += [
                f"{model.name}, seed {seed}: {model.status(run)}"
                for seed, run in model.runs.items()
                if not run.finished
            ]
        return found

    def trend(self, x: str, y: str) -> dict[str, list[tuple[float, Estimate]]]:
        families = defaultdict(list)
        for model in self.models:
            place = model.estimate(x)
            value = model.estimate(y)
            if place and value:
                families[model.family].append((place.mean, value))
        return families
