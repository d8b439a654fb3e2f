"""Probability tables and their amplitudes: unconstrained weights for them, and draws."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


def logits_of(name: str, table: Tensor, shape: Sequence[int]) -> Tensor:
    """Finite logits of a user's table, whose last axis must sum to 1."""
    if table.shape != tuple(shape):
        raise ValueError(f"{name} must have shape {tuple(shape)}, got {tuple(table.shape)}")
    if not ((table >= 0).all() and ((table.sum(-1) - 1).abs() < 1e-4).all()):
        raise ValueError(f"{name} must hold probabilities that sum to 1 along its last axis")
    return table.clamp(min=torch.finfo(table.dtype).eps ** 2).log()


def unit_vectors(offset: Tensor) -> Tensor:
    """Complex unit vectors from (..., D, 2). Zeros give the uniform superposition."""
    real, imaginary = 1 + offset[..., 0], offset[..., 1]
    scale = (real * real + imaginary * imaginary).sum(-1, keepdim=True).rsqrt()
    return torch.complex(real * scale, imaginary * scale)


def offsets_of(probabilities: Tensor) -> Tensor:
    """The argument for which `unit_vectors` gives the square roots."""
    real = (probabilities * probabilities.shape[-1]).sqrt() - 1
    return torch.stack([real, torch.zeros_like(real)], -1)


def near_identity(generator: Tensor, angle: float) -> None:
    """Fill a unitary's generator so that it turns by about twice `angle`."""
    nn.init.normal_(generator, std=angle / generator.shape[-1] ** 0.5)


def draw(weights: Tensor, generator: torch.Generator | None) -> Tensor:
    """One index for each row of unnormalised probabilities."""
    return torch.multinomial(weights.clamp(min=0), 1, generator=generator).squeeze(1)
