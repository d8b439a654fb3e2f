"""Apply any one block to the rows of a tile, and backward to those of its adjoint too."""

from qtorch.engine.cpu.compiling import Array, inline
from qtorch.engine.cpu.lanes import load, parity, peek, select, trailing_zeros, zeros
from qtorch.engine.cpu.rows import (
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
    where,
)
from qtorch.engine.cpu.schedule import Schedule
from qtorch.engine.plan import Table

Quaternion = tuple[Vector, Vector, Vector, Vector]
Torque = tuple[Vector, Vector, Vector]
BASIS = 64  # where `Job.integers` has room after the controls


@inline()
def _solve(block: Table, controls: Table, integers: Table) -> tuple[int, int, bool]:
    """The rows worth visiting: a first row, and how many basis masks lead to all others.

    `integers` holds each control's odd lanes, and from BASIS on receives the basis. A control that
    differs between lanes rules out no row; the last result says whether there is one. A count of
    -1 means that no row is active.
    """
    start, count, mixed = 0, 0, False
    while 1 << count < block[3]:
        integers[BASIS + count] = 1 << count
        count += 1
    for index in range(-1 if block[0] else 0, len(controls)):
        # First the wire itself must be 0, which picks one row of each pair.
        mask, lanes = (
            (block[1], ALL_LANES)
            if index < 0
            else (controls[index, 0], integers[index] & ALL_LANES)
        )
        if lanes != 0 and lanes != ALL_LANES:
            mixed = True
            continue
        pivot, kept = 0, 0
        for place in range(count):
            vector = integers[BASIS + place]
            if parity(vector & mask) and not pivot:
                pivot = vector
            else:
                integers[BASIS + kept] = vector ^ pivot * parity(vector & mask)
                kept += 1
        count = kept
        if parity(start & mask) == lanes & 1:  # the first row fails this condition
            if not pivot:
                return 0, -1, False
            start ^= pivot
    return start, count, mixed


@inline()
def _active_lanes(row: int, controls: Table, control_lanes: Table) -> int:
    lanes = ALL_LANES
    for index in range(len(controls)):
        lanes &= control_lanes[index] ^ -parity(row & controls[index, 0])
    return lanes


@inline()
def _mix(tile: Array, i: int, j: int, a: Pair, b: Pair, q: Quaternion, lanes: int) -> None:
    """Rows (i, j) <- (w - i (x X + y Y + z Z)) (a, b) in the given lanes."""
    (w, x, y, z), (ar, ai), (br, bi) = q, a, b
    top = w * ar + z * ai - y * br + x * bi, w * ai - z * ar - y * bi - x * br
    put(tile, i, where(lanes, top, a))
    bottom = w * br - z * bi + y * ar + x * ai, w * bi + z * br + y * ai - x * ar
    put(tile, j, where(lanes, bottom, b))


@inline()
def _rotate_pair(
    tile: Array, i: int, pair: int, q: Quaternion, lanes: int, torque: Torque, backward: bool
) -> Torque:
    """Apply a block to rows i and i ^ pair. Backward, the torque gains Im <adjoint|sigma|psi>."""
    j, adjoint, (tx, ty, tz) = i ^ pair, len(tile) // 2, torque
    a, b = get(tile, i), get(tile, j)
    if backward:
        c, d = get(tile, adjoint + i), get(tile, adjoint + j)
        (ar, ai), (br, bi), (cr, ci), (dr, di) = a, b, c, d
        tx = select(lanes, tx + (cr * bi - ci * br + dr * ai - di * ar), tx)
        ty = select(lanes, ty + (dr * ar + di * ai - cr * br - ci * bi), ty)
        tz = select(lanes, tz + (cr * ai - ci * ar - dr * bi + di * br), tz)
        _mix(tile, adjoint + i, adjoint + j, c, d, q, lanes)
    _mix(tile, i, j, a, b, q, lanes)
    return tx, ty, tz


@inline()
def _rotate_phase(
    tile: Array, i: int, sign: int, w: Vector, lanes: int, torque: Torque, backward: bool
) -> Torque:
    """`_rotate_pair` for a diagonal block. The tile's last two rows hold z, -z, 1 and -1."""
    adjoint, (tx, ty, tz) = len(tile) // 2, torque
    signed = 2 * len(tile) - 4 + parity(i & sign)
    z, a = load(tile, signed), get(tile, i)
    put(tile, i, where(lanes, (w * a[0] + z * a[1], w * a[1] - z * a[0]), a))
    if backward:
        c = get(tile, adjoint + i)
        tz = select(lanes, tz + cross(c, a) * load(tile, signed + 2), tz)
        put(tile, adjoint + i, where(lanes, (w * c[0] + z * c[1], w * c[1] - z * c[0]), c))
    return tx, ty, tz


@inline()
def _sweep(
    tile: Array, block: Table, q: Quaternion, controls: Table, integers: Table, backward: bool
) -> Torque:
    """Literal lane masks let LLVM drop the blending from the loops that do not need it."""
    pair, sign, rows, zero, everywhere = block[0], block[1], block[3], zeros(tile), ALL_LANES
    torque = zero, zero, zero
    if not pair:
        put(tile, len(tile) - 2, (q[3], zero - q[3]))
        put(tile, len(tile) - 1, (zero + 1.0, zero - 1.0))
    if not len(controls):
        below = (pair & -pair) - 1
        for count in range(rows // 2 if pair else 0):
            i = count + (count & ~below)
            i ^= pair & -parity(i & sign)  # the member of the pair in which the wire is 0
            torque = _rotate_pair(tile, i, pair, q, everywhere, torque, backward)
        for i in range(0 if pair else rows):
            torque = _rotate_phase(tile, i, sign, q[0], everywhere, torque, backward)
        return torque
    i, n_bits, mixed = _solve(block, controls, integers)
    n_rows = 1 << n_bits if n_bits >= 0 else 0
    if pair and not mixed:
        for count in range(1, n_rows + 1):  # in Gray code order
            torque = _rotate_pair(tile, i, pair, q, everywhere, torque, backward)
            i ^= peek(integers, BASIS + trailing_zeros(count))
        return torque
    for count in range(1, n_rows + 1):
        lanes = _active_lanes(i, controls, integers) if mixed else ALL_LANES
        if pair:
            torque = _rotate_pair(tile, i, pair, q, lanes, torque, backward)
        else:
            torque = _rotate_phase(tile, i, sign, q[0], lanes, torque, backward)
        i ^= peek(integers, BASIS + trailing_zeros(count))
    return torque


@inline()
def run_block(schedule: Schedule, job: Job, worker: int, k: int, base: int, backward: bool) -> None:
    block, tile, bound = schedule.blocks[k], job.tiles[worker], job.quaternions[worker]
    controls, lanes = schedule.controls[block[4] : block[5]], job.integers[worker]
    for index in range(len(controls)):
        lanes[index] = odd_lanes(controls[index, 1], base, job.sample_bits)
    # In odd lanes the wire's values are exchanged, which negates Y and Z. The inverse negates all.
    odd, inverse = odd_lanes(block[2], base, job.sample_bits), -1 if backward else 0
    q = (
        load(bound, 4 * k),
        negate(inverse, load(bound, 4 * k + 1)),
        negate(odd ^ inverse, load(bound, 4 * k + 2)),
        negate(odd ^ inverse, load(bound, 4 * k + 3)),
    )
    tx, ty, tz = _sweep(tile, block, q, controls, lanes, backward)
    if backward:
        torque = job.torques[worker]
        add_to(torque, 3 * k, tx)
        add_to(torque, 3 * k + 1, negate(odd, ty))
        add_to(torque, 3 * k + 2, negate(odd, tz))
