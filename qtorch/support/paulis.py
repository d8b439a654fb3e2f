"""Pauli strings and weighted sums of them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product

import torch
from torch import Tensor

from qtorch.support.constants import Constant
from qtorch.support.observables import (
    FORMS,
    MATRICES,
    Observable,
    PauliString,
    Terms,
    check_expansion,
    is_observable,
    parse_string,
    terms_of,
    width_of,
)

__all__ = ["MATRICES", "Observable", "PauliString", "parse_string"]

MAX_PRODUCTS = 1 << 21  # of pairs of strings, in a square


def spell(letters: Mapping[int, str], n_wires: int) -> str:
    """The string with these letters on these wires, and I elsewhere."""
    return "".join(letters.get(wire, "I") for wire in range(n_wires))


def strings_on(wires: Sequence[int], n_wires: int) -> Iterator[str]:
    """The 3**k strings that act on just these k wires, from X..X to Z..Z."""
    for letters in product("XYZ", repeat=len(wires)):
        yield spell(dict(zip(wires, letters, strict=True)), n_wires)


def strings_of(observable: Observable, n_wires: int | None = None) -> dict[str, float]:
    """The observable as strings with an upper-case letter for every wire, and their weights."""
    n_wires = n_wires or count_wires([observable])
    terms = terms_of(observable, n_wires)
    return {spell(dict(string), n_wires): weight for string, weight in terms.items()}


def norm_bound(observable: Observable) -> float:
    """The sum of the absolute weights, which no expectation exceeds."""
    return sum(map(abs, terms_of(observable, count_wires([observable])).values()))


def centred(terms: Terms) -> Terms:
    """The sum without its constant, which a variance would only lose digits to."""
    return {string: weight for string, weight in terms.items() if string} or {(): 0.0}


def as_masks(string: PauliString) -> tuple[int, int]:
    """The wires with X or Y, and those with Z or Y, with wire w as bit w."""
    return (
        sum(1 << wire for wire, letter in string if letter != "Z"),
        sum(1 << wire for wire, letter in string if letter != "X"),
    )


def _from_masks(x: int, z: int) -> PauliString:
    letters, left = [], x | z
    while left:
        wire = (left & -left).bit_length() - 1
        letters.append((wire, "IXZY"[(x >> wire & 1) + 2 * (z >> wire & 1)]))
        left &= left - 1
    return tuple(letters)


def square(terms: Terms) -> Terms:
    """H**2, in O(terms**2). The products of strings that anticommute cancel."""
    check_expansion("the square of a sum", len(terms) * (len(terms) + 1) // 2, MAX_PRODUCTS)
    # A string is i**count(x & z) X**x Z**z.
    factors = [(x, z, (x & z).bit_count(), terms[s]) for s in terms for x, z in [as_masks(s)]]
    sums = {(0, 0): sum(weight**2 for weight in terms.values())}
    for (x1, z1, ys1, first), (x2, z2, ys2, second) in combinations(factors, 2):
        x, z = x1 ^ x2, z1 ^ z2
        power = ys1 + ys2 + 2 * (z1 & x2).bit_count() - (x & z).bit_count()
        if power % 2 == 0:
            sums[x, z] = sums.get((x, z), 0.0) + (-2 if power % 4 else 2) * first * second
    return {_from_masks(x, z): weight for (x, z), weight in sums.items() if weight or not x | z}


def as_list(observables: Observable | Sequence[Observable]) -> list[Observable]:
    """One observable stands for a list of one."""
    if is_observable(observables):
        return [observables]
    wanted = f"give an observable or a list of {FORMS}"
    if not isinstance(observables, Sequence) or not observables:
        raise ValueError(f"{wanted}; got {observables!r}")
    for observable in observables:
        if not is_observable(observable):
            raise ValueError(f"{wanted}; got the entry {observable!r}")
    return list(observables)


def count_wires(observables: Observable | Sequence[Observable]) -> int:
    """The wires that the observables are written for, or else the fewest that hold them."""
    return max(map(width_of, as_list(observables)))


class PauliSums:
    """Observables as distinct strings and the real weights that add them up."""

    def __init__(
        self, observables: Observable | Sequence[Observable], n_wires: int | None = None
    ) -> None:
        self.n_wires = count_wires(observables) if n_wires is None else n_wires
        self._index([terms_of(observable, self.n_wires) for observable in as_list(observables)])

    @classmethod
    def from_terms(cls, sums: Sequence[Terms], n_wires: int) -> "PauliSums":
        self = cls.__new__(cls)
        self.n_wires = n_wires
        self._index(sums)
        return self

    def _index(self, sums: Sequence[Terms]) -> None:
        columns: dict[PauliString, int] = {}
        entries = [
            (columns.setdefault(string, len(columns)), index, weight)
            for index, terms in enumerate(sums)
            for string, weight in terms.items()
        ]
        self.n_observables, self.strings = len(sums), tuple(columns)
        self._is_identity = entries == [(k, k, 1.0) for k in range(len(sums))]
        strings, owners, weights = zip(*entries, strict=True)
        self._columns, self._owners = Constant(strings), Constant(owners)
        self._weights = Constant(torch.tensor(weights, dtype=torch.float64, device="cpu"))

    def combine(self, expectations: Tensor, absolute: bool = False) -> Tensor:
        """Map the strings' expectations (batch, strings) to (batch, observables).

        `absolute` drops the weights' signs, which is how error bounds add up.
        """
        if self._is_identity:
            return expectations
        weights, device = self._weights.like(expectations), expectations.device
        weights = weights.abs() if absolute else weights
        if self.n_observables == 1:
            return (expectations * weights).sum(1, keepdim=True)
        terms = expectations.index_select(1, self._columns.on(device)) * weights
        zeros = terms.new_zeros(terms.shape[0], self.n_observables)
        return zeros.index_add(1, self._owners.on(device), terms)
