"""What the kernel studies share: tuned contenders, and the paired gap between two of them."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from qtorch.baselines.selection import Array, Selection, Settings, Tuned
from qtorch.baselines.suite import tune_suite
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.gaussian import gaussian_grams
from qtorch.kernels.modules import FidelityKernel

GAMMAS = (0.025, 0.1, 0.25, 0.5, 1, 2, 5, 20)  # for classical and projected kernels alike


class Gap(NamedTuple):
    """How much lower one model's test error is than another's, with its 95% margin."""

    mean: float
    margin: float

    @classmethod
    def of(cls, ours: Tuned, rival: Tuned) -> "Gap":
        differences = rival.test_errors - ours.test_errors
        if len(differences) < 2:
            return cls(float(differences.mean()), np.inf)
        margin = stats.t.ppf(0.975, len(differences) - 1) * stats.sem(differences)
        return cls(float(differences.mean()), float(margin))

    def __str__(self) -> str:
        return f"{self.mean:+.3g} ± {self.margin:.2g}"


def labelled_rows(
    data: Any, test: bool, max_rows: int | None = None, seed: int = 0
) -> tuple[Array, Array, int]:
    """Flat inputs, labels, and the number of training and validation rows, which come first.

    Each of the two parts is thinned at random to `max_rows`.
    """
    if not hasattr(data, "splits"):
        raise ValueError("this study needs a data set of inputs and labels, such as data=table")
    xs, ys = [], []
    for names in [("train", "val"), ("test",)][: 1 + test]:
        x, y = (torch.cat([data.splits[name][k] for name in names]) for k in range(2))
        rows = np.sort(np.random.default_rng(seed).permutation(len(y))[:max_rows])
        xs.append(x[rows].flatten(1).double())
        ys.append(y[rows])
    return torch.cat(xs).numpy(), torch.cat(ys).numpy(), len(ys[0])


def gaussians(
    selection: Selection, features: Array | Tensor, n_inputs: int, **settings: Any
) -> Iterator[tuple[Settings, Array]]:
    for gamma, gram in gaussian_grams(features, GAMMAS, n_inputs, len(selection.train)):
        yield settings | {"gamma": gamma}, gram


def classical_kernels(selection: Selection, x: Array, suffix: str = "") -> list[Tuned]:
    return [
        selection.tune_kernel(f"linear kernel{suffix}", [({}, x @ x.T)]),
        selection.tune_kernel(f"RBF kernel{suffix}", gaussians(selection, x, x.shape[1])),
    ]


def classical_models(selection: Selection, x: Array, grid: str) -> list[Tuned]:
    return classical_kernels(selection, x) + tune_suite(selection, x, grid)


def projected_features(circuit: nn.Module, x: Array, device: str = "cpu") -> Tensor:
    return ProjectedFeatures(circuit).to(device).transform(x.astype(np.float32)).cpu()


def fidelity_gram(circuit: nn.Module, x: Array, device: str = "cpu") -> Array:
    kernel = FidelityKernel(circuit).to(device)
    return kernel.gram(kernel.transform(x.astype(np.float32))).double().numpy(force=True)


def error_name(selection: Selection) -> str:
    return "error" if selection.classifies else "mae"


def score_rows(tuned: Sequence[Tuned], rival: Tuned) -> list[dict[str, Any]]:
    """A table of models, each paired with the rival on the test rows if there are any."""
    rows: list[dict[str, Any]] = []
    for model in tuned:
        rows.append({"model": model.name, "cross-validated error": model.validation_error})
        if len(model.test_errors):
            gain = "" if model is rival else str(Gap.of(model, rival))
            rows[-1] |= {"test error": model.test_error, f"gain over {rival.name}": gain}
        rows[-1]["settings"] = model.describe()
    return rows
