"""Build the data, the model and other objects from a resolved config."""

import functools
import importlib
import random
from typing import Any

import numpy as np
import torch
from lightning import seed_everything
from lightning.pytorch.utilities.seed import isolate_rng

from qtorch.runs import errors
from qtorch.tasks.training import Task

Config = dict[str, Any]


def build(node: Any) -> Any:
    """Instantiate a resolved config, with Hydra's `_target_`, `_args_` and `_partial_`.

    Hydra's own function would resolve "${...}" once more, even in a column's name or a checkpoint.
    """
    if isinstance(node, list | tuple):
        return [build(item) for item in node]
    if not isinstance(node, dict):
        return node
    options = {key: build(value) for key, value in node.items()}
    if "_target_" not in options:
        return options
    name = options.pop("_target_")
    arguments = options.pop("_args_", [])
    is_partial = options.pop("_partial_", False)
    call = functools.partial(locate(name), *arguments, **options)
    try:
        return call if is_partial else call()
    except TypeError as error:
        # A subclass of the user's may pass its keywords on to a constructor that lacks one.
        names_a_key = any(f"keyword argument '{key}'" in str(error) for key in options)
        if errors.passed_through_users_code(error) and not names_a_key:
            raise
        raise ValueError(f"cannot build {name} from the config: {error}") from error


def locate(name: str) -> Any:
    module_name, _, attribute = name.rpartition(".")
    if not module_name:
        raise ValueError(f"_target_ {name!r} lacks its module; write it as my_module.{name}")
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module exists, and something that it imports does not
        raise ValueError(
            f"_target_ {name!r} does not exist: {error}; correct the name, or run from the folder "
            "that holds the module"
        ) from error
    try:
        return getattr(module, attribute)
    except AttributeError as error:
        raise ValueError(f"_target_ {name!r} does not exist: {error}") from error


def build_data(node: Config) -> Any:
    """Data that draw their own split draw the same one in every run, or test rows would leak."""
    if not node:
        return None
    data = _with_fixed_seed(build, node)
    for name in ("prepare_data", "setup"):
        setattr(data, name, functools.partial(_with_fixed_seed, getattr(data, name)))
    return data


def _with_fixed_seed(function: Any, *args: Any, **kwargs: Any) -> Any:
    with isolate_rng(include_cuda=False):
        for seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            seed(0)
        return function(*args, **kwargs)


def build_task(config: Config) -> Any:
    """Seeded, so that layers which draw their structure draw the same one again."""
    seed_everything(config["seed"], verbose=False)
    task = build(config["model"])
    if optimizer := config.get("optimizer"):
        if not isinstance(task, Task):
            raise ValueError(f"{type(task).__name__} is no qtorch Task, so it takes no optimizer=")
        task.optimizer = build(optimizer | {"_partial_": True})
    return task
