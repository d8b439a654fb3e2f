"""Draw basis states from tables of probabilities, on the tables' device."""

from typing import Any

import torch
from torch import Tensor


def draw_seed(generator: torch.Generator | None) -> int:
    """A seed for a generator that is not torch's, or not on this device."""
    device = "cpu" if generator is None else generator.device
    return int(torch.randint(1 << 62, (), generator=generator, device=device))


def uniform(
    shape: tuple[int, ...],
    dtype: torch.dtype,
    device: torch.device,
    generator: torch.Generator | None,
) -> Tensor:
    """Numbers in [0, 1) on `device`. A generator that lives elsewhere costs a copy."""
    options: dict[str, Any] = {"device": device}
    if generator is not None:
        options = {"device": generator.device, "generator": generator}
    return torch.rand(shape, dtype=dtype, **options).to(device)


class OutcomeSampler:
    """Draws from each row of `probs` (rows, 2**n), which need not sum to one.

    It takes O(rows 2**n) to build and O(n) per draw, and never draws an outcome of probability 0.
    """

    def __init__(self, probs: Tensor) -> None:
        self._probs = probs.detach()
        if probs.is_cpu:
            self._cumulative = self._probs.contiguous().cumsum(-1, dtype=torch.float64)
            return
        # The marginals of the first 1, 2, ..., n wires.
        self._marginals = [self._probs.to(torch.promote_types(probs.dtype, torch.float32))]
        while self._marginals[0].shape[1] > 2:
            self._marginals.insert(0, self._marginals[0].unflatten(1, (-1, 2)).sum(-1))

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Numbers of basis states, (rows, count)."""
        shape = (self._probs.shape[0], count)
        if not self._probs.is_cpu:
            return self._draw_wire_by_wire(shape, generator)
        levels = uniform(shape, torch.float64, self._probs.device, generator)
        return torch.searchsorted(self._cumulative, levels * self._cumulative[:, -1:], right=True)

    def _draw_wire_by_wire(
        self, shape: tuple[int, int], generator: torch.Generator | None
    ) -> Tensor:
        """Only ratios enter, so float32 is enough. A cumulative sum would lose the small terms."""
        device = self._probs.device
        levels = uniform((len(self._marginals), *shape), torch.float32, device, generator)
        prefix = torch.zeros(shape, dtype=torch.int64, device=device)
        for marginal, level in zip(self._marginals, levels.unbind(), strict=True):
            zero = marginal[:, 0::2].gather(1, prefix)
            one = marginal[:, 1::2].gather(1, prefix)
            prefix = 2 * prefix + (level * (zero + one) >= zero)
        return prefix
