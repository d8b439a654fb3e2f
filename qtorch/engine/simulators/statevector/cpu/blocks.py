"""The sweep for any one block: apply it to a tile, and backward to the tile's adjoint too.

A block mixes each row i with row i ^ pair, or if it is diagonal, multiplies each row by a phase.
A controlled block visits only the rows in which its controls are on. Backward, the quaternion that
these functions get is that of the inverse. Quaternions and torques are packed rows here.
"""

from qtorch.engine.compile.operations import X, Y, Z
from qtorch.engine.compile.plan import (
    BLOCK_END_CONTROL,
    BLOCK_FIRST_CONTROL,
    BLOCK_LOCAL_PAIR,
    BLOCK_LOCAL_SIGN,
    BLOCK_SIGN,
    CONTROL_LOCAL_MASK,
    CONTROL_MASK,
    Table,
)
from qtorch.engine.simulators.statevector.cpu.packed import load_row, store_row, times_i
from qtorch.engine.simulators.statevector.cpu.rows import (
    ALL_LANES,
    Job,
    Quaternion,
    Row,
    Torque,
    add_to,
    folded,
    negate,
    odd_lanes,
    quaternion_of,
    twice,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.sweeps import (
    ABOUT_X,
    ABOUT_Y,
    ANY_BLOCK,
    CONTROL_SWITCH,
    SWEEP_FIRST_BLOCK,
    SWEEP_KIND,
    SWEEP_TURNS,
)
from qtorch.engine.simulators.statevector.cpu.tiles import NextTile, Walk, request
from qtorch.support.numba.compiling import Array, inline, non_literal
from qtorch.support.numba.lanes import parity, peek, select, trailing_zeros, zeros

_ANY_BLOCK, _ABOUT_X, _ABOUT_Y = map(non_literal, (ANY_BLOCK, ABOUT_X, ABOUT_Y))


@inline()
def _mix(tile: Array, i: int, j: int, a: Row, b: Row, q: Quaternion, kind: int) -> None:
    """Rows (i, j) <- (w - i (x X + y Y + z Z)) (a, b). One axis takes half the arithmetic."""
    w, x, y, z = q
    new_a = w * a
    new_b = w * b
    if kind != ABOUT_X:
        new_a = new_a - y * b
        new_b = new_b + y * a
    if kind != ABOUT_Y:
        new_a = new_a - x * times_i(b)
        new_b = new_b - x * times_i(a)
    if kind == ANY_BLOCK:
        new_a = new_a - z * times_i(a)
        new_b = new_b + z * times_i(b)
    store_row(tile, i, new_a)
    store_row(tile, j, new_b)


@inline()
def _rotate_pairs(
    tile: Array,
    walk: Walk,
    pair: int,
    q: Quaternion,
    kind: int,
    next_tile: NextTile,
    backward: bool,
) -> Torque:
    """Apply a block to each row i of the walk and i ^ pair. Backward, find its torque."""
    i, steps, n_turns = walk
    adjoint = len(tile) // 2  # its first row
    tx = ty = tz = twice(zeros(tile))
    for turn in range(n_turns):
        j = i ^ pair
        a = load_row(tile, i)
        b = load_row(tile, j)
        if backward:
            c = load_row(tile, adjoint + i)
            d = load_row(tile, adjoint + j)
            if kind != ABOUT_Y:
                tx = tx - (c * times_i(b) + d * times_i(a))
            if kind != ABOUT_X:
                ty = ty + (d * a - c * b)
            if kind == ANY_BLOCK:
                tz = tz + (d * times_i(b) - c * times_i(a))
            _mix(tile, adjoint + i, adjoint + j, c, d, q, kind)
        else:
            request(next_tile, turn)
        _mix(tile, i, j, a, b, q, kind)
        i ^= peek(steps, trailing_zeros(turn + 1))
    return tx, ty, tz


@inline()
def _rotate_phases(tile: Array, walk: Walk, sign: int, q: Quaternion, backward: bool) -> Torque:
    """Apply a diagonal block to each row of the walk. Backward, find its torque."""
    i, steps, n_turns = walk
    w, _, _, z = q
    adjoint = len(tile) // 2  # its first row
    zero = tz = twice(zeros(tile))
    # z, -z, 1 and -1 go in the tile's last, spare rows: a load is faster than a branch.
    signs = len(tile) - 4
    store_row(tile, signs, z)
    store_row(tile, signs + 1, zero - z)
    store_row(tile, signs + 2, twice(zeros(tile) + 1.0))
    store_row(tile, signs + 3, twice(zeros(tile) - 1.0))
    for turn in range(n_turns):
        signed = signs + parity(i & sign)
        z = load_row(tile, signed)
        a = load_row(tile, i)
        store_row(tile, i, w * a - z * times_i(a))
        if backward:
            c = load_row(tile, adjoint + i)
            tz = tz - c * times_i(a) * load_row(tile, signed + 2)
            store_row(tile, adjoint + i, w * c - z * times_i(c))
        i ^= peek(steps, trailing_zeros(turn + 1))
    return zero, zero, tz


@inline()
def _first_active_row(
    controls: Table, base: int, sample_bits: int, waiting: int
) -> tuple[int, int]:
    """The lanes that agree on every control with the first waiting one, and their first row.

    The row is -1 if the controls are on nowhere in the tile.
    """
    lane = trailing_zeros(waiting)
    lanes = waiting
    row = 0
    is_active = True
    for index in range(len(controls)):
        odd = odd_lanes(controls[index, CONTROL_MASK], base, sample_bits)
        lanes &= ~odd ^ -(odd >> lane & 1)
        if parity(row & controls[index, CONTROL_LOCAL_MASK]) == odd >> lane & 1:
            row ^= controls[index, CONTROL_SWITCH]
            is_active &= controls[index, CONTROL_SWITCH] != 0
    return lanes, row if is_active else -1


@inline()
def run_block(
    schedule: Schedule,
    job: Job,
    worker: int,
    tile: Array,
    sweep: int,
    base: int,
    next_tile: NextTile,
    backward: bool,
) -> None:
    """Apply the sweep's block to a tile, whose first row has the address `base`.

    Lanes that agree on every control share their active rows. Each such set of lanes has a walk of
    its own, during which the others get the identity.
    """
    kind = schedule.sweeps[sweep, SWEEP_KIND]
    number = schedule.sweeps[sweep, SWEEP_FIRST_BLOCK]
    block = schedule.blocks[number]
    pair = block[BLOCK_LOCAL_PAIR]
    controls = schedule.controls[block[BLOCK_FIRST_CONTROL] : block[BLOCK_END_CONTROL]]
    zero = zeros(tile)
    # In odd lanes the wire's values are exchanged, which negates Y and Z. The inverse negates all.
    odd = odd_lanes(block[BLOCK_SIGN], base, job.sample_bits)
    inverted = ALL_LANES if backward else 0
    w, x, y, z = quaternion_of(job.quaternions[worker], number)
    x, y, z = negate(inverted, x), negate(odd ^ inverted, y), negate(odd ^ inverted, z)
    waiting = ALL_LANES
    while waiting:
        lanes, row = _first_active_row(controls, base, job.sample_bits, waiting)
        waiting &= ~lanes
        if row < 0:
            continue
        walk = row, schedule.steps[sweep], schedule.sweeps[sweep, SWEEP_TURNS]
        q = (
            twice(select(lanes, w, zero + 1.0)),
            twice(select(lanes, x, zero)),
            twice(select(lanes, y, zero)),
            twice(select(lanes, z, zero)),
        )
        if not pair:
            tx, ty, tz = _rotate_phases(tile, walk, block[BLOCK_LOCAL_SIGN], q, backward)
        elif kind == ABOUT_X:  # each kind as a constant, so that it gets a loop of its own
            tx, ty, tz = _rotate_pairs(tile, walk, pair, q, _ABOUT_X, next_tile, backward)
        elif kind == ABOUT_Y:
            tx, ty, tz = _rotate_pairs(tile, walk, pair, q, _ABOUT_Y, next_tile, backward)
        else:
            tx, ty, tz = _rotate_pairs(tile, walk, pair, q, _ANY_BLOCK, next_tile, backward)
        if backward:
            torques = job.torques[worker]
            add_to(torques, 3 * number + X, select(lanes, folded(tx), zero))
            add_to(torques, 3 * number + Y, select(lanes, negate(odd, folded(ty)), zero))
            add_to(torques, 3 * number + Z, select(lanes, negate(odd, folded(tz)), zero))
