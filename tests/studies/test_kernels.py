import json

import numpy as np
import pandas as pd
import pytest
import torch

from qtorch.baselines.selection import Selection, Tuned
from qtorch.data import components, samples
from qtorch.tasks.kernels.audit import Audit
from qtorch.tasks.kernels.verdict import Candidate, Fit, Outcome
from tests.experiments import train

QUICK = "trainer.fast_dev_run=true"


def findings(folder):
    return json.loads((folder / "findings.json").read_text())


@pytest.fixture
def made_up_clothes(monkeypatch):
    def read(train):
        labels = torch.arange(3000 if train else 1000) % 10
        noise = torch.randint(40, (len(labels), 6, 6), generator=torch.Generator().manual_seed(1))
        return (noise + 20 * labels[:, None, None]).to(torch.uint8), labels

    monkeypatch.setattr(components, "read_fashion_mnist", read)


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


def test_samples_are_finite_and_labelled():
    assert len(samples.CLASSICAL) == 20
    for make in samples.CLASSICAL.values():
        x, y = make(100, 0)
        assert len(x) == len(y) == 100
        assert np.isfinite(x).all()
        assert len(np.unique(y[:70])) > 1


def test_calibration(tmp_path):
    metrics = train(tmp_path, "experiment=pqk_calibration", "model.audit.embeddings=[E2]", QUICK)
    assert metrics["test/possible_on_classical"] == 0


@pytest.mark.usefixtures("made_up_clothes")
def test_fashion_study(tmp_path):
    metrics = train(tmp_path, "experiment=pqk_fashion", "model.embeddings=[E1]", QUICK)
    assert metrics["test/acc"] > 0.9
    assert 1 < metrics["mixed_d_projected/E1_n3"] < metrics["mixed_d_fidelity/E1_n3"]
    assert "test/engineered_gain_control_n3" in metrics


@pytest.mark.usefixtures("made_up_clothes")
@pytest.mark.parametrize("experiment", ["pqk_fashion", "pqk_head"])
def test_head_and_its_rival(tmp_path, experiment):
    ours, rival = (
        train(tmp_path / model, f"experiment={experiment}", f"model={model}", QUICK)
        for model in ("projected", "projected_rival")
    )
    assert ours["parameters"] <= rival["parameters"] < 1.1 * ours["parameters"]


def test_discrete_log(tmp_path):
    metrics = train(tmp_path, "experiment=pqk_discrete_log", QUICK)
    assert metrics["test/acc"] > 0.85 > 0.7 > metrics["test/classical_acc"]


def test_single_particle(tmp_path):
    metrics = train(tmp_path, "experiment=single_particle", "model.n_sites=3", QUICK)
    assert max(metrics["test/mae"], metrics["test/mae_real"]) < 1e-10


def test_pauli_learning(tmp_path):
    metrics = train(tmp_path, "experiment=pauli_learning", QUICK)
    assert metrics["test/two_copies_worst-case"] < metrics["test/single_copies_worst-case"]
    assert "Shortcuts" in findings(tmp_path)["notes"][-1]
