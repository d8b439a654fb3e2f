"""Arrange a segment for the CPU: a sweep is one trip over a tile's rows, for one or more blocks."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import pi
from operator import xor
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qtorch.engine.frame import Block, parity
from qtorch.engine.operations import Angle, X, Y, Z
from qtorch.engine.plan import Span, Table, as_table, make_plan
from qtorch.engine.segment import Segment

ONE_BLOCK, TWO_TURNS, DIAGONALS = range(3)
GROUP_BITS, MAX_GROUPS = 6, 8  # a sweep's phase tables stay in the first-level cache
MIN_SPLIT_BITS, MIN_SPLIT_BLOCKS = 7, 4  # on fewer rows or blocks, splitting a layer gains nothing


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
    blocks = list(segment.blocks)
    if segment.n_wires - lane_bits >= MIN_SPLIT_BITS:
        layers = enumerate(_layers(blocks))
        # From |0...0> the first layer meets few rows, whereas its phases would meet all.
        blocks = [
            b for k, run in layers for b in (_split(run) if k or not segment.from_zero else run)
        ]
    if segment.readout != "state" and not any(term.flip for term in segment.terms):
        while blocks and not blocks[-1].pair:  # closing phases change no probability
            blocks.pop()
    segment = segment.with_blocks(blocks)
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


def _layers(blocks: list[Block]) -> Iterator[list[Block]]:
    """Runs of uncontrolled blocks on independent two-level systems; any other block is alone."""
    layer: list[Block] = []
    for block in blocks:
        if layer and not all(_independent(block, other) for other in layer):
            yield layer
            layer = []
        layer.append(block)
    yield layer


def _independent(a: Block, b: Block) -> bool:
    return bool(a.pair and b.pair) and not (a.controls or b.controls or a.flips(b) or b.flips(a))


def _is_turn(block: Block) -> bool:
    """A real rotation, which costs half of a general block."""
    return not block.controls and all(axis == Y for axis, _ in block.rotations)


def _split(layer: list[Block]) -> list[Block]:
    """Write blocks as phase, turn, phase. The phases of the whole layer then share one sweep."""
    parts = [(block, _as_turn(block)) for block in layer]
    chosen = [part for _, part in parts if part]
    if len(chosen) < MIN_SPLIT_BLOCKS:
        return layer
    before, turns, after = zip(*chosen, strict=True)
    rest = [block for block, part in parts if not part]
    return [block for block in (*before, *turns, *rest, *after) if block.rotations]


def _as_turn(block: Block) -> tuple[Block, Block, Block] | None:
    """None unless, between its opening and closing Z rotations, the block has a single axis."""
    tilts = [k for k, (axis, _) in enumerate(block.rotations) if axis != Z]
    if not tilts:
        return None
    first, last = tilts[0], tilts[-1] + 1
    before, middle, after = (block.rotations[a:b] for a, b in pairwise((0, first, last, None)))
    if len({axis for axis, _ in middle}) > 1:
        return None
    if middle[0][0] == X:  # RX = RZ(-pi / 2) RY RZ(pi / 2)
        before, after = [*before, (Z, Angle(offset=pi / 2))], [(Z, Angle(offset=-pi / 2)), *after]
    turn = Block(block.pair, block.sign, (), [(Y, angle) for _, angle in middle])
    return Block(0, block.sign, (), before), turn, Block(0, block.sign, (), after)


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
        elif len(two) == 2 and all(map(_is_turn, two)) and _independent(*two):
            end = first + 2
            yield TWO_TURNS, [first, first + 1], []
        else:
            end = first + 1
            yield ONE_BLOCK, [first], []
        first = end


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
