"""The scikit-learn models that quantum kernels have to beat, beside linear and RBF kernels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn import ensemble, neural_network

from qtorch.baselines.ranges import Range
from qtorch.baselines.selection import Array, Selection, Tuned

Family = Callable[[Array], Tuned]  # tunes one kind of model on the inputs of all rows

_TREES = Range([25, 50, 100, 200, 500], before=[10, 3, 1], after=[1000, 2000], limits=[1])
_DECAYS = Range([10.0, 1.0, 0.03], before=[30.0, 100.0, 1e3], after=[1e-3, 1e-5, 0.0], limits=[0])
GRIDS: dict[str, dict[str, dict[str, Range]]] = {
    "quick": {"random forest": {"n_estimators": Range([10])}},
    "default": {
        "perceptron": {"hidden_layer_sizes": Range([32]), "alpha": _DECAYS},
        "random forest": {"n_estimators": Range([100]), "max_depth": Range([None])},
        "gradient boosting": {
            "n_estimators": Range([100]),
            "max_depth": Range([2, 4], before=[1], after=[6, 9, None], limits=[1, None]),
        },
        "AdaBoost": {"n_estimators": Range([50])},
    },
    "full": {  # the grids of Huang et al., with weight decay and unlimited forests added
        "perceptron": {
            "hidden_layer_sizes": Range(
                [10, 25, 50, 75, 100, 125, 150, 200], before=[3, 1], after=[400, 800], limits=[1]
            ),
            "alpha": _DECAYS,
        },
        "random forest": {
            "n_estimators": _TREES,
            "max_depth": Range([2, 3, 4, 5, None], before=[1], limits=[1, None]),
        },
        "gradient boosting": {
            "n_estimators": _TREES,
            "max_depth": Range([2, 3, 4, 5], before=[1], after=[7, 10, None], limits=[1, None]),
        },
        "AdaBoost": {"n_estimators": _TREES},
    },
}


def _estimators(classifies: bool) -> dict[str, Any]:
    role = "Classifier" if classifies else "Regressor"
    return {
        "perceptron": getattr(neural_network, f"MLP{role}")(solver="lbfgs", max_iter=200),
        "random forest": getattr(ensemble, f"RandomForest{role}")(max_features="sqrt"),
        "gradient boosting": getattr(ensemble, f"GradientBoosting{role}")(max_features="sqrt"),
        "AdaBoost": getattr(ensemble, f"AdaBoost{role}")(),
    }


def suite(selection: Selection, grid: str = "default") -> list[Family]:
    """Each family of `GRIDS[grid]`, to be tuned on the folds of `selection`."""
    if grid not in GRIDS:
        raise ValueError(f"grid must be one of {', '.join(GRIDS)}, got {grid!r}")
    estimators = _estimators(selection.classifies)
    for estimator in estimators.values():
        estimator.set_params(random_state=selection.seed)
    return [
        partial(selection.tune_estimator, name, estimators[name], ranges)
        for name, ranges in GRIDS[grid].items()
    ]
