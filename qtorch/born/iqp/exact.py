"""What has an exact form: the tables of narrow groups of wires, and moments under pair gates."""

from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from qtorch.born.blocks import Blocks
from qtorch.born.parities import on_every_wire
from qtorch.support import memory
from qtorch.support.constants import on_device

MAX_GROUP = 24
ALWAYS_ONE_GROUP = 14


def outcomes(theta: Tensor, gates: Tensor, n_wires: int) -> Blocks:
    """The distribution over `n_wires` wires, in O(n 2**n). `gates` is padded with `n_wires`.

    In the X basis the circuit is diagonal, and its phases are the Walsh transform of the angles.
    """
    if not torch.compiler.is_compiling():
        memory.require_states(8, n_wires, theta.dtype, theta.device)
    walsh = on_device(((1.0, 1.0), (1.0, -1.0)), theta.dtype, theta.device)
    places = ((1 << n_wires) >> (gates + 1)).sum(1)
    phases = on_every_wire(theta.new_zeros(1 << n_wires).index_add(0, places, theta), walsh)
    amplitudes = on_every_wire(torch.stack([phases.cos(), phases.sin()]), walsh / 2)
    return Blocks(amplitudes.square().sum(0, keepdim=True))


def groups(gates: Tensor, n_wires: int) -> np.ndarray:
    """Each wire's number of its group. No gate joins two groups, so they are independent."""
    wires = gates.numpy(force=True)
    firsts = np.broadcast_to(wires[:, :1], wires.shape)[wires < n_wires]
    links = (np.ones(len(firsts), bool), (firsts, wires[wires < n_wires]))
    graph = sparse.coo_array(links, (n_wires, n_wires))
    return sparse.csgraph.connected_components(graph, directed=False)[1]


def factors(theta: Tensor, gates: Tensor, n_wires: int) -> Iterator[tuple[Tensor, Blocks]]:
    """The wires and the distribution of each group."""
    if n_wires <= ALWAYS_ONE_GROUP:
        yield torch.arange(n_wires, device=gates.device), outcomes(theta, gates, n_wires)
        return
    numbers = groups(gates, n_wires)
    if (widest := np.bincount(numbers).max()) > MAX_GROUP:
        raise ValueError(
            f"the gates of this IQP machine join {widest} wires, and its samples and probabilities "
            f"take time 2**wires, so they stop at {MAX_GROUP}. Its moments and born.mmd work at "
            "any width; for samples, run to_qiskit() on a quantum computer"
        )
    group_of = torch.from_numpy(numbers).to(gates.device)
    gate_groups = group_of[gates[:, 0]]
    for number in range(numbers.max() + 1):
        wires, is_own = (group_of == number).nonzero()[:, 0], gate_groups == number
        places = torch.searchsorted(wires, gates[is_own])  # the padding lands past the end
        yield wires, outcomes(theta[is_own], places, len(wires))


def pair_gate_moments(theta: Tensor, gates: Tensor, n_wires: int, wires: Tensor) -> Tensor:
    """<Z_i Z_j> among `wires`, with <Z_i> on the diagonal, for gates on one or two wires.

    With doubled angles h_i and J_ik, <Z_i> = cos h_i Π_k cos J_ik, and <Z_i Z_j> is the mean over
    both signs of cos(h_i ± h_j) Π_(k ≠ i, j) cos(J_ik ± J_jk). It costs O(len(wires)² n).
    """
    first = gates[:, 0]
    second = gates[:, 1] if gates.shape[1] > 1 else torch.full_like(first, n_wires)
    table = theta.new_zeros(n_wires + 1, n_wires + 1).index_put((first, second), 2 * theta, True)
    angles = (table + table.T)[wires]  # the last column is h
    own = torch.arange(n_wires + 1, device=wires.device) == wires[:, None]
    rows = []
    for row, is_own in zip(angles, own, strict=True):
        both = torch.stack([row + angles, row - angles]).masked_fill(is_own | own, 0)
        rows.append(both.cos().prod(-1).mean(0))
    return torch.stack(rows).diagonal_scatter(angles.cos().prod(-1))
