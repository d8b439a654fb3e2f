"""Turn a config as Hydra composes it into plain settings, with what the data says filled in."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict, read_write
from omegaconf.errors import InterpolationKeyError

from qtorch.data import Table
from qtorch.runs import arguments, building, claims
from qtorch.runs.building import Config


def prepare(composed: DictConfig, folder: Path) -> tuple[Config, Any]:
    """Load the data, and return it with the config resolved against its facts.

    `folder` is that of the run or its sweep, which may hold an earlier attempt.
    """
    data_config = plain(_with_absolute_data_path(composed).data)
    data = building.build_data(data_config)
    if isinstance(data, Table) and (encoding := claims.earlier_encoding(folder, data_config)):
        # Today's rules give the notes on each column. The stored encoding wins where it differs.
        with suppress(ValueError):
            data.setup("fit")
        data.load_state_dict(encoding)
    if data is not None:
        data.prepare_data()
        data.setup("fit")
    facts = data.facts() if hasattr(data, "facts") else {}
    return resolve(composed, facts), data


def resolve(composed: DictConfig, facts: dict[str, Any]) -> Config:
    config = _with_absolute_data_path(composed)
    with read_write(config), open_dict(config):
        config.pop("hydra", None)
        config.facts = facts
    try:
        return dict(plain(config))
    except InterpolationKeyError as error:
        missing = re.search(r"key '(facts|circuit)\.(.*)' not found", str(error))
        if missing is None:
            raise
        raise ValueError(_misfit(str(error.full_key), missing[1], missing[2], facts)) from error


def plain(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True)


def _with_absolute_data_path(composed: DictConfig) -> DictConfig:
    config = composed.copy()
    if config.data.get("path") is not None:
        path = Path(str(config.data.path)).expanduser().resolve()
        with read_write(config):
            config.data.path = arguments.literal(str(path))
    return config


def _misfit(key: str, source: str, name: str, facts: dict[str, Any]) -> str:
    """The setting `key` refers to a `name` that the data's facts, or the circuit, do not have."""
    chosen = HydraConfig.get().runtime.choices
    group = key.partition(".")[0]
    asker = f"{group}={chosen[group]}" if group in chosen else f"the setting {key}"
    if source == "circuit":
        return (
            f"{asker} needs circuit.{name}, which circuit={chosen['circuit']} does not have; "
            f"add {name} to that config, or choose another circuit"
        )
    problem = f"{asker} needs facts.{name}, which data={chosen['data']} does not give"
    if group not in chosen:
        return f"{problem}; set {key}=... yourself, or choose other data"
    fitting = [f"{group}={option}" for option in _options_that_fit(group, facts)]
    examples = f", such as {' or '.join(fitting[:2])}" if fitting else ""
    return f"{problem}; choose other data, or a {group} that suits this data{examples}"


def _options_that_fit(group: str, facts: dict[str, Any]) -> list[str]:
    """The group's configs that use only these facts, those that use the most of them first."""
    used = {}
    for source in HydraConfig.get().runtime.config_sources:
        for file in sorted(Path(source.path, group).glob("*.yaml")) if source.path else ():
            names = set(re.findall(r"\$\{facts\.(\w+)", file.read_text("utf-8")))
            if names and names <= set(facts):
                used[file.stem] = len(names)
    return sorted(used, key=lambda option: -used[option])
