"""exp(A) for an anti-Hermitian A, on devices where `torch.matrix_exp` would wait for A's norm.

A is halved s times, until its norm is at most 1/2. Then two recurrences give E = exp(A) - I:

    E <- (A + A E) / k  for k = degree, ..., 1        Horner's rule for the Taylor series
    E <- 2 E + E E      s times                       squaring I + E

Leaving I out keeps small entries exact. For real weights G, A = G - G^T + i w (G + G^T), where w
is 1 for a unitary and 0 for a rotation.
"""

from typing import Any

import torch
from torch import Tensor

from qtorch.sequence.scans import fused

MAX_SQUARINGS = 20  # a norm that needs more gives NaN
LARGEST_FUSED = 64  # rows of a matrix
N_SLOTS = 6  # the kernel's complex matrices: A, E and the next E, each with its derivative


def run(generators: Tensor, unitary: bool) -> tuple[Tensor, Tensor]:
    """The real and imaginary parts of exp(A), for weights (count, D, D)."""
    return fused.run("exponential", [generators], float(unitary))


def taylor_degree(dtype: torch.dtype) -> int:
    """The first term left out is below the rounding error."""
    return 14 if dtype == torch.float64 else 8


def _plain(inputs: list[Tensor], imaginary_weight: float) -> tuple[Tensor, Tensor]:
    """Every matrix goes through all squarings, and keeps the results of those that it needs."""
    (generators,) = inputs
    exponent = generators - generators.mT
    if imaginary_weight:
        exponent = torch.complex(exponent, generators + generators.mT)
    norms = exponent.detach().abs().sum(1, keepdim=True).amax(2, keepdim=True)
    squarings = (2 * norms).log2().ceil().clamp(min=0)
    exponent = exponent * torch.where(squarings > MAX_SQUARINGS, torch.nan, (-squarings).exp2())
    degree = taylor_degree(generators.dtype)
    excess = exponent / degree
    for order in range(degree - 1, 0, -1):
        excess = (exponent + exponent @ excess) / order
    for done in range(MAX_SQUARINGS):
        excess = torch.where(squarings > done, 2 * excess + excess @ excess, excess)
    identity = torch.eye(generators.shape[1], dtype=generators.dtype, device=generators.device)
    return excess.real + identity, excess.imag if imaginary_weight else torch.zeros_like(excess)


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """Going backward needs no history."""
    return inputs[0].shape, (0,)


fused.SCANS["exponential"] = fused.Scan(
    _plain,
    _shapes,
    n_constants=0,
    kernels={"cuda": "exponential_gpu"},
    fits_card=lambda inputs: inputs[0].shape[1] <= LARGEST_FUSED,
)
