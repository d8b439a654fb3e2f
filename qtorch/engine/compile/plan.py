"""Lay out passes of blocks as the integer tables that kernels read. See tiling.py for the words."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.frame import Block, Frame
from qtorch.engine.compile.layout import Layout
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span, TileSpan, combinations, parities
from qtorch.engine.compile.tiling import Shape, tiles_of

Table = NDArray[np.int64]
MIN_BLOCKS_PER_PASS = 8  # fewer cost less than loading and storing their tiles

# The columns of the tables. A range runs from FIRST up to, but not including, END. A LOCAL mask
# applies to a row's number within its tile, and any other mask to an address.
PASS_FIRST_BLOCK = 0
PASS_END_BLOCK = 1
PASS_BASE_BITS = 2  # log2 of the number of tiles
PASS_ROWS = 3  # later rows of a tile are zero when the pass starts
PASS_COLUMNS = 4

BLOCK_LOCAL_PAIR = 0
BLOCK_LOCAL_SIGN = 1
BLOCK_SIGN = 2
BLOCK_ROWS = 3  # later rows of a tile are still zero
BLOCK_FIRST_CONTROL = 4
BLOCK_END_CONTROL = 5
BLOCK_FIRST_ROTATION = 6
BLOCK_END_ROTATION = 7
BLOCK_COLUMNS = 8

CONTROL_LOCAL_MASK = 0
CONTROL_MASK = 1
CONTROL_COLUMNS = 2

ROTATION_AXIS = 0
ROTATION_ANGLE = 1  # its number among the segment's angles
ROTATION_COLUMNS = 2

TERM_FLIP = 0  # these four are the fields of `frame.Term`
TERM_IMAGINARY = 1
TERM_SIGN = 2
TERM_FACTOR = 3
TERM_OUTPUT = 4  # the column of the output that it fills
TERM_COLUMNS = 5

AFFINE_SCALE = 0
AFFINE_OFFSET = 1
AFFINE_COLUMNS = 2


class Tables(NamedTuple):
    passes: Table  # (passes, PASS_COLUMNS)
    offsets: Table  # (passes, rows): a row's address is its offset ^ its tile's base
    bases: Table  # (passes, wires): the bits of a tile's number pick those that XOR to its base
    blocks: Table  # (blocks, BLOCK_COLUMNS)
    controls: Table  # (controls, CONTROL_COLUMNS)
    rotations: Table  # (rotations, ROTATION_COLUMNS)
    terms: Table  # (terms, TERM_COLUMNS); those with equal flip and imaginary are adjacent


class Plan(NamedTuple):
    tables: Tables
    columns: Table  # per angle, as in `Angle`; 0 for a constant
    affine: NDArray[np.float64]  # (angles, AFFINE_COLUMNS)
    first_pairs: list[int]  # per wire, at the start of the circuit
    last_pairs: list[int]


class Pass(NamedTuple):
    """One from `into_passes`."""

    first: int  # the number of its first block
    tile: list[int]  # a basis of the addresses within one tile
    bases: list[int]  # a basis of the tiles that are not zero
    local_pairs: list[int]  # per block, in the coordinates of `tile`


def make_plan(segment: Segment, layout: Layout, passes: list[list[Block]], shape: Shape) -> Plan:
    """The CPU's tables, for a segment whose blocks are those of the passes, in this layout."""
    n_wires = segment.n_wires
    all_tiles = list(tiles_of(passes, shape, segment.from_zero))
    angle_index = {angle: index for index, angle in enumerate(segment.angles)}
    blocks: list[tuple[int, ...]] = []
    controls: list[tuple[int, int]] = []
    rotations: list[tuple[int, int]] = []
    pass_rows = []
    for members, tiles in zip(passes, all_tiles, strict=True):
        block_range = len(blocks), len(blocks) + len(members)
        pass_rows.append((*block_range, len(tiles.bases), tiles.rows_before))
        for block, pair, rows in zip(members, tiles.local_pairs, tiles.rows_in_use, strict=True):
            control_range = len(controls), len(controls) + len(block.controls)
            rotation_range = len(rotations), len(rotations) + len(block.rotations)
            signs = _localise(block.sign, tiles.basis)
            blocks.append((pair, *signs, rows, *control_range, *rotation_range))
            controls += [_localise(mask, tiles.basis) for mask in block.controls]
            rotations += [(axis, angle_index[angle]) for axis, angle in block.rotations]
    terms = sorted(
        (layout.pair(term.flip), term.imaginary, layout.sign(term.sign), term.factor, output)
        for output, term in enumerate(segment.terms)
    )
    affine = [(angle.scale, angle.offset) for angle in segment.angles]
    tables = Tables(
        as_table(pass_rows, PASS_COLUMNS),
        np.stack([combinations(tiles.basis) for tiles in all_tiles]),
        as_table([t.bases + [0] * (n_wires - len(t.bases)) for t in all_tiles], n_wires),
        as_table(blocks, BLOCK_COLUMNS),
        as_table(controls, CONTROL_COLUMNS),
        as_table(rotations, ROTATION_COLUMNS),
        as_table(terms, TERM_COLUMNS),
    )
    return Plan(
        tables,
        np.array([angle.column or 0 for angle in segment.angles], np.int64),
        np.array(affine, float).reshape(-1, AFFINE_COLUMNS),
        list(map(layout.pair, Frame(n_wires).pair)),
        list(map(layout.pair, segment.frame.pair)),
    )


def into_passes(
    pairs: list[int], n_wires: int, from_zero: bool, tile_bits: int, *, run_bits: int = 0
) -> list[Pass]:
    """The GPU's passes for blocks with these pair masks, for tiles as in `TileSpan`."""
    units = [1 << bit for bit in range(n_wires)]
    support = Span([] if from_zero else units)
    passes: list[Pass] = []
    last = 0
    while last < len(pairs) or not passes:
        first, span = last, TileSpan(tile_bits, run_bits)
        reach = Span(support.basis)
        while last < len(pairs):
            # Beyond one tile, a block that doubles the state would do so for its whole pass.
            doubles = len(reach.basis) >= tile_bits and reach.reduce(pairs[last])[0]
            if (doubles and last - first >= MIN_BLOCKS_PER_PASS) or not span.admit(pairs[last]):
                break
            reach.extend([pairs[last]])
            last += 1
        span.extend(support.basis + units, tile_bits)
        span.extend(support.basis)
        local = [span.reduce(mask)[1] for mask in pairs[first:last]]
        passes.append(Pass(first, span.basis[:tile_bits], span.basis[tile_bits:], local))
        support.extend(pairs[first:last], n_wires)
    return passes


def _localise(mask: int, tile: list[int]) -> tuple[int, int]:
    return parities(mask, tile), mask


def address_table(pairs: Sequence[int]) -> Table:
    """Where the basis states lie in a frame whose wires have these pair masks.

    State k is at table[0, k >> h] ^ table[1, k % 2**h], with 2**h the table's width.
    """
    by_bit = list(reversed(pairs))
    half = (len(by_bit) + 1) // 2
    high = by_bit[half:] + [0] * (2 * half - len(by_bit))
    return np.stack([combinations(high), combinations(by_bit[:half])])


def as_table(rows: Sequence[Sequence[int]], width: int) -> Table:
    return np.array(rows, np.int64).reshape(-1, width)
