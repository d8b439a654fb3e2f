"""Cut the passes of a plan into sweeps, of one or more blocks, and write their tables."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import xor
from typing import NamedTuple

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.operations import X, Y
from qtorch.engine.compile.plan import (
    BLOCK_END_CONTROL,
    BLOCK_FIRST_CONTROL,
    BLOCK_LOCAL_PAIR,
    BLOCK_LOCAL_SIGN,
    BLOCK_ROWS,
    CONTROL_COLUMNS,
    CONTROL_LOCAL_MASK,
    Plan,
)
from qtorch.engine.compile.spans import Span, parities
from qtorch.engine.simulators.statevector.cpu.rewriting import (
    TABLE_BITS,
    Step,
    independent,
    is_y_rotation,
)

# The kinds of sweep.
ANY_BLOCK = 0
ABOUT_X = 1  # one block, whose rotations are all about that axis
ABOUT_Y = 2
TWO_ABOUT_Y = 3  # two such blocks, without controls
DIAGONALS = 4  # a run of diagonal blocks, without controls
IDENTITY = 5  # starts a 4 x 4 matrix, on which the sweeps act from here on
MATRIX = 6  # ends it, and applies it to the tile

# The columns of the tables, named as in `compile.plan`.
SWEEP_KIND = 0
SWEEP_FIRST_BLOCK = 1
SWEEP_TURNS = 2  # of its loop; each takes one, two or four of the rows that are in use
SWEEP_FIRST_TABLE = 3  # the phase tables of DIAGONALS
SWEEP_END_TABLE = 4
SWEEP_PAIR_A = 5  # the local pair masks of a MATRIX
SWEEP_PAIR_B = 6
SWEEP_COLUMNS = 7

MATRIX_ROWS = 16

# What turns the control on or off, but neither earlier controls nor the block's wire; 0 if nothing.
CONTROL_SWITCH = CONTROL_COLUMNS

PHASES_FIRST_BLOCK = 0
PHASES_END_BLOCK = 1
PHASES_SIZE = 2  # the entries of the table
PHASES_COLUMNS = 3

# A sweep's phase tables stay in the first-level cache, and one integer names an entry in each.
MAX_TABLES = 8
ENTRY_BITS = 8

Row = list[int]  # of the table of blocks


class _PhaseTable(NamedTuple):
    basis: list[int]  # of the span of its blocks' masks
    entries: dict[int, int]  # for each block, its mask in that basis


class _Sweep(NamedTuple):
    kind: int
    blocks: Sequence[int]
    tables: Sequence[_PhaseTable] = ()


class SweepWriter:
    """The rows of a schedule's tables, as its sweeps are added."""

    def __init__(self, blocks: list[Block], plan: Plan, tile_bits: int) -> None:
        self._given = blocks
        self._planned: list[Row] = plan.tables.blocks.tolist()
        self.controls: list[Row] = plan.tables.controls.tolist()
        self.n_steps = tile_bits + 1
        self.blocks: list[Row] = []
        self.sweeps: list[tuple[int, ...]] = []
        self.steps: list[Row] = []
        self.phase_tables: list[tuple[int, ...]] = []

    def add_pass(self, first: int, steps: list[Step]) -> None:
        """For the steps whose blocks have the numbers from `first` on."""
        end = first
        for step in [*steps, []]:
            if len(step) != 1:
                for sweep in _sweeps(self._given, self._planned, first, end):
                    self._add(sweep)
                first = end + len(step)
            if len(step) > 1:
                self._add_matrix(range(end, first))
            end += len(step)

    def _add(self, sweep: _Sweep) -> None:
        members = [self._planned[block] for block in sweep.blocks]
        n_rows = max(block[BLOCK_ROWS] for block in members)
        if sweep.tables:
            moves = _entry_moves(sweep.tables, n_rows)
            self._add_row(sweep.kind, max(n_rows // 2, 1), moves, n_tables=len(sweep.tables))
            for table in sweep.tables:
                block_range = len(self.blocks), len(self.blocks) + len(table.entries)
                self.phase_tables.append((*block_range, 1 << len(table.basis)))
                self.blocks += [_at_entry(self._planned[k], at) for k, at in table.entries.items()]
            return
        wires = [block[BLOCK_LOCAL_SIGN] for block in members if block[BLOCK_LOCAL_PAIR]]
        controls = self._controls_of(members[0])
        moves, switches = _row_moves(wires + [c[CONTROL_LOCAL_MASK] for c in controls], n_rows)
        for control, switch in zip(controls, switches[len(wires) :], strict=True):
            control.append(switch)
        self._add_row(sweep.kind, 1 << len(moves), moves)
        self.blocks += members

    def _add_matrix(self, numbers: range) -> None:
        """Give the blocks the masks that they have within the matrix, and add all its sweeps."""
        members = [self._planned[block] for block in numbers]
        n_rows = max(block[BLOCK_ROWS] for block in members)
        pairs = Span(block[BLOCK_LOCAL_PAIR] for block in members)
        masks = []
        self._add_row(IDENTITY, 0, [])
        for number, block in zip(numbers, members, strict=True):
            block[BLOCK_LOCAL_PAIR] = pairs.reduce(block[BLOCK_LOCAL_PAIR])[1]
            block[BLOCK_ROWS] = MATRIX_ROWS
            controls = [(control, CONTROL_LOCAL_MASK) for control in self._controls_of(block)]
            for row, column in [(block, BLOCK_LOCAL_SIGN), *controls]:
                masks.append(row[column])
                row[column] = parities(row[column], pairs.basis)
            self._add(_Sweep(ANY_BLOCK, [number]))
        moves = _row_moves(masks, n_rows)[0]
        self._add_row(MATRIX, 1 << len(moves), moves, pairs=pairs.basis)

    def _controls_of(self, block: Row) -> list[Row]:
        return self.controls[block[BLOCK_FIRST_CONTROL] : block[BLOCK_END_CONTROL]]

    def _add_row(
        self,
        kind: int,
        n_turns: int,
        moves: list[int],
        n_tables: int = 0,
        pairs: Sequence[int] = (0, 0),
    ) -> None:
        table_range = len(self.phase_tables), len(self.phase_tables) + n_tables
        self.sweeps.append((kind, len(self.blocks), n_turns, *table_range, *pairs))
        self.steps.append([*accumulate(moves, xor)] + [0] * (self.n_steps - len(moves)))


def _at_entry(block: Row, entry: int) -> Row:
    moved = list(block)
    moved[BLOCK_LOCAL_SIGN] = entry
    return moved


def _sweeps(blocks: list[Block], planned: list[Row], first: int, last: int) -> Iterator[_Sweep]:
    """The sweeps that apply the blocks [first, last), which lie in one pass."""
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
            yield _Sweep(_kind(blocks[first]), [first])
        first = end


def _kind(block: Block) -> int:
    """The cheapest sweep for one block alone."""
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
    places = [
        (ENTRY_BITS * number + position, mask)
        for number, table in enumerate(tables)
        for position, mask in enumerate(table.basis)
    ]
    bits = range(n_rows.bit_length() - 1)
    return [sum((mask >> bit & 1) << place for place, mask in places) for bit in bits]


def _row_moves(masks: list[int], n_rows: int) -> tuple[list[int], list[int]]:
    """A basis of the moves that keep a row's parity with each mask, and each mask's switch.

    This is Gaussian elimination on bits.
    """
    moves = [1 << bit for bit in range(n_rows.bit_length() - 1)]
    switches = []
    for mask in masks:
        switch = next((move for move in moves if parity(move & mask)), 0)
        moves = [move ^ switch * parity(move & mask) for move in moves if move != switch]
        switches.append(switch)
    return moves, switches
