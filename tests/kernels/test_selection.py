import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV

from qtorch.baselines.ranges import Range, Trial, search
from qtorch.baselines.selection import RIDGES, Selection, Tuned
from qtorch.baselines.suite import GRIDS, suite
from qtorch.tasks.kernels.contest import classical_kernels, gain

RNG = np.random.default_rng(0)
X = RNG.normal(size=(90, 3))
Y = X @ [1, -2, 0] + 50 + RNG.normal(size=90)


def test_estimators_are_tuned_as_by_grid_search():
    selection, grid = Selection(Y, 60), {"alpha": [0.01, 3, 300]}
    tuned = selection.tune_estimator("ridge", Ridge(), {"alpha": Range(grid["alpha"])}, X)
    theirs = GridSearchCV(Ridge(), grid, cv=selection.folds, scoring="neg_mean_absolute_error")
    theirs.fit(X[:60], Y[:60])
    assert tuned.settings == theirs.best_params_
    assert tuned.validation_error == pytest.approx(-theirs.best_score_)
    np.testing.assert_allclose(tuned.test_errors, np.abs(theirs.predict(X[60:]) - Y[60:]))


def test_kernels_are_tuned_by_ridge_regression():
    selection, unit = Selection(Y, 60), X / np.sqrt(np.square(X[:60]).sum(1).mean())

    def errors(ridge, fit, rows):
        model = Ridge(ridge, fit_intercept=False).fit(unit[fit], Y[fit] - Y[fit].mean())
        return np.abs(model.predict(unit[rows]) + Y[fit].mean() - Y[rows])

    scores = {r: np.mean([errors(r, *fold) for fold in selection.folds]) for r in RIDGES}
    ridge = min(scores, key=scores.get)
    grams = {"blind": np.eye(90), "dot": X @ X.T}
    tuned = selection.tune_kernel("k", lambda k: grams[k], {"k": Range(list(grams))})
    assert tuned.settings == {"k": "dot", "ridge": ridge}
    assert tuned.validation_error == pytest.approx(scores[ridge])
    np.testing.assert_allclose(tuned.test_errors, errors(ridge, np.arange(60), np.arange(60, 90)))


@pytest.mark.parametrize(
    ("error", "chosen", "edges", "tried"),
    [
        (lambda a: 1 + abs(a - 3), 3, (), {2, 3, 4}),
        (lambda a: 1 + abs(a - 5), 5, (), {2, 3, 4, 5, 6}),
        (lambda a: 1 / a, 7, ("a",), {2, 3, 4, 5, 6, 7}),
        (lambda a: a, 1, (), {1, 2, 3, 4}),
        (lambda a: max(1, 6 - a), 5, (), {2, 3, 4, 5, 6}),
        (lambda a: 1, 2, (), {2, 3, 4}),
    ],
    ids=["inside", "beyond", "endless", "limit", "plateau", "flat"],
)
def test_a_range_is_extended_while_its_edge_wins(error, chosen, edges, tried):
    calls = []

    def attempt(a, b):
        calls.append((a, b))
        return Trial({}, error(a) + abs(b), None)

    span = Range([2, 3, 4], before=[1], after=[5, 6, 7], limits=[1])
    winner = search({"a": span, "b": Range([-1, 0, 1])}, attempt)
    assert (winner.settings, winner.edges) == ({"a": chosen, "b": 0}, edges)
    assert sorted(calls) == [(a, b) for a in sorted(tried) for b in (-1, 0, 1)]


def test_test_rows_play_no_part_in_tuning():
    y = (Y > 50).astype(int)
    x_changed, y_changed = np.vstack([X[:60], 9 * X[60:]]), np.append(y[:60], 1 - y[60:])
    first, second = (
        [
            (t.settings, t.validation_error)
            for t in (tune(a) for tune in classical_kernels(Selection(b, 60)))
        ]
        for a, b in [(X, y), (x_changed, y_changed)]
    )
    assert first == second


@pytest.mark.parametrize("y", [Y, np.digitize(X[:, 1], [-0.5, 0.5])], ids=["values", "classes"])
def test_every_family_of_the_suite_learns(y):
    selection = Selection(y, 60, n_folds=2)
    tuned = [tune(X) for tune in suite(selection)]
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
