"""Pauli strings that share their shots, and the two ways to draw a group's estimates.

A table of all 2**n outcomes in the group's basis always serves. But if r of the group's strings
generate the others, a shot shows only the signs of those r. The chances of these 2**r outcomes are
the Hadamard transform of the means of their 2**r products, which for a small r is far less work.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.program import Program, order_of
from qtorch.engine.compile.spans import Span
from qtorch.engine.simulators.hardware.sampling import address_of, frequencies, parities
from qtorch.support.constants import Constant, take_columns
from qtorch.support.paulis import PauliString

OUTCOMES_DRAWN_TOGETHER = 1 << 18  # over several bases
FEW_GROUPS = 16  # all get tables
MAX_GENERATORS = 6  # the products of more cost as much as a table


class _Generated(NamedTuple):
    """One group, by the products of its generators."""

    products: list[PauliString]  # number m is that of the generators in the bits of m
    members: dict[int, int]  # for each string's place in the readout, which product it is


class Groups:
    """The strings of a program's readout, in groups that share their shots.

    `products` is the program whose means `from_products` takes, if any group is drawn that way.
    The other groups are measured in `bases`. `order` puts the columns of the first, followed by
    those of the second, in the readout's order.
    """

    def __init__(self, program: Program, may_use_products: bool) -> None:
        strings, wires = program.readout, range(program.n_wires)
        assert not isinstance(strings, str)
        groups = measured_together(strings)
        self.are_single = len(groups) == len(strings)
        self._size = 1 << len(wires)
        self.bases: list[PauliString] = []
        self._addresses: list[list[int]] = []
        by_size: dict[int, list[_Generated]] = defaultdict(list)
        limit = min(MAX_GENERATORS, len(wires) - 1)
        tries_products = may_use_products and len(groups) > FEW_GROUPS
        for basis, places in groups.items():
            if tries_products and (generated := _generated(basis, strings, places, limit)):
                by_size[len(generated.products)].append(generated)
            else:
                self.bases.append(basis)
                self._addresses.append([address_of(strings[k], wires) for k in places])
        placed = self._index_products(program, by_size)
        self.order = Constant(order_of(placed + [k for own in self.bases for k in groups[own]]))

    def _index_products(self, program: Program, by_size: dict[int, list[_Generated]]) -> list[int]:
        """Returns the places in the readout of the columns that `from_products` gives."""
        distinct: dict[PauliString, int] = {}
        places: list[int] = []
        self._stacks: list[tuple[int, Constant, Constant]] = []  # of groups that are alike in size
        for size, alike in by_size.items():
            reads = [distinct.setdefault(s, len(distinct)) for own in alike for s in own.products]
            keeps = [size * k + m for k, own in enumerate(alike) for m in own.members.values()]
            self._stacks.append((size, Constant(reads), Constant(keeps)))
            places += [place for own in alike for place in own.members]
        self.products = program.with_steps(program.steps, tuple(distinct)) if distinct else None
        return places

    def from_products(self, means: Tensor, shots: int, generator: torch.Generator | None) -> Tensor:
        """Estimates (rows, strings) from the exact outputs of `products`."""
        estimates = []
        for size, reads, keeps in self._stacks:
            chances = parities(means.index_select(1, reads.on(means.device)).view(-1, size)) / size
            drawn = parities(frequencies(chances, shots, generator)).reshape(len(means), -1)
            estimates.append(drawn.index_select(1, keeps.on(means.device)))
        return torch.cat(estimates, dim=1)

    def from_tables(
        self, tables: Iterable[Tensor], rows: int, shots: int, generator: torch.Generator | None
    ) -> Tensor:
        """Estimates (rows, strings) from the probabilities (rows, 2**n) in each of `bases`."""
        count = max(1, OUTCOMES_DRAWN_TOGETHER // (rows * self._size))
        remaining, estimates = iter(tables), []
        for start in range(0, len(self.bases), count):
            chosen = list(islice(remaining, count))
            joined = torch.cat(chosen, dim=1).reshape(-1, self._size) if chosen[1:] else chosen[0]
            means = parities(frequencies(joined, shots, generator))
            columns = [
                place * self._size + address
                for place, own in enumerate(self._addresses[start : start + count])
                for address in own
            ]
            estimates.append(take_columns(means.reshape(-1, len(chosen) * self._size), columns))
        return torch.cat(estimates, dim=1)


groups_of = functools.lru_cache(maxsize=128)(Groups)


def _generated(
    basis: PauliString, strings: Sequence[PauliString], places: list[int], limit: int
) -> _Generated | None:
    """None if it takes over `limit` generators. A product has the wires that occur an odd time."""
    masks = {place: sum(1 << wire for wire, _ in strings[place]) for place in places}
    span = Span()
    span.extend(masks.values(), limit + 1)
    if len(span.basis) > limit:
        return None
    products = [0]
    for mask in span.basis:
        products += [product ^ mask for product in products]
    return _Generated(
        [tuple([letter for letter in basis if product >> letter[0] & 1]) for product in products],
        {place: products.index(mask) for place, mask in masks.items()},
    )


def measured_together(strings: Sequence[PauliString]) -> dict[PauliString, list[int]]:
    """Group strings that commute on every wire: each group's basis, and its members' places.

    The strings with only Zs share one group, so that they add up to the frequencies of outcomes.
    """
    return _groups(tuple(strings))


@functools.lru_cache(maxsize=32)
def _groups(strings: tuple[PauliString, ...]) -> dict[PauliString, list[int]]:
    """Each string joins the first group that it fits, those of Zs first and then the longest."""

    def priority(place: int) -> tuple[bool, int]:
        return any(letter != "Z" for _, letter in strings[place]), -len(strings[place])

    # For a wire and a letter, bit g says that group g has another letter there.
    clashes: dict[tuple[int, str], int] = defaultdict(int)
    groups: dict[int, list[int]] = defaultdict(list)
    for place in sorted(range(len(strings)), key=priority):
        closed = 0
        for pair in strings[place]:
            closed |= clashes[pair]
        first_open = ~closed & (closed + 1)
        groups[first_open.bit_length()].append(place)
        for wire, letter in strings[place]:
            for other in "XYZ".replace(letter, ""):
                clashes[wire, other] |= first_open
    return {tuple(sorted({p for k in own for p in strings[k]})): own for own in groups.values()}
