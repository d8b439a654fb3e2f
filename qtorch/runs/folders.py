"""What a run stores in its folder. `metrics.json` is written last and marks it as finished."""

import io
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib.figure import Figure

from qtorch.runs import arguments, figure_files, migration
from qtorch.runs.building import Config
from qtorch.runs.migration import FORMAT
from qtorch.support.files import write_atomically
from qtorch.tasks.findings import Findings

INDEX = "comparison.json"
_FORMAT_KEY = "qtorch_format"  # in config.yaml, since format 2


def write_json(path: Path, content: Any) -> None:
    """NumPy and torch values are written as plain numbers and lists."""
    write_atomically(path, json.dumps(content, indent=1, default=lambda v: v.tolist()) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged ({error}); restore it from a copy") from error


def read_versioned(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = read_json(path)
    migration.refuse_newer(path, content["format"])
    return content


def resume_hint(folder: Path) -> str:
    override = arguments.for_shell("hydra.run.dir", str(folder))
    return f"If interrupted, resume by repeating the command with {override}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_checkpoint = path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = path / "checkpoints" / "best.ckpt"
        self.failure_file = path / "failure.txt"
        self.wandb_id_file = path / "wandb-id.txt"

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    @property
    def has_results(self) -> bool:
        """Whether the run has finished, or has a checkpoint to resume from."""
        return self.finished or self.last_checkpoint.exists() or self.best_checkpoint.exists()

    @property
    def failure(self) -> str | None:
        """The first line of the error, if the run's last attempt failed."""
        if self.finished or not self.failure_file.exists():
            return None
        return self.failure_file.read_text("utf-8").partition("\n")[0]

    def save(self, findings: Findings) -> None:
        """Figures are stored as files, and curves as numbers that the report draws."""
        curves = {title: asdict(curve) for title, curve in findings.curves.items()}
        files = {
            title: self.save_figure(figure, f"{number}-{title}")
            for number, (title, figure) in enumerate(findings.figures.items(), start=1)
        }
        np.savez_compressed(scores := io.BytesIO(), **findings.scores)  # type: ignore[arg-type]
        write_atomically(self.path / "scores.npz", scores.getvalue())
        stored = {
            "format": FORMAT,
            "notes": findings.notes,
            "tables": findings.tables,
            "curves": curves,
            "figures": files,
        }
        write_json(self.path / "findings.json", stored)
        write_json(self.path / "metrics.json", {k: float(v) for k, v in findings.metrics.items()})

    def save_figure(self, figure: Figure, title: str) -> str:
        """Returns the name under which `figure_file` finds its PNG file."""
        file = figure_files.save(figure, self.path / "plots" / figure_files.file_name(title))
        return file.relative_to(self.path).as_posix()

    def figure_file(self, name: str) -> Path:
        return self.path / "plots" / Path(name).name

    def figures(self) -> dict[str, Path]:
        """The PNG files of the figures that the run kept, by title."""
        return {title: self.figure_file(name) for title, name in self.findings()["figures"].items()}

    def config(self) -> Config:
        """The settings of the run or comparison, in today's names."""
        path = self.path / "config.yaml"
        config = dict(yaml.safe_load(path.read_text("utf-8")))
        version = config.pop(_FORMAT_KEY, 1)
        migration.refuse_newer(path, version)
        return migration.upgrade_config(config, version)

    def save_config(self, config: Config) -> None:
        text = yaml.safe_dump(config | {_FORMAT_KEY: FORMAT}, sort_keys=False, allow_unicode=True)
        write_atomically(self.path / "config.yaml", text)

    def index(self) -> dict[str, Any]:
        """A comparison's list of its models and their runs, in today's names."""
        return migration.upgrade_index(read_versioned(self.path / INDEX), self.config())

    def metrics(self) -> dict[str, float]:
        return dict(read_json(self.path / "metrics.json"))

    def save_column_notes(self, notes: list[dict[str, str]]) -> None:
        write_json(self.path / "columns.json", notes)

    def column_notes(self) -> list[dict[str, str]]:
        """What was done with each column, if the data is a table."""
        path = self.path / "columns.json"
        return list(read_json(path)) if path.exists() else []

    def save_provenance(self, record: dict[str, Any]) -> None:
        write_json(self.path / "provenance.json", {"format": FORMAT} | record)

    def provenance(self) -> dict[str, Any]:
        """How the results came about. Folders of earlier releases do not say."""
        path = self.path / "provenance.json"
        return read_versioned(path) if path.exists() else {}

    def findings(self) -> dict[str, Any]:
        return read_versioned(self.path / "findings.json")

    def scores(self, metric: str) -> np.ndarray | None:
        with np.load(self.path / "scores.npz") as archive:
            return archive.get(metric)
