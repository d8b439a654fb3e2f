"""Arrange a segment for the CPU: a sweep is one trip over a tile's rows, for one or more blocks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import xor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.compile.frame import Block, parity
from qtorch.engine.compile.operations import X, Y
from qtorch.engine.compile.ordering import reordered
from qtorch.engine.compile.plan import Table, as_table, make_plan
from qtorch.engine.compile.segment import Segment
from qtorch.engine.compile.spans import Span
from qtorch.engine.simulators.statevector.cpu.rewriting import independent, is_turn, rewritten

ONE_BLOCK, X_TURN, Y_TURN, TWO_TURNS, DIAGONALS = range(5)
MIN_ROWS_FOR_TURN = 32  # on fewer, finding the rows costs more than the cheaper arithmetic saves
GROUP_BITS, MAX_GROUPS = 6, 8  # a sweep's phase tables stay in the first-level cache


class Schedule(NamedTuple):
    """The tables of `Plan`, and how the kernels walk them."""

    passes: Table  # as in `Tables`, then [first, last) of sweeps
    offsets: Table
    bases: Table
    blocks: Table  # as in `Tables`; within a group, the local sign is in the group's coordinates
    controls: Table
    rotations: Table
    terms: Table
    sweeps: Table  # kind, first block, rows, [first, last) of groups
    steps: Table  # per sweep: what to XOR into its index when a counter ends in t zeros
    groups: Table  # [first, last) of diagonal blocks, and the size of their table
    per_sample_blocks: Table  # 1 for a block with an angle that differs between samples
    columns: Table
    affine: NDArray[np.float64]
    first_addresses: Table
    last_addresses: Table
    lane_bits: int
    n_shared: int


class _Group(NamedTuple):
    basis: list[int]
    members: list[tuple[int, int]]  # block, coordinates of its mask


def make_schedule(segment: Segment, tile_bits: int, lane_bits: int) -> Schedule:
    segment = rewritten(reordered(segment, tile_bits, lane_bits), lane_bits)
    blocks = segment.blocks
    plan = make_plan(segment, tile_bits, lane_bits=lane_bits)
    rows, width = plan.tables.blocks.tolist(), plan.tables.offsets.shape[1].bit_length()
    order: list[list[int]] = []
    sweeps: list[tuple[int, ...]] = []
    groups: list[tuple[int, ...]] = []
    passes, steps = [], []
    for first, last, n_bits in plan.tables.passes.tolist():
        first_sweep = len(sweeps)
        for kind, members, grouped in _sweeps(blocks, rows, first, last):
            n_rows = max(rows[k][3] for k in members)
            sweeps.append((kind, len(order), n_rows, len(groups), len(groups) + len(grouped)))
            for group in grouped:
                groups.append((len(order), len(order) + len(group.members), 1 << len(group.basis)))
                order += [[0, mask, *rows[k][2:]] for k, mask in group.members]
            order += [] if grouped else [rows[k] for k in members]
            moves = (
                _corner_moves(*(rows[k] for k in members))
                if kind == TWO_TURNS
                else _index_moves(grouped, n_rows)
            )
            steps.append([*accumulate(moves, xor), *[0] * (width - len(moves))])
        passes.append((first, last, n_bits, first_sweep, len(sweeps)))
    angles = plan.tables.rotations[:, 1].tolist()
    per_sample = [max(angles[row[6] : row[7]]) >= segment.n_shared for row in order]
    return Schedule(
        as_table(passes, 5),
        *plan.tables._replace(blocks=as_table(order, 8))[1:],
        as_table(sweeps, 5),
        as_table(steps, width),
        as_table(groups, 3),
        np.array(per_sample, np.int64),
        plan.columns,
        plan.affine,
        plan.first_addresses,
        plan.last_addresses,
        plan.lane_bits,
        segment.n_shared,
    )


def _sweeps(
    blocks: list[Block], rows: list[list[int]], first: int, last: int
) -> Iterator[tuple[int, Sequence[int], list[_Group]]]:
    """The kind, blocks and groups of each sweep of a pass."""
    while first < last:
        end = first
        while end < last and not blocks[end].pair and not blocks[end].controls:
            end += 1
        two = blocks[first : min(first + 2, last)]
        if end > first:
            n_rows = rows[first][3]
            groups = _cheapest_groups({k: rows[k][1] % n_rows for k in range(first, end)}, n_rows)
            for start in range(0, len(groups), MAX_GROUPS):
                some = groups[start : start + MAX_GROUPS]
                yield DIAGONALS, [k for group in some for k, _ in group.members], some
            yield from ((ONE_BLOCK, [k], []) for k in range(first, first if groups else end))
        elif len(two) == 2 and all(map(is_turn, two)) and independent(*two):
            end = first + 2
            yield TWO_TURNS, [first, first + 1], []
        else:
            end = first + 1
            yield _kind(blocks[first], rows[first][3]), [first], []
        first = end


def _kind(block: Block, n_rows: int) -> int:
    axes = frozenset(axis for axis, _ in block.rotations)
    if n_rows < MIN_ROWS_FOR_TURN and not block.controls:
        return ONE_BLOCK
    return X_TURN if axes == {X} else Y_TURN if axes == {Y} else ONE_BLOCK


def _cheapest_groups(masks: dict[int, int], n_rows: int) -> list[_Group]:
    """No groups if the blocks are cheaper one by one. Costs are rough cycles of a training step."""

    def cost(groups: list[_Group]) -> int:
        if not groups:
            return len(masks) * (9 * n_rows + 60)
        return 10 * n_rows + sum(6 * n_rows + 30 * 2 ** len(g.basis) + 100 for g in groups)

    sizes = range(3, GROUP_BITS + 1) if len(masks) > 1 else ()
    return min([[], *(_groups(masks, bits) for bits in sizes)], key=cost)


def _groups(masks: dict[int, int], bits: int) -> list[_Group]:
    """Sets of masks that each span at most `bits` dimensions."""
    groups = []
    while masks:
        span = Span()
        span.extend(masks.values(), bits)
        reduced = {k: span.reduce(mask) for k, mask in masks.items()}
        groups.append(_Group(span.basis, [(k, r[1]) for k, r in reduced.items() if not r[0]]))
        masks = {k: mask for k, mask in masks.items() if reduced[k][0]}
    return groups


def _index_moves(groups: list[_Group], n_rows: int) -> list[int]:
    """How each bit of a row's number changes its places in the groups' tables, a byte each."""
    places = [(8 * g + j, m) for g, group in enumerate(groups) for j, m in enumerate(group.basis)]
    bits = range(n_rows.bit_length() - 1 if groups else 0)
    return [sum((mask >> bit & 1) << place for place, mask in places) for bit in bits]


def _corner_moves(a: list[int], b: list[int]) -> list[int]:
    """A basis of the rows in which both blocks' wires are 0."""
    low = a[0] & -a[0]
    other = b[0] ^ a[0] * bool(b[0] & low)
    units = (1 << bit for bit in range(b[3].bit_length() - 1))
    free = [unit for unit in units if unit not in (low, other & -other)]
    return [unit ^ a[0] * parity(unit & a[1]) ^ b[0] * parity(unit & b[1]) for unit in free]
