"""The bits of single shots."""

import torch
from torch import Tensor

from qtorch.support import memory
from qtorch.support.drawing import OutcomeSampler

WORKING_BYTES_PER_BIT = 24


def from_probabilities(chances: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
    """(batch, 2**k) -> independent draws (batch, shots, k) of 0 and 1. NaN in, NaN out."""
    n_bits = chances.shape[1].bit_length() - 1
    if not torch.compiler.is_compiling():
        memory.require_bytes(
            WORKING_BYTES_PER_BIT * len(chances) * shots * n_bits,
            chances.device,
            f"{shots:,} samples of {n_bits} wires for {len(chances)} input(s)",
            "use fewer shots, or measure their frequencies with Probabilities(wires)",
        )
    outcomes = OutcomeSampler(chances.clamp(min=0)).draw(shots, generator)
    shifts = torch.arange(n_bits - 1, -1, -1, device=chances.device)
    bits = (outcomes[..., None] >> shifts).bitwise_and(1).to(chances.dtype)
    return bits + 0 * chances.sum(1)[:, None, None]
