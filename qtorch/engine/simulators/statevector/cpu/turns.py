"""Two real rotations in one sweep. They act on real and imaginary parts separately."""

from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    Pair,
    Vector,
    add_to,
    negate,
    odd_lanes,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import load, peek, store, trailing_zeros, zeros

Corners = tuple[Vector, Vector, Vector, Vector]  # the two wires are 00, 10, 01 and 11


@inline()
def _corners(tile: Array, at: int, first: int, second: int, shift: int) -> Corners:
    return (
        load(tile, shift + at),
        load(tile, shift + (at ^ first)),
        load(tile, shift + (at ^ second)),
        load(tile, shift + (at ^ first ^ second)),
    )


@inline()
def _turn(
    tile: Array, at: int, first: int, second: int, shift: int, v: Corners, a: Pair, b: Pair
) -> None:
    (v00, v10), (v01, v11) = times((v[0], v[1]), a), times((v[2], v[3]), a)
    (v00, v01), (v10, v11) = times((v00, v01), b), times((v10, v11), b)
    store(tile, shift + at, v00)
    store(tile, shift + (at ^ first), v10)
    store(tile, shift + (at ^ second), v01)
    store(tile, shift + (at ^ first ^ second), v11)


@inline()
def _turn_part(
    tile: Array, at: int, first: int, second: int, a: Pair, b: Pair, torques: Pair, backward: bool
) -> Pair:
    v, (ta, tb) = _corners(tile, at, first, second, 0), torques
    if backward:
        u = _corners(tile, at, first, second, len(tile))
        ta = ta + (u[1] * v[0] - u[0] * v[1] + u[3] * v[2] - u[2] * v[3])
        tb = tb + (u[2] * v[0] - u[0] * v[2] + u[3] * v[1] - u[1] * v[3])
        _turn(tile, at, first, second, len(tile), u, a, b)
    _turn(tile, at, first, second, 0, v, a, b)
    return ta, tb


@inline()
def run_turns(
    schedule: Schedule, job: Job, worker: int, sweep: int, base: int, backward: bool
) -> None:
    k, rows, blocks = schedule.sweeps[sweep, 1], schedule.sweeps[sweep, 2], schedule.blocks
    tile, bound, inverse = job.tiles[worker], job.quaternions[worker], -1 if backward else 0
    odd_a = odd_lanes(blocks[k, 2], base, job.sample_bits)
    odd_b = odd_lanes(blocks[k + 1, 2], base, job.sample_bits)
    a = load(bound, 4 * k), negate(odd_a ^ inverse, load(bound, 4 * k + 2))
    b = load(bound, 4 * k + 4), negate(odd_b ^ inverse, load(bound, 4 * k + 6))
    first, second, steps = 2 * blocks[k, 0], 2 * blocks[k + 1, 0], schedule.steps[sweep]
    at, torques = 0, (zeros(tile), zeros(tile))
    for count in range(1, rows // 4 + 1):
        torques = _turn_part(tile, at, first, second, a, b, torques, backward)
        torques = _turn_part(tile, at + 1, first, second, a, b, torques, backward)
        at ^= 2 * peek(steps, trailing_zeros(count))
    if backward:
        add_to(job.torques[worker], 3 * k + 1, negate(odd_a, torques[0]))
        add_to(job.torques[worker], 3 * k + 4, negate(odd_b, torques[1]))
