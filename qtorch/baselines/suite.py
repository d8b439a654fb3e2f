"""The scikit-learn models that quantum kernels have to beat, beside linear and RBF kernels."""

from typing import Any

from sklearn import ensemble, neural_network

from qtorch.baselines.selection import Array, Selection, Tuned

_TREES = [25, 50, 100, 200, 500]
GRIDS: dict[str, dict[str, dict[str, list[Any]]]] = {
    "quick": {"random forest": {"n_estimators": [10]}},
    "default": {
        "perceptron": {"hidden_layer_sizes": [32], "alpha": [10.0, 1.0, 0.03]},
        "random forest": {"n_estimators": [100], "max_depth": [None]},
        "gradient boosting": {"n_estimators": [100], "max_depth": [2, 4]},
        "AdaBoost": {"n_estimators": [50]},
    },
    "full": {  # the grids of Huang et al., with weight decay and unlimited forests added
        "perceptron": {
            "hidden_layer_sizes": [10, 25, 50, 75, 100, 125, 150, 200],
            "alpha": [10.0, 1.0, 0.03],
        },
        "random forest": {"n_estimators": _TREES, "max_depth": [2, 3, 4, 5, None]},
        "gradient boosting": {"n_estimators": _TREES, "max_depth": [2, 3, 4, 5]},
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


def tune_suite(selection: Selection, x: Array, grid: str = "default") -> list[Tuned]:
    """Each family at the settings of `GRIDS[grid]` that cross-validation prefers."""
    if grid not in GRIDS:
        raise ValueError(f"grid must be one of {', '.join(GRIDS)}, got {grid!r}")
    estimators = _estimators(selection.classifies)
    return [
        selection.tune_estimator(
            name, estimators[name].set_params(random_state=selection.seed), options, x
        )
        for name, options in GRIDS[grid].items()
    ]
