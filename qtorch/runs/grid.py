"""Hydra's plain grid: one job for each combination of the listed values."""

import sys
from pathlib import Path

from omegaconf import OmegaConf

from qtorch.runs import claims
from qtorch.runs.launchers import Launcher
from qtorch.support.files import write_atomically


def run(jobs: list[list[str]], launcher: Launcher) -> None:
    for overrides in jobs:
        launcher.check(launcher.compose(overrides))
    root = Path(launcher.master.hydra.sweep.dir).resolve()
    claims.claim_grid(root)
    write_atomically(root / "multirun.yaml", OmegaConf.to_yaml(launcher.master))
    failures = []
    for count, (number, failure) in enumerate(launcher.run(dict(enumerate(jobs))), start=1):
        status = f"failed: {failure}" if failure else "done"
        print(f"[{count}/{len(jobs)}] job {number}, {' '.join(jobs[number])}: {status}", flush=True)
        failures += [failure] if failure else []
    if failures:
        sys.exit(
            f"error: {len(failures)} of {len(jobs)} runs failed, the first with: {failures[0]}"
        )
