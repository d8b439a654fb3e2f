import json

import numpy as np
import pandas as pd
import pytest

from qtorch.baselines.selection import Selection, Tuned
from qtorch.data import samples
from qtorch.tasks.kernels.audit import Audit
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
    assert found["notes"][0].startswith("Verdict: no. A classical model learns")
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


@pytest.mark.parametrize(
    ("embedding", "validation", "n_wrong", "possible"),
    [
        ("E3", 0.1, 10, True),
        ("E1", 0.1, 10, False),
        ("E3", 0.35, 10, False),
        ("E3", 0.1, 28, False),
    ],
)
def test_possible_takes_an_entangling_kernel_that_wins_twice(
    embedding, validation, n_wrong, possible
):
    def tuned(error, n_wrong):
        return Tuned("", {}, error, (np.arange(100) < n_wrong).astype(float))

    def candidate(embedding, *scores):
        return Candidate(tuned(*scores), embedding, 4, 9.0, 3.0, Fit(1, 1), Fit(1, 1))

    candidates = [candidate("E2", 0.4, 0), candidate(embedding, validation, n_wrong)]
    outcome = Outcome(
        Selection(np.arange(200) % 2, 100), [tuned(0.5, 50), tuned(0.3, 30)], candidates
    )
    assert outcome.possible == possible
