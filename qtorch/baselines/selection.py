"""Tune kernels and scikit-learn models by cross-validation on the same folds."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from qtorch.baselines.ranges import Range, Settings, Trial, search

Array = NDArray[Any]
Learner = Callable[[Array, Array], Array]  # (rows to fit, rows to predict) -> predictions

RIDGES = (30, 10, 3, 1, 0.3, 0.1, 0.03, 0.01, 1e-3, 1e-4, 1e-6)
RIDGE_RANGE = Range(RIDGES, before=(100, 1e3, 1e4, 1e5), after=(1e-8, 1e-10, 1e-12))
PENALTY_RANGE = Range.geometric((0.25, 1, 4, 16, 64, 256))
SVM_ITERATIONS_PER_ROW = 50
# NumPy and SciPy each bring a BLAS. Called in turn, their idle threads fight for the cores.
_one_blas_thread = threadpool_limits.wrap(limits=1, user_api="blas")


@dataclass
class Tuned:
    """A model family at its best settings. Errors are 0 or 1 for classes, else absolute."""

    name: str
    settings: Settings
    validation_error: float
    test_errors: Array  # one per test row
    edges: tuple[str, ...] = ()  # settings whose range ended while its edge still won

    @property
    def test_error(self) -> float:
        return float(self.test_errors.mean())

    def describe(self) -> str:
        return ", ".join(
            f"{key}={value}{' (edge)' if key in self.edges else ''}"
            for key, value in self.settings.items()
        )


def finish(name: str, trial: Trial) -> Tuned:
    """Score the winner of a search on the test rows."""
    return Tuned(name, trial.settings, trial.validation_error, trial.test(), trial.edges)


def best(candidates: Iterable[Tuned]) -> Tuned:
    """The winner of cross-validation. Test errors play no part."""
    return min(candidates, key=lambda tuned: tuned.validation_error)


class Selection:
    """Labels y, of which the first `n_train` train and the rest test. Integers are classes."""

    def __init__(self, y: Array, n_train: int, n_folds: int = 4, seed: int = 0) -> None:
        if not 2 <= n_folds <= n_train // 2:
            raise ValueError(
                f"{n_train} training rows cannot form {n_folds} folds; give at least 2 folds, "
                "and 2 rows for each"
            )
        self.classifies, self.seed = y.dtype.kind != "f", seed
        self.train, self.test = np.split(np.arange(len(y)), [n_train])
        order = np.random.default_rng(seed).permutation(n_train)
        self.y: Array
        if self.classifies:
            self.y = np.unique(y, return_inverse=True)[1]
            if (np.bincount(self.y[:n_train]) >= 2).sum() < 2:
                raise ValueError("only one class has two training rows or more; two classes must")
            order = order[self.y[order].argsort(kind="stable")]
            self.targets = 2 * np.eye(self.y.max() + 1)[self.y] - 1
        else:
            if not np.ptp(y[:n_train]):
                raise ValueError("the target has one value in all training rows; nothing to learn")
            self.y = y.astype(np.float64)
            self.targets = self.y[:, None]
        held_out = [order[fold::n_folds] for fold in range(n_folds)]
        self.folds = [(np.setdiff1d(self.train, rows), rows) for rows in held_out]

    @_one_blas_thread
    def tune_kernel(
        self, name: str, gram_at: Callable[..., Array], ranges: Mapping[str, Range]
    ) -> Tuned:
        """Ridge regression on each `gram_at(**settings)` of all rows; for classes, also an SVM.

        The SVM takes the Gram matrix that was best for ridge regression.
        """

        def unit_gram(settings: Settings) -> Array:
            gram = gram_at(**settings)
            return gram / (gram.diagonal()[self.train].mean() or 1.0)

        ridge = search(ranges, lambda **settings: self._best_ridge(unit_gram(settings)))
        if not self.classifies:
            return finish(name, ridge)
        settings = {key: ridge.settings[key] for key in ranges}
        gram = unit_gram(settings)
        svm = search({"C": PENALTY_RANGE}, lambda C: self._trial(partial(self._svm, gram, C)))
        svm.settings = settings | svm.settings
        svm.edges += tuple(key for key in ridge.edges if key in ranges)
        return finish(name, svm if svm.validation_error < ridge.validation_error else ridge)

    @_one_blas_thread
    def tune_estimator(
        self, name: str, estimator: Any, ranges: Mapping[str, Range], x: Array
    ) -> Tuned:
        """A scikit-learn estimator on x. Real targets are standardised for it."""

        def attempt(**settings: Any) -> Trial:
            return self._trial(partial(self._estimate, clone(estimator).set_params(**settings), x))

        return finish(name, search(ranges, attempt))

    def constant(self) -> Tuned:
        """The most common class or the median: what not learning achieves."""

        def learner(fit: Array, rows: Array) -> Array:
            y = self.y[fit]
            return np.full(len(rows), np.bincount(y).argmax() if self.classifies else np.median(y))

        return finish("constant guess", self._trial(learner))

    def _errors(self, predictions: Array, rows: Array) -> Array:
        gaps = np.abs(predictions - self.y[rows])
        return (gaps > 0).astype(float) if self.classifies else gaps

    def _trial(self, learner: Learner) -> Trial:
        errors = [self._errors(learner(fit, rows), rows) for fit, rows in self.folds]
        return Trial({}, float(np.concatenate(errors).mean()), partial(self._test, learner))

    def _test(self, learner: Learner) -> Array:
        predictions = learner(self.train, self.test) if len(self.test) else np.empty(0)
        return self._errors(predictions, self.test)

    def _best_ridge(self, gram: Array) -> Trial:
        """The ridges share each fold's blocks, which are slow to cut."""
        blocks = [(gram[np.ix_(fit, fit)], gram[np.ix_(rows, fit)]) for fit, rows in self.folds]

        def attempt(ridge: float) -> Trial:
            total = sum(
                float(self._errors(self._solve(*block, fit, ridge), rows).sum())
                for block, (fit, rows) in zip(blocks, self.folds, strict=True)
            )
            learner = partial(self._ridge, gram, ridge)
            return Trial({}, total / len(self.train), partial(self._test, learner))

        return search({"ridge": RIDGE_RANGE}, attempt)

    def _ridge(self, gram: Array, ridge: float, fit: Array, rows: Array) -> Array:
        return self._solve(gram[np.ix_(fit, fit)], gram[np.ix_(rows, fit)], fit, ridge)

    def _solve(self, inner: Array, outer: Array, fit: Array, ridge: float) -> Array:
        shifted, mean = inner.copy(), self.targets[fit].mean(0)
        shifted.flat[:: len(fit) + 1] += ridge
        try:
            factor = cho_factor(shifted.T, lower=True, overwrite_a=True, check_finite=False)
        except LinAlgError:  # the ridge is below the kernel's rounding error
            return self._solve(inner, outer, fit, 10 * ridge)
        outputs = mean + outer @ cho_solve(factor, self.targets[fit] - mean, check_finite=False)
        return outputs.argmax(1) if self.classifies else outputs[:, 0]

    def _svm(self, gram: Array, penalty: float, fit: Array, rows: Array) -> Array:
        machine = SVC(kernel="precomputed", C=penalty, max_iter=SVM_ITERATIONS_PER_ROW * len(fit))
        with _unconverged():
            machine.fit(gram[np.ix_(fit, fit)], self.y[fit])
        return machine.predict(gram[np.ix_(rows, fit)])

    def _estimate(self, estimator: Any, x: Array, fit: Array, rows: Array) -> Array:
        y = self.y[fit]
        mean, scale = (0, 1) if self.classifies else (y.mean(), y.std() or 1.0)
        with _unconverged():
            estimator.fit(x[fit], y if self.classifies else (y - mean) / scale)
        return mean + scale * estimator.predict(x[rows])


@contextmanager
def _unconverged() -> Iterator[None]:
    """A fit that stops early is judged by cross-validation like any other."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield
