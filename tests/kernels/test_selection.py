import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from qtorch.baselines.selection import RIDGES, Selection, Tuned
from qtorch.baselines.suite import GRIDS, tune_suite
from qtorch.tasks.kernels.contest import classical_kernels, gain

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = X @ [1, -2, 0] + 50 + RNG.normal(size=90)


def test_estimators_are_tuned_as_by_grid_search():
    selection, grid = Selection(Y, 60), {"alpha": [0.01, 3, 300]}
    tuned = selection.tune_estimator("ridge", Ridge(), grid, X)
    search = GridSearchCV(Ridge(), grid, cv=selection.folds, scoring="neg_mean_absolute_error")
    search.fit(X[:60], Y[:60])
    assert tuned.settings == search.best_params_
    assert tuned.validation_error == pytest.approx(-search.best_score_)
    np.testing.assert_allclose(tuned.test_errors, np.abs(search.predict(X[60:]) - Y[60:]))


def test_kernels_are_tuned_by_ridge_regression():
    selection, unit = Selection(Y, 60), X / np.sqrt(np.square(X[:60]).sum(1).mean())

    def errors(ridge, fit, rows):
        model = Ridge(ridge, fit_intercept=False).fit(unit[fit], Y[fit] - Y[fit].mean())
        return np.abs(model.predict(unit[rows]) + Y[fit].mean() - Y[rows])

    scores = {r: np.mean([errors(r, *fold) for fold in selection.folds]) for r in RIDGES}
    ridge = min(scores, key=scores.get)
    tuned = selection.tune_kernel("k", [({"k": "blind"}, np.eye(90)), ({"k": "dot"}, X @ X.T)])
    assert tuned.settings == {"k": "dot", "ridge": ridge}
    assert tuned.validation_error == pytest.approx(scores[ridge])
    np.testing.assert_allclose(tuned.test_errors, errors(ridge, np.arange(60), np.arange(60, 90)))


def test_test_rows_play_no_part_in_tuning():
    y = (Y > 50).astype(int)
    x_changed, y_changed = np.vstack([X[:60], 9 * X[60:]]), np.append(y[:60], 1 - y[60:])
    first, second = (
        [(t.settings, t.validation_error) for t in classical_kernels(Selection(b, 60), a)]
        for a, b in [(X, y), (x_changed, y_changed)]
    )
    assert first == second


@pytest.mark.parametrize("y", [Y, np.digitize(X[:, 1], [-0.5, 0.5])], ids=["values", "classes"])
def test_every_family_of_the_suite_learns(y):
    selection = Selection(y, 60, n_folds=2)
    tuned = tune_suite(selection, X)
    assert [model.name for model in tuned] == list(GRIDS["full"])
    assert max(model.test_error for model in tuned) < 0.75 * selection.constant().test_error


def test_gain_is_a_paired_t_interval():
    ours, rival = (Tuned("", {}, 0, errors) for errors in RNG.random((2, 20)))
    low, high = stats.ttest_rel(rival.test_errors, ours.test_errors).confidence_interval()
    assert gain(ours, rival) == pytest.approx(((low + high) / 2, (high - low) / 2))


@pytest.mark.parametrize(
    ("y", "cause"),
    [(np.eye(20, dtype=int)[0], "one class"), (np.ones(20), "one value"), (Y[:6], "folds")],
)
def test_labels_that_cannot_be_cross_validated(y, cause):
    with pytest.raises(ValueError, match=cause):
        Selection(y, len(y))
