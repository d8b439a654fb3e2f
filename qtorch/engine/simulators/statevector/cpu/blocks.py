"""The sweep for any one block: apply it to a tile, and backward to the tile's adjoint too.

A block mixes each row i with row i ^ pair, or if it is diagonal, multiplies each row by a phase.
A controlled block visits only the rows in which its controls are on. Backward, the quaternion that
these functions get is that of the inverse.
"""

from qtorch.engine.compile.operations import X, Y, Z
from qtorch.engine.compile.plan import (
    BLOCK_END_CONTROL,
    BLOCK_FIRST_CONTROL,
    BLOCK_LOCAL_PAIR,
    BLOCK_LOCAL_SIGN,
    BLOCK_ROWS,
    BLOCK_SIGN,
    CONTROL_LOCAL_MASK,
    CONTROL_MASK,
    Table,
)
from qtorch.engine.simulators.statevector.cpu.rows import (
    ALL_LANES,
    Job,
    Pair,
    Quaternion,
    Torque,
    Vector,
    add_to,
    cross,
    get,
    negate,
    odd_lanes,
    put,
    quaternion_of,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import (
    ABOUT_X,
    ANY_BLOCK,
    SWEEP_FIRST_BLOCK,
    SWEEP_KIND,
    Schedule,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import load, parity, peek, select, store, trailing_zeros, zeros

# `Job.integers` starts with each control's `odd_lanes`. From BASIS on it holds masks, whose
# combinations lead from the first active row to all others.
BASIS = 64
N_INTEGERS = 2 * BASIS


@inline()
def _find_active_rows(block: Table, controls: Table, integers: Table, lane: int) -> tuple[int, int]:
    """The rows in which the block acts on this lane: the first, and their number.

    Each control asks for one parity of the row's number, so this is Gaussian elimination on bits.
    It leaves the basis in `integers`.
    """
    start = 0
    n_free = 0
    while 1 << n_free < block[BLOCK_ROWS]:
        integers[BASIS + n_free] = 1 << n_free
        n_free += 1
    for index in range(-1 if block[BLOCK_LOCAL_PAIR] else 0, len(controls)):
        if index < 0:  # first the wire itself must be 0, which picks one row of each pair
            mask = block[BLOCK_LOCAL_SIGN]
            wrong_parity = 1
        else:
            mask = controls[index, CONTROL_LOCAL_MASK]
            wrong_parity = integers[index] >> lane & 1
        pivot = 0
        n_kept = 0
        for place in range(n_free):
            vector = integers[BASIS + place]
            if parity(vector & mask) and not pivot:
                pivot = vector
            else:
                integers[BASIS + n_kept] = vector ^ (pivot * parity(vector & mask))
                n_kept += 1
        n_free = n_kept
        if parity(start & mask) == wrong_parity:
            if not pivot:
                return 0, 0
            start ^= pivot
    return start, 1 << n_free


@inline()
def _mix(tile: Array, i: int, j: int, a: Pair, b: Pair, q: Quaternion) -> None:
    """Rows (i, j) <- (w - i (x X + y Y + z Z)) (a, b)."""
    w, x, y, z = q
    ar, ai = a
    br, bi = b
    put(tile, i, (w * ar + z * ai - y * br + x * bi, w * ai - z * ar - y * bi - x * br))
    put(tile, j, (w * br - z * bi + y * ar + x * ai, w * bi + z * br + y * ai - x * ar))


@inline()
def _rotate_pair(
    tile: Array, i: int, pair: int, q: Quaternion, torque: Torque, backward: bool
) -> Torque:
    """Apply a block to rows i and i ^ pair. Backward, the torque gains Im <adjoint|sigma|psi>."""
    j = i ^ pair
    adjoint = len(tile) // 2  # its first row
    tx, ty, tz = torque
    a = get(tile, i)
    b = get(tile, j)
    if backward:
        c = get(tile, adjoint + i)
        d = get(tile, adjoint + j)
        ar, ai = a
        br, bi = b
        cr, ci = c
        dr, di = d
        tx = tx + (cr * bi - ci * br + dr * ai - di * ar)
        ty = ty + (dr * ar + di * ai - cr * br - ci * bi)
        tz = tz + (cr * ai - ci * ar - dr * bi + di * br)
        _mix(tile, adjoint + i, adjoint + j, c, d, q)
    _mix(tile, i, j, a, b, q)
    return tx, ty, tz


@inline()
def _rotate_plane(
    tile: Array, u: int, v: int, cos_sin: Pair, torque: Vector, backward: bool
) -> Vector:
    """A real rotation of the tile's vectors number u and v. A row is two vectors."""
    adjoint = len(tile)  # its first vector
    a = load(tile, u), load(tile, v)
    if backward:
        c = load(tile, adjoint + u), load(tile, adjoint + v)
        torque = torque + cross(a, c)
        c = times(c, cos_sin)
        store(tile, adjoint + u, c[0])
        store(tile, adjoint + v, c[1])
    a = times(a, cos_sin)
    store(tile, u, a[0])
    store(tile, v, a[1])
    return torque


@inline()
def _rotate_about_one_axis(
    tile: Array,
    first_row: int,
    integers: Table,
    n_rows: int,
    pair: int,
    about_x: int,
    q: Quaternion,
    backward: bool,
) -> Torque:
    """`_rotate_pair` on all active rows, for a rotation about X or Y alone, at half the cost.

    Y mixes the real parts of a pair and its imaginary parts. X mixes them crosswise.
    """
    w, x, y, _ = q
    zero = zeros(tile)
    for_real = (w, zero - x) if about_x else (w, y)
    for_imaginary = (w, x) if about_x else (w, y)
    real_torque = zero
    imaginary_torque = zero
    at = 2 * first_row
    partner = 2 * pair + about_x
    for count in range(1, n_rows + 1):
        real_torque = _rotate_plane(tile, at, at ^ partner, for_real, real_torque, backward)
        imaginary_torque = _rotate_plane(
            tile, at + 1, (at + 1) ^ partner, for_imaginary, imaginary_torque, backward
        )
        at ^= 2 * peek(integers, BASIS + trailing_zeros(count))
    if about_x:
        return imaginary_torque - real_torque, zero, zero
    return zero, real_torque + imaginary_torque, zero


@inline()
def _keep_signs(tile: Array, z: Vector) -> None:
    """Put z, -z, 1 and -1 in the tile's last, spare rows: a load is faster than a branch."""
    zero = zeros(tile)
    put(tile, len(tile) - 2, (z, zero - z))
    put(tile, len(tile) - 1, (zero + 1.0, zero - 1.0))


@inline()
def _rotate_phase(
    tile: Array, i: int, sign: int, w: Vector, torque: Torque, backward: bool
) -> Torque:
    """Apply a diagonal block to row i, after `_keep_signs`."""
    adjoint = len(tile) // 2  # its first row
    tx, ty, tz = torque
    signed = 2 * len(tile) - 4 + parity(i & sign)
    z = load(tile, signed)
    a = get(tile, i)
    put(tile, i, (w * a[0] + z * a[1], w * a[1] - z * a[0]))
    if backward:
        c = get(tile, adjoint + i)
        tz = tz + cross(c, a) * load(tile, signed + 2)
        put(tile, adjoint + i, (w * c[0] + z * c[1], w * c[1] - z * c[0]))
    return tx, ty, tz


@inline()
def _all_rows(tile: Array, block: Table, q: Quaternion, backward: bool) -> Torque:
    """Apply a block that has no controls."""
    pair = block[BLOCK_LOCAL_PAIR]
    sign = block[BLOCK_LOCAL_SIGN]
    n_rows = block[BLOCK_ROWS]
    zero = zeros(tile)
    torque = (zero, zero, zero)
    if pair:
        below = (pair & -pair) - 1  # the bits below the pair's lowest
        for count in range(n_rows // 2):
            i = count + (count & ~below)  # the count with a 0 put in at that bit
            i ^= pair & -parity(i & sign)  # the member of the pair in which the wire is 0
            torque = _rotate_pair(tile, i, pair, q, torque, backward)
    else:
        w, _, _, z = q
        _keep_signs(tile, z)
        for i in range(n_rows):
            torque = _rotate_phase(tile, i, sign, w, torque, backward)
    return torque


@inline()
def _active_rows(
    tile: Array,
    block: Table,
    kind: int,
    q: Quaternion,
    controls: Table,
    integers: Table,
    backward: bool,
) -> Torque:
    """Apply a block where its controls are on.

    Lanes that agree on every control share their active rows. Each such set of lanes takes a turn,
    during which the others get the identity. Rows are visited in Gray code order.
    """
    pair = block[BLOCK_LOCAL_PAIR]
    sign = block[BLOCK_LOCAL_SIGN]
    zero = zeros(tile)
    tx = ty = tz = zero
    waiting = ALL_LANES
    while waiting:
        lane = trailing_zeros(waiting)
        lanes = waiting
        for index in range(len(controls)):
            lanes &= ~integers[index] ^ -(integers[index] >> lane & 1)  # those like `lane`
        waiting &= ~lanes
        w = select(lanes, q[0], zero + 1.0)
        x = select(lanes, q[1], zero)
        y = select(lanes, q[2], zero)
        z = select(lanes, q[3], zero)
        i, n_rows = _find_active_rows(block, controls, integers, lane)
        torque = (zero, zero, zero)
        if kind != ANY_BLOCK:
            about_x = 1 if kind == ABOUT_X else 0
            torque = _rotate_about_one_axis(
                tile, i, integers, n_rows, pair, about_x, (w, x, y, z), backward
            )
        elif pair:
            for count in range(1, n_rows + 1):
                torque = _rotate_pair(tile, i, pair, (w, x, y, z), torque, backward)
                i ^= peek(integers, BASIS + trailing_zeros(count))
        else:
            _keep_signs(tile, z)
            for count in range(1, n_rows + 1):
                torque = _rotate_phase(tile, i, sign, w, torque, backward)
                i ^= peek(integers, BASIS + trailing_zeros(count))
        tx = select(lanes, torque[X], tx)
        ty = select(lanes, torque[Y], ty)
        tz = select(lanes, torque[Z], tz)
    return tx, ty, tz


@inline()
def run_block(
    schedule: Schedule, job: Job, worker: int, sweep: int, base: int, backward: bool
) -> None:
    """Apply the sweep's block to the worker's tile, whose first row has the address `base`."""
    kind = schedule.sweeps[sweep, SWEEP_KIND]
    number = schedule.sweeps[sweep, SWEEP_FIRST_BLOCK]
    block = schedule.blocks[number]
    tile = job.tiles[worker]
    # In odd lanes the wire's values are exchanged, which negates Y and Z. The inverse negates all.
    odd = odd_lanes(block[BLOCK_SIGN], base, job.sample_bits)
    inverted = ALL_LANES if backward else 0
    w, x, y, z = quaternion_of(job.quaternions[worker], number)
    q = w, negate(inverted, x), negate(odd ^ inverted, y), negate(odd ^ inverted, z)
    first_control = block[BLOCK_FIRST_CONTROL]
    end_control = block[BLOCK_END_CONTROL]
    if first_control == end_control and kind == ANY_BLOCK:
        tx, ty, tz = _all_rows(tile, block, q, backward)
    else:
        controls = schedule.controls[first_control:end_control]
        integers = job.integers[worker]
        for index in range(len(controls)):
            integers[index] = odd_lanes(controls[index, CONTROL_MASK], base, job.sample_bits)
        tx, ty, tz = _active_rows(tile, block, kind, q, controls, integers, backward)
    if backward:
        torques = job.torques[worker]
        add_to(torques, 3 * number + X, tx)
        add_to(torques, 3 * number + Y, negate(odd, ty))
        add_to(torques, 3 * number + Z, negate(odd, tz))
