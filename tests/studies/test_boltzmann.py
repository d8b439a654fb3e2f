import numpy as np
import pytest
from scipy.io import savemat

from qtorch.data import retina
from qtorch.runs import load
from qtorch.studies.boltzmann.spikes import SpikeStudy
from tests.experiments import train

QUICK = "trainer.fast_dev_run=true"


@pytest.fixture
def spikes(tmp_path, monkeypatch):
    """(repeats, cells, bins), stored where the real recording would be. Cell 3 never fires."""
    rates = np.array([0.1, 0.3, 0.2, 0, 0.1, 0.1, 0.2, 0.1, 0.4])[:, None]
    spikes = (np.random.default_rng(0).random((12, 9, 50)) < rates).astype(np.uint8)
    (tmp_path / "retina").mkdir()
    savemat(tmp_path / "retina" / retina.NAME, {"bint": spikes})
    monkeypatch.setenv("QTORCH_DATA", str(tmp_path))
    return spikes


def test_xxz_run(tmp_path):
    metrics = train(
        tmp_path, "experiment=qbm_xxz", "model.n_wires=4", "model.pretraining=mean_field"
    )
    assert metrics["test/start_entropy"] == pytest.approx(1.005264, abs=1e-6)
    assert metrics["test/moment_error"] <= 0.1
    assert 0 < metrics["test/sgd_steps"] < metrics["test/bound"]
    assert metrics["test/coupling_error"] < 1e-4
    study, _ = load(tmp_path / "checkpoints" / "last.ckpt")
    assert study.machine.couplings()["XXII"] == pytest.approx(-0.5, abs=1e-4)


@pytest.mark.usefixtures("spikes")
@pytest.mark.parametrize(
    ("name", "size", "runs"), [("qbm_xxz", "model.n_wires=4", 5), ("qbm_retina", "data.cells=4", 6)]
)
def test_comparisons(tmp_path, name, size, runs):
    train(
        tmp_path / "out",
        "-m",
        f"experiment={name}",
        size,
        QUICK,
        "comparison.seeds=1",
        "comparison.trials=0",
    )
    assert (tmp_path / "out" / "results.csv").read_text().count("finished") == runs
    assert (tmp_path / "out" / "report.html").exists()


def test_independent_bits_have_the_closed_form(tmp_path, spikes):
    overrides = ["data.cells=[0,1,8]", "model.classical=independent", "model.l2=0"]
    metrics = train(tmp_path / "out", "experiment=qbm_retina", *overrides)
    test = np.arange(12) % 3 == 2
    fitted, held_out = (spikes[rows][:, [0, 1, 8]].mean((0, 2)) for rows in (~test, test))
    expected = -(held_out * np.log(fitted) + (1 - held_out) * np.log(1 - fitted)).sum()
    assert metrics["test/nll"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.usefixtures("spikes")
def test_tuning_leaves_the_test_split_alone():
    data = retina.Retina(4)
    data.setup()
    assert [len(split[0]) for split in data.splits.values()] == [6, 2, 4]
    del data.splits["test"]
    plain, tuned = (
        SpikeStudy(4, l2=1e-4, likelihood_steps=steps).run(data, test=False).metrics
        for steps in (0, 20)
    )
    assert tuned["train/nll"] < plain["train/nll"]
    assert np.isfinite(plain["val/nll"])


def test_rivals_have_the_stated_sizes():
    kinds = [None, "independent", "pairwise", "triples", "matched"]
    assert [len(SpikeStudy(8, classical=k).machine.terms) for k in kinds] == [100, 8, 36, 92, 100]


@pytest.mark.parametrize(
    ("content", "cells", "message"),
    [
        ({"bint": np.full((6, 3, 5), 2)}, 2, "only 0 and 1"),
        ({"other": np.ones((6, 3, 5))}, 2, "must hold `bint`"),
        ({"bint": np.ones((6, 3))}, 2, "must hold `bint`"),
        ({"bint": np.ones((6, 3, 5))}, 4, "up to 3"),
        ({"bint": np.ones((6, 3, 5))}, [1, 1], "distinct"),
        (b"<html>not found</html>", 2, "damaged"),
        (b"", 2, "damaged"),
    ],
)
def test_bad_recordings_are_refused(tmp_path, content, cells, message):
    path = tmp_path / "spikes.mat"
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        savemat(path, content)
    with pytest.raises(ValueError, match=message):
        retina.Retina(cells, path).setup()
