"""Read a grid's folder as one table, in which swept seeds are averaged, and as heat maps."""

from collections import defaultdict
from itertools import product
from math import isfinite, nan
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from matplotlib.figure import Figure
from omegaconf import OmegaConf

from qtorch.runs import fingerprints, folders, provenance
from qtorch.runs.arguments import key_of
from qtorch.runs.folders import RunFolder
from qtorch.runs.page import Row
from qtorch.tasks.pictures import LITERAL, draw_matrix, label, name_axes
from qtorch.tasks.statistics import Estimate, direction, estimate

GRID_INDEX = "grid.json"
Point = tuple[str, ...]  # the values of the swept keys, the seed aside


def is_grid(root: Path) -> bool:
    return (root / "multirun.yaml").exists()


class Job:
    """One entry of `grid.json`, with the results found on disk."""

    def __init__(self, root: Path, entry: dict[str, Any]) -> None:
        self.name = entry["folder"]
        self.run = RunFolder(root / self.name)
        self.settings = {key_of(one): _value(one) for one in entry["overrides"]}
        self.finished = self.run.finished and not entry.get("is_foreign")
        self.metrics = self.run.metrics() if self.finished else {}
        self.failure = None if self.finished else entry.get("failure") or self.run.failure

    @property
    def status(self) -> str:
        if self.finished:
            return "finished"
        return f"failed: {self.failure}" if self.failure else "not run"


def _value(override: str) -> str:
    """As it was typed, without the quotes around text."""
    text = override.partition("=")[2]
    if text.startswith(("'", '"')):
        return str(OverridesParser.create().parse_overrides([override])[0].value())
    return text


class Grid:
    def __init__(self, root: Path) -> None:
        if (root / GRID_INDEX).exists():
            entries = folders.read_versioned(root / GRID_INDEX)["jobs"]
            self.origin = RunFolder(root).provenance()
        else:  # an earlier release left only Hydra's own record
            hydra = OmegaConf.load(root / "multirun.yaml").hydra
            entries = _entries_from(hydra)
            self.origin = provenance.of_sweep(hydra)
        self.jobs = [Job(root, entry) for entry in entries]
        self.runs = [job.run for job in self.jobs if job.finished]
        fingerprints.refuse_mixture(run.path for run in self.runs)
        self.configs = [run.config() for run in self.runs]
        self.swept = [key for key in self.jobs[0].settings if len(self._values(key)) > 1]
        self.keys = [key for key in self.swept if key != "seed"]
        self.cells: dict[Point, list[Job]] = defaultdict(list)
        for job in self.jobs:
            self.cells[tuple(job.settings[key] for key in self.keys)].append(job)
        names = dict.fromkeys(name for job in self.jobs for name in job.metrics)
        deciding = [config[key] for key in ("objective", "metric") for config in self.configs]
        self.deciding = [name for name in dict.fromkeys(deciding) if name in names]
        others = [name for name in names if name.startswith("test/") and name != "test/loss"]
        self.columns = list(dict.fromkeys([*self.deciding, *others, "parameters", "seconds"]))

    def _values(self, key: str) -> list[str]:
        return list(dict.fromkeys(job.settings[key] for job in self.jobs))

    def estimate(self, point: Point, metric: str) -> Estimate | None:
        values = [job.metrics[metric] for job in self.cells.get(point, ()) if metric in job.metrics]
        return estimate(values) if values else None

    def results(self) -> list[Row]:
        rows = []
        for point, jobs in self.cells.items():
            row: Row = dict(zip(self.keys, point, strict=True))
            if "seed" in self.swept:
                row["seeds"] = f"{sum(job.finished for job in jobs)} of {len(jobs)}"
            elif len(self.runs) < len(self.jobs):
                row["status"] = jobs[0].status.partition(":")[0]
            rows.append(row | {name: self.estimate(point, name) or "" for name in self.columns})
        return rows

    def results_by_run(self) -> list[Row]:
        return [
            {"job": job.name}
            | {key: _as_number(job.settings[key]) for key in self.swept}
            | {"status": job.status}
            | job.metrics
            for job in self.jobs
        ]

    def warnings(self) -> list[str]:
        return [
            f"Job {job.name} ({self.describe(job.settings, self.swept)}): {job.status}"
            for job in self.jobs
            if not job.finished
        ]

    @staticmethod
    def describe(settings: dict[str, str], keys: list[str]) -> str:
        return ", ".join(f"{key}={settings[key]}" for key in keys)

    def better(self, metric: str) -> str | None:
        """Whether more ("max") or less ("min") is better, or None if the configs do not say."""
        try:
            return direction(metric, self.configs[0])
        except ValueError:
            return None

    def best(self) -> Point | None:
        """By the validation objective, if the jobs share one."""
        objectives = {config["objective"] for config in self.configs}
        if len(objectives) != 1 or not (better := self.better(objective := objectives.pop())):
            return None
        estimates = {point: self.estimate(point, objective) for point in self.cells}
        means = {point: e.mean for point, e in estimates.items() if e and isfinite(e.mean)}
        return (max if better == "max" else min)(means, key=means.__getitem__, default=None)

    def heat_map(self, metric: str) -> Figure:
        """The first half of the keys runs down, and the rest across. Darker cells are better."""
        split = len(self.keys) // 2 if len(self.keys) < 3 else (len(self.keys) + 1) // 2
        down, across = self.keys[:split], self.keys[split:]
        rows, columns = (list(product(*map(self._values, keys))) for keys in (down, across))
        found = [[self.estimate(row + column, metric) for column in columns] for row in rows]
        values = np.array([[cell.mean if cell else nan for cell in row] for row in found])
        texts = [[self._cell_text(row + column, metric) for column in columns] for row in rows]
        axes, image = draw_matrix(
            values,
            texts,
            [", ".join(row) for row in rows],
            [", ".join(column) for column in columns],
            (0.9, max(0.45, 1.2 / len(rows))),
            cmap="Blues_r" if self.better(metric) == "min" else "Blues",
        )
        name_axes(axes, ", ".join(across), ", ".join(down))
        for keys, count, rule in (
            (down, len(rows), axes.axhline),
            (across, len(columns), axes.axvline),
        ):
            if len(keys) > 1:  # part the values of the outermost key
                size = count // len(self._values(keys[0]))
                for start in range(size, count, size):
                    rule(start - 0.5, color="black", linewidth=0.8)
        axes.figure.colorbar(image).set_label(label(metric), **LITERAL)
        return axes.figure  # type: ignore[return-value]

    def _cell_text(self, point: Point, metric: str) -> str:
        jobs = self.cells.get(point, [])
        if found := self.estimate(point, metric):
            return str(found).replace(" ±", "\n±") + "*" * any(not job.finished for job in jobs)
        return "failed" if any(job.failure for job in jobs) else ""


def _entries_from(hydra: Any) -> list[dict[str, Any]]:
    """The jobs in the order in which Hydra's sweeper numbers them."""
    stored: Any = OmegaConf.to_container(hydra)
    params = [f"{key}={value}" for key, value in (stored["sweeper"].get("params") or {}).items()]
    choices = {}
    for override in OverridesParser.create().parse_overrides(params + stored["overrides"]["task"]):
        key = override.get_key_element()
        is_swept = override.is_sweep_override()
        values = (
            override.sweep_string_iterator() if is_swept else [override.get_value_element_as_str()]
        )
        choices[key] = [f"{key}={value}" for value in values]
    jobs = product(*choices.values())
    return [{"folder": str(number), "overrides": job} for number, job in enumerate(jobs)]


def _as_number(text: str) -> Any:
    """So that a spreadsheet can sort and plot it."""
    try:
        number = float(text)
    except ValueError:
        return text
    return int(text) if text.isdecimal() else number
