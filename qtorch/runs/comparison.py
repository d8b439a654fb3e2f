"""Tune every model of an experiment alike, run the winners over seeds, and report.

Tuning trials never see the test split. `comparison.json` lists all runs and is the report's index.
"""

import copy
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from lightning import LightningModule

from qtorch.runs import claims, fingerprints, folders, provenance, reads, report, search, settings
from qtorch.runs.arguments import key_of
from qtorch.runs.building import Config, locate
from qtorch.runs.folders import INDEX, RunFolder
from qtorch.runs.launchers import Launcher
from qtorch.runs.migration import FORMAT
from qtorch.runs.model_jobs import Model, final_jobs, folder_of, launch, overrides_of, tuning_jobs
from qtorch.runs.tuning import Tuner
from qtorch.tasks.statistics import direction

ENTRY_KEYS = ("overrides", "space", "family", "baseline", "reference", "budget")


def compare(arguments: list[str], launcher: Launcher) -> None:
    master = launcher.master
    root = Path(master.hydra.sweep.dir).resolve()
    HydraConfig.instance().set_config(copy.deepcopy(master))
    launcher.check(master)
    inputs = fingerprints.Fingerprints()
    with reads.listening(inputs.on_open):
        config, data = settings.prepare(master, root)
    inputs.add_data(data, config, root)
    index = _plan(config, arguments)
    _check_models(index["models"], arguments, launcher)
    _plan_probes(index["models"], config, arguments, launcher)
    direction(config["metric"], config)
    for file in _config_files(index["models"], arguments, launcher):
        inputs.configs[str(file)] = fingerprints.digest(file) or ""

    if claims.check(root, config, inputs, arguments) and (root / INDEX).exists():
        for model in RunFolder(root).index()["models"]:
            _check_earlier_jobs(model, config, data, arguments, root, launcher)
    with claims.claim(root, config, inputs, arguments) as continues:
        if continues and (root / INDEX).exists():
            index = RunFolder(root).index()
        models = index["models"]
        print(folders.resume_hint(root))
        RunFolder(root).save_provenance(provenance.of_sweep(master.hydra))
        report.announce_columns(RunFolder(root), data)
        folders.write_json(root / INDEX, index)
        Tuner(config, arguments, root, launcher).choose(models)
        folders.write_json(root / INDEX, index)
        launch(final_jobs(models, arguments), root, launcher)
        report.publish(root)
    runs = [RunFolder(root / name) for model in models for name in model["runs"]]
    if failed := sum(not run.finished for run in runs):
        sys.exit(f"error: {failed} of {len(runs)} runs failed; the report says why")


def _check_models(models: list[Model], arguments: list[str], launcher: Launcher) -> None:
    """Compose each model once, so that a mistake shows before anything is trained.

    An override of a key that only some models have applies to those. All others are typos.
    """
    lacking = {}  # by model: a key that it sets or tunes, and that its config does not have
    for model in models:
        point: search.Point = model["chosen"] or next(iter(model["trials"].values()), {})
        while True:
            try:
                launcher.check(launcher.compose(overrides_of(model, point, arguments)))
                break
            except ConfigCompositionException as error:
                unknown = re.search(r"Could not override '(.*?)'", str(error))
                if unknown is None:
                    raise
                given = [argument for argument in arguments if key_of(argument) == unknown[1]]
                if not given:
                    lacking[model["name"]] = unknown[1]
                    break
                model["skipped"] += given
                if all(given[0] in other["skipped"] for other in models):
                    raise
    if lacking:
        raise ValueError(_misfit(lacking, models, launcher.master.hydra.runtime.choices))


def _plan_probes(
    models: list[Model], config: Config, arguments: list[str], launcher: Launcher
) -> None:
    """A trained model with nothing to tune gets one trial, which shows how long it must train."""
    comparison = config["comparison"]
    is_pinned = comparison["length"] in map(key_of, arguments)
    is_tuned = comparison["trials"] > 1 and not config["trainer"]["fast_dev_run"]
    if is_pinned or not is_tuned or comparison["doublings"] < 1:
        return
    for model in models:
        if model["chosen"] is None or comparison["models"][model["name"]].get("reference"):
            continue
        composed = launcher.compose(overrides_of(model, model["chosen"], arguments))
        try:
            target = locate(composed.model._target_)
        except ValueError:  # its runs will say what is wrong, and the other models' go on
            continue
        if isinstance(target, type) and issubclass(target, LightningModule):
            model["trials"] = {f"{folder_of(model)}/trial0": model["chosen"]}
            model["chosen"] = None


def _misfit(lacking: dict[str, str], models: list[Model], choices: Any) -> str:
    name, key = next(iter(lacking.items()))
    group = key.partition(".")[0]
    owner = f"{group}={choices[group]}" if group in choices and group != "model" else "its config"
    others = [model["name"] for model in models if model["name"] not in lacking]
    listed = ",".join(
        other if re.fullmatch(r"[a-zA-Z ]+", other) else f'"{other}"' for other in others
    )
    only = shlex.quote(f"comparison.only=[{listed}]")
    way_out = f"compare the others with {only}" if others else "drop -m to train a single model"
    return (
        f"the model {name!r} sets {key}, which {owner} does not have; {way_out}, or list your own "
        "models in an experiment"
    )


def _config_files(models: list[Model], arguments: list[str], launcher: Launcher) -> Iterator[Path]:
    """The YAML files that each job reads anew, however long after the first it starts."""
    loader = launcher.context.config_loader
    places = [Path(source.path) for source in loader.get_sources() if source.scheme() == "file"]
    names = set()
    for overrides in {tuple(overrides_of(model, {}, arguments)) for model in models}:
        used = loader.compute_defaults_list("config", list(overrides), RunMode.RUN).defaults
        names |= {str(default.config_path).removesuffix(".yaml") for default in used}
    files = (place / f"{name}.yaml" for place in places for name in sorted(names))
    return filter(Path.is_file, files)


def _check_earlier_jobs(
    model: Model, config: Config, data: Any, arguments: list[str], root: Path, launcher: Launcher
) -> None:
    """The comparison's own config.yaml does not show an edit to the config of a rival model."""
    jobs = final_jobs([model], arguments)
    jobs |= tuning_jobs(model, model["trials"], config, arguments, short=True)
    name = next((name for name in jobs if RunFolder(root / name).has_results), None)
    if name is None:
        return
    run = RunFolder(root / name)
    current = settings.resolve(launcher.compose(jobs[name]), run.config()["facts"])
    del current["comparison"]
    claims.refuse_other_settings(run, current, jobs[name])
    if current["data"] | {"seed": 0} == config["data"] | {"seed": 0}:
        claims.check_data_of_format_1(run, data)


def _entries(comparison: Config, budget: str) -> dict[str, Config]:
    """The models that take part: those named in `only`, or else all of this budget."""
    entries = {name: entry for name, entry in comparison["models"].items() if entry is not None}
    if unknown := set(comparison["only"]) - set(entries):
        raise ValueError(f"comparison.only names {min(unknown)!r}; the models are {list(entries)}")
    if comparison["only"]:
        return {name: entry for name, entry in entries.items() if name in comparison["only"]}
    return {name: entry for name, entry in entries.items() if entry.get("budget", budget) == budget}


def _plan(config: Config, arguments: list[str]) -> dict[str, Any]:
    comparison = config["comparison"]
    quick = config["trainer"]["fast_dev_run"]
    pinned = set(map(key_of, arguments))
    n_trials = min(comparison["trials"], 1) if quick else comparison["trials"]
    n_seeds = min(comparison["seeds"], 2) if quick else comparison["seeds"]
    entries = _entries(comparison, config["budget"]["name"])
    if not entries or n_seeds < 1:
        raise ValueError(
            "a comparison needs at least one of comparison.models and comparison.seeds"
        )
    models = []
    for number, (name, entry) in enumerate(entries.items(), start=1):
        if unknown := set(entry) - set(ENTRY_KEYS):
            raise ValueError(
                f"comparison.models.{name} has the unknown key {min(unknown)!r}; "
                f"use one of {', '.join(ENTRY_KEYS)}"
            )
        if entry.get("reference") not in (None, "trivial", "best"):
            raise ValueError(
                f"comparison.models.{name}.reference must be trivial or best, "
                f"got {entry['reference']!r}"
            )
        overrides = entry.get("overrides", [])
        clash = pinned & set(map(key_of, overrides))
        if clash and (entry.get("baseline") or not entry.get("reference")):
            raise ValueError(
                f"{min(clash)} is what sets the model {name!r} apart, so it cannot be fixed; "
                "drop it, or drop -m to train a single model"
            )
        space = search.space_of(comparison, name)
        space = {key: options for key, options in space.items() if key not in pinned}
        folder = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60]}"
        trials = search.sample(space, n_trials) or [{}]
        chosen = None
        if len(trials) == 1 and not (quick and trials[0]):  # a quick run also tries out the tuning
            chosen = trials.pop()
        seeds = range(config["seed"], config["seed"] + n_seeds)
        models.append(
            {
                "name": name,
                "family": entry.get("family", name),
                "baseline": entry.get("baseline", False),
                "overrides": overrides,
                "skipped": [argument for argument in arguments if key_of(argument) in clash],
                "trials": {f"{folder}/trial{k}": point for k, point in enumerate(trials)},
                "chosen": chosen,
                "runs": {f"{folder}/seed{seed}": seed for seed in seeds},
            }
        )
    return {"format": FORMAT, "models": models}
