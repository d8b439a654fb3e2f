"""What the kernel studies share: tuned contenders, and the paired gap between two of them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.baselines.ranges import Range
from qtorch.baselines.selection import Array, Selection, Tuned
from qtorch.baselines.suite import Family, suite
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.gaussian import gaussian_family
from qtorch.kernels.modules import FidelityKernel
from qtorch.tasks.statistics import Estimate, estimate

GAMMAS = Range.geometric((0.025, 0.1, 0.25, 0.5, 1, 2, 5, 20))  # for RBF and projected kernels
SCALE_STEP = 3  # between the input scales that extend a range


def gain(ours: Tuned, rival: Tuned) -> Estimate:
    """How much lower our test error is than the rival's, paired by rows."""
    return estimate(rival.test_errors - ours.test_errors)


def labelled_rows(
    data: Any, test: bool, max_rows: int | None = None, seed: int = 0
) -> tuple[Array, Array, int]:
    """Flat inputs, labels, and the number of training and validation rows, which come first.

    Each of the two parts is thinned at random to `max_rows`.
    """
    if not hasattr(data, "splits"):
        raise ValueError("this study needs a data set of inputs and labels, such as data=table")
    xs = []
    ys = []
    parts = [["train", "val"], ["test"]] if test else [["train", "val"]]
    for names in parts:
        x = torch.cat([data.splits[name][0] for name in names])
        y = torch.cat([data.splits[name][1] for name in names])
        rows = np.sort(np.random.default_rng(seed).permutation(len(y))[:max_rows])
        xs.append(x[rows].flatten(1).double())
        ys.append(y[rows])
    return torch.cat(xs).numpy(), torch.cat(ys).numpy(), len(ys[0])


def tune_gaussian(
    selection: Selection, name: str, features: Array | Tensor, n_features: int | None = None
) -> Tuned:
    """The Gaussian kernel of features that come from `n_features` inputs, by default as many."""
    gram_at = gaussian_family(features, n_features or features.shape[1], len(selection.train))
    return selection.tune_kernel(name, gram_at, {"gamma": GAMMAS})


def classical_kernels(selection: Selection, suffix: str = "") -> list[Family]:
    return [
        lambda x: selection.tune_kernel(f"linear kernel{suffix}", lambda: x @ x.T, {}),
        partial(tune_gaussian, selection, f"RBF kernel{suffix}"),
    ]


def classical_families(selection: Selection, grid: str) -> list[Family]:
    return classical_kernels(selection) + suite(selection, grid)


def classical_models(selection: Selection, x: Array, grid: str) -> list[Tuned]:
    return [tune(x) for tune in classical_families(selection, grid)]


def projected_features(circuit: nn.Module, x: Array, device: torch.device) -> Tensor:
    return ProjectedFeatures(circuit).to(device).transform(x.astype(np.float32)).cpu()


def fidelity_gram(circuit: nn.Module, x: Array, device: torch.device) -> Array:
    kernel = FidelityKernel(circuit).to(device)
    return kernel.gram(kernel.transform(x.astype(np.float32))).cpu().double().numpy(force=True)


def score_rows(tuned: Sequence[Tuned], rival: Tuned) -> list[dict[str, Any]]:
    """A table of models, each paired with the rival on the test rows if there are any."""
    rows: list[dict[str, Any]] = []
    for model in tuned:
        rows.append({"model": model.name, "cross-validated error": model.validation_error})
        if len(model.test_errors):
            lead = "" if model is rival else str(gain(model, rival))
            rows[-1] |= {"test error": model.test_error, f"gain over {rival.name}": lead}
        rows[-1]["settings"] = model.describe()
    return rows
