import json

import numpy as np
import pandas as pd
import pytest

from qtorch.baselines.selection import Selection, Tuned
from qtorch.data import samples
from qtorch.tasks.kernels.audit import Audit
from qtorch.tasks.kernels.judgement import judge
from qtorch.tasks.kernels.verdict import Candidate, Fit, Outcome
from tests.experiments import train

QUICK = "trainer.fast_dev_run=true"


def findings(folder):
    return json.loads((folder / "findings.json").read_text())


def test_audit_of_a_users_file(tmp_path):
    x = np.random.default_rng(0).normal(size=(45, 2)).round(3).repeat(2, 0)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(same=1, Kind=np.where(x[:, 0] > 0, "u", "v"))
    table.to_csv(path := tmp_path / "table.csv", sep=";", index=False)
    options = "experiment=pqk_audit", f"data.path={path}", "data.target=kind", QUICK
    metrics = train(tmp_path / "run", *options)
    found = findings(tmp_path / "run")
    assert metrics["test/possible"] == 0
    assert found["notes"][0].startswith("Verdict: inconclusive, since the")  # 27 test rows
    assert metrics["test/classical_error"] < 0.1 < metrics["test/constant_error"]
    geometry = next(iter(found["tables"].values()))
    assert len(geometry) == 6
    assert all(row["g"] > 0 and row["d"] >= 1 and row["s"] > 0 for row in geometry)
    with pytest.raises(SystemExit, match="fewer columns than the 5"):
        train(tmp_path / "wide", *options, "model.widths=[5]")
    with pytest.raises(SystemExit, match=r"both data\.path"):
        train(tmp_path / "half", *options[:2])


def test_audit_without_test_rows_gives_no_verdict(tmp_path):
    metrics = train(tmp_path, "experiment=pqk_audit", "data.sample=diabetes", "test=false", QUICK)
    assert "val/quantum_mae" in metrics
    assert not any(name.startswith("test/") for name in metrics)


def test_audit_finds_engineered_labels():
    audit = Audit(["E3"], widths=[8], scales=[0.3], folds=2)
    outcome = audit.examine(*samples.engineered(500, seed=0), n_train=300, quick=True)
    assert outcome.possible
    assert outcome.champion.tuned.name == "projected E3, width 8"


def tuned(validation, wrong, edges=()):
    return Tuned("m", {"C": 1}, validation, np.isin(np.arange(400), wrong).astype(float), edges)


RIVAL = tuned(0.3, range(120))
WINNER = tuned(0.1, range(40))
NARROW = tuned(0.1, range(109))
MIXED = tuned(0.1, range(40, 140))  # right on 40 rows that the rival misses, and wrong on 20 others


@pytest.mark.parametrize(
    ("embedding", "ours", "rival", "n_others", "start"),
    [
        ("E3", WINNER, RIVAL, 11, "possible."),
        ("E3", NARROW, RIVAL, 11, "possible."),
        ("E3", MIXED, RIVAL, 1, "possible."),
        ("E3", MIXED, RIVAL, 11, "inconclusive, since the lead fails Holm's correction for 12"),
        ("E3", WINNER, tuned(0.3, range(120), ("C",)), 1, "inconclusive, since m is best with C=1"),
        ("E3", tuned(0.35, range(40)), RIVAL, 1, "inconclusive, since the lead on the test rows"),
        (
            "E3",
            tuned(0.1, range(20, 138)),
            RIVAL,
            1,
            "inconclusive, since the interval holds both no",
        ),
        ("E3", tuned(0.1, range(114)), RIVAL, 1, "inconclusive, since the interval holds both a"),
        ("E3", tuned(0.1, range(150), ("C",)), RIVAL, 1, "inconclusive, since m is best with C=1"),
        ("E3", tuned(0.1, range(150)), RIVAL, 1, "no. No quantum kernel is clearly better"),
        ("E3", tuned(0.1, range(120)), WINNER, 1, "no. A classical model learns"),
        ("E1", WINNER, RIVAL, 1, "no. A classical model learns"),
    ],
)
def test_each_verdict_is_earned(embedding, ours, rival, n_others, start):
    def candidate(embedding, model):
        return Candidate(model, embedding, 4, 9.0, 3.0, Fit(1, 1), Fit(1, 1))

    others = [candidate("E2", tuned(0.4, range(120))) for _ in range(n_others)]
    selection = Selection(np.arange(500) % 2, 100)
    classical = [selection.constant(), rival]
    found = Outcome(selection, classical, [*others, candidate(embedding, ours)]).findings()
    assert found.notes[0].startswith(f"Verdict: {start}")
    assert found.metrics["test/possible"] == start.startswith("possible")
    assert found.metrics["test/inconclusive"] == start.startswith("inconclusive")


def test_agreement_on_a_few_rows_is_no_verdict():
    selection = Selection(np.arange(40) % 2, 20)
    ours, rival = (Tuned("", {}, 0, np.zeros(20)) for _ in range(2))
    assert "too few" in judge(selection, [ours], [rival]).reason
