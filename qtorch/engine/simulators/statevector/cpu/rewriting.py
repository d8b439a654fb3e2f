"""Rewrite blocks into the two kinds that the CPU runs fastest: Y rotations, and runs of phases."""

from collections.abc import Iterator
from itertools import groupby
from math import pi

from qtorch.engine.compile.frame import Block, without_controls
from qtorch.engine.compile.operations import Angle, X, Y, Z
from qtorch.engine.compile.segment import Segment

MIN_ROW_BITS = 7  # on fewer rows nothing is gained
MIN_BLOCKS = 4  # nor in a shorter run of blocks


def rewritten(segment: Segment, lane_bits: int) -> Segment:
    """A segment with the same outputs, for vectors that hold `lane_bits` of an address."""
    blocks = list(segment.blocks)
    if segment.n_wires - lane_bits >= MIN_ROW_BITS:
        first, *others = _layers(blocks)
        # From |0...0> the first layer meets few rows, whereas its phases would meet all.
        layers = [first if segment.from_zero else _split(first), *map(_split, others)]
        blocks = list(_phases_without_controls([block for layer in layers for block in layer]))
    if not segment.reads_phases:
        while blocks and not blocks[-1].pair:  # closing phases change no probability
            blocks.pop()
    return segment.with_blocks(blocks)


def _phases_without_controls(blocks: list[Block]) -> Iterator[Block]:
    """In long runs of phases, write those with one control as plain ones, which share a sweep."""
    for are_phases, members in groupby(blocks, lambda b: not b.pair and len(b.controls) <= 1):
        run = list(members)
        if are_phases and len(run) >= MIN_BLOCKS:
            for block in run:
                yield from without_controls(block)
        else:
            yield from run


def _layers(blocks: list[Block]) -> Iterator[list[Block]]:
    """Runs of uncontrolled blocks on independent two-level systems; any other block is alone."""
    layer: list[Block] = []
    for block in blocks:
        if layer and not all(independent(block, other) for other in layer):
            yield layer
            layer = []
        layer.append(block)
    yield layer


def independent(a: Block, b: Block) -> bool:
    """Whether both mix rows, without controls, and neither changes the other's wire."""
    return bool(a.pair and b.pair) and not (a.controls or b.controls or a.flips(b) or b.flips(a))


def is_y_rotation(block: Block) -> bool:
    """A real rotation, which costs half of a general block."""
    return not block.controls and all(axis == Y for axis, _ in block.rotations)


def _split(layer: list[Block]) -> list[Block]:
    """Write blocks as phase, Y rotation, phase. The layer's phases can then share sweeps."""
    parts = [(block, _around_y(block)) for block in layer]
    chosen = [part for _, part in parts if part]
    if len(chosen) < MIN_BLOCKS:
        return layer
    before, middles, after = zip(*chosen, strict=True)
    rest = [block for block, part in parts if not part]
    return [block for block in (*before, *middles, *rest, *after) if block.rotations]


def _around_y(block: Block) -> tuple[Block, Block, Block] | None:
    """`Block.factors`, with the middle one about the Y axis."""
    if (factors := block.factors()) is None:
        return None
    before, middle, after = factors
    if middle.rotations[0][0] == X:  # RX = RZ(-pi / 2) RY RZ(pi / 2)
        before.rotations.append((Z, Angle(offset=pi / 2)))
        after.rotations.insert(0, (Z, Angle(offset=-pi / 2)))
        middle.rotations = [(Y, angle) for _, angle in middle.rotations]
    return before, middle, after
