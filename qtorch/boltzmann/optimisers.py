"""Descent methods for the convex loss log Z - theta . mu. Each yields its iterates."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import LbfgsInvHessProduct
from torch import Tensor

from qtorch.boltzmann.bounds import sgd_bound
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.terms import Array, PauliTerms
from qtorch.support.checks import check_positive

MAX_BACKTRACKS = 20
MAX_HALVINGS = 6


class Point(NamedTuple):
    theta: Array
    cross_entropy: float
    loss: float  # with the penalty
    loss_error: float
    gradient: Array  # of the loss
    residuals: Array  # the model's moments minus the target's
    errors: Array  # of the model's moments
    string_means: Tensor  # the model's expectation of each distinct string


class Objective:
    """log Z - theta . moments + sum_i l2_i theta_i**2 / 2."""

    def __init__(
        self,
        terms: PauliTerms,
        solver: GibbsSolver,
        moments: Array,
        l2: Array,
        device: torch.device,
    ) -> None:
        self.terms, self.solver, self.device = terms, solver, device
        self.moments, self.l2 = moments, l2
        self.solves = 0

    def __call__(self, theta: Array) -> Point:
        self.solves += 1
        terms = self.terms
        found = self.solver.estimate(terms, torch.tensor(theta, device=self.device), terms.unmixed)
        means = found.expectations.cpu()
        residuals = terms.gather(means).numpy() - self.moments
        cross_entropy = float(found.log_partition) - theta @ self.moments
        return Point(
            theta,
            cross_entropy,
            cross_entropy + self.l2 @ theta**2 / 2,
            float(found.log_partition_error),
            residuals + self.l2 * theta,
            residuals,
            terms.gather_errors(found.errors.cpu()).numpy(),
            means,
        )

    def hessian(self, theta: Array) -> Array:
        metric = self.solver.metric(self.terms, torch.tensor(theta, device=self.device))
        return metric.numpy(force=True) + np.diag(self.l2)


def _search(objective: Objective, point: Point, direction: Array) -> Point | None:
    """Backtrack until the loss has fallen, or return None.

    Near the optimum its changes drown in rounding or sampling error, which stalls the usual line
    searches. There the slope decides: it is still accurate, and it rises along any line.
    """
    size = min(1.0, max(1.0, np.abs(point.theta).max()) / np.abs(direction).max())
    slope = point.gradient @ direction
    blur = 1e-11 * (1 + np.abs(point.theta).sum()) + 3 * point.loss_error
    for _ in range(MAX_BACKTRACKS if slope < 0 else 0):
        trial = objective(point.theta + size * direction)
        change, new_slope = trial.loss - point.loss, trial.gradient @ direction
        if change < -blur or (change <= blur and new_slope <= -0.8 * slope):
            return trial
        size *= np.clip(slope / min(slope - new_slope, slope), 0.1, 0.5)
    return None


def lbfgs(objective: Objective, point: Point, *, history: int = 100) -> Iterator[Point]:
    check_positive(history=history)
    pairs: deque[tuple[Array, Array]] = deque(maxlen=history)
    while True:
        direction = -point.gradient
        if pairs:
            steps, changes = map(np.array, zip(*pairs, strict=True))
            scale = steps[-1] @ changes[-1] / (changes[-1] @ changes[-1])
            direction = scale * LbfgsInvHessProduct(steps / scale, changes).matvec(direction)
        if (found := _search(objective, point, direction)) is None:
            return
        step, change = found.theta - point.theta, found.gradient - point.gradient
        if step @ change > 0:
            pairs.append((step, change))
        yield (point := found)


def natural(objective: Objective, point: Point, *, damping: float = 0.01) -> Iterator[Point]:
    """Newton's method with the metric plus `damping` times the gradient's norm."""
    if not 0 < damping < np.inf:
        raise ValueError(f"damping must be positive, got {damping}")
    while True:
        curvatures, axes = np.linalg.eigh(objective.hessian(point.theta))
        curvatures = np.abs(curvatures) + damping * np.linalg.norm(point.gradient)
        direction = -axes @ (point.gradient @ axes / curvatures)
        if (found := _search(objective, point, direction)) is None:
            return
        yield (point := found)


def halving(objective: Objective, point: Point, *, step_size: float = 1.0) -> Iterator[Point]:
    """Gradient descent whose step halves whenever the gradient turns back. It reads no loss.

    That happens if the step is too long, or if noise dominates. So it also ends by itself. Each
    term's step is divided by its largest possible curvature.
    """
    if not 0 < step_size < np.inf:
        raise ValueError(f"step_size must be positive, got {step_size}")
    mixing = objective.terms.mixing
    curvatures = objective.l2 + (1.0 if mixing is None else np.abs(mixing).sum(0) ** 2)
    n_halvings = 0
    while n_halvings < MAX_HALVINGS:
        direction = point.gradient / curvatures
        yield (point := objective(point.theta - step_size / 2**n_halvings * direction))
        n_halvings += int(point.gradient @ direction < 0)


def sgd(
    objective: Objective,
    point: Point,
    tolerance: float,
    target_means: Callable[[], Tensor],
    *,
    shots: int | None = None,
    target_shots: int | None = None,
    step_size: float | None = None,
    generator: torch.Generator | None = None,
) -> Iterator[Point]:
    """A step measures each string `shots` times in the model and `target_shots` in the target."""
    terms = objective.terms
    counts = {"shots": shots, "target_shots": target_shots}
    check_positive(**{name: count for name, count in counts.items() if count is not None})
    if step_size is None:
        # The theorem is for terms of norm 1. Larger ones add curvature and noise.
        norm = 1.0 if terms.mixing is None else np.abs(terms.mixing).sum(0).max()
        kappa = np.hypot(norm / np.sqrt(shots or np.inf), point.errors.max())
        xi = norm / np.sqrt(target_shots or np.inf)
        step_size = sgd_bound(len(terms), tolerance, kappa, xi, gap=0).step_size
        step_size /= norm**2 + objective.l2.max()
    if not 0 < step_size < np.inf:
        raise ValueError(f"step_size must be positive, got {step_size}")
    target = target_means() if target_shots else None

    def noise(means: Tensor | None, count: int | None) -> Array | float:
        if means is None or count is None:
            return 0.0
        means = means.to("cpu" if generator is None else generator.device)
        chances = ((1 + means) / 2).clamp(0, 1)
        ones = torch.binomial(torch.full_like(means, count), chances, generator)
        return terms.gather(2 * (ones / count - chances)).numpy(force=True)

    while True:
        gradient = point.gradient + noise(point.string_means, shots) - noise(target, target_shots)
        yield (point := objective(point.theta - step_size * gradient))
