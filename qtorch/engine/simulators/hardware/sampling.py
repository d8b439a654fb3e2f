"""Estimates from a finite number of shots."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from qtorch.support import memory
from qtorch.support.drawing import draw_seed
from qtorch.support.paulis import PauliString, as_masks

MAX_FLOAT32_SHOTS = 1 << 20  # beyond this, rounding distorts a binomial draw in float32
CHUNK_OUTCOMES = 1 << 22
WORKING_BYTES_PER_OUTCOME = 48


def frequencies(probabilities: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
    """Multinomial counts / shots for each row of (rows, 2**n), in O(2**n) whatever the shots.

    The shots are split wire by wire with binomial draws. Only ratios of probabilities enter, so
    rounding errors in their total do no harm.
    """
    rows, n_outcomes = probabilities.shape
    chunk = max(1, CHUNK_OUTCOMES // n_outcomes)
    memory.require_bytes(
        n_outcomes
        * (WORKING_BYTES_PER_OUTCOME * min(rows, chunk) + rows * probabilities.element_size()),
        probabilities.device,
        f"counting shots over {n_outcomes} outcomes for {rows} sample(s)",
        "use fewer entangled wires or a smaller batch",
    )
    if rows <= chunk:
        return _draw(probabilities, shots, generator)
    seen = torch.empty_like(probabilities)
    for start in range(0, rows, chunk):
        seen[start : start + chunk] = _draw(probabilities[start : start + chunk], shots, generator)
    return seen


def _draw(probabilities: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
    device = generator.device if generator else probabilities.device
    if device.type != "cpu" and _needs_the_host(probabilities, shots):
        device = torch.device("cpu")
        generator = generator and torch.Generator().manual_seed(draw_seed(generator))
    dtype = torch.float64 if device.type == "cpu" else probabilities.dtype
    levels = [probabilities.to(device).to(dtype).clamp(min=0)]
    while levels[-1].shape[1] > 1:
        levels.append(levels[-1][:, 0::2] + levels[-1][:, 1::2])
    totals = levels.pop()
    counts = torch.full_like(totals, shots)
    broken = 0 * totals  # NaN in, NaN out
    for level in reversed(levels):
        zeros = torch.binomial(counts, (level[:, 0::2] / totals).nan_to_num(0), generator)
        counts, totals = torch.stack([zeros, counts - zeros], dim=-1).flatten(1), level
    return (counts / shots + broken).to(probabilities.dtype).to(probabilities.device)


def _needs_the_host(probabilities: Tensor, shots: int) -> bool:
    """A float32 model makes no float64 on a device, since some devices have none."""
    if probabilities.device.type == "mps":  # older versions of torch have no binomial there
        return True
    return probabilities.dtype != torch.float64 and shots > MAX_FLOAT32_SHOTS


def measured_together(strings: Sequence[PauliString]) -> dict[PauliString, list[int]]:
    """Group strings that commute on every wire: each group's basis, and its members' places.

    The strings with only Zs share one group, so that they add up to the frequencies of outcomes.
    """
    return _groups(tuple(strings))


@functools.lru_cache(maxsize=32)
def _groups(strings: tuple[PauliString, ...]) -> dict[PauliString, list[int]]:
    masks = list(map(as_masks, strings))
    bases: list[tuple[int, int, int]] = []  # the masks of a group's basis, and of its wires
    groups: list[list[int]] = []
    for place in sorted(range(len(strings)), key=lambda k: (masks[k][0] > 0, -len(strings[k]))):
        x, z = masks[place]
        wires = x | z
        for number, (own_x, own_z, own_wires) in enumerate(bases):
            if not ((x ^ own_x) | (z ^ own_z)) & wires & own_wires:
                bases[number] = x | own_x, z | own_z, wires | own_wires
                groups[number].append(place)
                break
        else:
            bases.append((x, z, wires))
            groups.append([place])
    return {tuple(sorted({p for k in group for p in strings[k]})): group for group in groups}
