"""Carry a state's derivatives beside it, on one more wire for each direction.

After a rotation exp(-i t sigma / 2) whose angle moves at the rate v comes exp(-i h v sigma X / 2),
with X on the extra wire. The state then ends as psi |0> + h (d psi) |1>, up to a relative h**2.
As in differentiation by a complex step, nothing is subtracted, so h can be so small that this error
lies far below rounding. With more such wires, the part in which a set of them is 1 holds the mixed
derivative along their directions, and X on all of them reads the product rule for an expectation.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from math import ceil, log2, pi
from typing import NamedTuple

import torch

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.operations import Angle, Y, Z
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span

# -log2 of the furthest that all steps together turn the state, by the number of directions. Its
# square must vanish beside 1, and the product of all steps must stay far from underflow.
FLOAT32_BITS = (0, 28, 20, 14)
FLOAT64_BITS = 40
MAX_FLOAT32_ORDER = len(FLOAT32_BITS) - 1

Rotations = list[tuple[int, Angle]]


class Place(NamedTuple):
    """Where a table of angles, or of their rates, starts among those that the kernels read."""

    per_sample: bool
    start: int


Places = tuple[Place | None, Place | None]  # of the per-sample table and the shared one


class WithTangents(NamedTuple):
    segment: Segment
    steps: list[float]  # h for each direction, whose rates must lie within [-1, 1]


def with_tangents(
    segment: Segment, point: Places, directions: tuple[Places, ...], dtype: torch.dtype
) -> WithTangents:
    """Direction k gets the address bit `n_wires + k`. Probabilities are left as amplitudes."""
    key = "tangents", point, directions, dtype
    if key not in segment.plans:
        bits = FLOAT64_BITS if dtype == torch.float64 else FLOAT32_BITS[len(directions)]
        steps = [2.0 ** -(bits + ceil(log2(_speed(segment, places)))) for places in directions]
        blocks = _Builder(segment.n_wires, point, directions, steps).blocks(_layers(segment))
        widened = _widened(segment.with_blocks(blocks), len(directions))
        segment.plans[key] = WithTangents(widened, steps)
    return segment.plans[key]


def _speed(segment: Segment, places: Places) -> float:
    """A bound on how fast the state turns along a direction, which is at least 1."""
    rates = (_read_at(places, angle) for block in segment.blocks for _, angle in block.rotations)
    return 1 + sum(abs(rate.scale) for rate in rates if rate is not None)


def _read_at(places: Places, angle: Angle) -> Angle | None:
    """The angle with its column in these tables. None for a constant, or if its table is absent."""
    place = places[0] if angle.per_sample else places[1]
    if angle.column is None or place is None:
        return None
    column = place.start + (angle.column if angle.per_sample else ~angle.column)
    return Angle(column if place.per_sample else ~column, angle.scale, angle.offset)


def _widened(segment: Segment, n_extra: int) -> Segment:
    """The segment, changed in place to end on this many more wires, which come first."""
    if not n_extra:
        return segment
    masks = [1 << segment.n_wires + k for k in reversed(range(n_extra))]
    segment.n_wires += n_extra
    segment.frame = frame = copy.copy(segment.frame)
    frame.pair, frame.sign = masks + frame.pair, masks + frame.sign
    if isinstance(segment.readout, str):
        segment.readout = "state"
        return segment
    flips = [(wire, "X") for wire in range(n_extra)]
    segment.readout = tuple(
        (*flips, *((wire + n_extra, letter) for wire, letter in string))
        for string in segment.readout
    )
    segment.terms = list(map(frame.term, segment.readout))
    return segment


class _Stage(NamedTuple):
    """Some of a block's rotations, and then the steps for others, which all have one axis."""

    block: Block
    rotations: Rotations
    stepped: Rotations


class _Builder:
    """Keeps blocks that commute together, and their steps too, since kernels take such in runs."""

    def __init__(
        self, n_wires: int, point: Places, directions: Sequence[Places], steps: Sequence[float]
    ) -> None:
        self.point = point
        self.directions = directions
        self.steps = steps
        self.masks = [1 << n_wires + k for k in range(len(directions))]

    def blocks(self, layers: Sequence[Sequence[Block]]) -> Iterator[Block]:
        for layer in layers:
            for aligned in zip_longest(*map(self._stages, layer)):
                stages = [stage for stage in aligned if stage is not None]
                yield from (self._part(stage) for stage in stages if stage.rotations)
                for direction in range(len(self.directions)):
                    yield from self._steps(stages, direction)

    def _stages(self, block: Block) -> Iterator[_Stage]:
        """A step commutes with rotations about its axis, so only inner ones cut the block."""
        first, *others = (list(run) for _, run in groupby(block.rotations, lambda r: r[0]))
        yield _Stage(block, [], first)
        waiting = first
        for run in others:
            waiting = waiting + run
            if any(_read_at(places, angle) for places in self.directions for _, angle in run):
                yield _Stage(block, waiting, run)
                waiting = []
        yield _Stage(block, waiting, [])

    def _part(self, stage: _Stage) -> Block:
        block = stage.block
        rotations = [(axis, _read_at(self.point, a) or a) for axis, a in stage.rotations]
        is_diagonal = all(axis == Z for axis, _ in rotations)
        return Block(0 if is_diagonal else block.pair, block.sign, block.controls, rotations)

    def _steps(self, stages: Sequence[_Stage], direction: int) -> Iterator[Block]:
        """No block turns about Z X, but one does about Z Y, and a quarter turn makes Y into X."""
        mask, step = self.masks[direction], self.steps[direction]
        about_z = []
        for block, _, stepped in stages:
            found = (_read_at(self.directions[direction], angle) for _, angle in stepped)
            rates = [Angle(rate.column, rate.scale * step) for rate in found if rate is not None]
            if not rates:
                continue
            axis = stepped[0][0]
            if axis == Z:
                turns = [(Y, rate) for rate in rates]
                about_z.append(Block(mask, block.sign | mask, block.controls, turns))
            else:
                turns = [(axis, rate) for rate in rates]
                yield Block(block.pair | mask, block.sign, block.controls, turns)
        if about_z:
            yield Block(0, mask, (), [(Z, Angle(offset=pi / 2))])
            yield from about_z
            yield Block(0, mask, (), [(Z, Angle(offset=-pi / 2))])


def _layers(segment: Segment) -> list[list[Block]]:
    """From |0...0>, the first blocks go one by one, so that the state grows as late as it can."""
    blocks = segment.blocks if segment.reads_phases else _without_closing_phases(segment.blocks)
    first, *others = _commuting_runs(blocks)
    return [[block] for block in first] + others if segment.from_zero else [first, *others]


def _without_closing_phases(blocks: Sequence[Block]) -> list[Block]:
    """A rotation about Z changes no probability if it commutes with all that follows it."""
    kept: list[Block] = []
    flipped = Span()
    for block in reversed(blocks):
        rotations = list(block.rotations)
        masks = block.sign, *block.controls
        if not any(parity(pair & mask) for pair in flipped.basis for mask in masks):
            while rotations and rotations[-1][0] == Z:
                rotations.pop()
        if rotations:
            kept.append(replace(block, rotations=rotations))
            flipped.extend([block.pair])
    return kept[::-1]


def _commuting_runs(blocks: Sequence[Block]) -> Iterator[list[Block]]:
    run: list[Block] = []
    flipping: list[Block] = []  # phases commute, so a long run of them takes no comparisons
    for block in blocks:
        others = run if block.pair else flipping
        if any(block.flips(other) or other.flips(block) for other in others):
            yield run
            run, flipping = [], []
        run.append(block)
        if block.pair:
            flipping.append(block)
    yield run
