import math
import random

import pytest

from tests.experiments import train


@pytest.mark.parametrize(
    "overrides",
    [
        ["model=quantum_rnn_circuit"],
        ["model=enhanced_hmm"],
        ["model=sequence/outcome_baseline"],
    ],
)
def test_other_pauli_models(tmp_path, overrides):
    short = "trainer.max_epochs=1", "+trainer.limit_train_batches=40", "data.n_test=64"
    metrics = train(tmp_path, "experiment=contextual_pauli", *short, *overrides)
    assert metrics["test/excess"] > 0
    assert metrics["test/nll"] < math.log(2)  # that of a coin
    assert metrics["long/valid"] < metrics["test/valid"]


def test_hmm_finds_a_pattern(tmp_path, monkeypatch):
    (tmp_path / "spect").mkdir()
    draw = random.Random(0)
    for name in ("train", "test"):
        rows = [",".join(("01" * 12)[draw.randrange(2) :][:23]) for _ in range(10)]
        (tmp_path / "spect" / f"SPECT.{name}").write_text("\n".join(rows))
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path))
    metrics = train(tmp_path / "run", "experiment=contextual_hmm", "model.steps=30")
    assert metrics["test/nll"] < 0.1  # one free bit in 23 costs 0.03
