"""The entry points that run a schedule. No kernel checks bounds: runner.py sizes every array.

A group of samples goes through stages: prepare, load, scale, the passes, and read. A worker that
has whole groups takes each through all stages, in one round. Workers that share a state must wait
for each other, so for them each stage is a round.
"""

from functools import partial

from qtorch.engine.compile.plan import PASS_BASE_BITS, PASS_END_BLOCK, PASS_FIRST_BLOCK, Table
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
from qtorch.engine.simulators.statevector.cpu.readout import measure, start_adjoint
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    get,
    put,
    shuffled,
    state_index,
    stretch,
)
from qtorch.engine.simulators.statevector.cpu.schedule import (
    DIAGONALS,
    PASS_END_SWEEP,
    PASS_FIRST_SWEEP,
    SWEEP_KIND,
    TWO_ABOUT_Y,
    Schedule,
)
from qtorch.engine.simulators.statevector.cpu.transfer import (
    READ_PROBS,
    READ_REAL,
    READ_STATE,
    WRITE_REAL,
    WRITE_SCALED_PSI,
    WRITE_STATE,
    move_amplitudes,
)
from qtorch.engine.simulators.statevector.cpu.y_rotations import run_y_rotations
from qtorch.support.numba.compiling import Array, helper, inline, non_literal
from qtorch.support.numba.lanes import LANE_BITS, LANES, peek, poke, prefetch, store
from qtorch.support.numba.launching import WorkerKernel

# The stages. After the passes comes one more, which reads the output.
PREPARE = 0
LOAD = 1
SCALE = 2
FIRST_PASS = 3

PREFETCH_ROWS = 32

INTO_TILE = non_literal(True)
OUT_OF_TILE = non_literal(False)
BACKWARD = non_literal(True)
FORWARD = non_literal(False)
PER_SAMPLE = non_literal(True)
SHARED = non_literal(False)
ANY_GROUP = non_literal(0)  # shared angles belong to none
FIRST_BLOCK = non_literal(0)


def n_rounds(schedule: Schedule, job: Job) -> int:
    return 1 if job.parts == 1 else FIRST_PASS + len(schedule.passes) + 1


@helper()
def _move_tile(
    state: Array, tile: Array, offsets: Table, base: int, sample_bits: int, into_tile: bool
) -> None:
    """Copy between the tile's row i and the state's row at the address offsets[i] ^ base."""
    lane_bits = LANE_BITS - sample_bits
    if len(state) == len(offsets) and not lane_bits:  # a small state: all of it is in the cache
        for i in range(len(offsets)):
            row = peek(offsets, i)
            if into_tile:
                put(tile, i, get(state, row))
            else:
                put(state, row, get(tile, i))
        return
    for i in range(len(offsets)):
        address = peek(offsets, i) ^ base
        ahead = peek(offsets, (i + PREFETCH_ROWS) & (len(offsets) - 1)) ^ base
        prefetch(state, 2 * (ahead >> lane_bits))
        if into_tile:
            put(tile, i, shuffled(get(state, address >> lane_bits), address, sample_bits))
        else:
            put(state, address >> lane_bits, shuffled(get(tile, i), address, sample_bits))


@inline()
def _run_pass(
    schedule: Schedule, job: Job, worker: int, psi: Array, adjoint: Array, step: int, backward: bool
) -> None:
    """Take each of the worker's tiles through the sweeps of pass number `step`."""
    base_bits = schedule.passes[step, PASS_BASE_BITS]
    first_sweep = schedule.passes[step, PASS_FIRST_SWEEP]
    end_sweep = schedule.passes[step, PASS_END_SWEEP]
    offsets = schedule.offsets[step]
    tile = job.tiles[worker]
    adjoint_tile = tile[len(tile) // 2 :]
    for tile_number in stretch(1 << base_bits, worker % job.parts, job.parts):
        base = 0
        for bit in range(base_bits):
            base ^= schedule.bases[step, bit] & -(tile_number >> bit & 1)
        _move_tile(psi, tile, offsets, base, job.sample_bits, INTO_TILE)
        if backward:
            _move_tile(adjoint, adjoint_tile, offsets, base, job.sample_bits, INTO_TILE)
        for count in range(end_sweep - first_sweep):
            sweep = end_sweep - 1 - count if backward else first_sweep + count
            kind = schedule.sweeps[sweep, SWEEP_KIND]
            if kind == TWO_ABOUT_Y:
                run_y_rotations(schedule, job, worker, sweep, base, backward)
            elif kind == DIAGONALS:
                run_diagonals(schedule, job, worker, sweep, base, backward)
            else:
                run_block(schedule, job, worker, sweep, base, backward)
        # Backward ends with pass 0. After it only the gradient of given initial states is needed.
        if not backward or step > 0:
            _move_tile(psi, tile, offsets, base, job.sample_bits, OUT_OF_TILE)
        if backward and (step > 0 or not job.from_zero):
            _move_tile(adjoint, adjoint_tile, offsets, base, job.sample_bits, OUT_OF_TILE)


@inline()
def _groups_of(job: Job, worker: int) -> range:
    return stretch(job.groups, worker // job.parts, job.workers // job.parts)


@inline()
def _clear(array: Array, part: int, parts: int) -> None:
    for i in stretch(array.size // LANES, part, parts):
        store(array, i, 0.0)


@partial(WorkerKernel, _nrt=False)
def forward(
    schedule: Schedule,
    job: Job,
    per_sample: Array,
    shared: Array,
    initial: Array,
    output: Array,
    worker: int,
    round_number: int,
) -> None:
    """From angles and initial states to the output, all as flat real arrays.

    Expectations are added to an output (parts, batch, terms); a dense output is overwritten.
    """
    passes = schedule.passes
    read_stage = FIRST_PASS + len(passes)
    first_stage = round_number
    last_stage = read_stage if job.parts == 1 else first_stage
    if first_stage == PREPARE:
        read_angles(schedule, job, worker, ANY_GROUP, shared, SHARED)
        bind(schedule, job, worker, ANY_GROUP, FIRST_BLOCK, len(schedule.blocks), SHARED)
    for group in _groups_of(job, worker):
        psi = job.psi[state_index(job.psi, job, worker, group)]
        for stage in range(first_stage, last_stage + 1):
            if stage == PREPARE:
                read_angles(schedule, job, worker, group, per_sample, PER_SAMPLE)
                if job.from_zero:
                    _clear(psi, worker % job.parts, job.parts)
                elif job.normalises:
                    find_scales(job, worker, group, initial)
            elif stage == LOAD and job.from_zero:
                for lane in range(1 << job.sample_bits):
                    poke(psi, lane, 1)
            elif stage == LOAD:
                mode = WRITE_REAL if job.real_start else WRITE_STATE
                addresses = schedule.first_addresses
                move_amplitudes(psi, psi, initial, addresses, job, worker, group, mode)
            elif stage == SCALE:
                if job.normalises:
                    scale_state(job, worker, group, psi)
            elif stage < read_stage:
                step = stage - FIRST_PASS
                first_block = passes[step, PASS_FIRST_BLOCK]
                end_block = passes[step, PASS_END_BLOCK]
                bind(schedule, job, worker, group, first_block, end_block, PER_SAMPLE)
                _run_pass(schedule, job, worker, psi, psi, step, FORWARD)
            elif len(schedule.terms):
                measure(schedule, job, worker, group, psi, output)
            else:
                mode = READ_STATE if job.reads_state else READ_PROBS
                addresses = schedule.last_addresses
                move_amplitudes(psi, psi, output, addresses, job, worker, group, mode)


@partial(WorkerKernel, _nrt=False)
def backward(
    schedule: Schedule,
    job: Job,
    initial: Array,
    cotangent: Array,
    d_per_sample: Array,
    d_shared: Array,
    d_initial: Array,
    worker: int,
    round_number: int,
) -> None:
    """The stages of `forward`, last to first, from the final states that it left in `job.psi`.

    The angles' gradients are added to (parts, batch, per-sample width) and (workers, shared width).
    """
    passes = schedule.passes
    read_stage = FIRST_PASS + len(passes)
    last_stage = read_stage - round_number
    first_stage = PREPARE if job.parts == 1 else last_stage
    if last_stage == read_stage:
        _clear(job.torques[worker], 0, 1)
        _clear(job.gradients[worker], 0, 1)
    for group in _groups_of(job, worker):
        psi = job.psi[group]
        adjoint = job.adjoint[state_index(job.adjoint, job, worker, group)]
        for stage in range(last_stage, first_stage - 1, -1):
            if stage == read_stage and len(schedule.terms):
                start_adjoint(schedule, job, worker, group, psi, adjoint, cotangent)
            elif stage == read_stage:
                mode = WRITE_STATE if job.reads_state else WRITE_SCALED_PSI
                addresses = schedule.last_addresses
                move_amplitudes(psi, adjoint, cotangent, addresses, job, worker, group, mode)
            elif stage >= FIRST_PASS:
                step = stage - FIRST_PASS
                first_block = passes[step, PASS_FIRST_BLOCK]
                end_block = passes[step, PASS_END_BLOCK]
                bind(schedule, job, worker, group, first_block, end_block, PER_SAMPLE)
                _run_pass(schedule, job, worker, psi, adjoint, step, BACKWARD)
                unbind(schedule, job, worker, group, first_block, end_block, PER_SAMPLE)
            elif stage == LOAD and not job.from_zero:
                mode = READ_REAL if job.real_start else READ_STATE
                addresses = schedule.first_addresses
                move_amplitudes(adjoint, adjoint, d_initial, addresses, job, worker, group, mode)
            elif stage == PREPARE and job.normalises:
                project_gradient(job, worker, group, initial, d_initial)
        write_gradients(schedule, job, worker, group, d_per_sample, PER_SAMPLE)
    if first_stage == PREPARE:
        unbind(schedule, job, worker, ANY_GROUP, FIRST_BLOCK, len(schedule.blocks), SHARED)
        write_gradients(schedule, job, worker, ANY_GROUP, d_shared, SHARED)
