"""What a learner of `SineTasks` has to beat, and what it cannot."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor, nn

from qtorch.born.spins import all_spins, check_enumerable
from qtorch.data.sine_tasks import EVALUATION_BATCH, SineTasks
from qtorch.studies.born.sine_curves import TanhBasis
from qtorch.support.checks import check_choice
from qtorch.tasks.findings import Findings, Study

KINDS = ("mean_curve", "regression", "bayes", "best_posterior", "oracle")
NODES = 48  # of the midpoint rule over a task's height, and over its phase
LEAST_NOISE = 0.01  # assumed of cleaner data, since the nodes resolve no narrower likelihood


class SineReference(Study):
    """A predictor that is not trained, but knows how the tasks are drawn. It runs on the CPU.

    Args:
        kind: "mean_curve" ignores the support points. "regression" gives `TanhBasis` real weights,
            with the Gaussian prior that has the tasks' mean and covariance. "bayes" is the exact
            posterior mean m of the curve y, which has the least expected error of any predictor.
            "best_posterior" has the least of any distribution over the ±1 weights of `network`:
            E|f - y|² is |f - m|² plus a constant, so it is the mixture of networks nearest to m.
            "oracle" is the mixture nearest to y itself, which no learner sees.
        network: has `forward(w, x)`. The two mixtures enumerate its 2^size weight vectors.
        size: the number of weights.
    """

    def __init__(self, kind: str, network: nn.Module, size: int) -> None:
        super().__init__()
        check_choice("kind", kind, KINDS)
        if kind in ("best_posterior", "oracle"):
            check_enumerable(size)
        self.kind = kind
        self.network = network
        self.size = size

    def run(self, data: SineTasks, *, test: bool = True, quick: bool = False) -> Findings:
        if not isinstance(data, SineTasks):
            raise ValueError(
                f"these references hold for data=sine_tasks, not {type(data).__name__}; leave "
                "them out with comparison.only"
            )
        data.setup()
        self.cpu()
        findings = Findings()
        for split in ("val", "test") if test else ("val",):
            rows = slice(2 * EVALUATION_BATCH if quick else None)  # as many as a learner meets
            x, y, grids, curves = (part[rows].double() for part in data.splits[split])
            guess = self._predict(data, x, y, grids[0], curves)
            errors = (guess - curves).square().mean(1)
            findings.metrics[f"{split}/rmse"] = float(errors.mean().sqrt())
            if split == "test":
                findings.scores["test/mse"] = errors.numpy()
        return findings

    def _predict(
        self, data: SineTasks, x: Tensor, y: Tensor, grid: Tensor, curves: Tensor
    ) -> Tensor:
        """(tasks, grid points), from the support points x and y, each (tasks, points)."""
        noise = max(data.noise, LEAST_NOISE)
        if self.kind == "mean_curve":
            return _family(grid).mean(0).expand_as(curves)
        if self.kind == "regression":
            return _regression(x, y, grid, noise, self.size)
        if self.kind == "bayes":
            return _posterior_mean(x, y, grid, noise)
        targets = curves if self.kind == "oracle" else _posterior_mean(x, y, grid, noise)
        with torch.no_grad():
            outputs = torch.vmap(self.network, (0, None))(all_spins(self.size, grid), grid)
        distinct = outputs.unique(dim=0)
        return torch.stack([nearest_mixture(distinct, target) for target in targets])


def nearest_mixture(points: Tensor, target: Tensor) -> Tensor:
    """The point (d,) of the convex hull of `points` (n, d) that is nearest to `target` (d,).

    Minimise |Σ u_i (point_i - target)|² + (Σ u_i - 1)² over u ≥ 0. For u = s p with Σ p_i = 1 and
    the distance D, the best s leaves D² / (1 + D²), which grows with D. So p is exact.
    """
    system = np.vstack([(points - target).T.numpy(), np.ones(len(points))])
    shares, _ = nnls(system, np.append(np.zeros(len(target)), 1))
    return torch.from_numpy(shares / shares.sum()).to(points) @ points


def _family(x: Tensor) -> Tensor:
    """Equally likely curves (NODES², points) at x (points,)."""
    nodes = (torch.arange(NODES, dtype=x.dtype) + 0.5) / NODES
    height, phase = torch.cartesian_prod(nodes, nodes).split(1, dim=1)
    return SineTasks.curve(height, phase, x)


def _posterior_mean(x: Tensor, y: Tensor, grid: Tensor, noise: float) -> Tensor:
    misfits = (torch.vmap(_family)(x) - y[:, None]).square().sum(-1)
    return (-misfits / (2 * noise**2)).softmax(-1) @ _family(grid)


def _regression(x: Tensor, y: Tensor, grid: Tensor, noise: float, size: int) -> Tensor:
    """E[w] = μ + Σ Φᵀ (Φ Σ Φᵀ + noise² I)⁻¹ (y - Φ μ), for the features Φ of the support points."""
    each_weight = torch.vmap(TanhBasis(size), (0, None), -1)
    units = torch.eye(size, dtype=x.dtype)
    on_grid = each_weight(units, grid)
    features = each_weight(units, x.flatten()).unflatten(0, x.shape)
    fits = torch.linalg.lstsq(on_grid, _family(grid).T).solution
    mean, covariance = fits.mean(1), torch.atleast_2d(fits.cov(correction=0))
    gram = features @ covariance @ features.mT + noise**2 * torch.eye(x.shape[1], dtype=x.dtype)
    duals = torch.linalg.solve(gram, (y - features @ mean)[..., None])
    return (mean + (covariance @ features.mT @ duals).squeeze(-1)) @ on_grid.T
