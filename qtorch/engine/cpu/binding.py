"""From angles to quaternions, and from torques back to the gradients of angles."""

from qtorch.engine.cpu.compiling import helper, inline
from qtorch.engine.cpu.lanes import load, peek, store, zeros
from qtorch.engine.cpu.rows import Job, Pair, put, times
from qtorch.engine.plan import Tables


@inline()
def _turn(job: Job, group: int, angle: int) -> Pair:
    row = angle if angle < job.n_shared else angle + group * job.n_own
    return load(job.cos, row), load(job.sin, row)


@helper()
def bind(tables: Tables, job: Job, worker: int, group: int, first: int, last: int) -> None:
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
                (w, x), (y, z) = times((w, x), turn), times((y, z), turn)
            elif axis == 1:
                (w, y), (z, x) = times((w, y), turn), times((z, x), turn)
            else:
                (w, z), (x, y) = times((w, z), turn), times((x, y), turn)
        put(q, 2 * k, (w, x))
        put(q, 2 * k + 1, (y, z))


@helper()
def unbind(tables: Tables, job: Job, worker: int, group: int, first: int, last: int) -> None:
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
            cos, sin = times(turn, turn)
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
