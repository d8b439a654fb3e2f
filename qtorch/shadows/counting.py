"""Count a record's outcomes for many Pauli strings, 64 snapshots to a machine word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qtorch.support.numba.compiling import inline, kernel
from qtorch.support.paulis import PauliString

Array = NDArray[Any]
LETTERS = "XYZ"  # a basis is stored as its index here
WORDS = 32  # per wire and basis, packed at a time


def count(bases: Array, bits: Array, strings: Sequence[PauliString], n_groups: int = 1) -> Array:
    """The snapshots whose bases match each string, and the sum of their +-1 outcomes.

    The result is (2, n_groups, strings), for the groups of `np.array_split`. It costs
    O(snapshots * (wires + letters of all strings / 64)).
    """
    factors = [3 * wire + LETTERS.index(letter) for string in strings for wire, letter in string]
    starts = np.cumsum([0, *map(len, strings)])
    groups, (size, n_longer) = np.arange(n_groups + 1), divmod(len(bases), n_groups)
    edges = groups * size + groups.clip(max=n_longer)
    found = np.zeros((2, n_groups, len(strings)), np.int64)
    _count(read_only(bases), read_only(bits), edges, np.array(factors, np.uintp), starts, found)
    return found


def read_only(array: Array) -> Array:
    """Kernels then see one type of array, and compile once."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


@inline
def count_ones(word: int) -> int:
    """LLVM turns this loop into one instruction."""
    total = 0
    while word:
        word, total = word & word - 1, total + 1
    return total


@kernel
def _count(
    bases: Array, bits: Array, edges: Array, factors: Array, starts: Array, found: Array
) -> None:
    """Row 3 * wire + basis of `chosen` marks the snapshots in that basis; of `flipped`, the -1s."""
    n_wires = bases.shape[1]
    chosen = np.empty((WORDS, 3 * n_wires), np.int64)
    flipped, filled = np.empty_like(chosen), np.empty(WORDS, np.int64)
    for group in range(len(edges) - 1):
        for start in range(edges[group], edges[group + 1], 64 * WORDS):
            stop = min(start + 64 * WORDS, edges[group + 1])
            n_words = (stop - start + 63) // 64
            for word in range(n_words):
                first = start + 64 * word
                for wire in range(n_wires):
                    y = z = odd = 0
                    for place in range(min(64, stop - first)):
                        basis: Any = np.int64(bases[np.uintp(first + place), wire])
                        y, z = y | (basis & 1) << place, z | (basis >> 1) << place
                        odd |= bits[np.uintp(first + place), wire] * (1 << place)
                    filled[word] = -1 if stop - first >= 64 else (1 << stop - first) - 1
                    for basis, marks in enumerate((filled[word] & ~(y | z), y, z)):
                        chosen[word, 3 * wire + basis], flipped[word, 3 * wire + basis] = marks, odd
            for string in range(len(starts) - 1):
                matches = negatives = 0
                for word in range(n_words):
                    match, odd = filled[word], 0
                    for k in range(np.uintp(starts[string]), np.uintp(starts[string + 1])):
                        match &= chosen[word, factors[k]]
                        odd ^= flipped[word, factors[k]]
                    matches, negatives = (
                        matches + count_ones(match),
                        negatives + count_ones(match & odd),
                    )
                found[0, group, string] += matches
                found[1, group, string] += matches - 2 * negatives
