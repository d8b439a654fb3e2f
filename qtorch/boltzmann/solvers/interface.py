"""What a machine asks of a Gibbs solver, and the derivatives that any solver gets for free."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.boltzmann.terms import PauliTerms
from qtorch.support.host import to_double


class GibbsEstimate(NamedTuple):
    """What a solver finds out about a Gibbs state, as float64 tensors on theta's device.

    Attributes:
        log_partition: log Z, a scalar.
        expectations: Tr(rho O) for each observable O, `(observables,)`.
        log_partition_error: the standard error of log Z, which is zero if it is exact.
        errors: the standard errors of the expectations, likewise.
    """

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
    is_smooth = True  # in theta, once pinned; differences and line searches need that

    @abstractmethod
    def estimate(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> GibbsEstimate:
        """log Z and Tr(rho O) for each observable O, without gradients.

        Args:
            terms: the H_i.
            theta: their couplings, `(terms,)` in float64.
            observables: the O.
        """

    def check(self, terms: PauliTerms) -> None:  # noqa: B027
        """Raise a ValueError if the model is beyond this solver."""

    def pinned(self, generator: torch.Generator | None = None) -> "GibbsSolver":
        """A solver that uses the same random numbers on every call, seeded from `generator`."""
        return self

    def in_double(self, theta: Tensor) -> tuple["GibbsSolver", Tensor]:
        """The solver and the float64 theta to use for a machine with this theta.

        A float32 machine makes no float64 on a GPU, so its theta goes to the CPU.
        """
        return self, to_double(theta)

    def for_training(self, terms: PauliTerms, theta: Tensor) -> tuple["GibbsSolver", Tensor]:
        """Like `in_double`, for all methods but `estimate` and `metric`."""
        return self.in_double(theta)

    def log_partition(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        """log Z, whose gradient is the terms' expectations."""
        return _LogPartition.apply(theta, self.pinned(), terms)

    def expectations(self, terms: PauliTerms, theta: Tensor, observables: PauliTerms) -> Tensor:
        """Tr(rho O), differentiable once, at the cost of two more estimates."""
        return _Expectations.apply(theta, self.pinned(), terms, observables)

    def metric(self, terms: PauliTerms, theta: Tensor) -> Tensor:
        """The Hessian of log Z (the Kubo-Mori metric), (terms, terms)."""
        _require_smooth(self)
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


def _require_smooth(solver: GibbsSolver) -> None:
    if not solver.is_smooth:
        raise RuntimeError(
            f"{type(solver).__name__} differentiates only log Z, and only once; for the metric "
            "or gradients of expectations, use solver='exact' or 'lanczos'"
        )


def last_derivative(quantity: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a `backward` of a function (ctx, cotangent, theta, *other saved) -> theta's gradient.

    Differentiating that gradient raises, where `once_differentiable` would take it for a constant.
    """

    def decorate(backward: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(backward)
        def guarded(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
            theta, *saved = ctx.saved_tensors
            with torch.no_grad():
                gradient = backward(ctx, cotangent, theta, *saved)
            if torch.is_grad_enabled():
                gradient = _Refusal.apply(gradient, quantity, theta, cotangent)
            return gradient, *[None] * (len(ctx.needs_input_grad) - 1)

        return guarded

    return decorate


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor, quantity: str, *sources: Tensor) -> Tensor:
        ctx.quantity = quantity
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, _: Tensor) -> None:
        raise RuntimeError(
            f"this solver differentiates {ctx.quantity} only once, and log Z twice; for higher "
            "derivatives use solver='exact', which takes up to 14 wires"
        )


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
            _require_smooth(ctx.solver)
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
    @last_derivative("expectations")
    def backward(ctx: Any, cotangent: Tensor, theta: Tensor) -> Tensor:
        solver, terms, observables = ctx.problem
        _require_smooth(solver)
        size = observables.spread(cotangent).abs().max()
        if size == 0:
            return torch.zeros_like(theta)
        cotangent = cotangent / size
        step = solver.difference_step / observables.spread(cotangent).norm()
        joined = PauliTerms(terms.observables + observables.observables)
        above, below = (
            solver.estimate(joined, torch.cat([theta, nudge * cotangent]), terms).expectations
            for nudge in (step, -step)
        )
        return (above - below) / (2 * step) * size
