"""A run of diagonal blocks in one sweep.

The blocks come in groups whose masks span few dimensions, so a group's joint phase takes few
values. Its table is a Walsh-Hadamard transform, with products for sums, of the blocks' own phases
placed at their masks. A row's phase is the product of one entry from each table. Backward, each
entry collects Im(conj(adjoint) psi) of its rows, and the same transform turns that into torques.
"""

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    add_to,
    cross,
    dot,
    get,
    negate,
    odd_lanes,
    put,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import GROUP_BITS, Schedule
from qtorch.support.numba.compiling import Array, helper, inline
from qtorch.support.numba.lanes import load, peek, store, trailing_zeros, zeros

ENTRIES = 1 << GROUP_BITS


@inline()
def _stretches(blocks: Table, first: int, last: int, half: int) -> int:
    """Bit i says whether a mask falls in [i, i + 2 half). The transforms skip all the others."""
    starts = 0
    for k in range(first, last):
        starts |= 1 << (blocks[k, 1] & -2 * half)
    return starts


@helper()
def _fill_table(
    blocks: Table, group: Table, bound: Array, table: Array, base: int, bits: int, backward: bool
) -> None:
    first, last, size, zero = group[0], group[1], group[2], zeros(table)
    for i in range(size):
        put(table, i, (zero + 1.0, zero))
    for k in range(first, last):
        odd = odd_lanes(blocks[k, 2], base, bits)
        own = load(bound, 4 * k), negate(odd if backward else ~odd, load(bound, 4 * k + 3))
        put(table, blocks[k, 1], times(get(table, blocks[k, 1]), own))
    for level in range(trailing_zeros(size)):
        half = 1 << level
        starts = _stretches(blocks, first, last, half)
        while starts:
            for i in range(trailing_zeros(starts), trailing_zeros(starts) + half):
                a, b = get(table, i), get(table, i + half)
                put(table, i, times(a, b))
                put(table, i + half, (dot(b, a), cross(b, a)))
            starts &= starts - 1


@helper()
def _add_torques(
    blocks: Table, group: Table, torque: Array, sums: Array, base: int, bits: int
) -> None:
    first, last = group[0], group[1]
    for level in range(trailing_zeros(group[2]) - 1, -1, -1):
        half = 1 << level
        starts = _stretches(blocks, first, last, half)
        while starts:
            for i in range(trailing_zeros(starts), trailing_zeros(starts) + half):
                u, v = load(sums, i), load(sums, i + half)
                store(sums, i, u + v)
                store(sums, i + half, u - v)
            starts &= starts - 1
    for k in range(first, last):
        odd = odd_lanes(blocks[k, 2], base, bits)
        add_to(torque, 3 * k + 2, negate(odd, load(sums, blocks[k, 1])))


@inline()
def run_diagonals(
    schedule: Schedule, job: Job, worker: int, sweep: int, base: int, backward: bool
) -> None:
    blocks, steps, bits = schedule.blocks, schedule.steps[sweep], job.sample_bits
    groups = schedule.groups[schedule.sweeps[sweep, 3] : schedule.sweeps[sweep, 4]]
    tile, tables, sums = job.tiles[worker], job.phases[worker], job.phase_sums[worker]
    for g in range(len(groups)):
        _fill_table(blocks, groups[g], job.quaternions[worker], tables[g], base, bits, backward)
        for i in range(groups[g, 2] if backward else 0):
            store(sums, g * ENTRIES + i, 0.0)
    places, adjoint, end = 0, len(tile) // 2, len(groups) * ENTRIES
    for i in range(schedule.sweeps[sweep, 2]):
        phase, rest, start = get(tables, places & 255), places >> 8, ENTRIES
        while start < end:
            phase = times(phase, get(tables, start | rest & 255))
            rest, start = rest >> 8, start + ENTRIES
        a = get(tile, i)
        put(tile, i, times(a, phase))
        if backward:
            c, rest, start = get(tile, adjoint + i), places, 0
            put(tile, adjoint + i, times(c, phase))
            while start < end:
                add_to(sums, start | rest & 255, cross(c, a))
                rest, start = rest >> 8, start + ENTRIES
        places ^= peek(steps, trailing_zeros(i + 1))
    for g in range(len(groups) if backward else 0):
        _add_torques(blocks, groups[g], job.torques[worker], sums[g], base, bits)
