"""Gibbs states from exp(H / 2), by a Taylor series and repeated squaring, in plain torch.

It costs O(8**n log |H|), more than the other exact ways on a CPU. In return it has derivatives of
every order and mode, reads nothing back from a device, and keeps the relative accuracy of small
entries, which eigenvectors lose.
"""

from contextlib import suppress
from math import factorial
from typing import Any

import torch
from torch import Tensor

from qtorch.boltzmann.terms import PauliTerms, require_matrices
from qtorch.support.precision import full_precision
from qtorch.support.torch_private import under_transform

MAX_BLIND_SQUARINGS = 20  # run where the number needed cannot be read; enough for |H| < 2e6
SERIES_TERMS = {torch.float32: 12, torch.float64: 20}  # exact to rounding for a norm of at most 1
MATRICES_HELD = 12
MATRICES_SAVED_PER_SQUARING = 2


def log_partition(terms: PauliTerms, theta: Tensor) -> Tensor:
    """log Z. Its first derivative holds no more than a few matrices."""
    if under_transform():
        root, log_scale = _root(terms, theta)
        return 2 * log_scale + _squared(root).sum().log()
    return _LogPartition.apply(theta, terms)


def density(terms: PauliTerms, theta: Tensor) -> Tensor:
    """rho. It is a real tensor unless a string has an odd number of Ys."""
    return _normalised_square(_root(terms, theta)[0])


def log_diagonal(terms: PauliTerms, theta: Tensor) -> Tensor:
    """log <s|rho|s> for all s; -inf where even the root of a probability underflows."""
    root = _root(terms, theta)[0]
    largest = root.detach().abs().amax(1)
    is_lost = largest < torch.finfo(largest.dtype).tiny
    largest = largest.masked_fill(is_lost, 1)
    sums = _squared(root / largest[:, None]).sum(1).masked_fill(is_lost, 1)
    return (2 * largest.log() + sums.log()).masked_fill(is_lost, -torch.inf).log_softmax(0)


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, theta: Tensor, terms: PauliTerms) -> Tensor:
        root, log_scale = _root(terms, theta)
        ctx.terms = terms
        ctx.save_for_backward(theta, root)
        return 2 * log_scale + _squared(root).sum().log()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        theta, root = ctx.saved_tensors
        rho = density(ctx.terms, theta) if torch.is_grad_enabled() else _normalised_square(root)
        return cotangent * ctx.terms.read(rho), None


def _root(terms: PauliTerms, theta: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix R and a constant c with exp(H / 2) = exp(c) R."""
    norm = terms.spread(theta.detach()).abs().sum()  # at least that of H
    needed = (norm / 2).clamp_min(1).log2().ceil()
    count = MAX_BLIND_SQUARINGS
    if theta.is_cpu:
        with suppress(RuntimeError):  # vmap lets no value be read
            count = int(needed.nan_to_num(0, 0))
    real = not terms.imaginary.any()
    saved = MATRICES_SAVED_PER_SQUARING * count * (torch.is_grad_enabled() and theta.requires_grad)
    require_matrices(MATRICES_HELD + saved, terms.n_wires, real, theta)

    with full_precision(theta.device):
        root = _series(terms.matrix(theta / (2 * needed.exp2()), real), SERIES_TERMS[theta.dtype])
        log_scale = torch.zeros_like(norm).masked_fill(needed > count, torch.nan)
        root = root + log_scale  # past the limit, every result is NaN
        for is_needed in torch.arange(count, device=theta.device) < needed:
            square = root @ root
            largest = square.detach().diagonal().real.amax()
            root = torch.where(is_needed, square / largest, root)
            log_scale = torch.where(is_needed, 2 * log_scale + largest.log(), log_scale)
    return root, log_scale


def _series(matrix: Tensor, n_terms: int) -> Tensor:
    """The Taylor series of exp, four terms to a product (Paterson and Stockmeyer)."""
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    square = matrix @ matrix
    powers = [identity, matrix, square, square @ matrix]
    fourth = square @ square
    total = torch.zeros_like(identity)
    for degree in reversed(range(n_terms)):
        total = total.add(powers[degree % 4], alpha=1 / factorial(degree))
        if degree % 4 == 0 and degree > 0:
            total = total @ fourth
    return total


def _normalised_square(root: Tensor) -> Tensor:
    with full_precision(root.device):
        return root @ root.mH / _squared(root).sum()


def _squared(values: Tensor) -> Tensor:
    return (values * values.conj()).real
