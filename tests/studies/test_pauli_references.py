"""What makes the comparison on Pauli measurements fair: reference rows, and a tuned focus."""

import math
import shutil

import pandas as pd
import pytest
import torch

from qtorch.data.sequences.paulis import PauliRecords
from qtorch.studies.sequence.outcomes import OutcomeReference
from tests.experiments import train


def test_the_true_law_has_no_excess_and_is_always_valid():
    metrics = OutcomeReference("exact").run(PauliRecords(n_train=1, n_test=512)).metrics
    assert metrics["test/excess"] == metrics["long/excess"] == 0
    assert metrics["test/valid"] == metrics["long/valid"] == 1
    assert metrics["test/nll"] == pytest.approx(2 / 3 * math.log(2), abs=0.015)


@pytest.mark.parametrize(("focus", "free_share"), [(0.0, 2 / 3), (0.5, 2 / 3), (1.0, 1.0)])
def test_frequencies_learn_from_unfocused_sequences_alone(focus, free_share):
    # In one step from |0>, Z is forced, and X and Y are free.
    data = PauliRecords(1, length=1, n_train=4096, focus=focus)
    metrics = OutcomeReference("frequencies").run(data, test=False).metrics
    assert set(metrics) == {"val/excess", "val/nll"}
    assert metrics["val/nll"] == pytest.approx(free_share * math.log(2), abs=0.02)


def test_the_focus_changes_only_the_training_split():
    plain, focused = (PauliRecords(3, n_train=64, n_test=64, focus=f).load() for f in (0.0, 0.75))
    assert not torch.equal(plain.pop("train")[0], focused.pop("train")[0])
    torch.testing.assert_close(plain, focused, atol=0, rtol=0)


def test_a_comparison_tunes_the_focus_and_resumes(tmp_path):
    command = "-m", "experiment=contextual_pauli", "data.n_train=256", "data.n_test=8"
    command += "comparison.only=['automaton, 3 qubits']", "comparison.trials=2"
    command += "comparison.seeds=1", "comparison.plots=[]"
    train(tmp_path, *command)
    (model,) = tmp_path.glob("1-*")
    configs = [trial.read_text() for trial in model.glob("trial*/config.yaml")]
    assert any("focus: 0.0" in text for text in configs)
    assert any("focus: 0.75" in text for text in configs)
    before = pd.read_csv(tmp_path / "results.csv")[["status", "data.focus", "test/excess"]]
    shutil.rmtree(model / "seed0")
    train(tmp_path, *command)
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv")[before.columns], before)
