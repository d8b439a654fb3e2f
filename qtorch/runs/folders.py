"""What a run stores in its folder. `metrics.json` is written last and marks it as finished."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from qtorch.files import write_atomically
from qtorch.runs import plots
from qtorch.runs.building import Config
from qtorch.tasks.findings import Findings

FORMAT = 1


def write_json(path: Path, content: Any) -> None:
    """NumPy and torch values are written as plain numbers and lists."""
    write_atomically(path, json.dumps(content, indent=1, default=lambda v: v.tolist()) + "\n")


def read_versioned(path: Path) -> dict[str, Any]:
    content: dict[str, Any] = json.loads(path.read_text("utf-8"))
    if content["format"] > FORMAT:
        raise ValueError(f"{path} has format {content['format']}; upgrade qtorch to read it")
    return content


def resume_hint(folder: Path) -> str:
    return f"If interrupted, resume by repeating the command with hydra.run.dir={folder}"


@contextmanager
def claim(folder: Path, config: Config) -> Iterator[None]:
    """Hold the folder for one process, and only if it is new or was made by the same config."""
    folder.mkdir(parents=True, exist_ok=True)
    lock, path = FileLock(folder / ".lock"), folder / "config.yaml"
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(f"another run is using {folder}; choose another hydra.run.dir") from None
    try:
        if not path.exists():
            if any(
                (folder / name).exists() for name in ("metrics.json", "checkpoints", "report.html")
            ):
                raise ValueError(f"{folder} holds other results; choose another hydra.run.dir")
            write_atomically(path, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        elif changed := _differences(yaml.safe_load(path.read_text("utf-8")), config):
            raise ValueError(
                f"{folder} holds a run with another {changed[0]}; repeat its settings to resume "
                "it, or choose another hydra.run.dir"
            )
        yield
    finally:
        lock.release()


def _differences(old: Any, new: Any, key: str = "") -> list[str]:
    """Settings that differ and can change a result."""
    if key in ("logger", "checkpoint_seconds", "trainer.enable_progress_bar"):
        return []
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return [] if old == new else [key]
    names = dict.fromkeys([*old, *new])
    return [
        found
        for name in names
        for found in _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    ]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last_checkpoint = path / "checkpoints" / "last.ckpt"
        self.best_checkpoint = path / "checkpoints" / "best.ckpt"
        self.failure_file = path / "failure.txt"

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").exists()

    @property
    def failure(self) -> str | None:
        """The first line of the error, if the run's last attempt failed."""
        if self.finished or not self.failure_file.exists():
            return None
        return self.failure_file.read_text("utf-8").partition("\n")[0]

    def save(self, findings: Findings, draw_curves: bool) -> dict[str, Path]:
        """Returns the plots' files by title. Curves are stored as numbers, drawn or not."""
        curves = {title: asdict(curve) for title, curve in findings.curves.items()}
        drawn = {t: plots.draw_curves({"": [curve]}) for t, curve in curves.items() if draw_curves}
        files = {}
        for number, (title, figure) in enumerate((drawn | findings.figures).items(), start=1):
            slug = "".join(c if c.isalnum() else "-" for c in title.lower())[:60]
            files[title] = Path("plots", f"{number}-{slug}.png")
            write_atomically(self.path / files[title], plots.to_png(figure))
        np.savez_compressed(scores := io.BytesIO(), **findings.scores)  # type: ignore[arg-type]
        write_atomically(self.path / "scores.npz", scores.getvalue())
        stored = {
            "format": FORMAT,
            "notes": findings.notes,
            "tables": findings.tables,
            "curves": curves,
            "figures": {title: files[title].as_posix() for title in findings.figures},
        }
        write_json(self.path / "findings.json", stored)
        write_json(self.path / "metrics.json", {k: float(v) for k, v in findings.metrics.items()})
        return {title: self.path / file for title, file in files.items()}

    def config(self) -> Config:
        return dict(yaml.safe_load((self.path / "config.yaml").read_text("utf-8")))

    def metrics(self) -> dict[str, float]:
        return dict(json.loads((self.path / "metrics.json").read_text("utf-8")))

    def findings(self) -> dict[str, Any]:
        return read_versioned(self.path / "findings.json")

    def scores(self, metric: str) -> np.ndarray | None:
        with np.load(self.path / "scores.npz") as archive:
            return archive.get(metric)
