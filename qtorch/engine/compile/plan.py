"""Group blocks into passes, and lay them out as the integer tables that kernels read.

A pass is a run of blocks whose pair masks span at most `tile_bits` dimensions. Each coset of that
span is a tile: it is loaded once, meets all the pass's blocks in cache or registers, and is stored.
From |0...0> the state stays inside the span of the pair masks met so far, so the tiles and rows
outside it are skipped, forwards and backwards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.frame import Frame
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Shear, Span, TileSpan, combinations, parities

Table = NDArray[np.int64]
MIN_BLOCKS_PER_PASS = 8  # fewer cost less than loading and storing their tiles

# The columns of the tables. A range runs from FIRST up to, but not including, END. A LOCAL mask
# applies to a row's number within its tile, and any other mask to an address.
PASS_FIRST_BLOCK = 0
PASS_END_BLOCK = 1
PASS_BASE_BITS = 2  # log2 of the number of tiles
PASS_COLUMNS = 3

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
    lane_bits: int
    first_addresses: Table  # as from `address_table`
    last_addresses: Table


class Pass(NamedTuple):
    first: int  # the number of its first block
    tile: list[int]  # a basis of the addresses within one tile
    bases: list[int]  # a basis of the tiles that are not zero
    local_pairs: list[int]  # per block, in the coordinates of `tile`
    rows_in_use: list[int]  # per block: later rows of a tile are still zero


def make_plan(segment: Segment, tile_bits: int, *, lane_bits: int = 0) -> Plan:
    """Plan the blocks in their order, for tiles as in `TileSpan`."""
    n_wires = segment.n_wires
    shear = Shear({block.pair for block in segment.blocks}, n_wires, lane_bits)
    lane_bits = len(shear.shifts)
    tile_bits = min(tile_bits, n_wires - lane_bits)
    pairs = [shear.pair(block.pair) for block in segment.blocks]
    passes = into_passes(pairs, n_wires, segment.from_zero, tile_bits, lane_bits=lane_bits)

    angle_index = {angle: index for index, angle in enumerate(segment.angles)}
    blocks: list[tuple[int, ...]] = []
    controls: list[tuple[int, int]] = []
    rotations: list[tuple[int, int]] = []
    for step in passes:
        for pair, rows in zip(step.local_pairs, step.rows_in_use, strict=True):
            block = segment.blocks[len(blocks)]
            control_range = len(controls), len(controls) + len(block.controls)
            rotation_range = len(rotations), len(rotations) + len(block.rotations)
            signs = _localise(shear.sign(block.sign), step.tile)
            blocks.append((pair, *signs, rows, *control_range, *rotation_range))
            controls += [_localise(shear.sign(mask), step.tile) for mask in block.controls]
            rotations += [(axis, angle_index[angle]) for axis, angle in block.rotations]
    terms = sorted(
        (shear.pair(term.flip), term.imaginary, shear.sign(term.sign), term.factor, output)
        for output, term in enumerate(segment.terms)
    )
    pass_rows = [(p.first, p.first + len(p.local_pairs), len(p.bases)) for p in passes]
    affine = [(angle.scale, angle.offset) for angle in segment.angles]
    tables = Tables(
        as_table(pass_rows, PASS_COLUMNS),
        np.stack([combinations(p.tile) for p in passes]),
        as_table([p.bases + [0] * (n_wires - len(p.bases)) for p in passes], n_wires),
        as_table(blocks, BLOCK_COLUMNS),
        as_table(controls, CONTROL_COLUMNS),
        as_table(rotations, ROTATION_COLUMNS),
        as_table(terms, TERM_COLUMNS),
    )
    return Plan(
        tables,
        np.array([angle.column or 0 for angle in segment.angles], np.int64),
        np.array(affine, float).reshape(-1, AFFINE_COLUMNS),
        lane_bits,
        address_table(list(map(shear.pair, Frame(n_wires).pair))),
        address_table(list(map(shear.pair, segment.frame.pair))),
    )


def into_passes(
    pairs: list[int],
    n_wires: int,
    from_zero: bool,
    tile_bits: int,
    *,
    lane_bits: int = 0,
    run_bits: int = 0,
) -> list[Pass]:
    """Cut the blocks with these pair masks into passes, for tiles as in `TileSpan`."""
    units = [1 << bit for bit in range(n_wires)]
    support = Span([] if from_zero else units)
    limit = lane_bits + tile_bits
    passes: list[Pass] = []
    last = 0
    while last < len(pairs) or not passes:
        first, span = last, TileSpan(tile_bits, lane_bits, run_bits)
        reach = Span(units[:lane_bits] + support.basis)
        while last < len(pairs):
            # Beyond one tile, a block that doubles the state would do so for its whole pass.
            doubles = len(reach.basis) >= limit and reach.reduce(pairs[last])[0]
            if (doubles and last - first >= MIN_BLOCKS_PER_PASS) or not span.admit(pairs[last]):
                break
            reach.extend([pairs[last]])
            last += 1
        span.extend(support.basis + units, limit)
        span.extend(support.basis)
        local = [
            span.reduce(mask)[1] % (1 << limit) >> lane_bits
            for mask in support.basis + pairs[first:last]
        ]
        n_old = len(support.basis)
        rows = [1 << int(top).bit_length() for top in np.maximum.accumulate(local)[n_old:]]
        tile, bases = span.basis[lane_bits:limit], span.basis[limit:]
        passes.append(Pass(first, tile, bases, local[n_old:], rows))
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
