import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]

STUDY = """
import os
import signal

from qtorch.tasks import Findings, Study


class Mine(Study):
    def __init__(self, seed, weights=None, log=None, fate=None, offset=0):
        super().__init__()
        self.seed, self.log, self.fate, self.offset = seed, log, fate, offset
        with open("at_start.txt") as file:
            self.offset += float(file.read())

    def run(self, data, *, test=True, quick=False):
        from my_helpers.scale import SCALE

        if self.log:
            with open(self.log, "a") as file:
                file.write("ran")
        if self.fate and self.seed == 0:
            os.kill(os.getpid(), getattr(signal, self.fate))
        with open("later.txt") as file:
            value = SCALE * float(file.read()) + self.offset + self.seed
        return Findings({"val/loss": value, "test/nll": value})
"""
EXPERIMENT = """# @package _global_
defaults: [{override /data: none}, {override /model: mine}]
metric: test/nll
comparison:
  trials: 0
  seeds: 2
  models:
    ours: {}
    rival: {overrides: [model=rival], baseline: true}
"""
MODEL = """_target_: my_study.Mine
seed: ${seed}
weights: start.bin
log: null
fate: null
"""


def write_table(path, seed=0):
    """The labels of another seed leave the table's shape, and so its facts, as they are."""
    first, second = np.random.default_rng(0).normal(size=(2, 60))
    labels = np.random.default_rng(seed).permutation(60) % 2
    pd.DataFrame({"first": first, "second": second, "y": labels}).to_csv(path, index=False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A user's working directory. `--config-dir conf experiment=mine` runs in milliseconds."""
    files = {
        "my_study.py": STUDY,
        "my_helpers/__init__.py": "",
        "my_helpers/scale.py": "from .constants import SCALE\n",
        "my_helpers/constants.py": "SCALE = 2\n",
        "at_start.txt": "1",
        "later.txt": "3",
        "start.bin": "weights that a compiled library would read",
        "conf/experiment/mine.yaml": EXPERIMENT,
        "conf/model/mine.yaml": MODEL,
        "conf/model/rival.yaml": MODEL + "offset: 5\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    write_table(tmp_path / "table.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(tmp_path)]))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]
