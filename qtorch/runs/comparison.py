"""Tune every model of an experiment alike, run the winners over seeds, and report.

Tuning trials never see the test split. `comparison.json` lists all runs and is the report's index.
"""

import copy
import json
import re
import sys
from collections.abc import Callable, Sequence
from math import isfinite
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import JobStatus
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig

from qtorch.files import write_atomically
from qtorch.runs import folders, job, report, search
from qtorch.runs.building import Config
from qtorch.runs.errors import explain, plain_errors
from qtorch.runs.folders import RunFolder
from qtorch.runs.summary import INDEX
from qtorch.tasks.statistics import direction

TUNING_SEED = 1_000_000  # added to `seed`, so that no final run repeats a trial's luck
Launch = Callable[[dict[str, list[str]]], None]  # overrides by folder


def refuse_nested_processes(config: DictConfig) -> None:
    """Lightning starts its processes by repeating the command, here the whole sweep."""
    if config.trainer.get("strategy") == "ddp" and "Slurm" not in config.hydra.launcher._target_:
        sys.exit(
            "error: -m with trainer=ddp needs launcher=slurm; or use trainer=gpu launcher=joblib"
        )


def compare(master: DictConfig, arguments: list[str], launcher: Any, validate: Any) -> None:
    root = Path(master.hydra.sweep.dir).resolve()
    HydraConfig.instance().set_config(copy.deepcopy(master))
    with plain_errors():
        config, _ = job.prepare(master)
        index_file = root / INDEX
        index = _plan(config, arguments)
        _check_arguments(index["models"], arguments, validate)
        direction(config["metric"], config)
        with folders.claim(root, config):
            if index_file.exists():
                index = folders.read_versioned(index_file)
            print(folders.resume_hint(root))
            launch = _launcher(
                launcher, root, parallel="Basic" not in master.hydra.launcher._target_
            )
            folders.write_json(index_file, index)
            _tune(index["models"], config, arguments, root, launch)
            folders.write_json(index_file, index)
            launch(_final_jobs(index["models"], arguments))
            report.publish(root)
    runs = [RunFolder(root / name) for model in index["models"] for name in model["runs"]]
    if failed := sum(not run.finished for run in runs):
        sys.exit(f"error: {failed} of {len(runs)} runs failed; the report says why")


def _check_arguments(models: list[dict[str, Any]], arguments: list[str], validate: Any) -> None:
    """An override of a key that only some models have applies to those. All others are typos."""
    for model in models:
        model["skipped"] = []
        while True:
            try:
                validate([_overrides(model, {}, arguments)])
                break
            except ConfigCompositionException as error:
                lacking = [a for a in arguments if f"Could not override '{_key(a)}'" in str(error)]
                model["skipped"] += lacking
                if not lacking or all(lacking[0] in other.get("skipped", ()) for other in models):
                    raise


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _merge(*groups: Sequence[str]) -> list[str]:
    """Later overrides of a key replace earlier ones."""
    return list({_key(override): override for group in groups for override in group}.values())


def _setting(key: str, value: Any) -> str:
    text = (
        QuotedString(value, Quote.single).with_quotes()
        if isinstance(value, str)
        else json.dumps(value)
    )
    return f"{key}={text}"


def _entries(comparison: Config, budget: str) -> dict[str, Config]:
    """The models that take part: those named in `only`, or else all of this budget."""
    entries = {name: entry for name, entry in comparison["models"].items() if entry is not None}
    if unknown := set(comparison["only"]) - set(entries):
        raise ValueError(f"comparison.only names {min(unknown)!r}; the models are {list(entries)}")
    if comparison["only"]:
        return {name: entry for name, entry in entries.items() if name in comparison["only"]}
    return {name: entry for name, entry in entries.items() if entry.get("budget", budget) == budget}


def _plan(config: Config, arguments: list[str]) -> dict[str, Any]:
    comparison, quick = config["comparison"], config["trainer"]["fast_dev_run"]
    pinned = set(map(_key, arguments))
    n_trials = min(comparison["trials"], 1) if quick else comparison["trials"]
    n_seeds = min(comparison["seeds"], 2) if quick else comparison["seeds"]
    entries = _entries(comparison, config["budget"]["name"])
    if not entries or n_seeds < 1:
        raise ValueError(
            "a comparison needs at least one of comparison.models and comparison.seeds"
        )
    models = []
    for number, (name, entry) in enumerate(entries.items(), start=1):
        if unknown := set(entry) - {"overrides", "space", "family", "baseline", "budget"}:
            raise ValueError(
                f"comparison.models.{name} has the unknown key {min(unknown)!r}; "
                "use overrides, space, family, baseline or budget"
            )
        overrides = entry.get("overrides", [])
        if clash := pinned & set(map(_key, overrides)):
            raise ValueError(
                f"{min(clash)} is what sets the model {name!r} apart, so it cannot be fixed; "
                "drop it, or drop -m to train a single model"
            )
        space = comparison["space"] | entry.get("space", {})
        space = {key: options for key, options in space.items() if options and key not in pinned}
        folder = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60]}"
        trials, chosen = search.sample(space, n_trials) or [{}], None
        if len(trials) == 1 and not (quick and trials[0]):  # a quick run also tries out the tuning
            chosen = trials.pop()
        seeds = range(config["seed"], config["seed"] + n_seeds)
        models.append(
            {
                "name": name,
                "family": entry.get("family", name),
                "baseline": entry.get("baseline", False),
                "overrides": overrides,
                "trials": {f"{folder}/trial{k}": point for k, point in enumerate(trials)},
                "chosen": chosen,
                "runs": {f"{folder}/seed{seed}": seed for seed in seeds},
            }
        )
    return {"format": folders.FORMAT, "models": models}


def _overrides(model: dict[str, Any], point: search.Point, arguments: list[str]) -> list[str]:
    settings = [_setting(key, value) for key, value in point.items()]
    own = [argument for argument in arguments if argument not in model.get("skipped", ())]
    return _merge(["trainer.enable_progress_bar=false"], model["overrides"], settings, own)


def _tune(
    models: list[dict[str, Any]], config: Config, arguments: list[str], root: Path, launch: Launch
) -> None:
    """A choice, once made, stands: the final runs depend on it."""
    undecided = [model for model in models if model["chosen"] is None]
    objective = config["objective"]
    pick = max if undecided and direction(objective, config) == "max" else min
    shortened = [
        o for o in config["comparison"]["trial_overrides"] if _key(o) not in map(_key, arguments)
    ]
    tuning = [*shortened, "test=false", f"seed={config['seed'] + TUNING_SEED}"]
    launch(
        {
            name: _merge(_overrides(model, point, arguments), tuning)
            for model in undecided
            for name, point in model["trials"].items()
        }
    )
    for model in undecided:
        runs = {name: RunFolder(root / name) for name in model["trials"]}
        scores = {name: run.metrics()[objective] for name, run in runs.items() if run.finished}
        if usable := [name for name, score in scores.items() if isfinite(score)]:
            model["chosen"] = model["trials"][pick(usable, key=scores.__getitem__)]


def _final_jobs(models: list[dict[str, Any]], arguments: list[str]) -> dict[str, list[str]]:
    return {
        name: _merge(_overrides(model, model["chosen"], arguments), ["test=true", f"seed={seed}"])
        for model in models
        if model["chosen"] is not None
        for name, seed in model["runs"].items()
    }


def _launcher(launcher: Any, root: Path, parallel: bool) -> Launch:
    def launch(jobs: dict[str, list[str]]) -> None:
        names = [name for name in jobs if not RunFolder(root / name).finished]
        for batch in [names] if parallel and names else [[name] for name in names]:
            places = [
                [_setting("hydra.sweep.dir", str(root)), f"hydra.sweep.subdir={name}"]
                for name in batch
            ]
            outcomes = launcher.launch([jobs[n] + p for n, p in zip(batch, places, strict=True)], 0)
            for name, outcome in zip(batch, outcomes, strict=True):
                run = RunFolder(root / name)
                if outcome.status != JobStatus.COMPLETED and not run.finished and not run.failure:
                    write_atomically(run.failure_file, explain(outcome._return_value))
                status = "done" if run.finished else f"failed: {run.failure}"
                print(f"[{names.index(name) + 1}/{len(names)}] {name}: {status}", flush=True)

    return launch
