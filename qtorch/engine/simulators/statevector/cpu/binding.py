"""From angles to quaternions, and from torques back to the gradients of angles.

What all samples share is handled once per worker, and the rest once per group of samples.
"""

from math import factorial, pi

from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Pair,
    Vector,
    add_to,
    get,
    put,
    slot,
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
def _half_turn(angle: Vector) -> Pair:
    """cos and sin of half the float64 angle: the fourth power of an eighth's exponential."""
    periods = angle * (0.25 / pi)
    eighth = (periods - rounded(periods)) * (0.5 * pi)
    square = eighth * eighth
    cos, sin = square * _COS[0] + _COS[1], square * _SIN[0] + _SIN[1]
    for k in range(2, len(_COS)):
        cos, sin = cos * square + _COS[k], sin * square + _SIN[k]
    quarter = times((cos, sin * eighth), (cos, sin * eighth))
    return times(quarter, quarter)


@inline()
def _turns_at(job: Job, worker: int, group: int) -> tuple[int, int]:
    """What to add to the number of a shared angle, and of a per-sample one, for its row."""
    own = slot(job.psi, job, worker, group) * job.parts + worker % job.parts
    return worker * job.n_shared, (job.workers - 1) * job.n_shared + own * job.n_own


@inline()
def read_angles(
    schedule: Schedule, job: Job, worker: int, group: int, values: Array, own: bool
) -> None:
    """Fill `Job.turns` for the group's own angles or the shared ones, from their flat tensor."""
    columns, affine, zero = schedule.columns, schedule.affine, zeros(schedule.affine)
    at = _turns_at(job, worker, group)[1 if own else 0]
    for angle in range(job.n_shared if own else 0, len(columns) if own else job.n_shared):
        column, value = peek(columns, angle), zero
        if own:
            value = zero + from_samples(values, job, group, job.width, column)
        elif column < 0:
            value = zero + peek(values, ~column)
        value = value * peek(affine, 2 * angle) + peek(affine, 2 * angle + 1)
        put(job.turns, at + angle, _half_turn(value))


@inline()
def write_gradients(
    schedule: Schedule, job: Job, worker: int, group: int, gradients: Array, own: bool
) -> None:
    """The transpose of `read_angles`: move the half angles' gradients to those of the tensor."""
    columns, lanes = schedule.columns, job.gradients[worker]
    for angle in range(job.n_shared if own else 0, len(columns) if own else job.n_shared):
        column = peek(columns, angle)
        gradient = load(lanes, angle) * (0.5 * peek(schedule.affine, 2 * angle))
        store(lanes, angle, 0.0)
        if own:
            add_to_samples(gradients, job, worker, group, job.width, column, gradient)
        elif column < 0:
            at = worker * job.shared_width + ~column
            poke(gradients, at, peek(gradients, at) + lane_total(gradient))


@inline()
def bind(
    schedule: Schedule, job: Job, worker: int, group: int, first: int, last: int, own: bool
) -> None:
    """Multiply each block's rotations into one quaternion."""
    q, rotations, at = job.quaternions[worker], schedule.rotations, _turns_at(job, worker, group)
    for k in range(first, last):
        if peek(schedule.per_sample_blocks, k) != own:
            continue
        x = y = z = zeros(q)
        w = x + 1.0
        for r in range(peek(schedule.blocks, 8 * k + 6), peek(schedule.blocks, 8 * k + 7)):
            axis, angle = peek(rotations, 2 * r), peek(rotations, 2 * r + 1)
            turn = get(job.turns, angle + (at[0] if angle < job.n_shared else at[1]))
            if axis == 0:
                (w, x), (y, z) = times((w, x), turn), times((y, z), turn)
            elif axis == 1:
                (w, y), (z, x) = times((w, y), turn), times((z, x), turn)
            else:
                (w, z), (x, y) = times((w, z), turn), times((x, y), turn)
        put(q, 2 * k, (w, x))
        put(q, 2 * k + 1, (y, z))


@inline()
def unbind(
    schedule: Schedule, job: Job, worker: int, group: int, first: int, last: int, own: bool
) -> None:
    """Turn each block's torque back through its rotations, and clear it.

    Its component along a rotation's axis is the gradient for that half angle.
    """
    torque, rotations, at = job.torques[worker], schedule.rotations, _turns_at(job, worker, group)
    for k in range(first, last):
        if peek(schedule.per_sample_blocks, k) != own:
            continue
        x, y, z = load(torque, 3 * k), load(torque, 3 * k + 1), load(torque, 3 * k + 2)
        for r in range(
            peek(schedule.blocks, 8 * k + 7) - 1, peek(schedule.blocks, 8 * k + 6) - 1, -1
        ):
            axis, angle = peek(rotations, 2 * r), peek(rotations, 2 * r + 1)
            turn = get(job.turns, angle + (at[0] if angle < job.n_shared else at[1]))
            cos, sin = times(turn, turn)
            if axis == 0:
                along, y, z = x, y * cos + z * sin, z * cos - y * sin
            elif axis == 1:
                along, z, x = y, z * cos + x * sin, x * cos - z * sin
            else:
                along, x, y = z, x * cos + y * sin, y * cos - x * sin
            add_to(job.gradients[worker], angle, along)
        for component in range(3):
            store(torque, 3 * k + component, 0.0)
