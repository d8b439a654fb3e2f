"""A stored config, once upgraded, is the one that the same command gives today, and it builds."""

import gzip
import json
from pathlib import Path

import pytest

from qtorch.runs import building, migration
from tests.released.write_configs import resolved

STORED = json.loads(gzip.decompress((Path(__file__).parent / "0.1.0.json.gz").read_bytes()))
# The stored configs hold each fact's name where its value would be.
FACTS = {"input_shape": [1, 8, 8], "n_outputs": 10, "target_mean": 0.0, "target_scale": 1.0}
FACTS |= {"n_inputs": 9, "n_outcomes": 2, "n_qubits": 2, "n_wires": 4, "modulus": 55}
FACTS |= {"n_source": 9, "n_target": 9, "max_length": 4}


def with_facts(node):
    if isinstance(node, dict):
        return {key: with_facts(value) for key, value in node.items()}
    return FACTS.get(node, node) if isinstance(node, str) else node


def assert_same_settings(stored, current, key=""):
    """Today's config may have further keys, further pairs to compare, and other words."""
    if key.endswith(".description"):
        return
    if key == ".comparison.pairs" and stored:
        assert stored == current[: len(stored)], key
    elif isinstance(stored, dict) and isinstance(current, dict):
        for name, value in stored.items():
            assert name in current, f"{key}.{name} is gone; add a row to migration.CHANGES"
            assert_same_settings(value, current[name], f"{key}.{name}")
    else:
        assert stored == current, key


@pytest.mark.parametrize("experiment", STORED)
def test_an_experiment_and_its_models(experiment):
    choice = f"experiment={experiment}"
    config = migration.upgrade_config(STORED[experiment]["config"], 1)
    assert_same_settings(config, resolved([choice], config["facts"]))
    building.build(with_facts(config["model"]))
    for name, stored in STORED[experiment]["models"].items():
        overrides = config["comparison"]["models"][name]["overrides"]
        current = resolved([choice, *overrides], config["facts"])
        assert_same_settings(migration.upgrade_config(stored, 1), current, name)
        building.build(with_facts(current["model"]))
