import json
import math

import pytest
import torch

from qtorch.runs import load
from qtorch.studies.born.inference import BayesianNetwork
from tests.experiments import train

QUICK = "trainer.fast_dev_run=true"


@pytest.mark.parametrize(
    "overrides",
    [
        ["prior=hardware_efficient", "model.algorithm=maml"],
        ["posterior=markov", "model.algorithm=per_task"],
    ],
    ids=str,
)
def test_meta(tmp_path, overrides):
    small = "circuit.n_wires=6", "model.inner_steps=2", "+data.n_test=8"
    metrics = train(tmp_path, "experiment=born_meta", QUICK, *small, *overrides)
    task, data = load(tmp_path / "checkpoints" / "last.ckpt")
    mse = task.scores(data.load()["test"])["mse"].mean()
    assert math.sqrt(mse) == pytest.approx(metrics["test/rmse"], rel=1e-4)
    *_, query_y = data.load()["test"]
    assert mse < query_y.square().mean()  # the error of predicting 0


@pytest.mark.parametrize("loss", ["kl", "samples_only", "stein"])
def test_inference(tmp_path, loss):
    metrics = train(tmp_path, "experiment=born_inference", "model.steps=40", f"model.loss={loss}")
    curves = json.loads((tmp_path / "findings.json").read_text())["curves"]
    distances = curves["Distance to the exact posterior"]["lines"][""]
    assert metrics["test/tvd"] < 0.75 * distances[0]
    assert 0 < metrics["test/tvd"] < math.sqrt(metrics["test/kl"] / 2)  # Pinsker
    # P(bad X-ray, dyspnoea) in the published network.
    assert metrics["test/kl"] - metrics["val/free_energy"] == pytest.approx(math.log(0.07067), 1e-3)


def test_bayesian_network_reads_its_tables_in_order():
    nodes = {
        "a": {"yes_given": [0.2]},
        "b": {"yes_given": [0.3]},
        "c": {"parents": ["a", "b"], "yes_given": [0.0, 0.4, 0.5, 0.9]},
    }
    joint = BayesianNetwork(nodes, {"c": True})(torch.tensor([[1.0, 1], [1, -1], [-1, 1]])).exp()
    assert joint.tolist() == pytest.approx([0, 0.8 * 0.3 * 0.4, 0.2 * 0.7 * 0.5])
    with pytest.raises(ValueError, match="a, b, c"):
        BayesianNetwork(nodes, {"d": True})
