"""log <s|exp(H)|s> for given basis states s, by one Lanczos recurrence each, in float64."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.boltzmann.solvers import squaring
from qtorch.boltzmann.solvers.blocks import WIDTH, BlockOperator
from qtorch.boltzmann.solvers.interface import last_derivative
from qtorch.boltzmann.solvers.krylov import RareStringKrylov, require_blocks
from qtorch.boltzmann.terms import PauliTerms

DIFFERENCE_STEP = 1e-4  # relative to a coupling, whose size counts as between 0.01 and 1


class Accuracy(NamedTuple):
    residual: float  # of each recurrence
    gradient: float
    max_steps: int


def _recurrences(
    hamiltonian: BlockOperator, states: Tensor, accuracy: Accuracy
) -> Iterator[tuple[slice, RareStringKrylov]]:
    require_blocks(hamiltonian, torch.float64, states.device)
    for first in range(0, len(states), WIDTH):
        rows = states[first : first + WIDTH] << int(hamiltonian.lifted)
        block = rows.new_zeros(1 << hamiltonian.n_bits, WIDTH, dtype=torch.float64)
        block[rows, torch.arange(len(rows), device=rows.device)] = 1
        krylov = RareStringKrylov(hamiltonian, block, accuracy.residual, accuracy.max_steps)
        yield slice(first, first + WIDTH), krylov
        krylov.release()


def _log_weights(
    terms: PauliTerms, theta: Tensor, states: Tensor, accuracy: Accuracy
) -> tuple[Tensor, Tensor]:
    """The logarithms, and which of the strings are too rare for the recurrences' own derivative."""
    logs = theta.new_empty(len(states) + WIDTH)
    is_rare = torch.empty_like(logs, dtype=torch.bool)
    for part, krylov in _recurrences(BlockOperator.hamiltonian(terms, theta), states, accuracy):
        logs[part] = 2 * krylov.log_norms
        is_rare[part] = krylov.is_faint.to(logs.device)
    return logs[: len(states)].clone(), is_rare[: len(states)]


def _by_differences(terms: PauliTerms, theta: Tensor, states: Tensor, accuracy: Accuracy) -> Tensor:
    """The Jacobian (terms, states) of the logarithms, at two recurrences per entry."""
    rows = []
    for nudge in (DIFFERENCE_STEP * theta.abs().clamp(0.01, 1)).diag():
        above, _ = _log_weights(terms, theta + nudge, states, accuracy)
        below, _ = _log_weights(terms, theta - nudge, states, accuracy)
        rows.append((above - below) / (2 * nudge.sum()))
    return torch.stack(rows)


class LogWeights(torch.autograd.Function):
    """Backward runs the recurrences again, so nothing large is saved."""

    @staticmethod
    def forward(
        ctx: Any, theta: Tensor, terms: PauliTerms, states: Tensor, accuracy: Accuracy
    ) -> Tensor:
        logs, is_rare = _log_weights(terms, theta, states, accuracy)
        ctx.terms = terms
        ctx.accuracy = accuracy
        ctx.save_for_backward(theta, states, is_rare)
        return logs

    @staticmethod
    @last_derivative("log_prob")
    def backward(
        ctx: Any, cotangent: Tensor, theta: Tensor, states: Tensor, is_rare: Tensor
    ) -> Tensor:
        terms = ctx.terms
        from_rare = torch.zeros_like(theta)
        if is_rare.any():
            jacobian = _by_differences(terms, theta, states[is_rare], ctx.accuracy)
            from_rare = jacobian @ cotangent[is_rare]
            states = states[~is_rare]
            cotangent = cotangent[~is_rare]
        hamiltonian = BlockOperator.hamiltonian(terms, theta)
        readout = BlockOperator.readout(terms, hamiltonian.lifted)
        cotangent = torch.cat([cotangent, cotangent.new_zeros(WIDTH)])
        gradient = theta.new_zeros(len(terms.strings))
        for part, krylov in _recurrences(hamiltonian, states, ctx.accuracy):
            for block, weights in krylov.derivative(ctx.accuracy.gradient):
                gradient += readout.read(block, block * (weights * cotangent[part]))[1:].sum(1)
        return terms.gather(gradient) + from_rare


class SmoothLogWeights(LogWeights):
    """With higher derivatives too, from dense matrices."""

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        if not torch.is_grad_enabled():
            return LogWeights.backward(ctx, cotangent)
        theta, states, _ = ctx.saved_tensors
        log_probs = squaring.log_diagonal(ctx.terms, theta)[states]
        logs = log_probs + squaring.log_partition(ctx.terms, theta)
        return torch.autograd.grad(logs, theta, cotangent, create_graph=True)[0], None, None, None
