"""What users stored with a release opens whole, and gives the numbers that it gave then."""

import json
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from qtorch import ClassicalShadow
from qtorch.runs import load
from tests.experiments import command, train
from tests.released import stored


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).parent.glob("*.zip")), ids=lambda p: p.stem
)
def _in_the_unpacked_archive(request, tmp_path, monkeypatch):
    with zipfile.ZipFile(request.param) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def read(path):
    return json.loads(Path(path).read_text())


def values(state):
    """The floating-point tensors of a `state_dict`, under whatever names."""
    tensors = [t for t in state.values() if torch.is_tensor(t) and t.is_floating_point()]
    return Counter(tensor.numpy().tobytes() for tensor in tensors)


@pytest.mark.parametrize("name", stored.LAYERS)
def test_weights_of_a_layer(name):
    build, output = stored.LAYERS[name]
    saved = torch.load("layers.pt", weights_only=True)[name]
    layer = build()
    layer.load_state_dict(saved["weights"])
    assert_close(output(layer, saved["x"]), saved["output"], atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("name", stored.CHECKPOINTS)
def test_checkpoint(name, capsys):
    saved = torch.load(f"{name}.ckpt", weights_only=True)["state_dict"]
    task, _ = load(f"{name}.ckpt")
    assert values(saved)
    assert values(saved) <= values(task.state_dict())
    expected = read("numbers.json")["checkpoints"].get(name)
    if expected is None:  # a study, which has no test of its own
        return
    capsys.readouterr()
    command("evaluate", f"{name}.ckpt")
    tolerance = {"rel": 0.1, "abs": 0.05} if name in stored.RANDOM else {"rel": 1e-4}
    found = json.loads(capsys.readouterr().out)
    assert {name: found[name] for name in expected} == pytest.approx(expected, **tolerance)


def test_a_finished_run_is_not_repeated():
    before = read("finished/metrics.json")
    assert train(Path("finished"), *stored.RUN) == before  # the time that it took included


def test_an_interrupted_run_resumes_to_the_same_end():
    expected = read("finished/metrics.json")
    first_epoch = torch.load("interrupted/checkpoints/last.ckpt")["callbacks"]["History"]
    found = train(Path("interrupted"), *stored.RUN)
    history = torch.load("interrupted/checkpoints/last.ckpt")["callbacks"]["History"]
    assert history["epochs"][:1] == first_epoch["epochs"]
    del expected["seconds"]
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("how", ["report", "the same command"])
def test_a_comparison_gives_its_results_again(how):
    results = Path("comparison/results.csv")
    before = pd.read_csv(results)
    results.unlink()
    if how == "report":
        command("report", "comparison")
    else:
        train(Path("comparison"), *stored.COMPARISON)
    pd.testing.assert_frame_equal(pd.read_csv(results)[before.columns], before)
    assert "perceptron" in Path("comparison/report.html").read_text()


def test_shadow_record():
    record = ClassicalShadow.load("shadow.npz")
    with np.load("shadow.npz") as arrays:
        np.testing.assert_array_equal(record.bits, arrays["bits"])
    assert record.expectations(stored.STRINGS).tolist() == pytest.approx(
        read("numbers.json")["shadow"]
    )
