"""What a machine asks of a Gibbs solver, and the derivatives that any solver gets for free."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qtorch.boltzmann.terms import PauliTerms


class GibbsEstimate(NamedTuple):
    """float64 tensors on theta's device. Errors are standard errors, and zero if exact."""

    log_partition: Tensor  # ()
    expectations: Tensor  # (observables,)
    log_partition_error: Tensor
    errors: Tensor

    @classmethod
    def exact(cls, log_partition: Tensor, expectations: Tensor) -> "GibbsEstimate":
        return cls(
            log_partition, expectations, *map(torch.zeros_like, (log_partition, expectations))
        )


class GibbsSolver(ABC):
    """Computes with rho = exp(H) / Z, where H = sum_i theta_i terms_i and theta is float64.

    A subclass needs only `estimate`; gradients and the metric are derived from it. A random one
    should also override `pinned`. `log_prob` and `probabilities` are optional.
    """

    difference_step = 1e-4  # of the central differences that differentiate expectations

    @abstractmethod
    def estimate(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate:
        """log Z and Tr(rho O) for each observable O, without gradients."""

    def check(self, terms: PauliTerms) -> None:  # noqa: B027
        """Raise a ValueError if the model is beyond this solver."""

    def pinned(self, generator: torch.Generator | None = None) -> "GibbsSolver":
        """A solver that uses the same random numbers on every call, seeded from `generator`."""
        return self

    def log_partition(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        """log Z, whose gradient is the terms' expectations."""
        return _LogPartition.apply(theta, self.pinned(), terms)

    def expectations(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> Tensor:
        """Tr(rho O), differentiable once, at the cost of two more estimates."""
        return _Expectations.apply(theta, self.pinned(), terms, observables)

    def metric(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        """The Hessian of log Z (the Kubo-Mori metric), (terms, terms)."""
        with torch.inference_mode(False):
            moments = partial(self.expectations, terms, observables=terms)
            jacobian = torch.autograd.functional.jacobian(moments, theta.detach().clone())
        return (jacobian + jacobian.T) / 2

    def log_prob(self, terms: PauliTerms, theta: Tensor, states: Tensor) -> Tensor:
        """log <s|rho|s> for basis states s, given as a vector of integers."""
        raise NotImplementedError(f"{type(self).__name__} does not implement log_prob")

    def probabilities(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        """The diagonal of rho, (2**n,), from which samples are drawn."""
        raise NotImplementedError(f"{type(self).__name__} does not implement probabilities")


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, theta: Tensor, solver: GibbsSolver, terms: PauliTerms) -> Tensor:
        found = solver.estimate(terms, theta, terms)
        ctx.solver, ctx.terms = solver, terms
        ctx.save_for_backward(theta, found.expectations)
        return found.log_partition

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None]:
        theta, expectations = ctx.saved_tensors
        if torch.is_grad_enabled():
            expectations = ctx.solver.expectations(ctx.terms, theta, ctx.terms)
        return cotangent * expectations, None, None


class _Expectations(torch.autograd.Function):
    """Mixed derivatives of log Z commute: d<O>/d theta_i is the change of <H_i> as O joins H."""

    @staticmethod
    def forward(
        ctx: Any, theta: Tensor, solver: GibbsSolver, terms: PauliTerms, observables: PauliTerms
    ) -> Tensor:
        ctx.problem = solver, terms, observables
        ctx.save_for_backward(theta)
        return solver.estimate(terms, theta, observables).expectations

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        (theta,), (solver, terms, observables) = ctx.saved_tensors, ctx.problem
        if not cotangent.any():
            return torch.zeros_like(theta), None, None, None
        step = solver.difference_step / observables.spread(cotangent).norm().clamp_min(1e-100)
        joined = PauliTerms(terms.observables + observables.observables)
        above, below = (
            solver.estimate(joined, torch.cat([theta, nudge * cotangent]), terms).expectations
            for nudge in (step, -step)
        )
        return (above - below) / (2 * step), None, None, None
