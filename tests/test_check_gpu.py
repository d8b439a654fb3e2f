"""`scripts/check-gpu` keeps working on a machine without a card."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from qtorch.data import FashionMNIST
from qtorch.data.retina import Retina
from qtorch.data.sequences.pairs import SentencePairs
from qtorch.data.sequences.symbols import SymbolSequences
from scripts.benchmarks.harness import GRAPH, OURS, Case, table
from scripts.check_gpu import made_up

ROOT = Path(__file__).parents[1]
TROUBLE = """
import os, sys, time
from pathlib import Path
from scripts.check_gpu import running

def fine():
    yield "early"
    yield "late"

def raises():
    yield "so far"
    raise ValueError("a | b")

def crashes():
    os._exit(7)

def hangs():
    yield "begun"
    time.sleep(600)

if __name__ == "__main__":
    running._processes.set_forkserver_preload([])
    parts = [running.Part(work.__name__, work) for work in (hangs, raises, crashes, fine)]
    for found in running.run(parts, 2, time.monotonic() + 5, Path(sys.argv[1])):
        print("=", found.verdict, found.text, found.problem, sep=";")
"""


def test_a_part_that_fails_costs_only_itself(tmp_path):
    (tmp_path / "trouble.py").write_text(TROUBLE)
    command = [sys.executable, tmp_path / "trouble.py", tmp_path]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": ROOT}, text=True)
    assert [line for line in printed.splitlines() if line.startswith("=")] == [
        "=;**FAILED**;begun;stopped at its time limit",
        "=;**FAILED**;so far;ValueError: a | b",
        "=;**FAILED**;;its process ended with status 7",
        "=;passed;late;",
    ]


def test_a_graph_gets_a_row_and_is_no_peer():
    case = Case("small", {}, seconds={OURS: 0.002, GRAPH: 0.001, "peer": 0.008})
    assert table([case]).splitlines()[2:] == [
        "| small | 2 | 8 | **4x** |",
        "| small, as a CUDA graph | 1 | 8 | **8x** |",
    ]


def test_made_up_data_pass_for_the_public_sets(tmp_path, monkeypatch):
    made_up.write_data_sets(tmp_path)
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", lambda *_, **__: pytest.fail("a download was started"))
    for data in (FashionMNIST(), Retina(), SymbolSequences("spect"), SentencePairs(max_words=4)):
        assert all(len(split[0]) for split in data.load().values())


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a card, run the command itself")
def test_the_command_at_tiny_sizes(tmp_path):
    parts = ["experiment: hybrid_fashion", "wide forward pass", "benchmark: layer"]
    command = [ROOT / "scripts" / "check-gpu", "--out", tmp_path, "--only", *parts]
    done = subprocess.run(command, env=os.environ | {"PYTHON": sys.executable})
    page = (tmp_path / "check-gpu.md").read_text()
    assert done.returncode == 0, page
    assert all(f"| {part} | passed |" in page for part in parts)
    assert "a quick run in Triton's interpreter" in page
    assert "| 3 x 1 x 2 |" in page
    assert "says nothing about a card" in page
