"""Hydra's plain grid: one job for each combination of the listed values."""

import sys
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from qtorch.runs import claims, folders, provenance, report
from qtorch.runs.folders import RunFolder
from qtorch.runs.grid_summary import GRID_INDEX
from qtorch.runs.launchers import Launcher
from qtorch.runs.migration import FORMAT
from qtorch.support.files import write_atomically


def run(jobs: list[list[str]], launcher: Launcher) -> None:
    """`grid.json` lists each job's folder and overrides, and why it failed."""
    entries = [_plan(number, overrides, launcher) for number, overrides in enumerate(jobs)]
    index = {"format": FORMAT, "jobs": entries}
    root = Path(launcher.master.hydra.sweep.dir).resolve()
    claims.claim_grid(root)
    _mark_foreign(entries, root)
    write_atomically(root / "multirun.yaml", OmegaConf.to_yaml(launcher.master))
    RunFolder(root).save_provenance(provenance.of_sweep(launcher.master.hydra))
    folders.write_json(root / GRID_INDEX, index)
    failures = []
    for count, (number, failure) in enumerate(launcher.run(dict(enumerate(jobs))), start=1):
        status = f"failed: {failure}" if failure else "done"
        print(f"[{count}/{len(jobs)}] job {number}, {' '.join(jobs[number])}: {status}", flush=True)
        entry = entries[number]
        entry["failure"] = failure
        # Results in the folder of a job that failed are those of other settings.
        entry["is_foreign"] = bool(failure) and RunFolder(root / entry["folder"]).finished
        folders.write_json(root / GRID_INDEX, index)
        failures += [failure] if failure else []
    report.publish(root)
    if failures:
        sys.exit(
            f"error: {len(failures)} of {len(jobs)} runs failed, the first with: {failures[0]}"
        )


def _plan(number: int, overrides: list[str], launcher: Launcher) -> dict[str, Any]:
    composed = launcher.compose(overrides)
    launcher.check(composed)
    composed.hydra.job.num = number
    try:
        folder = str(composed.hydra.sweep.subdir)
    except OmegaConfBaseException:  # it is named after something that only the launcher knows
        folder = str(number)
    return {"folder": folder, "overrides": overrides, "failure": None}


def _mark_foreign(entries: list[dict[str, Any]], root: Path) -> None:
    """Until its job has accepted them, a folder's results may be those of another grid."""
    file = root / GRID_INDEX
    earlier = folders.read_versioned(file)["jobs"] if file.exists() else []
    known = {job["folder"]: job["overrides"] for job in earlier if not job["is_foreign"]}
    for entry in entries:
        is_known = known.get(entry["folder"]) == entry["overrides"]
        entry["is_foreign"] = not is_known and RunFolder(root / entry["folder"]).finished
