"""Apply any one block to the rows of a tile, and backward to those of its adjoint too."""

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.rows import (
    ALL_LANES,
    Job,
    Pair,
    Vector,
    add_to,
    cross,
    get,
    negate,
    odd_lanes,
    put,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import ONE_BLOCK, X_TURN, Schedule
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import load, parity, peek, select, store, trailing_zeros, zeros

Quaternion = tuple[Vector, Vector, Vector, Vector]
Torque = tuple[Vector, Vector, Vector]
BASIS = 64  # where `Job.integers` has room after the controls


@inline()
def _solve(block: Table, controls: Table, integers: Table, lane: int) -> tuple[int, int]:
    """The rows in which the lane is active: the first, and their number.

    `integers` holds each control's odd lanes. From BASIS on it receives the masks that lead from
    the first row to all others.
    """
    start, count = 0, 0
    while 1 << count < block[3]:
        integers[BASIS + count] = 1 << count
        count += 1
    for index in range(-1 if block[0] else 0, len(controls)):
        # First the wire itself must be 0, which picks one row of each pair.
        mask, odd = (
            (block[1], 1) if index < 0 else (controls[index, 0], integers[index] >> lane & 1)
        )
        pivot, kept = 0, 0
        for place in range(count):
            vector = integers[BASIS + place]
            if parity(vector & mask) and not pivot:
                pivot = vector
            else:
                integers[BASIS + kept] = vector ^ pivot * parity(vector & mask)
                kept += 1
        count = kept
        if parity(start & mask) == odd:  # the first row fails this condition
            if not pivot:
                return 0, 0
            start ^= pivot
    return start, 1 << count


@inline()
def _mix(tile: Array, i: int, j: int, a: Pair, b: Pair, q: Quaternion) -> None:
    """Rows (i, j) <- (w - i (x X + y Y + z Z)) (a, b)."""
    (w, x, y, z), (ar, ai), (br, bi) = q, a, b
    put(tile, i, (w * ar + z * ai - y * br + x * bi, w * ai - z * ar - y * bi - x * br))
    put(tile, j, (w * br - z * bi + y * ar + x * ai, w * bi + z * br + y * ai - x * ar))


@inline()
def _rotate_pair(
    tile: Array, i: int, pair: int, q: Quaternion, torque: Torque, backward: bool
) -> Torque:
    """Apply a block to rows i and i ^ pair. Backward, the torque gains Im <adjoint|sigma|psi>."""
    j, adjoint, (tx, ty, tz) = i ^ pair, len(tile) // 2, torque
    a, b = get(tile, i), get(tile, j)
    if backward:
        c, d = get(tile, adjoint + i), get(tile, adjoint + j)
        (ar, ai), (br, bi), (cr, ci), (dr, di) = a, b, c, d
        tx = tx + (cr * bi - ci * br + dr * ai - di * ar)
        ty = ty + (dr * ar + di * ai - cr * br - ci * bi)
        tz = tz + (cr * ai - ci * ar - dr * bi + di * br)
        _mix(tile, adjoint + i, adjoint + j, c, d, q)
    _mix(tile, i, j, a, b, q)
    return tx, ty, tz


@inline()
def _turn_plane(tile: Array, u: int, v: int, turn: Pair, torque: Vector, backward: bool) -> Vector:
    """A real rotation of the vectors u and v."""
    a, adjoint = (load(tile, u), load(tile, v)), len(tile)
    if backward:
        c = load(tile, adjoint + u), load(tile, adjoint + v)
        torque, c = torque + cross(a, c), times(c, turn)
        store(tile, adjoint + u, c[0])
        store(tile, adjoint + v, c[1])
    a = times(a, turn)
    store(tile, u, a[0])
    store(tile, v, a[1])
    return torque


@inline()
def _turn_rows(
    tile: Array, i: int, steps: Table, n_rows: int, pair: int, about_x: int, q: Quaternion,
    backward: bool,
) -> Torque:  # fmt: skip
    """`_rotate_pair` about X or Y alone, at half the cost.

    Y mixes the real parts of a pair and its imaginary parts. X mixes them crosswise.
    """
    first = second = zero = zeros(tile)
    turns = ((q[0], zero - q[1]), (q[0], q[1])) if about_x else ((q[0], q[2]), (q[0], q[2]))
    at, partner = 2 * i, 2 * pair + about_x
    for count in range(1, n_rows + 1):
        first = _turn_plane(tile, at, at ^ partner, turns[0], first, backward)
        second = _turn_plane(tile, at + 1, at + 1 ^ partner, turns[1], second, backward)
        at ^= 2 * peek(steps, BASIS + trailing_zeros(count))
    return (second - first, zero, zero) if about_x else (zero, first + second, zero)


@inline()
def _rotate_phase(
    tile: Array, i: int, sign: int, w: Vector, torque: Torque, backward: bool
) -> Torque:
    """`_rotate_pair` for a diagonal block. The tile's last two rows hold z, -z, 1 and -1."""
    adjoint, (tx, ty, tz) = len(tile) // 2, torque
    signed = 2 * len(tile) - 4 + parity(i & sign)
    z, a = load(tile, signed), get(tile, i)
    put(tile, i, (w * a[0] + z * a[1], w * a[1] - z * a[0]))
    if backward:
        c = get(tile, adjoint + i)
        tz = tz + cross(c, a) * load(tile, signed + 2)
        put(tile, adjoint + i, (w * c[0] + z * c[1], w * c[1] - z * c[0]))
    return tx, ty, tz


@inline()
def _keep_signs(tile: Array, z: Vector) -> None:
    zero = zeros(tile)
    put(tile, len(tile) - 2, (z, zero - z))
    put(tile, len(tile) - 1, (zero + 1.0, zero - 1.0))


@inline()
def _all_rows(tile: Array, block: Table, q: Quaternion, backward: bool) -> Torque:
    pair, sign, rows, zero = block[0], block[1], block[3], zeros(tile)
    torque, below = (zero, zero, zero), (pair & -pair) - 1
    if pair:
        for count in range(rows // 2):
            i = count + (count & ~below)
            i ^= pair & -parity(i & sign)  # the member of the pair in which the wire is 0
            torque = _rotate_pair(tile, i, pair, q, torque, backward)
    else:
        _keep_signs(tile, q[3])
        for i in range(rows):
            torque = _rotate_phase(tile, i, sign, q[0], torque, backward)
    return torque


@inline()
def _active_rows(
    tile: Array, block: Table, kind: int, q: Quaternion, controls: Table, integers: Table,
    backward: bool,
) -> Torque:  # fmt: skip
    """Lanes that agree on every control share their active rows; the rest get the identity."""
    pair, sign, zero, waiting = block[0], block[1], zeros(tile), ALL_LANES
    tx = ty = tz = zero
    while waiting:
        lane, lanes = trailing_zeros(waiting), waiting
        for index in range(len(controls)):
            lanes &= ~integers[index] ^ -(integers[index] >> lane & 1)
        waiting &= ~lanes
        w, x = select(lanes, q[0], zero + 1.0), select(lanes, q[1], zero)
        y, z = select(lanes, q[2], zero), select(lanes, q[3], zero)
        (i, n_rows), torque = _solve(block, controls, integers, lane), (zero, zero, zero)
        if kind != ONE_BLOCK:
            about_x = 1 if kind == X_TURN else 0
            torque = _turn_rows(tile, i, integers, n_rows, pair, about_x, (w, x, y, z), backward)
        elif pair:
            for count in range(1, n_rows + 1):  # in Gray code order
                torque = _rotate_pair(tile, i, pair, (w, x, y, z), torque, backward)
                i ^= peek(integers, BASIS + trailing_zeros(count))
        else:
            _keep_signs(tile, z)
            for count in range(1, n_rows + 1):
                torque = _rotate_phase(tile, i, sign, w, torque, backward)
                i ^= peek(integers, BASIS + trailing_zeros(count))
        tx, ty = select(lanes, torque[0], tx), select(lanes, torque[1], ty)
        tz = select(lanes, torque[2], tz)
    return tx, ty, tz


@inline()
def run_block(
    schedule: Schedule, job: Job, worker: int, sweep: int, base: int, backward: bool
) -> None:
    kind, k = schedule.sweeps[sweep, 0], schedule.sweeps[sweep, 1]
    block, tile, bound = schedule.blocks[k], job.tiles[worker], job.quaternions[worker]
    # In odd lanes the wire's values are exchanged, which negates Y and Z. The inverse negates all.
    odd, inverse = odd_lanes(block[2], base, job.sample_bits), -1 if backward else 0
    q = (
        load(bound, 4 * k),
        negate(inverse, load(bound, 4 * k + 1)),
        negate(odd ^ inverse, load(bound, 4 * k + 2)),
        negate(odd ^ inverse, load(bound, 4 * k + 3)),
    )
    if block[4] == block[5] and kind == ONE_BLOCK:
        tx, ty, tz = _all_rows(tile, block, q, backward)
    else:
        controls, integers = schedule.controls[block[4] : block[5]], job.integers[worker]
        for index in range(len(controls)):
            integers[index] = odd_lanes(controls[index, 1], base, job.sample_bits)
        tx, ty, tz = _active_rows(tile, block, kind, q, controls, integers, backward)
    if backward:
        torque = job.torques[worker]
        add_to(torque, 3 * k, tx)
        add_to(torque, 3 * k + 1, negate(odd, ty))
        add_to(torque, 3 * k + 2, negate(odd, tz))
