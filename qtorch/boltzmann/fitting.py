"""Run an optimiser until the largest moment error is small."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.boltzmann import optimisers
from qtorch.boltzmann.optimisers import Objective, Point
from qtorch.boltzmann.solvers.interface import GibbsSolver
from qtorch.boltzmann.targets import Target, moments_of
from qtorch.boltzmann.terms import PauliTerms
from qtorch.shadows import ClassicalShadow
from qtorch.support.checks import check_choice

DEFAULTS = {  # the tolerance and the most steps
    "lbfgs": (1e-7, 2000),
    "natural": (1e-7, 200),
    "sgd": (0.1, 100_000),
    "halving": (0.05, 100),
}
LINE_SEARCHES = ("lbfgs", "natural")
STANDARD_ERRORS = 3  # of a stochastic solver, added to every moment error


class NotConvergedWarning(RuntimeWarning):
    """Training stopped before it reached its tolerance."""


@dataclass
class Fit:
    """The course of training. Each list has an entry for the start and one for every step.

    Attributes:
        theta: the last iterate, `(terms,)` in float64.
        converged: whether training reached its tolerance.
        cross_entropies: the cross entropy at each iterate, in nats.
        moment_errors: the `moment_error` at each iterate.
        solves: how many Gibbs states had been computed by each iterate.
    """

    theta: Tensor  # the last iterate, in float64
    converged: bool = False
    cross_entropies: list[float] = field(default_factory=list, repr=False)
    moment_errors: list[float] = field(default_factory=list, repr=False)
    solves: list[int] = field(default_factory=list, repr=False)  # Gibbs states so far

    @property
    def steps(self) -> int:
        return len(self.moment_errors) - 1

    @property
    def moment_error(self) -> float:
        """max_i |<H_i>_rho - <H_i>_eta|, plus three standard errors of a stochastic solver."""
        return self.moment_errors[-1]

    def __repr__(self) -> str:
        return (
            f"Fit(converged={self.converged}, steps={self.steps}, "
            f"moment_error={self.moment_error:.3g})"
        )


def minimise(
    terms: PauliTerms,
    solver: GibbsSolver,
    theta: Tensor,
    target: Target | ClassicalShadow,
    method: str | None = None,
    *,
    tolerance: float | None = None,
    max_steps: int | None = None,
    l2: float | None = None,
    callback: Callable[[Fit], None] | None = None,
    **options: Any,
) -> Fit:
    """See `QuantumBoltzmannMachine.fit`."""
    method = _choose_method(method, solver)
    goal = DEFAULTS[method][0] if tolerance is None else tolerance
    max_steps = DEFAULTS[method][1] if max_steps is None else max_steps
    if not (0 < goal < np.inf and max_steps >= 0 and 0 <= (l2 or 0) < np.inf):
        raise ValueError(
            "tolerance must be positive, and max_steps and l2 at least 0; "
            f"got {goal}, {max_steps} and {l2}"
        )
    moments, noise = (tensor.numpy() for tensor in moments_of(target, terms))
    penalty = noise**2 if l2 is None else np.full(len(terms), float(l2))
    solver, theta = solver.in_double(theta.detach())
    solver = solver.pinned() if method in LINE_SEARCHES else solver
    objective = Objective(terms, solver, moments, penalty, theta.device)
    start = objective(theta.numpy(force=True).copy())
    if method == "sgd":
        iterates = optimisers.sgd(
            objective, start, goal, lambda: moments_of(target, terms.unmixed).values, **options
        )
    else:
        iterates = getattr(optimisers, method)(objective, start, **options)
    fit = Fit(theta)
    for point in chain([start], islice(iterates, max_steps)):
        if solver.is_smooth:  # a rough solver's log Z may be too low, and then proves nothing
            _refuse_impossible(point, goal)
        margins = STANDARD_ERRORS * point.errors
        fit.theta = torch.tensor(point.theta, device=theta.device)
        fit.cross_entropies.append(float(point.cross_entropy))
        fit.moment_errors.append(float((np.abs(point.residuals) + margins).max()))
        fit.solves.append(objective.solves)
        # Going on below the sampling error would only fit the pinned random vectors.
        at_noise = method in LINE_SEARCHES and np.abs(point.gradient).max() < point.errors.max() / 4
        reached = (np.abs(point.gradient) + margins).max() <= goal
        fit.converged = bool(reached or (at_noise and tolerance is None))
        if callback is not None:
            callback(fit)
        if reached or at_noise:
            break
    if not fit.converged:
        advice = "use more n_vectors" if margins.max() > goal / 2 else "raise max_steps or l2"
        if not solver.is_smooth:
            advice = "make the solver more accurate"
        warnings.warn(
            f"after {fit.steps} steps the moment error is {fit.moment_error:.2g}, not {goal:g}; "
            f"{advice}, or raise the tolerance",
            NotConvergedWarning,
            stacklevel=3,
        )
    return fit


def _choose_method(method: str | None, solver: GibbsSolver) -> str:
    if method is None:
        return "lbfgs" if solver.is_smooth else "halving"
    check_choice("method", method, DEFAULTS)
    if method in LINE_SEARCHES and not solver.is_smooth:
        raise ValueError(
            f"the losses of {type(solver).__name__} are too rough for the line search of "
            f"{method!r}; use method='halving' or 'sgd'"
        )
    return method


def _refuse_impossible(point: Point, tolerance: float) -> None:
    """A state's cross entropy is never negative, so a negative one proves that there is none."""
    slack = 1e-9 + tolerance * np.abs(point.theta).sum() + 5 * point.loss_error
    if point.loss == point.cross_entropy < -slack:
        raise ValueError(
            "no state has the target's expectations, so the couplings would grow without bound; "
            "give Measured their standard errors, or fit with l2 > 0"
        )
