"""Turn the models of a comparison into jobs, and run those that have not finished."""

from pathlib import Path
from typing import Any

from qtorch.runs import search
from qtorch.runs.arguments import key_of, literal, merge, setting
from qtorch.runs.building import Config
from qtorch.runs.folders import RunFolder
from qtorch.runs.launchers import Launcher
from qtorch.support.files import write_atomically

TUNING_SEED = 1_000_000  # added to `seed`, so that no final run repeats a trial's luck
Model = dict[str, Any]  # an entry of comparison.json
Jobs = dict[str, list[str]]  # overrides by folder


def folder_of(model: Model) -> str:
    return str(next(iter(model["runs"]))).partition("/")[0]


def overrides_of(model: Model, point: search.Point, arguments: list[str]) -> list[str]:
    tuned = [setting(key, value) for key, value in point.items()]
    given = [argument for argument in arguments if argument not in model.get("skipped", ())]
    return merge(["trainer.enable_progress_bar=false"], model["overrides"], tuned, given)


def shortening(config: Config, arguments: list[str]) -> list[str]:
    """The overrides that make a trial shorter than a final run."""
    given = set(map(key_of, arguments))
    return [one for one in config["comparison"]["trial_overrides"] if key_of(one) not in given]


def tuning_jobs(
    model: Model, points: dict[str, search.Point], config: Config, arguments: list[str], short: bool
) -> Jobs:
    tuning = shortening(config, arguments) if short else []
    tuning += ["test=false", f"seed={config['seed'] + TUNING_SEED}"]
    return {
        name: merge(overrides_of(model, point, arguments), tuning) for name, point in points.items()
    }


def final_jobs(models: list[Model], arguments: list[str]) -> Jobs:
    return {
        name: merge(overrides_of(model, model["chosen"], arguments), ["test=true", f"seed={seed}"])
        for model in models
        if model["chosen"] is not None
        for name, seed in model["runs"].items()
    }


def launch(jobs: Jobs, root: Path, launcher: Launcher) -> None:
    """Run the jobs that have not finished, and store why any of them failed."""
    names = [name for name in jobs if not RunFolder(root / name).finished]
    numbered = {}
    for number, name in enumerate(names):
        RunFolder(root / name).failure_file.unlink(missing_ok=True)
        place = [setting("hydra.sweep.dir", literal(str(root))), f"hydra.sweep.subdir={name}"]
        numbered[number] = jobs[name] + place
    for count, (number, failure) in enumerate(launcher.run(numbered) if names else (), start=1):
        run = RunFolder(root / names[number])
        if not run.finished and not run.failure:
            write_atomically(run.failure_file, failure or "it ended without results")
        status = "done" if run.finished else f"failed: {run.failure}"
        print(f"[{count}/{len(names)}] {names[number]}: {status}", flush=True)
