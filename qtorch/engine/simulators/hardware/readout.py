"""Readout errors, as they change exact expectations and probabilities.

If a wire reads 1 for 0 with the chance u, and 0 for 1 with the chance d, then a letter P that is
measured on it counts as (1 - u - d) P + (d - u) I.
"""

import functools
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.program import Program, order_of
from qtorch.engine.simulators.density import per_wire
from qtorch.engine.simulators.hardware.groups import measured_together
from qtorch.engine.simulators.interface import Inputs, Samplable, Settings
from qtorch.support.constants import on_device, take_columns
from qtorch.support.paulis import PauliString

MAX_EXPANDED_LETTERS = 6  # a longer string is found from probabilities, not from its sub-strings


class Misreading(NamedTuple):
    confusion: Tensor  # (wires, 2, 2): the chance of reading the row's bit for the column's
    is_symmetric: bool

    def probabilities(self, exact: Tensor) -> Tensor:
        return per_wire(self.confusion.unbind(), exact)

    def mean(
        self, simulator: Samplable, program: Program, inputs: Inputs, settings: Settings
    ) -> Tensor:
        """The program's outputs as they are read."""
        strings = program.readout
        if isinstance(strings, str):
            return self.probabilities(simulator.run(program, inputs, settings))
        signs = self.confusion[:, 0] - self.confusion[:, 1]  # the mean reading of a 0, and of a 1
        scales, shifts = (signs[:, 0] - signs[:, 1]) / 2, signs.mean(1)
        if self.is_symmetric:
            factors = _products(torch.cat([scales, scales.new_ones(1)]), _wires_of(program))
            return simulator.run(program, inputs, settings) * factors
        if max(map(len, strings)) > MAX_EXPANDED_LETTERS:
            groups = measured_together(strings)
            tables = simulator.probabilities(program, inputs, settings, list(groups))
            means = [
                _mean_sign(table, signs, strings[place])
                for table, members in zip(tables, groups.values(), strict=True)
                for place in members
            ]
            places = [place for members in groups.values() for place in members]
            return take_columns(torch.cat(means, dim=1), order_of(places))
        expansion = _expand(program)
        values = take_columns(simulator.run(expansion.program, inputs, settings), expansion.columns)
        terms = values * _products(
            torch.cat([scales, shifts, scales.new_ones(1)]), expansion.factors
        )
        owners = on_device(expansion.owners, torch.int64, terms.device)
        return terms.new_zeros(len(terms), len(strings)).index_add(1, owners, terms)


class _Expansion(NamedTuple):
    """Each string as a sum of terms, one for each of its sub-strings."""

    program: Program  # reads the distinct sub-strings
    columns: tuple[int, ...]  # which of them each term takes
    owners: tuple[int, ...]  # the string that it belongs to
    factors: tuple[tuple[int, ...], ...]  # w for the scale of wire w, and n_wires + w for its shift


@functools.lru_cache(maxsize=128)
def _expand(program: Program) -> _Expansion:
    assert not isinstance(program.readout, str)
    distinct: dict[PauliString, int] = {}
    columns, owners, factors = [], [], []
    for owner, string in enumerate(program.readout):
        for drops in product((False, True), repeat=len(string)):
            choices = list(zip(string, drops, strict=True))
            kept = tuple(letter for letter, is_dropped in choices if not is_dropped)
            columns.append(distinct.setdefault(kept, len(distinct)))
            owners.append(owner)
            factors.append([wire + drop * program.n_wires for (wire, _), drop in choices])
    wider = program.with_steps(program.steps, tuple(distinct))
    return _Expansion(wider, tuple(columns), tuple(owners), _padded(factors, 2 * program.n_wires))


@functools.lru_cache(maxsize=128)
def _wires_of(program: Program) -> tuple[tuple[int, ...], ...]:
    assert not isinstance(program.readout, str)
    return _padded([[wire for wire, _ in string] for string in program.readout], program.n_wires)


def _padded(rows: Sequence[list[int]], filler: int) -> tuple[tuple[int, ...], ...]:
    length = max(1, *map(len, rows))
    return tuple((*row, *[filler] * (length - len(row))) for row in rows)


def _products(factors: Tensor, places: tuple[tuple[int, ...], ...]) -> Tensor:
    """One for each row of places. The gradient of `prod` would make a GPU wait."""
    chosen = factors[on_device(places, torch.int64, factors.device)]
    return functools.reduce(torch.mul, chosen.unbind(1))


def _mean_sign(probabilities: Tensor, signs: Tensor, string: PauliString) -> Tensor:
    """(rows, 1): the product of the readings on the string's wires."""
    wires = dict(string)
    for wire, own in enumerate(signs):
        halves = probabilities.unflatten(1, (2, -1))
        probabilities = own @ halves if wire in wires else halves.sum(1)
    return probabilities
