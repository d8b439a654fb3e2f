"""From angles to quaternions, and from torques back to the gradients of angles.

What all samples share is handled once per worker, and the rest once per group of samples. Each
function's argument `per_sample` says which of the two it is to handle.
"""

from math import factorial, pi

from qtorch.engine.compile.operations import X, Y, Z
from qtorch.engine.compile.plan import (
    AFFINE_COLUMNS,
    AFFINE_OFFSET,
    AFFINE_SCALE,
    BLOCK_COLUMNS,
    BLOCK_END_ROTATION,
    BLOCK_FIRST_ROTATION,
    ROTATION_ANGLE,
    ROTATION_AXIS,
    ROTATION_COLUMNS,
)
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Pair,
    Vector,
    add_to,
    get,
    put,
    state_index,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.transfer import (
    add_to_samples,
    from_samples,
    lane_total,
)
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import load, peek, poke, rounded, store, zeros

# Taylor coefficients of cos and sin, highest first: exact in float64 up to pi / 4.
_COS = tuple((-1) ** k / factorial(2 * k) for k in range(8, -1, -1))
_SIN = tuple((-1) ** k / factorial(2 * k + 1) for k in range(8, -1, -1))


@inline()
def _cos_sin_of_half(angle: Vector) -> Pair:
    """exp(i angle / 2) for a float64 angle, as the fourth power of exp(i angle / 8)."""
    periods = angle * (0.25 / pi)
    eighth = (periods - rounded(periods)) * (0.5 * pi)
    square = eighth * eighth
    cos = square * _COS[0] + _COS[1]
    sin = square * _SIN[0] + _SIN[1]
    for k in range(2, len(_COS)):
        cos = cos * square + _COS[k]
        sin = sin * square + _SIN[k]
    quarter = times((cos, sin * eighth), (cos, sin * eighth))
    return times(quarter, quarter)


@inline()
def _row_offsets(job: Job, worker: int, group: int) -> tuple[int, int]:
    """What to add to an angle's number for its row of `Job.half_angles`: if shared, and if not."""
    place = state_index(job.psi, job, worker, group) * job.parts + worker % job.parts
    return worker * job.n_shared, (job.workers - 1) * job.n_shared + place * job.n_per_sample


@inline()
def _angle_numbers(job: Job, per_sample: bool) -> range:
    first = job.n_shared if per_sample else 0
    end = job.n_shared + job.n_per_sample if per_sample else job.n_shared
    return range(first, end)


@inline()
def read_angles(
    schedule: Schedule, job: Job, worker: int, group: int, values: Array, per_sample: bool
) -> None:
    """Fill `Job.half_angles` from the flat tensor of per-sample values, or that of shared ones."""
    zero = zeros(schedule.affine)  # adding it makes a float64 vector
    shared_offset, per_sample_offset = _row_offsets(job, worker, group)
    row_offset = per_sample_offset if per_sample else shared_offset
    for angle in _angle_numbers(job, per_sample):
        column = peek(schedule.columns, angle)
        value = zero  # for a constant
        if per_sample:
            value = zero + from_samples(values, job, group, job.per_sample_width, column)
        elif column < 0:
            value = zero + peek(values, ~column)
        scale = peek(schedule.affine, AFFINE_COLUMNS * angle + AFFINE_SCALE)
        offset = peek(schedule.affine, AFFINE_COLUMNS * angle + AFFINE_OFFSET)
        put(job.half_angles, row_offset + angle, _cos_sin_of_half(value * scale + offset))


@inline()
def write_gradients(
    schedule: Schedule, job: Job, worker: int, group: int, gradients: Array, per_sample: bool
) -> None:
    """The transpose of `read_angles`: move the half angles' gradients to those of the tensor."""
    by_angle = job.gradients[worker]
    for angle in _angle_numbers(job, per_sample):
        column = peek(schedule.columns, angle)
        scale = peek(schedule.affine, AFFINE_COLUMNS * angle + AFFINE_SCALE)
        gradient = load(by_angle, angle) * (0.5 * scale)
        store(by_angle, angle, 0.0)
        if per_sample:
            add_to_samples(gradients, job, worker, group, job.per_sample_width, column, gradient)
        elif column < 0:
            place = worker * job.shared_width + ~column
            poke(gradients, place, peek(gradients, place) + lane_total(gradient))


@inline()
def bind(
    schedule: Schedule, job: Job, worker: int, group: int, first: int, end: int, per_sample: bool
) -> None:
    """Multiply the rotations of each of the blocks [first, end) into one quaternion."""
    quaternions = job.quaternions[worker]
    shared_offset, per_sample_offset = _row_offsets(job, worker, group)
    for block in range(first, end):
        if peek(schedule.per_sample_blocks, block) != per_sample:
            continue
        x = y = z = zeros(quaternions)
        w = x + 1.0
        first_rotation = peek(schedule.blocks, BLOCK_COLUMNS * block + BLOCK_FIRST_ROTATION)
        end_rotation = peek(schedule.blocks, BLOCK_COLUMNS * block + BLOCK_END_ROTATION)
        for rotation in range(first_rotation, end_rotation):
            axis = peek(schedule.rotations, ROTATION_COLUMNS * rotation + ROTATION_AXIS)
            angle = peek(schedule.rotations, ROTATION_COLUMNS * rotation + ROTATION_ANGLE)
            row_offset = shared_offset if angle < job.n_shared else per_sample_offset
            half = get(job.half_angles, row_offset + angle)
            # A rotation turns two planes of the quaternion by half its angle.
            if axis == X:
                w, x = times((w, x), half)
                y, z = times((y, z), half)
            elif axis == Y:
                w, y = times((w, y), half)
                z, x = times((z, x), half)
            else:
                w, z = times((w, z), half)
                x, y = times((x, y), half)
        put(quaternions, 2 * block, (w, x))
        put(quaternions, 2 * block + 1, (y, z))


@inline()
def unbind(
    schedule: Schedule, job: Job, worker: int, group: int, first: int, end: int, per_sample: bool
) -> None:
    """Rotate the torque of each of the blocks [first, end) back through the block, and clear it.

    At each rotation, its component along the axis is the gradient for that half angle.
    """
    torques = job.torques[worker]
    shared_offset, per_sample_offset = _row_offsets(job, worker, group)
    for block in range(first, end):
        if peek(schedule.per_sample_blocks, block) != per_sample:
            continue
        x = load(torques, 3 * block + X)
        y = load(torques, 3 * block + Y)
        z = load(torques, 3 * block + Z)
        first_rotation = peek(schedule.blocks, BLOCK_COLUMNS * block + BLOCK_FIRST_ROTATION)
        end_rotation = peek(schedule.blocks, BLOCK_COLUMNS * block + BLOCK_END_ROTATION)
        for rotation in range(end_rotation - 1, first_rotation - 1, -1):
            axis = peek(schedule.rotations, ROTATION_COLUMNS * rotation + ROTATION_AXIS)
            angle = peek(schedule.rotations, ROTATION_COLUMNS * rotation + ROTATION_ANGLE)
            row_offset = shared_offset if angle < job.n_shared else per_sample_offset
            half = get(job.half_angles, row_offset + angle)
            cos, sin = times(half, half)
            if axis == X:
                along = x
                y, z = _rotated_back(y, z, cos, sin)
            elif axis == Y:
                along = y
                z, x = _rotated_back(z, x, cos, sin)
            else:
                along = z
                x, y = _rotated_back(x, y, cos, sin)
            add_to(job.gradients[worker], angle, along)
        for axis in range(3):
            store(torques, 3 * block + axis, 0.0)


@inline()
def _rotated_back(u: Vector, v: Vector, cos: Vector, sin: Vector) -> Pair:
    return u * cos + v * sin, v * cos - u * sin
