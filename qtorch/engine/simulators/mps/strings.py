"""Expectations of Pauli strings in a matrix product state."""

import functools
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.simulators.mps.building import padded
from qtorch.engine.simulators.mps.splitting import LETTERS, PAULIS
from qtorch.engine.simulators.mps.sweeps import closed, from_both_ends, opened
from qtorch.support.constants import Constant
from qtorch.support.paulis import PauliString
from qtorch.support.saved_tensors import without_hooks
from qtorch.support.torch_private import under_transform

WIDEST_IN_LANES = 64
_PAULIS = Constant(PAULIS)
# The same with -iY for Y, which keeps a real state's work real.
_REAL_PAULIS = Constant((PAULIS * np.array([1, 1, -1j, 1])[:, None, None]).real)


class StringReader:
    """Strings as a tree. A node at level t is a wire, and the letters on the t wires before it.

    Strings that begin alike share their nodes, and each level is contracted at once. A node costs
    O(χ³) and gives the expectation for each letter on its wire. Level 0 is every wire.
    """

    def __init__(self, n_wires: int, strings: Sequence[PauliString]) -> None:
        # For each further level, (wire, parent, letter on the parent's wire) -> number.
        levels: list[dict[tuple[int, int, int], int]] = []
        ends = []
        for string in strings:
            letters = {wire: LETTERS.index(letter) for wire, letter in string} or {0: 0}
            node = first = min(letters)
            last = max(letters)
            levels += [{} for _ in range(last - first - len(levels))]
            for wire, nodes in zip(range(first, last), levels, strict=False):
                node = nodes.setdefault((wire + 1, node, letters.get(wire, 0)), len(nodes))
            ends.append((last - first, node, letters[last]))
        self._sizes = [len(nodes) for nodes in levels]
        self.n_further_nodes = sum(self._sizes)
        starts = list(accumulate([0, n_wires, *self._sizes]))
        self._outputs = Constant([4 * (starts[t] + node) + letter for t, node, letter in ends])
        table = np.array([key for nodes in levels for key in nodes], np.int64).reshape(-1, 3)
        self._wires, self._parents, self._letters = map(Constant, table.T.copy())
        n_y = [sum(letter == "Y" for _, letter in string) for string in strings]
        self._phases = Constant(np.array([(1, 1j, -1, -1j)[k % 4] for k in n_y], np.complex128))

    def read(self, sites: Tensor, normalise: bool, fused: bool) -> Tensor:
        """(rows, strings), for sites (wires, rows, χ, 2, χ)."""
        if self._sizes or not (fused and _suits_lanes(sites)):
            return self._chosen(self._by_levels(sites, fused), normalise, self._phases)
        values = _in_lanes(sites)
        # These few numbers are kept, so that a checkpoint need not repeat the sweep for them.
        with without_hooks():
            return self._chosen(values, normalise)

    def _chosen(self, values: Tensor, normalise: bool, phases: Constant | None = None) -> Tensor:
        """(nodes, rows, 4) -> (rows, strings)."""
        values = values.transpose(0, 1).flatten(1)
        found = values.index_select(1, self._outputs.on(values.device))
        if phases is not None:
            found = (found * phases.on(values.device, values.dtype.to_complex())).real
        return found / values[:, :1].real if normalise else found

    def _by_levels(self, sites: Tensor, fused: bool) -> Tensor:
        """(nodes, rows, 4), with -iY in place of each Y."""
        device, paulis = sites.device, _REAL_PAULIS.like(sites)
        left, right = from_both_ends(sites, fused)
        found = [_letters(paulis, left, right)]
        if self._sizes:
            wires = self._wires.on(device)
            levels = [
                self._parents.on(device),
                paulis.index_select(0, self._letters.on(device)),
                sites.index_select(0, wires - 1),
                sites.index_select(0, wires),
                right.index_select(0, wires),
            ]
            split = [tensor.split(self._sizes) for tensor in levels]
            for parents, letters, before, own, closing in zip(*split, strict=True):
                acted = torch.einsum("nst,nbltr->nblsr", letters, left.index_select(0, parents))
                left = opened(closed(acted, before), own)
                found.append(_letters(paulis, left, closing))
        return torch.cat(found)


def _letters(paulis: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """(nodes, rows, 4): each letter's value between L A and A R."""
    reduced = torch.einsum("nblsr,nbltr->nbst", left, right.conj())
    return torch.einsum("pts,nbst->nbp", paulis, reduced)


def _suits_lanes(sites: Tensor) -> bool:
    """Wide bonds and few samples are better served by BLAS."""
    rows, bond = sites.shape[1:3]
    return sites.is_cpu and bond <= min(WIDEST_IN_LANES, 16 * rows) and not under_transform()


def _in_lanes(sites: Tensor) -> Tensor:
    from qtorch.engine.simulators.mps.cpu.bloch import bloch  # loads Numba

    def plain(sites: Tensor) -> Tensor:
        return _letters(_PAULIS.like(sites), *from_both_ends(sites, fused=False)).real

    bond = sites.shape[-1]
    return bloch(padded(sites, bond + bond % 2).to(sites.dtype.to_complex()), plain)


reader_of = functools.lru_cache(maxsize=64)(StringReader)
