"""Numba kernels that run a plan. Helpers stay in this file, where the disk cache sees them.

A state is an array (groups, rows, 2, LANES): real and imaginary parts of one row lie together.
A lane's number holds `sample_bits` bits of the sample's index and, above them, the lowest bits of
the amplitude's address. Kernels check no bounds: runner.py sizes every array from the plan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numba
from numpy.typing import NDArray

from qtorch.engine.cpu.lanes import (
    LANE_BITS,
    LANES,
    load,
    parity,
    peek,
    prefetch,
    select,
    shuffle,
    store,
    zeros,
)
from qtorch.engine.plan import Table, Tables

Array = NDArray[Any]
Vector = Any  # a `Lanes` value
Pair = tuple[Vector, Vector]  # real and imaginary part
Quaternion = tuple[Vector, Vector, Vector, Vector]
MIN_MERGED_RUN = 8  # fewer diagonal blocks are cheaper one by one
PREFETCH_ROWS = 32
ALL_LANES = (1 << LANES) - 1


class Job(NamedTuple):
    psi: Array
    adjoint: Array  # like psi, or one state per worker
    cos: Array  # of half angles, (rows, LANES): shared angles, then each group's own
    sin: Array
    readings: Array  # (parts, groups, outputs, LANES): expectations, or their cotangents
    shared_gradients: Array  # (workers, shared angles, LANES)
    own_gradients: Array  # (parts, groups, per-sample angles, LANES)
    tiles: Array  # scratch, (workers, 3 * rows per tile, 2, LANES): psi, adjoint, phases
    quaternions: Array  # scratch, (workers, blocks, 4, LANES)
    torques: Array  # scratch, (workers, blocks, 3, LANES)
    integers: Table  # scratch, (workers, at least 64 and rows per tile)
    n_shared: int
    n_own: int
    sample_bits: int
    workers: int
    parts: int  # 1 if a worker has whole groups, else all workers share each state


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    options |= {"nogil": True}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no writable folder for the cache
        return numba.njit(function, **options)


# Helpers allocate nothing, so they need no reference counts, which threads would fight over.
_helper = partial(numba.njit, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline = partial(_helper, forceinline=True)


@inline()
def _get(state: Array, row: int) -> Pair:
    return load(state, 2 * row), load(state, 2 * row + 1)


@inline()
def _put(state: Array, row: int, value: Pair) -> None:
    store(state, 2 * row, value[0])
    store(state, 2 * row + 1, value[1])


@inline()
def _shuffled(value: Pair, address: int, sample_bits: int) -> Pair:
    """Undo the address's lane bits, so that lane 0 holds the address itself."""
    mask = address << sample_bits & LANES - 1
    return (shuffle(value[0], mask), shuffle(value[1], mask)) if mask else value


@inline()
def _where(lanes: int, new: Pair, old: Pair) -> Pair:
    return select(lanes, new[0], old[0]), select(lanes, new[1], old[1])


@inline()
def _times(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


@inline()
def _dot(a: Pair, b: Pair) -> Vector:
    """Re(conj(a) b)."""
    return a[0] * b[0] + a[1] * b[1]


@inline()
def _cross(a: Pair, b: Pair) -> Vector:
    """Im(conj(a) b)."""
    return a[0] * b[1] - a[1] * b[0]


@inline()
def _odd_lanes(mask: int, base: int, sample_bits: int) -> int:
    """Bit l is the parity of `mask` with lane l's address in the row at `base`."""
    low = mask << sample_bits
    lanes = 0xAA * (low & 1) ^ 0xCC * (low >> 1 & 1) ^ 0xF0 * (low >> 2 & 1)
    return lanes ^ -parity(mask & base)


@inline()
def _negate(lanes: int, value: Vector) -> Vector:
    return select(lanes, value * -1.0, value)


@inline()
def _share(count: int, part: int, parts: int) -> range:
    return range(count * part // parts, count * (part + 1) // parts)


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
    _put(tile, i, _where(lanes, top, a))
    bottom = w * br - z * bi + y * ar + x * ai, w * bi + z * br + y * ai - x * ar
    _put(tile, j, _where(lanes, bottom, b))


@inline()
def _rotate_pairs(
    tile: Array,
    block: Table,
    q: Quaternion,
    controls: Table,
    control_lanes: Table,
    controlled: bool,
    backward: bool,
) -> tuple[Vector, Vector, Vector]:
    """Apply a block. Backward, also to the adjoint, returning Im <adjoint| sigma |psi>."""
    pair, sign, adjoint = block[0], block[1], len(tile) // 3
    below = (pair & -pair) - 1
    tx = ty = tz = zeros(tile)
    for count in range(block[3] // 2):
        i = count + (count & ~below)
        i ^= pair & -parity(i & sign)  # the member of the pair in which the wire is 0
        j = i ^ pair
        lanes = _active_lanes(i, controls, control_lanes) if controlled else ALL_LANES
        if not lanes:
            continue
        a, b = _get(tile, i), _get(tile, j)
        if backward:
            c, d = _get(tile, adjoint + i), _get(tile, adjoint + j)
            (ar, ai), (br, bi), (cr, ci), (dr, di) = a, b, c, d
            tx = select(lanes, tx + (cr * bi - ci * br + dr * ai - di * ar), tx)
            ty = select(lanes, ty + (dr * ar + di * ai - cr * br - ci * bi), ty)
            tz = select(lanes, tz + (cr * ai - ci * ar - dr * bi + di * br), tz)
            _mix(tile, adjoint + i, adjoint + j, c, d, q, lanes)
        _mix(tile, i, j, a, b, q, lanes)
    return tx, ty, tz


@inline()
def _rotate_phases(
    tile: Array,
    block: Table,
    q: Quaternion,
    controls: Table,
    control_lanes: Table,
    controlled: bool,
    backward: bool,
) -> tuple[Vector, Vector, Vector]:
    """`_rotate_pairs` for a diagonal block, which needs no partner rows."""
    sign, adjoint = block[1], len(tile) // 3
    zero = tz = zeros(tile)
    for i in range(block[3]):
        lanes = _active_lanes(i, controls, control_lanes) if controlled else ALL_LANES
        if not lanes:
            continue
        spin = 1 - 2 * parity(i & sign)
        w, z, a = q[0], q[3] * spin, _get(tile, i)
        _put(tile, i, _where(lanes, (w * a[0] + z * a[1], w * a[1] - z * a[0]), a))
        if backward:
            c = _get(tile, adjoint + i)
            tz = select(lanes, tz + _cross(c, a) * spin, tz)
            _put(tile, adjoint + i, _where(lanes, (w * c[0] + z * c[1], w * c[1] - z * c[0]), c))
    return zero, zero, tz


@inline()
def _turn(job: Job, group: int, angle: int) -> Pair:
    row = angle if angle < job.n_shared else angle + group * job.n_own
    return load(job.cos, row), load(job.sin, row)


@_helper()
def _bind(tables: Tables, job: Job, worker: int, group: int, first: int, last: int) -> None:
    """Multiply each block's rotations into one quaternion."""
    q = job.quaternions[worker]
    for k in range(first, last):
        x = y = z = zeros(q)
        w = x + 1.0
        for r in range(tables.blocks[k, 6], tables.blocks[k, 7]):
            axis, turn = (
                peek(tables.rotations, 2 * r),
                _turn(job, group, peek(tables.rotations, 2 * r + 1)),
            )
            if axis == 0:
                (w, x), (y, z) = _times((w, x), turn), _times((y, z), turn)
            elif axis == 1:
                (w, y), (z, x) = _times((w, y), turn), _times((z, x), turn)
            else:
                (w, z), (x, y) = _times((w, z), turn), _times((x, y), turn)
        _put(q, 2 * k, (w, x))
        _put(q, 2 * k + 1, (y, z))


@_helper()
def _unbind(tables: Tables, job: Job, worker: int, group: int, first: int, last: int) -> None:
    """Turn each block's torque back through its rotations.

    Its component along a rotation's axis is the gradient for that half angle.
    """
    torque, shared = job.torques[worker], job.shared_gradients[worker]
    own = job.own_gradients[worker % job.parts, group]
    for k in range(first, last):
        x, y, z = load(torque, 3 * k), load(torque, 3 * k + 1), load(torque, 3 * k + 2)
        for r in range(tables.blocks[k, 7] - 1, tables.blocks[k, 6] - 1, -1):
            axis, angle = peek(tables.rotations, 2 * r), peek(tables.rotations, 2 * r + 1)
            turn = _turn(job, group, angle)
            cos, sin = _times(turn, turn)
            if axis == 0:
                along, y, z = x, y * cos + z * sin, z * cos - y * sin
            elif axis == 1:
                along, z, x = y, z * cos + x * sin, x * cos - z * sin
            else:
                along, x, y = z, x * cos + y * sin, y * cos - x * sin
            if angle < job.n_shared:
                store(shared, angle, load(shared, angle) + along)
            else:
                store(own, angle - job.n_shared, load(own, angle - job.n_shared) + along)
        for component in range(3):
            store(torque, 3 * k + component, 0.0)


@_helper()
def _move_tile(
    state: Array, tile: Array, offsets: Table, base: int, sample_bits: int, inward: bool
) -> None:
    lane_bits = LANE_BITS - sample_bits
    for i in range(len(offsets)):
        address = peek(offsets, i) ^ base
        ahead = peek(offsets, i + PREFETCH_ROWS & len(offsets) - 1) ^ base
        prefetch(state, 2 * (ahead >> lane_bits))
        if inward:
            _put(tile, i, _shuffled(_get(state, address >> lane_bits), address, sample_bits))
        else:
            _put(state, address >> lane_bits, _shuffled(_get(tile, i), address, sample_bits))


@inline()
def _run_block(tables: Tables, job: Job, worker: int, k: int, base: int, backward: bool) -> None:
    block, tile, bound = tables.blocks[k], job.tiles[worker], job.quaternions[worker]
    controls, lanes = tables.controls[block[4] : block[5]], job.integers[worker]
    for index in range(len(controls)):
        lanes[index] = _odd_lanes(controls[index, 1], base, job.sample_bits)
    # In odd lanes the wire's values are exchanged, which negates Y and Z. The inverse negates all.
    odd, inverse = _odd_lanes(block[2], base, job.sample_bits), -1 if backward else 0
    q = (
        load(bound, 4 * k),
        _negate(inverse, load(bound, 4 * k + 1)),
        _negate(odd ^ inverse, load(bound, 4 * k + 2)),
        _negate(odd ^ inverse, load(bound, 4 * k + 3)),
    )
    # Literal flags let LLVM build a loop without any control logic.
    if block[0] and not len(controls):
        tx, ty, tz = _rotate_pairs(tile, block, q, controls, lanes, bool(0), backward)
    elif block[0]:
        tx, ty, tz = _rotate_pairs(tile, block, q, controls, lanes, bool(1), backward)
    elif not len(controls):
        tx, ty, tz = _rotate_phases(tile, block, q, controls, lanes, bool(0), backward)
    else:
        tx, ty, tz = _rotate_phases(tile, block, q, controls, lanes, bool(1), backward)
    if backward:
        torque = job.torques[worker]
        store(torque, 3 * k, load(torque, 3 * k) + tx)
        store(torque, 3 * k + 1, load(torque, 3 * k + 1) + _negate(odd, ty))
        store(torque, 3 * k + 2, load(torque, 3 * k + 2) + _negate(odd, tz))


@inline()
def _diagonal_run(blocks: Table, k: int, step: int, limit: int) -> int:
    """How many uncontrolled diagonal blocks follow each other from block k."""
    run = 0
    while run < limit and not blocks[k, 0] and blocks[k, 4] == blocks[k, 5]:
        run, k = run + 1, k + step
    return run


@_helper()
def _run_merged(
    blocks: Table, job: Job, worker: int, first: int, last: int, base: int, backward: bool
) -> None:
    """Apply a run of diagonal blocks in one sweep.

    Their joint phases are a Walsh-Hadamard transform, with products for sums, of their own phases
    placed at their sign masks. Their torques are the same transform of Im(conj(adjoint) psi).
    Both skip the stretches that no mask falls in. `used` marks each level's others by a bit.
    """
    tile, bound, torque = job.tiles[worker], job.quaternions[worker], job.torques[worker]
    rows, adjoint, used = blocks[first, 3], len(tile) // 3, job.integers[worker]
    table, zero = tile[2 * adjoint :], zeros(tile)
    for i in range(rows):
        used[i] = 0
        _put(table, i, (zero + 1.0, zero))
    for k in range(first, last):
        sign, odd = blocks[k, 1] & rows - 1, _odd_lanes(blocks[k, 2], base, job.sample_bits)
        own = load(bound, 4 * k), _negate(odd if backward else ~odd, load(bound, 4 * k + 3))
        _put(table, sign, _times(_get(table, sign), own))
        half = 1
        while half < rows:
            used[sign & -2 * half] |= half
            half *= 2
    half = 1
    while half < rows:
        for start in range(0, rows, 2 * half):
            for i in range(start, start + half if used[start] & half else start):
                a, b = _get(table, i), _get(table, i + half)
                _put(table, i, _times(a, b))
                _put(table, i + half, (_dot(b, a), _cross(b, a)))
        half *= 2
    for i in range(rows):
        a, phase = _get(tile, i), _get(table, i)
        _put(tile, i, _times(a, phase))
        if backward:
            c = _get(tile, adjoint + i)
            _put(tile, adjoint + i, _times(c, phase))
            store(table, i, _cross(c, a))  # over phases that are already used
    if not backward:
        return
    while half > 1:
        half //= 2
        for start in range(0, rows, 2 * half):
            for i in range(start, start + half if used[start] & half else start):
                u, v = load(table, i), load(table, i + half)
                store(table, i, u + v)
                store(table, i + half, u - v)
    for k in range(first, last):
        odd = _odd_lanes(blocks[k, 2], base, job.sample_bits)
        total = _negate(odd, load(table, blocks[k, 1] & rows - 1))
        store(torque, 3 * k + 2, load(torque, 3 * k + 2) + total)


@inline()
def _adjoint_slot(job: Job, worker: int, group: int) -> int:
    return group if len(job.adjoint) == len(job.psi) else worker


@inline()
def _run_pass(tables: Tables, job: Job, worker: int, group: int, step: int, backward: bool) -> None:
    first, last, n_bits = tables.passes[step, 0], tables.passes[step, 1], tables.passes[step, 2]
    offsets, tile, psi = tables.offsets[step], job.tiles[worker], job.psi[group]
    adjoint = job.adjoint[_adjoint_slot(job, worker, group)]
    _bind(tables, job, worker, group, first, last)
    for number in _share(1 << n_bits, worker % job.parts, job.parts):
        base = 0
        for bit in range(n_bits):
            base ^= tables.bases[step, bit] & -(number >> bit & 1)
        for inward in (True, False):
            _move_tile(psi, tile, offsets, base, job.sample_bits, inward)
            if backward:
                _move_tile(adjoint, tile[len(offsets) :], offsets, base, job.sample_bits, inward)
            done = 0 if inward else last - first
            while done < last - first:
                k, step_sign = (last - 1 - done, -1) if backward else (first + done, 1)
                run = _diagonal_run(tables.blocks, k, step_sign, last - first - done)
                if run >= MIN_MERGED_RUN:
                    start = k - run + 1 if backward else k
                    _run_merged(tables.blocks, job, worker, start, start + run, base, backward)
                else:
                    run = 1
                    _run_block(tables, job, worker, k, base, backward)
                done += run
    if backward:
        _unbind(tables, job, worker, group, first, last)


@inline()
def _same_partner_until(terms: Table, first: int) -> int:
    last = first + 1
    while last < len(terms) and (terms[last, 0], terms[last, 1]) == (
        terms[first, 0],
        terms[first, 1],
    ):
        last += 1
    return last


@_helper()
def _measure(tables: Tables, job: Job, worker: int, group: int) -> None:
    """Add up Pauli expectations. Terms with one partner share its products with the state."""
    terms, psi, products = tables.terms, job.psi[group], job.tiles[worker]
    readings = job.readings[worker % job.parts, group]
    size, lane_bits = tables.offsets.shape[1], LANE_BITS - job.sample_bits
    for chunk in _share(len(psi) // size, worker % job.parts, job.parts):
        start, first = chunk * size, 0
        while first < len(terms):
            flip, last = terms[first, 0], _same_partner_until(terms, first)
            for i in range(size):
                own = _get(psi, start + i)
                other = _shuffled(_get(psi, start + i ^ flip >> lane_bits), flip, job.sample_bits)
                store(products, i, _cross(other, own) if terms[first, 1] else _dot(other, own))
            for t in range(first, last):
                total = _signed_sum(products, size, terms[t, 2] >> lane_bits) * terms[t, 3]
                odd = _odd_lanes(terms[t, 2], start << lane_bits, job.sample_bits)
                store(readings, terms[t, 4], load(readings, terms[t, 4]) + _negate(odd, total))
            first = last


@inline()
def _signed_sum(values: Array, size: int, sign: int) -> Vector:
    """Sum of (-1)^parity(i & sign) values[i], in two chains to hide latency."""
    even = odd = zeros(values)
    for i in range(0, size, 2):
        spin = 1 - 2 * parity(i & sign)
        even, odd = even + load(values, i) * spin, odd + load(values, i + 1) * spin
    return even - odd if sign & 1 else even + odd


@_helper()
def _seed(tables: Tables, job: Job, worker: int, group: int) -> None:
    """adjoint = 2 sum_t cotangent_t P_t psi."""
    terms, psi, weights = tables.terms, job.psi[group], job.tiles[worker]
    adjoint, cotangents = job.adjoint[_adjoint_slot(job, worker, group)], job.readings[0, group]
    size, lane_bits = tables.offsets.shape[1], LANE_BITS - job.sample_bits
    zero = zeros(psi)
    for chunk in _share(len(psi) // size, worker % job.parts, job.parts):
        start, first = chunk * size, 0
        while first < len(terms):
            flip, last = terms[first, 0], _same_partner_until(terms, first)
            for i in range(size):
                store(weights, i, zero)
            for t in range(first, last):
                odd = _odd_lanes(terms[t, 2], start << lane_bits, job.sample_bits)
                store(
                    weights, size, _negate(odd, load(cotangents, terms[t, 4]) * (2 * terms[t, 3]))
                )
                store(weights, size + 1, zero - load(weights, size))
                sign = terms[t, 2] >> lane_bits
                for i in range(size):
                    store(weights, i, load(weights, i) + load(weights, size + parity(i & sign)))
            for i in range(size):
                re, im = _shuffled(_get(psi, start + i ^ flip >> lane_bits), flip, job.sample_bits)
                if terms[first, 1]:
                    re, im = zero - im, re
                old, weight = _get(adjoint, start + i) if first else (zero, zero), load(weights, i)
                _put(adjoint, start + i, (old[0] + weight * re, old[1] + weight * im))
            first = last


@inline()
def _groups_of(job: Job, worker: int) -> range:
    return _share(len(job.psi), worker // job.parts, job.workers // job.parts)


@partial(kernel, _nrt=False)
def forward(tables: Tables, job: Job, worker: int, first: int, last: int) -> None:
    """One worker's share of stages [first, last): the passes, then the measurement."""
    for group in _groups_of(job, worker):
        for stage in range(first, last):
            if stage < len(tables.passes):
                _run_pass(tables, job, worker, group, stage, bool(0))
            elif len(tables.terms):
                _measure(tables, job, worker, group)


@partial(kernel, _nrt=False)
def backward(tables: Tables, job: Job, worker: int, first: int, last: int) -> None:
    """The stages of `forward`, last to first, unwinding psi and its adjoint."""
    for group in _groups_of(job, worker):
        for stage in range(last - 1, first - 1, -1):
            if stage < len(tables.passes):
                _run_pass(tables, job, worker, group, stage, bool(1))
            elif len(tables.terms):
                _seed(tables, job, worker, group)


@partial(kernel, parallel=True)
def forward_on_threads(tables: Tables, job: Job, first: int, last: int) -> None:
    for worker in numba.prange(job.workers):
        forward(tables, job, numba.intp(worker), first, last)


@partial(kernel, parallel=True)
def backward_on_threads(tables: Tables, job: Job, first: int, last: int) -> None:
    for worker in numba.prange(job.workers):
        backward(tables, job, numba.intp(worker), first, last)
