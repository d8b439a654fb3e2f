"""Snapshots in plain torch, for states that are not on the CPU.

It walks the tree of `sampling` one level at a time. While there are fewer branches than snapshots,
a level holds the states of all branches, and from then on one state per snapshot. No shape depends
on an outcome, so nothing is read back unless the levels of a single state would not fit in memory.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qtorch.support.constants import Constant, on_device
from qtorch.support.drawing import uniform
from qtorch.support.paulis import PauliString

MAX_AMPLITUDES = 1 << 25  # on one level, unless a single state has more
MAX_OUTCOMES = 1 << 25  # snapshots times strings that are counted at once
N_BRANCHES = 6
# Row 2 * basis + bit is the bra that the wire is projected on, for the bases X, Y and Z.
_BRAS = Constant(np.array([[1, 1], [1, -1], [1, -1j], [1, 1j], [2**0.5, 0], [0, 2**0.5]]) / 2**0.5)


def sample(states: Tensor, bases: Tensor, generator: torch.Generator | None) -> Tensor:
    """Joint outcomes for the first wires of complex states (rows, 2**n) of any norm.

    `bases` and the boolean result are (rows, snapshots, wires).
    """
    levels = uniform(tuple(bases.shape), states.real.dtype, states.device, generator)
    return _walk(states / states.abs().amax(1, keepdim=True), bases, levels)


def estimate(
    states: Tensor,
    n_snapshots: int,
    strings: Sequence[PauliString],
    generator: torch.Generator | None,
) -> Tensor:
    """Matched estimates (rows, strings), from snapshots in random bases of each state."""
    n_wires = states.shape[1].bit_length() - 1
    # Column 3 * wire + basis of `outcomes` below; shorter strings are padded by a column of ones.
    factors = [[3 * wire + "XYZ".index(letter) for wire, letter in string] for string in strings]
    longest = max(1, *map(len, factors))
    padded = [own + [3 * n_wires] * (longest - len(own)) for own in factors]
    places = [on_device(column, torch.int64, states.device) for column in zip(*padded, strict=True)]
    estimates = []
    for part in states.split(max(1, MAX_OUTCOMES // (n_snapshots * len(strings)))):
        shape = (part.shape[0], n_snapshots, n_wires)
        bases = (3 * uniform(shape, torch.float32, part.device, generator)).to(torch.uint8)
        signs = 1 - 2 * sample(part, bases, generator).to(torch.int8)
        is_measured = bases[..., None] == torch.arange(3, device=part.device)
        outcomes = torch.nn.functional.pad(
            (signs[..., None] * is_measured).flatten(2), (0, 1), value=1
        )
        products = outcomes[..., places[0]]  # ±1 where the bases match the string, and else 0
        for place in places[1:]:
            products = products * outcomes[..., place]
        totals = products.sum(1).to(states.real.dtype)
        estimates.append(totals / products.abs().sum(1).clamp_min(1))
    is_broken = ~states.isfinite().all(1, keepdim=True)
    return torch.cat(estimates).masked_fill(is_broken, torch.nan)


def _walk(states: Tensor, bases: Tensor, levels: Tensor) -> Tensor:
    rows, n_snapshots, n_wires = bases.shape
    widest = _widest_level(states.shape[1], n_snapshots, n_wires)
    if rows > 1 and rows * widest > MAX_AMPLITUDES:
        step = max(1, MAX_AMPLITUDES // widest)
        parts = zip(states.split(step), bases.split(step), levels.split(step), strict=True)
        return torch.cat([_walk(*part) for part in parts])
    if rows == 1 and widest > max(MAX_AMPLITUDES, states.shape[1]):
        return _walk_branch_by_branch(states, bases[0], levels[0])[None]

    bras = _BRAS.like(states)
    nodes = torch.arange(rows, device=states.device)[:, None].expand(rows, n_snapshots)
    bits = []
    for wire in range(n_wires):
        basis = bases[..., wire].long()
        bits.append(_measure_first_wire(states, nodes, basis, levels[..., wire]))
        if wire == n_wires - 1:
            break
        branches = 2 * basis + bits[-1]
        if N_BRANCHES * states.shape[0] <= rows * n_snapshots:
            states = _project(states[:, None], bras).flatten(0, 1)
            nodes = N_BRANCHES * nodes + branches
        else:
            states = _project(states[nodes], bras[branches]).flatten(0, 1)
            nodes = torch.arange(rows * n_snapshots, device=states.device).view(rows, n_snapshots)
    return torch.stack(bits, -1)


def _walk_branch_by_branch(state: Tensor, bases: Tensor, levels: Tensor) -> Tensor:
    """For one state (1, 2**n): measure its first wire, then walk each branch that was taken."""
    basis = bases[:, 0].long()
    bits = torch.empty_like(bases, dtype=torch.bool)
    bits[:, 0] = _measure_first_wire(state, torch.zeros_like(basis), basis, levels[:, 0])
    branches = 2 * basis + bits[:, 0]
    for branch, bra in enumerate(_BRAS.like(state)):
        members = (branches == branch).nonzero()[:, 0]
        if len(members):
            rest = _walk(_project(state, bra), bases[members, 1:][None], levels[members, 1:][None])
            bits[members, 1:] = rest[0]
    return bits


def _widest_level(size: int, n_snapshots: int, n_wires: int) -> int:
    """The most amplitudes that a level of one state's tree holds."""
    return max(min(N_BRANCHES**wire, n_snapshots) * (size >> wire) for wire in range(n_wires))


def _measure_first_wire(states: Tensor, nodes: Tensor, basis: Tensor, level: Tensor) -> Tensor:
    """Each snapshot's bit, given the row of `states` that it has reached and a uniform number."""
    upper, lower = states.chunk(2, -1)
    upper_weight = torch.view_as_real(upper).square().sum((1, 2))
    norm = upper_weight + torch.view_as_real(lower).square().sum((1, 2))
    overlap = (upper.conj() * lower).sum(1)
    zero_weights = torch.stack([norm / 2 + overlap.real, norm / 2 + overlap.imag, upper_weight], 1)
    return level * norm[nodes] >= zero_weights[nodes, basis]


def _project(states: Tensor, bras: Tensor) -> Tensor:
    """(..., 2 s) and (..., 2) -> (..., s)."""
    upper, lower = states.chunk(2, -1)
    return (bras[..., :1] * upper).addcmul_(bras[..., 1:], lower)
