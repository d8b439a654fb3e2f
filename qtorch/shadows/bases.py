"""Which Pauli strings to measure, and in which bases."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from qtorch.shadows.counting import LETTERS, Array
from qtorch.support.checks import check_positive
from qtorch.support.numba.compiling import kernel
from qtorch.support.paulis import Observable, PauliSums, strings_on

URGENCY = 0.45  # a string loses exp(-URGENCY) of its pull with each snapshot that covers it


def strings_by_weight(n_wires: int, max_weight: int) -> Iterator[str]:
    for weight in range(1, min(max_weight, n_wires) + 1):
        for wires in combinations(range(n_wires), weight):
            yield from strings_on(wires, n_wires)


def local_paulis(n_wires: int, max_weight: int = 2) -> list[str]:
    """All Pauli strings that act on a few wires, with the lightest first.

    Args:
        n_wires: n, the number of letters in a string.
        max_weight: the most wires on which a string acts. For 2 there are 3 n + 9 n (n - 1) / 2
            strings.
    """
    check_positive(n_wires=n_wires, max_weight=max_weight)
    return list(strings_by_weight(n_wires, max_weight))


def derandomised_bases(
    observables: Sequence[Observable], n_snapshots: int, n_wires: int | None = None
) -> Array:
    """Measurement bases that cover the observables' Pauli strings often and evenly.

    This is the greedy rule of Huang, Kueng and Preskill (2021). Each wire takes the letter that
    maximises the sum of `exp(-0.45 h) 3**-r` over the strings still matched, where h counts the
    earlier snapshots that covered a string and r its letters still open. Heavy strings gain most,
    as random bases match one of weight k once in `3**k`. It costs
    `O(snapshots * letters of all strings)`.

    Args:
        observables: what will be estimated, in any form that a layer's `measure` takes.
        n_snapshots: the number of bases to choose.
        n_wires: the number of qubits; by default the fewest that hold the observables.

    Returns:
        An array `(snapshots, wires)` of 0, 1 and 2 for X, Y and Z.
    """
    check_positive(n_snapshots=n_snapshots)
    sums = PauliSums(observables, n_wires)
    strings = [string for string in sums.strings if string]
    bases = np.empty((n_snapshots, sums.n_wires), np.uint8)
    uses = sorted(
        (wire, owner, LETTERS.index(letter))
        for owner, string in enumerate(strings)
        for wire, letter in string
    )
    wires, owners, letters = np.array(uses, np.int64).reshape(-1, 3).T.copy()
    starts = np.searchsorted(wires, np.arange(bases.shape[1] + 1))
    _choose(bases, starts, owners, letters, 3.0 ** -np.bincount(owners))
    return bases


@kernel
def _choose(bases: Array, starts: Array, owners: Array, letters: Array, chances: Array) -> None:
    """`owners` and `letters`, from `starts[wire]` on, list the strings that act on a wire."""
    hits, pulls, scores = np.zeros(len(chances), np.int64), np.empty(len(chances)), np.empty(3)
    matched, fading = np.empty(len(chances), np.bool_), np.exp(-URGENCY * np.arange(1000))
    for snapshot in range(len(bases)):
        fewest = hits.min() if len(hits) else 0
        for string in range(len(hits)):
            pulls[string] = chances[string] * fading[min(hits[string] - fewest, len(fading) - 1)]
        matched[:] = True
        for wire in range(bases.shape[1]):
            scores[:] = 0
            for use in range(starts[wire], starts[wire + 1]):
                scores[letters[use]] += pulls[owners[use]]
            chosen = bases[snapshot, wire] = scores.argmax()
            for use in range(starts[wire], starts[wire + 1]):
                agrees = letters[use] == chosen
                pulls[owners[use]] *= 3 * agrees
                matched[owners[use]] &= agrees
        hits += matched
