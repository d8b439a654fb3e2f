"""Estimates from a finite number of shots."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.program import Program, order_of
from qtorch.support import memory
from qtorch.support.constants import Constant, take_columns
from qtorch.support.drawing import draw_seed, uniform
from qtorch.support.paulis import PauliString
from qtorch.support.torch_private import under_make_fx, under_transform

MAX_FLOAT32_SHOTS = 1 << 20  # beyond this, rounding distorts a binomial draw in float32
CHUNK_OUTCOMES = 1 << 22
WORKING_BYTES_PER_OUTCOME = 48
SHOTS_PER_BINOMIAL = 4  # so many single draws cost about as much as one
BITS_PER_PRODUCT = 5  # of the Hadamard transform


def frequencies(probabilities: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
    """Multinomial counts / shots for each row of (rows, 2**n), in O(2**n) whatever the shots.

    The shots are split wire by wire with binomial draws, or if they are few, drawn one by one. Only
    ratios of probabilities enter, so rounding errors in their total do no harm.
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
    is_on_host = device.type == "cpu" and probabilities.is_cpu and type(probabilities) is Tensor
    are_few = shots <= SHOTS_PER_BINOMIAL * probabilities.shape[1]
    if are_few and is_on_host and not (under_transform() or under_make_fx()):
        return _one_by_one(probabilities, shots, generator)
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


def _one_by_one(probabilities: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
    from qtorch.engine.simulators.hardware.cpu.counting import count_shots  # loads Numba

    table = probabilities.contiguous().numpy(force=True)
    levels = uniform((len(table), shots), torch.float64, probabilities.device, generator)
    seen = np.empty_like(table)
    count_shots(table, levels.numpy(), seen)
    return torch.from_numpy(seen)


def _needs_the_host(probabilities: Tensor, shots: int) -> bool:
    """A float32 model makes no float64 on a device, since some devices have none."""
    if probabilities.device.type == "mps":  # older versions of torch have no binomial there
        return True
    return probabilities.dtype != torch.float64 and shots > MAX_FLOAT32_SHOTS


def parities(table: Tensor) -> Tensor:
    """The Hadamard transform of (rows, 2**n): column m is the mean parity of the bits in m."""
    n_bits = table.shape[1].bit_length() - 1
    for done in range(0, n_bits, BITS_PER_PRODUCT):
        signs = _hadamard(min(BITS_PER_PRODUCT, n_bits - done)).like(table)
        table = (table.unflatten(1, (len(signs), -1)).mT @ signs).flatten(1)
    return table


@functools.cache
def _hadamard(n_bits: int) -> Constant:
    return Constant(functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * n_bits))


def address_of(string: PauliString, wires: Sequence[int]) -> int:
    """The column of `parities` that is the string's mean, for a table over these wires."""
    return sum(1 << len(wires) - 1 - wires.index(wire) for wire, _ in string)


@functools.lru_cache(maxsize=128)
def marginal_addresses(program: Program) -> tuple[int, ...] | None:
    """If the readout is all strings of Z on some wires, the column of `parities` for each."""
    strings = program.readout
    if isinstance(strings, str) or any(letter != "Z" for own in strings for _, letter in own):
        return None
    wires = sorted({wire for string in strings for wire, _ in string})
    is_complete = wires and len(strings) == len(set(strings)) == 1 << len(wires)
    return tuple(address_of(string, wires) for string in strings) if is_complete else None


def from_marginal(
    means: Tensor, addresses: tuple[int, ...], shots: int, generator: torch.Generator | None
) -> Tensor:
    """The exact means of such strings fix the chances of their wires' outcomes."""
    chances = parities(take_columns(means, order_of(addresses))) / len(addresses)
    return take_columns(parities(frequencies(chances, shots, generator)), addresses)
