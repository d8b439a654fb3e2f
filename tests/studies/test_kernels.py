import json

import numpy as np
import pytest
import torch

from qtorch import ProjectedFeatures, kernels
from qtorch.data import components, samples
from qtorch.kernels.embeddings import named_embedding
from qtorch.studies.kernels import states
from qtorch.studies.kernels.calibration import Calibration
from qtorch.studies.kernels.discrete_log import DiscreteLog
from qtorch.studies.kernels.pauli_learning import PauliLearning
from qtorch.studies.kernels.single_particle import SingleParticle
from qtorch.tasks.kernels.audit import Audit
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
    assert [row["rows"] for row in findings(tmp_path)["tables"]["Verdicts"]] == [60, 60]


def test_calibration_counts_only_sets_of_equal_size():
    found = Calibration(Audit(), 100, 160, n_engineered=1, reference="best").run(None)
    counts = [(row["rows"], row["sets"], row["possible"]) for row in found.tables["Verdicts"]]
    assert counts == [(100, 20, 0), (100, 1, 1), (160, 19, 0), (160, 1, 1)]  # iris has 150 rows


def test_reference_rows():
    def metrics(study):
        return study.run(None, quick=True).metrics

    assert metrics(DiscreteLog(reference="best"))["test/acc"] == 1
    assert 0.3 < metrics(DiscreteLog(reference="trivial"))["test/acc"] < 0.7
    assert 0.01 < metrics(SingleParticle(3, 2, reference="trivial"))["test/mae"] < 1
    assert 0.4 < metrics(PauliLearning(reference="trivial"))["test/worst-case_error"] < 0.6
    with pytest.raises(ValueError, match="reference"):
        Audit(reference="best")


@pytest.mark.parametrize(("name", "halved"), [("E1", False), ("E2", False), ("E3", True)])
def test_one_simulation_gives_features_labels_and_fidelities(monkeypatch, name, halved):
    monkeypatch.setattr(states, "STEP_BYTES", 1000)
    monkeypatch.setattr(states, "AMPLITUDES_AT_ONCE", 4)
    if halved:
        monkeypatch.setattr(states, "FULL_PRECISION_BYTES", 0)
    circuit, x = named_embedding(name, 3), torch.randn(20, 3)
    found = states.embed(circuit, x.numpy(), x.device, torch.Generator().manual_seed(0))
    np.testing.assert_allclose(found.features, ProjectedFeatures(circuit)(x), atol=1e-5)
    np.testing.assert_allclose(found.labels, kernels.quantum_labels(circuit, x), atol=1e-5)
    expected = kernels.FidelityKernel(circuit)(x)
    np.testing.assert_allclose(found.fidelity, expected, atol=2e-3 if halved else 1e-5)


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
