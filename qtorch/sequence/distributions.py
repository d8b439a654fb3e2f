"""Probability tables and their amplitudes: unconstrained weights for them, and draws."""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor, nn


def logits_of(name: str, table: Tensor, shape: Sequence[int]) -> Tensor:
    """Logits of a user's table, whose last axis must sum to 1.

    That of a zero is finite, so that it can be trained, but low enough for softmax to give zero.
    """
    if table.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(table.shape)}")
    if not ((table >= 0).all() and ((table.sum(-1) - 1).abs() < 1e-4).all()):
        raise ValueError(f"{name} must hold probabilities that sum to 1 along its last axis")
    return table.log().clamp(min=2 * log(torch.finfo(table.dtype).tiny))


def unit_vectors(offset: Tensor) -> Tensor:
    """Complex unit vectors from (..., D, 2). Zeros give the uniform superposition."""
    real, imaginary = 1 + offset[..., 0], offset[..., 1]
    scale = (real * real + imaginary * imaginary).sum(-1, keepdim=True).rsqrt()
    return torch.complex(real * scale, imaginary * scale)


def offsets_of(probabilities: Tensor) -> Tensor:
    """The argument for which `unit_vectors` gives i times the square roots.

    The common phase has no effect, and the imaginary parts keep a small root exactly, whereas the
    real ones are stored as their distance from 1.
    """
    roots = (probabilities * probabilities.shape[-1]).sqrt()
    return torch.stack([torch.full_like(roots, -1), roots], -1)


def near_identity(generator: Tensor, angle: float) -> None:
    """Fill a unitary's generator so that it turns by about twice `angle`."""
    nn.init.normal_(generator, std=angle / generator.shape[-1] ** 0.5)


def draw(weights: Tensor, generator: torch.Generator | None) -> Tensor:
    """One index for each row of unnormalised probabilities."""
    return torch.multinomial(weights.clamp(min=0), 1, generator=generator).squeeze(1)
