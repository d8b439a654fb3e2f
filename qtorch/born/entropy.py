"""Σ p log(p / reference), the one sum behind entropies, KLs and enumerated free energies."""

from typing import Any

import torch
from torch import Tensor

from qtorch.born.spins import weighted_log
from qtorch.support.torch_private import under_transform


def relative_entropy(probs: Tensor, log_reference: Tensor | float, n_axes: int = 1) -> Tensor:
    """Summed over the last `n_axes`. Along the last one, `probs` must sum to one."""
    axes = tuple(range(-n_axes, 0))
    if torch.compiler.is_compiling() or under_transform():
        return (probs * (weighted_log(probs) - log_reference)).sum(axes)
    return _RelativeEntropy.apply(probs, log_reference, axes)


class _RelativeEntropy(torch.autograd.Function):
    """Backward is one pass over the tables, where autograd would make four."""

    @staticmethod
    def forward(ctx: Any, probs: Tensor, log_reference: Any, axes: tuple[int, ...]) -> Tensor:
        is_tensor = isinstance(log_reference, Tensor)
        ratio = weighted_log(probs)
        ratio = ratio - log_reference if is_tensor else ratio.sub_(log_reference)
        ctx.save_for_backward(probs, ratio, log_reference if is_tensor else None)
        ctx.number, ctx.n_axes = None if is_tensor else log_reference, len(axes)
        return (probs * ratio).sum(axes)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        probs, ratio, log_reference = ctx.saved_tensors
        if torch.is_grad_enabled():
            ratio = weighted_log(probs) - (ctx.number if log_reference is None else log_reference)
        cotangent = cotangent.reshape(cotangent.shape + (1,) * ctx.n_axes)
        # The derivative also has the constant 1, which cancels as the probabilities sum to one.
        return (
            cotangent * ratio if ctx.needs_input_grad[0] else None,
            -cotangent * probs if ctx.needs_input_grad[1] else None,
            None,
        )
