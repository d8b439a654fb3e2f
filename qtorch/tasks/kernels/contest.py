"""What the kernel studies share: tuned contenders, and the paired gap between two of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.baselines.selection import Array, Selection, Settings, Tuned
from qtorch.baselines.suite import tune_suite
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.gaussian import gaussian_grams
from qtorch.kernels.modules import FidelityKernel
from qtorch.tasks.statistics import Estimate, estimate

GAMMAS = (0.025, 0.1, 0.25, 0.5, 1, 2, 5, 20)  # for classical and projected kernels alike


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


def gaussians(
    selection: Selection, features: Array | Tensor, n_features: int, **settings: Any
) -> Iterator[tuple[Settings, Array]]:
    for gamma, gram in gaussian_grams(features, GAMMAS, n_features, len(selection.train)):
        yield settings | {"gamma": gamma}, gram


def classical_kernels(selection: Selection, x: Array, suffix: str = "") -> list[Tuned]:
    return [
        selection.tune_kernel(f"linear kernel{suffix}", [({}, x @ x.T)]),
        selection.tune_kernel(f"RBF kernel{suffix}", gaussians(selection, x, x.shape[1])),
    ]


def classical_models(selection: Selection, x: Array, grid: str) -> list[Tuned]:
    return classical_kernels(selection, x) + tune_suite(selection, x, grid)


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
