"""Count a record's outcomes for many Pauli strings, 64 snapshots to a machine word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.paulis import PauliString

Array = NDArray[Any]
LETTERS = "XYZ"  # a basis is stored as its index here
WORDS_AT_ONCE = 1 << 15  # keeps the temporaries in cache


def count(bases: Array, bits: Array, strings: Sequence[PauliString]) -> tuple[Array, Array]:
    """For each string, the snapshots whose bases match it, and the sum of their +-1 outcomes.

    Costs O(snapshots * (wires + letters of all strings / 64)).
    """
    n_snapshots, n_wires = bases.shape
    by_wire = np.ascontiguousarray(bases.T)
    # Row 3 * wire + basis of each table. The last row is the identity, which pads short strings.
    chosen = np.stack([_pack(by_wire == basis) for basis in range(3)], 1).reshape(3 * n_wires, -1)
    chosen = np.concatenate([chosen, _pack(np.ones((1, n_snapshots), bool))])
    flipped = _pack(np.ascontiguousarray(bits.T))
    flipped = np.concatenate([flipped, np.zeros_like(flipped[:1])])
    rows = np.full((len(strings), max(1, *map(len, strings))), 3 * n_wires)
    for row, string in zip(rows, strings, strict=True):
        row[: len(string)] = [3 * wire + LETTERS.index(letter) for wire, letter in string]

    matches, negatives = np.empty((2, len(strings)), np.int64)
    step = max(1, WORDS_AT_ONCE // chosen.shape[1])
    for start in range(0, len(strings), step):
        first, *others = rows[start : start + step].T
        match, odd = chosen[first], flipped[first // 3]
        for factor in others:
            match &= chosen[factor]
            odd ^= flipped[factor // 3]
        matches[start : start + step] = np.bitwise_count(match).sum(1)
        negatives[start : start + step] = np.bitwise_count(match & odd).sum(1)
    return matches, matches - 2 * negatives


def _pack(flags: Array) -> Array:
    packed = np.zeros((len(flags), -(-flags.shape[1] // 64) * 8), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1)
    return packed.view(np.uint64)
