"""Arrange a segment for the CPU: cut each pass of its plan into sweeps, of one or more blocks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import xor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.operations import X, Y
from qtorch.engine.compile.ordering import reordered
from qtorch.engine.compile.plan import (
    BLOCK_COLUMNS,
    BLOCK_END_ROTATION,
    BLOCK_FIRST_ROTATION,
    BLOCK_LOCAL_PAIR,
    BLOCK_LOCAL_SIGN,
    BLOCK_ROWS,
    PASS_COLUMNS,
    ROTATION_ANGLE,
    Table,
    as_table,
    make_plan,
)
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span
from qtorch.engine.simulators.statevector.cpu.rewriting import independent, is_y_rotation, rewritten

# The kinds of sweep.
ANY_BLOCK = 0
ABOUT_X = 1  # one block, whose rotations are all about that axis
ABOUT_Y = 2
TWO_ABOUT_Y = 3  # two such blocks, without controls
DIAGONALS = 4  # a run of diagonal blocks, without controls

# The columns of the tables, named as in `compile.plan`. A pass has the plan's, and then these.
PASS_FIRST_SWEEP = PASS_COLUMNS
PASS_END_SWEEP = PASS_COLUMNS + 1

SWEEP_KIND = 0
SWEEP_FIRST_BLOCK = 1
SWEEP_ROWS = 2  # later rows of a tile are still zero
SWEEP_FIRST_TABLE = 3  # the phase tables of DIAGONALS
SWEEP_END_TABLE = 4
SWEEP_COLUMNS = 5

PHASES_FIRST_BLOCK = 0
PHASES_END_BLOCK = 1
PHASES_SIZE = 2  # the entries of the table
PHASES_COLUMNS = 3

# A sweep's phase tables stay in the first-level cache, and one integer names an entry in each.
TABLE_BITS = 6
MAX_TABLES = 8
ENTRY_BITS = 8

MIN_ROWS_FOR_ONE_AXIS = 32  # on fewer, finding the rows costs more than the arithmetic saves

Row = list[int]  # of the table of blocks


class Schedule(NamedTuple):
    """The fields of `Plan` and its `Tables`, and how the kernels walk them."""

    passes: Table
    offsets: Table
    bases: Table
    blocks: Table  # in the sweeps' order; in a phase table, a block's local sign is its entry
    controls: Table
    rotations: Table
    terms: Table
    sweeps: Table  # (sweeps, SWEEP_COLUMNS)
    steps: Table  # [sweep, t]: what the sweep XORs into its place when its counter ends in t zeros
    phase_tables: Table  # (tables, PHASES_COLUMNS)
    per_sample_blocks: Table  # 1 for a block with an angle that differs between samples
    columns: Table
    affine: NDArray[np.float64]
    first_addresses: Table
    last_addresses: Table
    lane_bits: int
    n_shared: int


class _PhaseTable(NamedTuple):
    basis: list[int]  # of the span of its blocks' masks
    entries: dict[int, int]  # for each block, its mask in that basis


class _Sweep(NamedTuple):
    kind: int
    blocks: Sequence[int]
    tables: Sequence[_PhaseTable] = ()


def make_schedule(segment: Segment, tile_bits: int, lane_bits: int) -> Schedule:
    """For tiles of 2**tile_bits rows, and up to `lane_bits` address bits within a vector."""
    segment = rewritten(reordered(segment, tile_bits, lane_bits), lane_bits)
    plan = make_plan(segment, tile_bits, lane_bits=lane_bits)
    planned: list[Row] = plan.tables.blocks.tolist()
    n_steps = plan.tables.offsets.shape[1].bit_length()
    passes: list[tuple[int, ...]] = []
    blocks: list[Row] = []
    sweeps: list[tuple[int, ...]] = []
    steps: list[list[int]] = []
    phase_tables: list[tuple[int, ...]] = []
    for first_block, end_block, base_bits in plan.tables.passes.tolist():
        first_sweep = len(sweeps)
        for sweep in _sweeps(segment.blocks, planned, first_block, end_block):
            members = [planned[block] for block in sweep.blocks]
            n_rows = max(row[BLOCK_ROWS] for row in members)
            table_range = len(phase_tables), len(phase_tables) + len(sweep.tables)
            sweeps.append((sweep.kind, len(blocks), n_rows, *table_range))
            if not sweep.tables:
                blocks += members
            for table in sweep.tables:
                block_range = len(blocks), len(blocks) + len(table.entries)
                phase_tables.append((*block_range, 1 << len(table.basis)))
                blocks += [_at_entry(planned[k], entry) for k, entry in table.entries.items()]
            if sweep.kind == TWO_ABOUT_Y:
                moves = _corner_moves(*members)
            else:
                moves = _entry_moves(sweep.tables, n_rows)
            steps.append([*accumulate(moves, xor)] + [0] * (n_steps - len(moves)))
        passes.append((first_block, end_block, base_bits, first_sweep, len(sweeps)))
    angles = plan.tables.rotations[:, ROTATION_ANGLE].tolist()
    last_angles = [max(angles[b[BLOCK_FIRST_ROTATION] : b[BLOCK_END_ROTATION]]) for b in blocks]
    return Schedule(
        passes=as_table(passes, PASS_END_SWEEP + 1),
        offsets=plan.tables.offsets,
        bases=plan.tables.bases,
        blocks=as_table(blocks, BLOCK_COLUMNS),
        controls=plan.tables.controls,
        rotations=plan.tables.rotations,
        terms=plan.tables.terms,
        sweeps=as_table(sweeps, SWEEP_COLUMNS),
        steps=as_table(steps, n_steps),
        phase_tables=as_table(phase_tables, PHASES_COLUMNS),
        per_sample_blocks=np.array([a >= segment.n_shared for a in last_angles], np.int64),
        columns=plan.columns,
        affine=plan.affine,
        first_addresses=plan.first_addresses,
        last_addresses=plan.last_addresses,
        lane_bits=plan.lane_bits,
        n_shared=segment.n_shared,
    )


def _at_entry(block: Row, entry: int) -> Row:
    moved = list(block)
    moved[BLOCK_LOCAL_SIGN] = entry
    return moved


def _sweeps(blocks: list[Block], planned: list[Row], first: int, last: int) -> Iterator[_Sweep]:
    """The sweeps that apply the blocks [first, last), which make up one pass."""
    while first < last:
        n_rows = planned[first][BLOCK_ROWS]
        two = blocks[first : min(first + 2, last)]
        end = first
        while end < last and not blocks[end].pair and not blocks[end].controls:
            end += 1
        if end > first:
            masks = {k: planned[k][BLOCK_LOCAL_SIGN] % n_rows for k in range(first, end)}
            yield from _diagonal_sweeps(masks, n_rows)
        elif len(two) == 2 and all(map(is_y_rotation, two)) and independent(*two):
            end = first + 2
            yield _Sweep(TWO_ABOUT_Y, [first, first + 1])
        else:
            end = first + 1
            yield _Sweep(_kind(blocks[first], n_rows), [first])
        first = end


def _kind(block: Block, n_rows: int) -> int:
    """The cheapest sweep for one block alone."""
    if n_rows < MIN_ROWS_FOR_ONE_AXIS and not block.controls:
        return ANY_BLOCK
    axes = {axis for axis, _ in block.rotations}
    if axes == {X}:
        return ABOUT_X
    return ABOUT_Y if axes == {Y} else ANY_BLOCK


def _diagonal_sweeps(masks: dict[int, int], n_rows: int) -> Iterator[_Sweep]:
    """For a run of diagonal blocks, given as each one's sign mask."""
    tables = _cheapest_tables(masks, n_rows)
    if not tables:
        yield from (_Sweep(ANY_BLOCK, [block]) for block in masks)
    for start in range(0, len(tables), MAX_TABLES):
        some = tables[start : start + MAX_TABLES]
        yield _Sweep(DIAGONALS, [block for table in some for block in table.entries], some)


def _cheapest_tables(masks: dict[int, int], n_rows: int) -> list[_PhaseTable]:
    """No tables if the blocks are cheaper one by one. Costs are rough cycles of a training step."""

    def cost(tables: list[_PhaseTable]) -> int:
        if not tables:
            return len(masks) * (9 * n_rows + 60)
        return 10 * n_rows + sum(6 * n_rows + 30 * 2 ** len(t.basis) + 100 for t in tables)

    choices: list[list[_PhaseTable]] = [[]]
    if len(masks) > 1:
        choices += [_into_tables(masks, bits) for bits in range(3, TABLE_BITS + 1)]
    return min(choices, key=cost)


def _into_tables(masks: dict[int, int], bits: int) -> list[_PhaseTable]:
    """Divide the blocks into sets whose masks span at most `bits` dimensions."""
    tables = []
    while masks:
        span = Span()
        span.extend(masks.values(), bits)
        entries = {}
        remaining = {}
        for block, mask in masks.items():
            outside, coordinates = span.reduce(mask)
            if outside:
                remaining[block] = mask
            else:
                entries[block] = coordinates
        tables.append(_PhaseTable(span.basis, entries))
        masks = remaining
    return tables


def _entry_moves(tables: Sequence[_PhaseTable], n_rows: int) -> list[int]:
    """How each bit of a row's number changes its entries in the tables, ENTRY_BITS for each."""
    if not tables:
        return []
    places = [
        (ENTRY_BITS * number + position, mask)
        for number, table in enumerate(tables)
        for position, mask in enumerate(table.basis)
    ]
    bits = range(n_rows.bit_length() - 1)
    return [sum((mask >> bit & 1) << place for place, mask in places) for bit in bits]


def _corner_moves(a: Row, b: Row) -> list[int]:
    """A basis of the rows in which both blocks' wires are 0."""
    pair_a = a[BLOCK_LOCAL_PAIR]
    pair_b = b[BLOCK_LOCAL_PAIR]
    # Leave out one bit for each pair mask, so that the other bits and the masks are a basis.
    bit_of_a = pair_a & -pair_a
    reduced_b = pair_b ^ pair_a if pair_b & bit_of_a else pair_b
    bit_of_b = reduced_b & -reduced_b
    moves = []
    for bit in range(b[BLOCK_ROWS].bit_length() - 1):
        unit = 1 << bit
        if unit not in (bit_of_a, bit_of_b):
            reset_a = pair_a * parity(unit & a[BLOCK_LOCAL_SIGN])
            reset_b = pair_b * parity(unit & b[BLOCK_LOCAL_SIGN])
            moves.append(unit ^ reset_a ^ reset_b)
    return moves
