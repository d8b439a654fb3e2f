"""The entry points that run a schedule. No kernel checks bounds: runner.py sizes every array.

A group of samples goes through stages: prepare, load, scale, the passes, and read. Workers that
share a state are launched for one stage at a time; all others run from the first to the last.
"""

from functools import partial

import numba

from qtorch.engine.compile.plan import Table
from qtorch.engine.simulators.statevector.cpu.binding import (
    bind,
    read_angles,
    unbind,
    write_gradients,
)
from qtorch.engine.simulators.statevector.cpu.blocks import run_block
from qtorch.engine.simulators.statevector.cpu.diagonals import run_diagonals
from qtorch.engine.simulators.statevector.cpu.norms import (
    find_scales,
    project_gradient,
    scale_state,
)
from qtorch.engine.simulators.statevector.cpu.readout import measure, seed
from qtorch.engine.simulators.statevector.cpu.rows import Job, get, put, share, shuffled, slot
from qtorch.engine.simulators.statevector.cpu.schedule import DIAGONALS, TWO_TURNS, Schedule
from qtorch.engine.simulators.statevector.cpu.transfer import (
    READ_PROBS,
    READ_REAL,
    READ_STATE,
    SEED_PROBS,
    WRITE_REAL,
    WRITE_STATE,
    move_amplitudes,
)
from qtorch.engine.simulators.statevector.cpu.turns import run_turns
from qtorch.support.numba.compiling import Array, helper, inline, kernel
from qtorch.support.numba.lanes import LANE_BITS, LANES, peek, poke, prefetch, store

PREPARE, LOAD, SCALE, FIRST_PASS = range(4)
PREFETCH_ROWS = 32
# Flat, and of one type for both kernels: per-sample and shared angles, initial states, output, and
# a spare. Backward takes the gradients of the first two, the cotangent, and the states' gradient.
Arrays = tuple[Array, Array, Array, Array, Array]


@helper()
def _move_tile(
    state: Array, tile: Array, offsets: Table, base: int, sample_bits: int, inward: bool
) -> None:
    lane_bits = LANE_BITS - sample_bits
    if len(state) == len(offsets) and not lane_bits:  # a small state: all of it is in the cache
        for i in range(len(offsets)):
            row = peek(offsets, i)
            if inward:
                put(tile, i, get(state, row))
            else:
                put(state, row, get(tile, i))
        return
    for i in range(len(offsets)):
        address = peek(offsets, i) ^ base
        ahead = peek(offsets, i + PREFETCH_ROWS & len(offsets) - 1) ^ base
        prefetch(state, 2 * (ahead >> lane_bits))
        if inward:
            put(tile, i, shuffled(get(state, address >> lane_bits), address, sample_bits))
        else:
            put(state, address >> lane_bits, shuffled(get(tile, i), address, sample_bits))


@inline()
def _run_pass(
    schedule: Schedule, job: Job, worker: int, psi: Array, adjoint: Array, step: int, backward: bool
) -> None:
    n_bits, first, last = (
        schedule.passes[step, 2],
        schedule.passes[step, 3],
        schedule.passes[step, 4],
    )
    offsets, tile = schedule.offsets[step], job.tiles[worker]
    for number in share(1 << n_bits, worker % job.parts, job.parts):
        base = 0
        for bit in range(n_bits):
            base ^= schedule.bases[step, bit] & -(number >> bit & 1)
        _move_tile(psi, tile, offsets, base, job.sample_bits, bool(1))
        if backward:
            _move_tile(adjoint, tile[len(tile) // 2 :], offsets, base, job.sample_bits, bool(1))
        for count in range(last - first):
            sweep = last - 1 - count if backward else first + count
            kind = schedule.sweeps[sweep, 0]
            if kind == TWO_TURNS:
                run_turns(schedule, job, worker, sweep, base, backward)
            elif kind == DIAGONALS:
                run_diagonals(schedule, job, worker, sweep, base, backward)
            else:
                run_block(schedule, job, worker, sweep, base, backward)
        if not backward or step:
            _move_tile(psi, tile, offsets, base, job.sample_bits, bool(0))
        if backward and (step or not job.from_zero):
            _move_tile(adjoint, tile[len(tile) // 2 :], offsets, base, job.sample_bits, bool(0))


@inline()
def _groups_of(job: Job, worker: int) -> range:
    return share(job.groups, worker // job.parts, job.workers // job.parts)


@inline()
def _clear(array: Array, part: int, parts: int) -> None:
    for i in share(array.size // LANES, part, parts):
        store(array, i, 0.0)


@partial(kernel, _nrt=False)
def forward(
    schedule: Schedule, job: Job, arrays: Arrays, worker: int, first: int, last: int
) -> None:
    """One worker's share of the stages [first, last). Expectations are added to the output."""
    (per_sample, shared, initial, output, _), passes, own = arrays, schedule.passes, bool(1)
    if first == PREPARE:
        read_angles(schedule, job, worker, numba.intp(0), shared, not own)
        bind(schedule, job, worker, numba.intp(0), numba.intp(0), len(schedule.blocks), not own)
    for group in _groups_of(job, worker):
        psi = job.psi[slot(job.psi, job, worker, group)]
        for stage in range(first, last):
            step = stage - FIRST_PASS
            if stage == PREPARE:
                read_angles(schedule, job, worker, group, per_sample, own)
                if job.from_zero:
                    _clear(psi, worker % job.parts, job.parts)
                elif job.normalises:
                    find_scales(job, worker, group, initial)
            elif stage == LOAD and job.from_zero:
                for lane in range(1 << job.sample_bits):
                    poke(psi, lane, 1)
            elif stage == LOAD:
                mode, addresses = (
                    WRITE_REAL if job.real_start else WRITE_STATE,
                    schedule.first_addresses,
                )
                move_amplitudes(psi, psi, initial, addresses, job, worker, group, mode)
            elif stage == SCALE:
                if job.normalises:
                    scale_state(job, worker, group, psi)
            elif step < len(passes):
                bind(schedule, job, worker, group, passes[step, 0], passes[step, 1], own)
                _run_pass(schedule, job, worker, psi, psi, step, bool(0))
            elif len(schedule.terms):
                measure(schedule, job, worker, group, psi, output)
            else:
                mode, addresses = (
                    READ_STATE if job.reads_state else READ_PROBS,
                    schedule.last_addresses,
                )
                move_amplitudes(psi, psi, output, addresses, job, worker, group, mode)


@partial(kernel, _nrt=False)
def backward(
    schedule: Schedule, job: Job, arrays: Arrays, worker: int, first: int, last: int
) -> None:
    """The stages of `forward`, last to first.

    The angles' gradients are added to (parts, batch, width) and (workers, shared width).
    """
    (per_sample, shared, initial, cotangent, start), passes, own = arrays, schedule.passes, bool(1)
    if last > FIRST_PASS + len(passes):
        _clear(job.torques[worker], 0, 1)
        _clear(job.gradients[worker], 0, 1)
    for group in _groups_of(job, worker):
        psi, adjoint = job.psi[group], job.adjoint[slot(job.adjoint, job, worker, group)]
        for stage in range(last - 1, first - 1, -1):
            step = stage - FIRST_PASS
            if step == len(passes) and len(schedule.terms):
                seed(schedule, job, worker, group, psi, adjoint, cotangent)
            elif step == len(passes):
                mode, addresses = (
                    WRITE_STATE if job.reads_state else SEED_PROBS,
                    schedule.last_addresses,
                )
                move_amplitudes(psi, adjoint, cotangent, addresses, job, worker, group, mode)
            elif step >= 0:
                bind(schedule, job, worker, group, passes[step, 0], passes[step, 1], own)
                _run_pass(schedule, job, worker, psi, adjoint, step, bool(1))
                unbind(schedule, job, worker, group, passes[step, 0], passes[step, 1], own)
            elif stage == LOAD and not job.from_zero:
                mode, addresses = (
                    READ_REAL if job.real_start else READ_STATE,
                    schedule.first_addresses,
                )
                move_amplitudes(adjoint, adjoint, start, addresses, job, worker, group, mode)
            elif stage == PREPARE and job.normalises:
                project_gradient(job, worker, group, initial, start)
        write_gradients(schedule, job, worker, group, per_sample, own)
    if first == PREPARE:
        unbind(schedule, job, worker, numba.intp(0), numba.intp(0), len(schedule.blocks), not own)
        write_gradients(schedule, job, worker, numba.intp(0), shared, not own)
