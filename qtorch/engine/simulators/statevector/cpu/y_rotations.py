"""The sweep for rotations of two wires, a and b, about Y.

They are real, so they treat real and imaginary parts alike. Flipping a wire XORs its `pair` into
the row's number.
"""

from qtorch.engine.compile.operations import Y
from qtorch.engine.compile.plan import BLOCK_LOCAL_PAIR, BLOCK_SIGN
from qtorch.engine.simulators.statevector.cpu.packed import load_row, store_row
from qtorch.engine.simulators.statevector.cpu.rows import (
    ALL_LANES,
    Job,
    Pair,
    Row,
    add_to,
    folded,
    negate,
    odd_lanes,
    quaternion_of,
    times,
    twice,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.sweeps import SWEEP_FIRST_BLOCK, SWEEP_TURNS
from qtorch.engine.simulators.statevector.cpu.tiles import NextTile, request
from qtorch.support.numba.compiling import Array, inline
from qtorch.support.numba.lanes import peek, trailing_zeros, zeros

Corners = tuple[Row, Row, Row, Row]  # the wires ab are 00, 10, 01 and 11


@inline()
def _load_corners(tile: Array, start: int, at: int, pair_a: int, pair_b: int) -> Corners:
    """`start` is where psi or the adjoint begins, and `at` is the corner 00 within it."""
    return (
        load_row(tile, start + at),
        load_row(tile, start + (at ^ pair_a)),
        load_row(tile, start + (at ^ pair_b)),
        load_row(tile, start + (at ^ pair_a ^ pair_b)),
    )


@inline()
def _store_rotated(
    tile: Array, start: int, at: int, pair_a: int, pair_b: int, corners: Corners, a: Pair, b: Pair
) -> None:
    """a and b are the cos and sin of half of each wire's angle."""
    v00, v10, v01, v11 = corners
    v00, v10 = times((v00, v10), a)
    v01, v11 = times((v01, v11), a)
    v00, v01 = times((v00, v01), b)
    v10, v11 = times((v10, v11), b)
    store_row(tile, start + at, v00)
    store_row(tile, start + (at ^ pair_a), v10)
    store_row(tile, start + (at ^ pair_b), v01)
    store_row(tile, start + (at ^ pair_a ^ pair_b), v11)


@inline()
def _rotate_corners(
    tile: Array, at: int, pair_a: int, pair_b: int, a: Pair, b: Pair, torques: Pair, backward: bool
) -> Pair:
    """Rotate four rows of psi, and backward of the adjoint too. Returns the new torques."""
    torque_a, torque_b = torques
    psi = _load_corners(tile, 0, at, pair_a, pair_b)
    if backward:
        adjoint = _load_corners(tile, len(tile) // 2, at, pair_a, pair_b)
        v00, v10, v01, v11 = psi
        u00, u10, u01, u11 = adjoint
        torque_a = torque_a + (u10 * v00 - u00 * v10 + u11 * v01 - u01 * v11)
        torque_b = torque_b + (u01 * v00 - u00 * v01 + u11 * v10 - u10 * v11)
        _store_rotated(tile, len(tile) // 2, at, pair_a, pair_b, adjoint, a, b)
    _store_rotated(tile, 0, at, pair_a, pair_b, psi, a, b)
    return torque_a, torque_b


@inline()
def run_y_rotations(
    schedule: Schedule,
    job: Job,
    worker: int,
    sweep: int,
    base: int,
    next_tile: NextTile,
    backward: bool,
) -> None:
    """Apply the sweep's two blocks to the worker's tile, whose first row has the address `base`."""
    block_a = schedule.sweeps[sweep, SWEEP_FIRST_BLOCK]
    block_b = block_a + 1
    tile = job.tiles[worker]
    quaternions = job.quaternions[worker]
    # In odd lanes the wire's values are exchanged, which negates the angle. So does the inverse.
    odd_a = odd_lanes(schedule.blocks[block_a, BLOCK_SIGN], base, job.sample_bits)
    odd_b = odd_lanes(schedule.blocks[block_b, BLOCK_SIGN], base, job.sample_bits)
    inverted = ALL_LANES if backward else 0
    cos_a, _, sin_a, _ = quaternion_of(quaternions, block_a)
    cos_b, _, sin_b, _ = quaternion_of(quaternions, block_b)
    a = twice(cos_a), twice(negate(odd_a ^ inverted, sin_a))
    b = twice(cos_b), twice(negate(odd_b ^ inverted, sin_b))
    pair_a = schedule.blocks[block_a, BLOCK_LOCAL_PAIR]
    pair_b = schedule.blocks[block_b, BLOCK_LOCAL_PAIR]
    steps = schedule.steps[sweep]
    torques = (twice(zeros(tile)), twice(zeros(tile)))
    at = 0
    for turn in range(schedule.sweeps[sweep, SWEEP_TURNS]):
        if not backward:
            request(next_tile, turn)
        torques = _rotate_corners(tile, at, pair_a, pair_b, a, b, torques, backward)
        at ^= peek(steps, trailing_zeros(turn + 1))
    if backward:
        torque_a, torque_b = torques
        add_to(job.torques[worker], 3 * block_a + Y, negate(odd_a, folded(torque_a)))
        add_to(job.torques[worker], 3 * block_b + Y, negate(odd_b, folded(torque_b)))
