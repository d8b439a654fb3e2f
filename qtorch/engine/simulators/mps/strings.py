"""Expectations of Pauli strings in a matrix product state."""

import functools
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.simulators.mps.sweeps import closed, opened
from qtorch.support.constants import Constant
from qtorch.support.paulis import PauliString

LETTERS = "IXYZ"
PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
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

    def read(self, sites: Tensor, left: Tensor, right: Tensor, normalise: bool) -> Tensor:
        """(rows, strings), from the sites A and their L A and A R."""
        device = sites.device
        paulis = _REAL_PAULIS.like(sites)
        reduced = [_reduced(left, right)]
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
                reduced.append(_reduced(left, closing))
        values = torch.einsum("pst,nbts->bnp", paulis, torch.cat(reduced)).flatten(1)
        chosen = values.index_select(1, self._outputs.on(device))
        found = (chosen * self._phases.on(device, sites.dtype.to_complex())).real
        return found / values[:, :1].real if normalise else found


def _reduced(left: Tensor, right: Tensor) -> Tensor:
    """The 2 x 2 matrix that is left when all but one wire are contracted."""
    return torch.einsum("...lsr,...ltr->...st", left, right.conj())


reader_of = functools.lru_cache(maxsize=64)(StringReader)
