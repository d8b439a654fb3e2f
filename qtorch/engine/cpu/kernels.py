"""The entry points that run a plan. No kernel checks bounds: runner.py sizes every array."""

from functools import partial

import numba

from qtorch.engine.cpu.binding import bind, unbind
from qtorch.engine.cpu.blocks import diagonal_run, run_block, run_merged
from qtorch.engine.cpu.compiling import Array, helper, inline, kernel
from qtorch.engine.cpu.lanes import (
    LANE_BITS,
    peek,
    prefetch,
)
from qtorch.engine.cpu.readout import measure, seed
from qtorch.engine.cpu.rows import (
    Job,
    adjoint_slot,
    get,
    put,
    share,
    shuffled,
)
from qtorch.engine.plan import Table, Tables

MIN_MERGED_RUN = 8  # fewer diagonal blocks are cheaper one by one
PREFETCH_ROWS = 32


@helper()
def _move_tile(
    state: Array, tile: Array, offsets: Table, base: int, sample_bits: int, inward: bool
) -> None:
    lane_bits = LANE_BITS - sample_bits
    for i in range(len(offsets)):
        address = peek(offsets, i) ^ base
        ahead = peek(offsets, i + PREFETCH_ROWS & len(offsets) - 1) ^ base
        prefetch(state, 2 * (ahead >> lane_bits))
        if inward:
            put(tile, i, shuffled(get(state, address >> lane_bits), address, sample_bits))
        else:
            put(state, address >> lane_bits, shuffled(get(tile, i), address, sample_bits))


@inline()
def _run_pass(tables: Tables, job: Job, worker: int, group: int, step: int, backward: bool) -> None:
    first, last, n_bits = tables.passes[step, 0], tables.passes[step, 1], tables.passes[step, 2]
    offsets, tile, psi = tables.offsets[step], job.tiles[worker], job.psi[group]
    adjoint = job.adjoint[adjoint_slot(job, worker, group)]
    bind(tables, job, worker, group, first, last)
    for number in share(1 << n_bits, worker % job.parts, job.parts):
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
                run = diagonal_run(tables.blocks, k, step_sign, last - first - done)
                if run >= MIN_MERGED_RUN:
                    start = k - run + 1 if backward else k
                    run_merged(tables.blocks, job, worker, start, start + run, base, backward)
                else:
                    run = 1
                    run_block(tables, job, worker, k, base, backward)
                done += run
    if backward:
        unbind(tables, job, worker, group, first, last)


@inline()
def _groups_of(job: Job, worker: int) -> range:
    return share(len(job.psi), worker // job.parts, job.workers // job.parts)


@partial(kernel, _nrt=False)
def forward(tables: Tables, job: Job, worker: int, first: int, last: int) -> None:
    """One worker's share of stages [first, last): the passes, then the measurement."""
    for group in _groups_of(job, worker):
        for stage in range(first, last):
            if stage < len(tables.passes):
                _run_pass(tables, job, worker, group, stage, bool(0))
            elif len(tables.terms):
                measure(tables, job, worker, group)


@partial(kernel, _nrt=False)
def backward(tables: Tables, job: Job, worker: int, first: int, last: int) -> None:
    """The stages of `forward`, last to first, unwinding psi and its adjoint."""
    for group in _groups_of(job, worker):
        for stage in range(last - 1, first - 1, -1):
            if stage < len(tables.passes):
                _run_pass(tables, job, worker, group, stage, bool(1))
            elif len(tables.terms):
                seed(tables, job, worker, group)


@partial(kernel, parallel=True)
def forward_on_threads(tables: Tables, job: Job, first: int, last: int) -> None:
    for worker in numba.prange(job.workers):
        forward(tables, job, numba.intp(worker), first, last)


@partial(kernel, parallel=True)
def backward_on_threads(tables: Tables, job: Job, first: int, last: int) -> None:
    for worker in numba.prange(job.workers):
        backward(tables, job, numba.intp(worker), first, last)
