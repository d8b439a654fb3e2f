import math

import numpy as np
import pytest
import torch
from scipy.optimize import lsq_linear
from torch.testing import assert_close

from qtorch.born.spins import all_spins
from qtorch.data.sine_tasks import SineTasks
from qtorch.studies.born.sine_curves import HiddenLayer, TanhBasis
from qtorch.studies.born.sine_references import KINDS, SineReference, nearest_mixture
from tests.experiments import train

GRID = torch.linspace(-torch.pi, torch.pi, 101, dtype=torch.float64)


def tasks(n_test=8, **options):
    return SineTasks(n_train=1, n_val=1, n_test=n_test, **options)


def errors(kind, data, size=6):
    return SineReference(kind, TanhBasis(size), size).run(data).scores["test/mse"]


def test_the_mean_curve_has_its_closed_form():
    data = tasks()
    found = errors("mean_curve", data)
    mean = 0.75 * 2 / math.pi * (GRID.sin() + GRID.cos())  # E[cos φ] = E[sin φ] = 2 / π
    assert found == pytest.approx((data.splits["test"][3] - mean).square().mean(1), abs=1e-4)


@pytest.mark.parametrize("kind", ["regression", "bayes"])
def test_bayesian_predictors_go_from_the_mean_curve_to_the_truth(kind):
    deaf = tasks(noise=1e5)
    assert errors(kind, deaf, 12) == pytest.approx(errors("mean_curve", deaf), abs=5e-3)
    assert errors(kind, tasks(noise=0.0, support=50), 24).max() < 0.02**2


@pytest.mark.parametrize(
    ("target", "nearest"), [([2, 2], [0.5, 0.5]), ([0.2, 0.3], [0.2, 0.3]), ([3, -1], [1, 0])]
)
def test_nearest_mixture_of_a_triangle(target, nearest):
    corners = torch.tensor([[0.0, 0], [1, 0], [0, 1]])
    assert nearest_mixture(corners, torch.tensor(target)).tolist() == pytest.approx(
        nearest, abs=1e-6
    )


def test_the_oracle_of_a_linear_network_is_least_squares_in_a_box():
    data = tasks()
    found = errors("oracle", data)
    features = np.tanh(2 * (GRID.numpy()[:, None] - np.linspace(-np.pi, np.pi, 6))) / 2
    fits = [lsq_linear(features, y, (-1, 1), "bvls") for y in data.splits["test"][3].numpy()]
    assert found == pytest.approx([2 * fit.cost / len(GRID) for fit in fits], rel=1e-4)


def test_knowing_more_lowers_the_error():
    data = tasks(n_test=64)
    mse = {kind: errors(kind, data, 8).mean() for kind in KINDS}
    assert mse["oracle"] < mse["best_posterior"] < mse["mean_curve"]
    assert mse["bayes"] < min(mse["best_posterior"], mse["regression"])


def test_correlations_move_the_mean_prediction_only_through_a_hidden_layer():
    """Over the spins whose product is +1, every moment of lower order is 0."""
    spins = all_spins(4, GRID)
    even = spins[spins.prod(1) > 0]

    def mean(network, among):
        return torch.vmap(network, (0, None))(among, GRID).mean(0)

    assert_close(mean(TanhBasis(4), even), torch.zeros_like(GRID))
    assert_close(mean(HiddenLayer(4), spins), torch.zeros_like(GRID))
    a, b, c = (torch.tanh(2 * (GRID - centre)) for centre in (-math.pi, 0, math.pi))
    parity = (a + b + c).tanh() - (a + b - c).tanh() - (a - b + c).tanh() + (a - b - c).tanh()
    assert_close(mean(HiddenLayer(4), even), 0.75 * parity / 4, atol=1e-6, rtol=0)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="4, 8, 12"):
        HiddenLayer(6)
    with pytest.raises(ValueError, match="kind"):
        SineReference("best", TanhBasis(), 12)
    with pytest.raises(ValueError, match="sine_tasks"):
        SineReference("bayes", TanhBasis(), 12).run(None)


def test_no_learner_beats_the_oracle_of_its_network(tmp_path):
    small = "circuit.n_wires=4", "+data.n_test=8", "+data.n_val=2", "trainer.fast_dev_run=true"
    metrics = train(tmp_path, "experiment=born_meta_hidden", *small)
    oracle = SineReference("oracle", HiddenLayer(4), 4).run(tasks())
    assert metrics["test/rmse"] > oracle.metrics["test/rmse"] > 0
    assert "HiddenLayer" in (tmp_path / "config.yaml").read_text()
