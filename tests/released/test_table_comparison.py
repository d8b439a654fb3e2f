"""The rules for reading tables have changed, and a folder keeps those that it started with."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

from qtorch.runs import load
from tests.experiments import train
from tests.released.write_table_comparison import COMMAND

FOLDER = Path("interrupted")


@pytest.fixture(autouse=True)
def _in_the_unpacked_archive(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "0.1.0-table.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    for path in FOLDER.rglob("config.yaml"):
        path.write_text(path.read_text().replace("UNPACKED", str(Path.cwd())))


def test_the_interrupted_job_and_the_next_one_read_the_table_as_it_was_read_then():
    train(FOLDER, *COMMAND)
    expected = pd.read_csv("expected.csv").drop(columns="seconds")
    found = pd.read_csv(FOLDER / "results.csv")[expected.columns]
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    _, data = load(FOLDER / "1-perceptron" / "seed1" / "checkpoints" / "last.ckpt")
    assert "id" in data.schema["features"]
    assert len(data.schema["features"]["gas"]) == 2


def test_a_changed_table_is_refused():
    table = Path("table.csv")
    table.write_text(table.read_text().replace(",a\n", ",b\n", 1))
    with pytest.raises(SystemExit, match="has changed since"):
        train(FOLDER, *COMMAND)
