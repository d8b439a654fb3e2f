"""log <s|exp(H)|s> for given basis states s, by one Lanczos recurrence each, in float64."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.boltzmann.solvers import squaring
from qtorch.boltzmann.solvers.blocks import WIDTH, BlockOperator
from qtorch.boltzmann.solvers.interface import last_derivative
from qtorch.boltzmann.solvers.krylov import Krylov, require_blocks
from qtorch.boltzmann.terms import PauliTerms


class Accuracy(NamedTuple):
    residual: float  # of each recurrence
    gradient: float
    max_steps: int


def _recurrences(
    hamiltonian: BlockOperator, states: Tensor, accuracy: Accuracy
) -> Iterator[tuple[slice, Krylov]]:
    require_blocks(hamiltonian, torch.float64, states.device)
    for first in range(0, len(states), WIDTH):
        rows = states[first : first + WIDTH] << int(hamiltonian.lifted)
        block = rows.new_zeros(1 << hamiltonian.n_bits, WIDTH, dtype=torch.float64)
        block[rows, torch.arange(len(rows), device=rows.device)] = 1
        krylov = Krylov(hamiltonian, block, accuracy.residual, accuracy.max_steps)
        yield slice(first, first + WIDTH), krylov
        krylov.release()


class LogWeights(torch.autograd.Function):
    """Backward runs the recurrences again, so nothing large is saved."""

    @staticmethod
    def forward(
        ctx: Any, theta: Tensor, terms: PauliTerms, states: Tensor, accuracy: Accuracy
    ) -> Tensor:
        ctx.terms, ctx.accuracy = terms, accuracy
        ctx.save_for_backward(theta, states)
        logs = theta.new_empty(len(states) + WIDTH)
        for part, krylov in _recurrences(BlockOperator.hamiltonian(terms, theta), states, accuracy):
            logs[part] = 2 * krylov.log_norms
        return logs[: len(states)].clone()

    @staticmethod
    @last_derivative("log_prob")
    def backward(ctx: Any, cotangent: Tensor, theta: Tensor, states: Tensor) -> Tensor:
        terms = ctx.terms
        hamiltonian = BlockOperator.hamiltonian(terms, theta)
        readout = BlockOperator.readout(terms, hamiltonian.lifted)
        cotangent = torch.cat([cotangent, cotangent.new_zeros(WIDTH)])
        gradient = theta.new_zeros(len(terms.strings))
        for part, krylov in _recurrences(hamiltonian, states, ctx.accuracy):
            for block, weights in krylov.derivative(ctx.accuracy.gradient):
                gradient += readout.read(block, block * (weights * cotangent[part]))[1:].sum(1)
        return terms.gather(gradient)


class SmoothLogWeights(LogWeights):
    """With higher derivatives too, from dense matrices."""

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None, None, None]:
        if not torch.is_grad_enabled():
            return LogWeights.backward(ctx, cotangent)
        theta, states = ctx.saved_tensors
        log_probs = squaring.log_diagonal(ctx.terms, theta)[states]
        logs = log_probs + squaring.log_partition(ctx.terms, theta)
        return torch.autograd.grad(logs, theta, cotangent, create_graph=True)[0], None, None, None
