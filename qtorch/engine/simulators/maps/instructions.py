"""Write the CPU kernel's instructions from operands whose axes have names, as in an einsum."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from qtorch.engine.compile.plan import Table, as_table
from qtorch.engine.simulators.maps.cpu import kernel
from qtorch.engine.simulators.maps.cpu.vectors import PATCH_ROWS


class Place(NamedTuple):
    space: int  # which of the kernel's arrays
    start: int  # in floats


class Operand(NamedTuple):
    """A tensor with axes of 2 entries. Along an axis that it lacks, it does not move."""

    place: Place
    strides: Mapping[int, int]  # by the name of an axis, in floats


class Code(NamedTuple):
    """The kernel's first arguments."""

    instructions: Table
    stages: Table
    offsets: Table


_UNUSED = Operand(Place(0, 0), {})


class Writer:
    """Collects instructions for vectors of `lanes` floats. Each belongs to the last `stage`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._instructions: list[list[int]] = []
        self._stages: list[list[int]] = []
        self._lists: list[Table] = []
        self._starts: dict[tuple[int, ...], int] = {}
        self._n_offsets = 0
        self._outer: Sequence[int] = ()

    def code(self) -> Code:
        stages = [own for own in self._stages if own[kernel.END] > own[kernel.FIRST]]
        return Code(
            as_table(self._instructions, kernel.INSTRUCTION_COLUMNS),
            as_table(stages, kernel.STAGE_COLUMNS),
            np.concatenate(self._lists),
        )

    def stage(self, outer: Sequence[int] | None, when: int = kernel.EVERY_GROUP) -> None:
        """Start a stage whose tiles these axes number. With None, every worker runs it once."""
        self._outer = outer or ()
        count = len(self._instructions)
        n_tiles = kernel.EVERY_WORKER if outer is None else 1 << len(outer)
        self._stages.append([count, count, n_tiles, when])

    def multiply(self, c: Operand, a: Operand, b: Operand, adds: bool = False) -> None:
        """c = a b, summed over the axes that a and b share. One in only one operand stays 0."""
        i, j, t = self._common(c, a), self._common(c, b), self._common(b, a)
        lists = [self._list(*own) for own in ((c, i), (c, j), (a, i), (a, t), (b, j), (b, t))]
        counts = [1 << len(axes) for axes in (i, j, t)]
        self._add(kernel.ACCUMULATE if adds else kernel.MULTIPLY, (c, a, b), lists, counts)

    def exchange(self, c: Operand, b: Operand, lane_bit: int, leaving: int, entering: int) -> None:
        """c = b, where c has the axis `leaving` that b has in its lanes, and so for `entering`."""
        j = self._common(c, b)
        lists = [self._list(c, [leaving]), self._list(c, j), 0, 0]
        lists += [self._list(b, j), self._list(b, [entering])]
        self._add(kernel.EXCHANGE, (c, _UNUSED, b), lists, [0, 1 << len(j), 0], lane_bit)

    def move_state(
        self, kind: int, vectors: Operand, floats: Operand, lane_axes: Sequence[int]
    ) -> None:
        """GATHER or SCATTER. `floats` has a row for each sample, with all its axes."""
        by_lane = np.zeros(1, np.int64)
        for axis in lane_axes:
            is_absent = (by_lane == kernel.NOWHERE) | (axis not in floats.strides)
            upper = np.where(is_absent, kernel.NOWHERE, by_lane + floats.strides.get(axis, 0))
            by_lane = np.concatenate([by_lane, upper])
        rows = np.arange(self.lanes // len(by_lane))[:, None] << len(floats.strides)
        by_lane = np.where(by_lane == kernel.NOWHERE, by_lane, by_lane + rows).ravel()
        j = self._common(floats, vectors)
        lists = [0, self._list(vectors, j), 0, 0, self._list(floats, j), self._store(by_lane)]
        self._add(kind, (vectors, _UNUSED, floats), lists, [0, 1 << len(j), 0], len(lane_axes))

    def move_tables(
        self, kind: int, vectors: Place, floats: Place, width: int, lanes_per_sample: int
    ) -> None:
        """SPREAD or FOLD, for rows of `width` floats."""
        operands = Operand(vectors, {}), _UNUSED, Operand(floats, {})
        self._add(kind, operands, [0] * 6, [0, width, 0], lanes_per_sample.bit_length() - 1)

    def clear(self, place: Place, n_floats: int) -> None:
        self._add(kernel.CLEAR, (Operand(place, {}), _UNUSED, _UNUSED), [0] * 6, [0, n_floats, 0])

    def _add(
        self,
        kind: int,
        operands: Iterable[Operand],
        lists: list[int],
        counts: list[int],
        lane_bit: int = 0,
    ) -> None:
        places = [part for own in operands for part in (*own.place, self._list(own, self._outer))]
        self._instructions.append([kind, *places, *lists, *counts, lane_bit])
        self._stages[-1][kernel.END] += 1

    def _common(self, first: Operand, second: Operand) -> list[int]:
        """The axes of both within a tile, by their strides in the first."""
        axes = [
            axis for axis in first.strides if axis in second.strides and axis not in self._outer
        ]
        return sorted(axes, key=first.strides.__getitem__)

    def _list(self, operand: Operand, axes: Sequence[int]) -> int:
        """Where the offsets of all entries along these axes start. They repeat to fill a patch."""
        strides = tuple([operand.strides.get(axis, 0) for axis in axes])
        if strides not in self._starts:
            offsets = np.zeros(1, np.int64)
            for stride in strides:
                offsets = np.concatenate([offsets, offsets + stride])
            self._starts[strides] = self._store(np.resize(offsets, max(len(offsets), PATCH_ROWS)))
        return self._starts[strides]

    def _store(self, offsets: Table) -> int:
        self._lists.append(offsets)
        self._n_offsets += len(offsets)
        return self._n_offsets - len(offsets)
