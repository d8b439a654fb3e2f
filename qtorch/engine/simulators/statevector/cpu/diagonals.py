"""The sweep for a run of diagonal blocks.

The blocks come in sets whose masks span few dimensions, so a set's joint phase takes few values,
which fill a *phase table*. The table is a Walsh-Hadamard transform, with products for sums, of the
blocks' own phases placed at their masks. A row's phase is the product of one entry from each table.
Backward, each entry collects Im(conj(adjoint) psi) of its rows, and the same transform turns those
sums into torques.
"""

from qtorch.engine.compile.operations import Z
from qtorch.engine.compile.plan import BLOCK_LOCAL_SIGN, BLOCK_SIGN, Table
from qtorch.engine.simulators.statevector.cpu.packed import load_row, store_row, times_i
from qtorch.engine.simulators.statevector.cpu.rewriting import TABLE_BITS
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    add_to,
    cross,
    dot,
    folded,
    get,
    negate,
    odd_lanes,
    put,
    quaternion_of,
    scaled,
    times,
)
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule
from qtorch.engine.simulators.statevector.cpu.sweeps import (
    ENTRY_BITS,
    PHASES_END_BLOCK,
    PHASES_FIRST_BLOCK,
    PHASES_SIZE,
    SWEEP_END_TABLE,
    SWEEP_FIRST_TABLE,
    SWEEP_TURNS,
)
from qtorch.engine.simulators.statevector.cpu.tiles import NextTile, request
from qtorch.support.numba.compiling import Array, helper, inline
from qtorch.support.numba.lanes import load, peek, store, trailing_zeros, zeros

ENTRIES = 1 << TABLE_BITS  # the room for each table
_ENTRY_MASK = (1 << ENTRY_BITS) - 1


@inline()
def _used_stretches(blocks: Table, first: int, end: int, half: int) -> int:
    """Bit i says whether a mask falls in [i, i + 2 half). The transforms skip all the others."""
    starts = 0
    for block in range(first, end):
        starts |= 1 << (blocks[block, BLOCK_LOCAL_SIGN] & (-2 * half))
    return starts


@helper()
def _fill_table(
    blocks: Table,
    layout: Table,
    quaternions: Array,
    table: Array,
    base: int,
    sample_bits: int,
    backward: bool,
) -> None:
    """Compute the phase table that `layout`, a row of `Schedule.phase_tables`, describes."""
    first = layout[PHASES_FIRST_BLOCK]
    end = layout[PHASES_END_BLOCK]
    size = layout[PHASES_SIZE]
    zero = zeros(table)
    for i in range(size):
        put(table, i, (zero + 1.0, zero))
    for block in range(first, end):
        odd = odd_lanes(blocks[block, BLOCK_SIGN], base, sample_bits)
        w, _, _, z = quaternion_of(quaternions, block)
        phase = w, negate(odd if backward else ~odd, z)
        entry = blocks[block, BLOCK_LOCAL_SIGN]
        put(table, entry, times(get(table, entry), phase))
    for level in range(trailing_zeros(size)):
        half = 1 << level
        starts = _used_stretches(blocks, first, end, half)
        while starts:
            for i in range(trailing_zeros(starts), trailing_zeros(starts) + half):
                a = get(table, i)
                b = get(table, i + half)
                put(table, i, times(a, b))
                put(table, i + half, (dot(b, a), cross(b, a)))
            starts &= starts - 1


@helper()
def _add_torques(
    blocks: Table, layout: Table, torques: Array, sums: Array, base: int, sample_bits: int
) -> None:
    """The transpose of `_fill_table`: from the sums of one table to the torques of its blocks."""
    first = layout[PHASES_FIRST_BLOCK]
    end = layout[PHASES_END_BLOCK]
    for level in range(trailing_zeros(layout[PHASES_SIZE]) - 1, -1, -1):
        half = 1 << level
        starts = _used_stretches(blocks, first, end, half)
        while starts:
            for i in range(trailing_zeros(starts), trailing_zeros(starts) + half):
                u = load(sums, i)
                v = load(sums, i + half)
                store(sums, i, u + v)
                store(sums, i + half, u - v)
            starts &= starts - 1
    for block in range(first, end):
        odd = odd_lanes(blocks[block, BLOCK_SIGN], base, sample_bits)
        torque = load(sums, blocks[block, BLOCK_LOCAL_SIGN])
        add_to(torques, 3 * block + Z, negate(odd, torque))


@inline()
def run_diagonals(
    schedule: Schedule,
    job: Job,
    worker: int,
    sweep: int,
    base: int,
    next_tile: NextTile,
    backward: bool,
) -> None:
    """Apply the sweep's blocks to the worker's tile, whose first row has the address `base`."""
    blocks = schedule.blocks
    steps = schedule.steps[sweep]
    first_table = schedule.sweeps[sweep, SWEEP_FIRST_TABLE]
    end_table = schedule.sweeps[sweep, SWEEP_END_TABLE]
    layouts = schedule.phase_tables[first_table:end_table]
    tile = job.tiles[worker]
    tables = job.phases[worker]
    sums = job.phase_sums[worker]
    quaternions = job.quaternions[worker]
    for t in range(len(layouts)):
        _fill_table(blocks, layouts[t], quaternions, tables[t], base, job.sample_bits, backward)
        if backward:
            for i in range(layouts[t, PHASES_SIZE]):
                store(sums, t * ENTRIES + i, 0.0)

    adjoint = len(tile) // 2  # its first row
    end = len(layouts) * ENTRIES
    entries = 0  # an even row's entry in each table, ENTRY_BITS for each
    to_odd = peek(steps, 0)
    for turn in range(schedule.sweeps[sweep, SWEEP_TURNS]):
        i = 2 * turn
        a = c = load_row(tile, i)
        b = d = load_row(tile, i + 1)
        if backward:
            c = load_row(tile, adjoint + i)
            d = load_row(tile, adjoint + i + 1)
        else:
            request(next_tile, turn)
        even_torque = folded(times_i(c) * a)
        odd_torque = folded(times_i(d) * b)
        even_rest = entries
        odd_rest = entries ^ to_odd
        start = 0
        while start < end:
            even = start | (even_rest & _ENTRY_MASK)
            odd = start | (odd_rest & _ENTRY_MASK)
            even_phase = get(tables, even)
            odd_phase = get(tables, odd)
            a = scaled(a, even_phase)
            b = scaled(b, odd_phase)
            if backward:
                c = scaled(c, even_phase)
                d = scaled(d, odd_phase)
                add_to(sums, even, even_torque)
                add_to(sums, odd, odd_torque)
            even_rest >>= ENTRY_BITS
            odd_rest >>= ENTRY_BITS
            start += ENTRIES
        store_row(tile, i, a)
        store_row(tile, i + 1, b)
        if backward:
            store_row(tile, adjoint + i, c)
            store_row(tile, adjoint + i + 1, d)
        entries ^= to_odd ^ peek(steps, trailing_zeros(i + 2))

    if backward:
        for t in range(len(layouts)):
            _add_torques(blocks, layouts[t], job.torques[worker], sums[t], base, job.sample_bits)
