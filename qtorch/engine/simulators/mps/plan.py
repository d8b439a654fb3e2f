"""How wide a circuit makes each bond, and in which stages its gates are applied.

A gate multiplies every bond that it crosses: by 2 if it is controlled or a Pauli rotation, and by
at most 4 if it has two wires. So a shallow circuit is one stage, with nothing to decompose. Where
the bonds would outgrow the state's dimension or `max_bond`, they are narrowed after each stage.
"""

import functools
from collections.abc import Iterator, Sequence
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.simulators.mps.splitting import Piece, Split, pieces_of, split_of

SMALL_BOND = 16  # a stage may always grow the bonds to this


class Placed(NamedTuple):
    """One piece of the circuit."""

    piece: Piece
    split: Split
    wires: list[int]  # in ascending order
    matrix: int  # for a dense gate, its place among the inputs' matrices

    def crossings(self) -> Iterator[tuple[int, int, int]]:
        """Each pair of successive wires, and the factor on the bonds between them."""
        for (first, last), factor in zip(pairwise(self.wires), self.split.bonds, strict=True):
            yield first, last, factor


class Plan:
    """Named and dense gates on |0...0>. Bond k lies between the wires k and k + 1."""

    def __init__(
        self, n_wires: int, steps: Sequence[Gate | DenseGate], max_bond: int | None = None
    ) -> None:
        self.n_wires = n_wires
        self.placed = list(_place(steps))
        self.is_real = all(placed.split.is_real for placed in self.placed)
        self.keeps_norm = all(isinstance(step, Gate) for step in steps)
        bits = np.zeros(n_wires + 1)  # log2 of each bond, between two ends of size 1
        for placed in self.placed:
            for first, last, factor in placed.crossings():
                bits[first + 1 : last + 1] += np.log2(factor)
        exact_bits = _within_dimension(bits).max()
        self.exact_bond = _size(exact_bits)
        self.truncates = max_bond is not None and max_bond < self.exact_bond
        self.bond = min(self.exact_bond, max_bond or self.exact_bond)
        self.is_one_stage = not self.truncates and bits.max() < exact_bits + 1e-9
        # About len(stages), which takes longer to find.
        self.n_stages = 1 + max(0, round(bits.max()) - self.bond.bit_length())

    @functools.cached_property
    def stages(self) -> list[list[Placed]]:
        """Each piece goes into the first stage that follows its wires' gates and has room."""
        if self.is_one_stage:
            return [self.placed]
        stages: list[list[Placed]] = [[]]
        growth = [[1] * self.n_wires]
        reached = [0] * self.n_wires
        for placed in self.placed:
            crossed = [(k, f) for first, last, f in placed.crossings() for k in range(first, last)]
            for number in count(max(reached[wire] for wire in placed.wires)):
                if number == len(stages):
                    stages.append([])
                    growth.append([1] * self.n_wires)
                grown = growth[number]
                room = max(2, SMALL_BOND // self.bond) * (1 if number else self.bond)
                if all(grown[k] == 1 or grown[k] * factor <= room for k, factor in crossed):
                    break
            stages[number].append(placed)
            for k, factor in crossed:
                grown[k] *= factor
            for wire in placed.wires:
                reached[wire] = number
        return stages


def _place(steps: Sequence[Gate | DenseGate]) -> Iterator[Placed]:
    matrices = count()
    for step in steps:
        if isinstance(step, DenseGate):
            yield Placed(step, split_of(step), sorted(step.wires), next(matrices))
        else:
            for piece in pieces_of(step):
                yield Placed(piece, split_of(piece), sorted(piece.wires), 0)


def _within_dimension(bits: np.ndarray) -> np.ndarray:
    """No bond needs more than twice the size of a neighbour."""
    places = np.arange(len(bits))
    for _ in range(2):
        bits = (np.minimum.accumulate(bits - places) + places)[::-1]
    return bits


def _size(bits: float) -> int:
    return round(2.0**bits) if bits < 40 else 1 << round(bits)
