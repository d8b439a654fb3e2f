import numpy as np
import pytest
import torch
from joblib import parallel_config
from sklearn.datasets import make_circles
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, scale
from sklearn.utils.estimator_checks import check_estimator

from qtorch.circuits.tq_reuploading import TorchQuantumReuploading
from qtorch.kernels import (
    ProjectedTransformer,
    QuantumKernelClassifier,
    QuantumKernelRegressor,
    QuantumNystroem,
    estimators,
)
from qtorch.kernels.inputs import Reduction

X = np.random.default_rng(0).normal(size=(30, 3))
Y = (X[:, 0] > 0).astype(int)


def e1_features(x):
    return np.stack([0 * x, -np.sin(0.6 * x), np.cos(0.6 * x)], -1).reshape(len(x), -1)


def e1_fidelity(x):
    return np.prod(np.cos(0.3 * (x[:, None] - x)) ** 2, -1)


@pytest.mark.parametrize(
    "estimator",
    [
        ProjectedTransformer("E1"),
        QuantumNystroem("E1"),
        QuantumKernelClassifier(),
        QuantumKernelRegressor("E1", kernel="fidelity"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_check_estimator(estimator):
    check_estimator(estimator, on_skip=None)


def test_parallel_grid_search_over_a_pipeline():
    x, y = make_circles(80, noise=0.05, factor=0.4, random_state=0)
    grid = {
        "quantumkernelclassifier__embedding": ["E3", TorchQuantumReuploading(1)],
        "quantumkernelclassifier__gamma": [1e-4, 2],
    }
    pipeline = make_pipeline(MinMaxScaler(), QuantumKernelClassifier(C=10))
    with parallel_config("threading"):
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(x, y)
    assert search.best_params_["quantumkernelclassifier__gamma"] == 2
    assert search.best_score_ > 0.95


def test_regressor_is_kernel_ridge_with_the_training_bandwidth():
    new = 5 * X[:4] + 1
    train, asked = e1_features(scale(X)), e1_features((new - X.mean(0)) / X.std(0))
    ridge = KernelRidge(alpha=0.1, kernel="rbf", gamma=2 / (3 * train.var()))
    expected = ridge.fit(train, Y - Y.mean()).predict(asked) + Y.mean()
    found = QuantumKernelRegressor("E1", gamma=2).fit(X, Y).predict(new)
    np.testing.assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("kernel", ["projected", "fidelity"])
def test_a_prediction_ignores_its_batch(kernel, monkeypatch):
    model = QuantumKernelClassifier(kernel=kernel, n_features=2).fit(X, Y)
    together = model.decision_function(np.vstack([X[:3], 100 * X]))[:3]
    monkeypatch.setattr(estimators, "GRAM_ENTRIES", 1)
    np.testing.assert_allclose(model.decision_function(X[:3]), together, atol=1e-10)


def test_a_circuit_is_copied():
    circuit = TorchQuantumReuploading(1)
    fitted = ProjectedTransformer(circuit).fit(X)
    before = fitted.transform(X)
    for weight in circuit.parameters():
        assert (weight.dtype, weight.requires_grad) == (torch.float32, True)
        weight.data += 1
    np.testing.assert_array_equal(fitted.transform(X), before)


class FirstTwoColumns(torch.nn.Module):
    n_wires = 2

    def forward(self, qdev, x):
        for wire in range(2):
            qdev.rx(wire, 2 * torch.nn.functional.dropout(x[:, wire], training=self.training))


def test_a_circuit_runs_in_eval_mode_and_drops_no_column_silently():
    found = ProjectedTransformer(FirstTwoColumns()).fit_transform(X[:, :2])
    np.testing.assert_allclose(found, e1_features(scale(X[:, :2])), atol=1e-12)
    with pytest.raises(ValueError, match="ignores the last of the table's 3 columns"):
        ProjectedTransformer(FirstTwoColumns()).fit(X)
    reduced, named = (ProjectedTransformer(e, n_features=2) for e in (FirstTwoColumns(), "E1"))
    np.testing.assert_allclose(reduced.fit_transform(X), named.fit_transform(X), atol=1e-12)


def test_a_later_fit_leaves_an_earlier_one_alone():
    first = QuantumKernelRegressor("E2", pairs=[[0, 1]]).fit(X, Y)
    before = first.predict(X)
    QuantumKernelRegressor("E2", pairs=[[0, 1]], gamma=9, scale=1).fit(X[:9], Y[:9])
    np.testing.assert_array_equal(first.predict(X), before)


def test_nystroem_reproduces_the_kernel_from_few_of_60000_rows():
    x = scale(np.random.default_rng(0).normal(size=(60_000, 3)))
    features = QuantumNystroem("E1", kernel="fidelity", n_components=40).fit_transform(x)
    assert features.shape == (60_000, 40)
    last = features[-50:]  # the kernel has rank 27
    np.testing.assert_allclose(last @ last.T, e1_fidelity(x[-50:]), atol=1e-5)


@pytest.mark.parametrize("width", [None, 4])
def test_constant_columns_and_duplicate_rows(width):
    x = np.column_stack([np.tile(X, (2, 1)), np.full((60, 2), 0.1)])
    model = QuantumKernelClassifier("E2", n_features=width, C=100).fit(x, np.tile(Y, 2))
    assert (model.predict(x[:30]) == Y).all()


def test_reduction_whitens_what_varies_and_rotates_only_when_it_must():
    np.testing.assert_allclose(Reduction(3).fit(X).transform(X), scale(X))
    wide = np.column_stack([X, X, 2 * X[:, 0]])
    reduced = Reduction(5).fit(wide).transform(wide)
    np.testing.assert_allclose(np.cov(reduced.T), np.diag([1, 1, 1, 0, 0]), atol=1e-10)
    assert not Reduction(2).fit(np.ones((5, 3))).transform(X).any()


@pytest.mark.parametrize(
    ("options", "x", "y", "cause"),
    [
        ({}, np.where(X > 1, np.nan, X), Y, "NaN"),
        ({}, X, 0 * Y, "one class"),
        ({"n_features": 4}, X, Y, "3 feature.*fewer columns than the 4"),
        ({"embedding": "E4"}, X, Y, "one of E1, E2, E3"),
        ({"kernel": "rbf"}, X, Y, "one of projected, fidelity"),
        ({"pairs": [0, 1]}, X, Y, "pairs must be"),
        ({"gamma": 0}, X, Y, "gamma must be"),
    ],
)
def test_bad_input(options, x, y, cause):
    with pytest.raises(ValueError, match=cause):
        QuantumKernelClassifier(**options).fit(x, y)
