"""A stored config, once upgraded, is the one that the same command gives today, so it resumes."""

import gzip
import json
from pathlib import Path

import pytest

from qtorch.runs import building, migration
from tests.released.write_configs import resolved

STORED = json.loads(gzip.decompress((Path(__file__).parent / "0.1.0.json.gz").read_bytes()))


def assert_same_settings(stored, current, key=""):
    """Today's config may have further keys."""
    if isinstance(stored, dict) and isinstance(current, dict):
        for name, value in stored.items():
            assert name in current, f"{key}.{name} is gone; add a row to migration.CHANGES"
            assert_same_settings(value, current[name], f"{key}.{name}")
    else:
        assert stored == current, key
    if key.endswith("._target_"):
        assert callable(building.locate(stored))


@pytest.mark.parametrize("experiment", STORED)
def test_an_experiment_and_its_models(experiment):
    choice = f"experiment={experiment}"
    config = migration.upgrade_config(STORED[experiment]["config"], 1)
    assert_same_settings(config, resolved([choice], config["facts"]))
    for name, stored in STORED[experiment]["models"].items():
        overrides = config["comparison"]["models"][name]["overrides"]
        current = resolved([choice, *overrides], config["facts"])
        assert_same_settings(migration.upgrade_config(stored, 1), current, name)
