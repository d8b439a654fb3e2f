"""The entry points that run a schedule. No kernel checks bounds: runner.py sizes every array.

A group of samples goes through stages: prepare, load, scale, the passes, and read. A worker that
has whole groups takes each through all stages, in one round. Workers that share a state must wait
for each other, so for them each stage is a round.
"""

from functools import partial

from qtorch.engine.compile.plan import PASS_BASE_BITS, PASS_END_BLOCK, PASS_FIRST_BLOCK, PASS_ROWS
from qtorch.engine.simulators.statevector.cpu.amplitudes import (
    READ_PROBS,
    READ_REAL,
    READ_STATE,
    WRITE_REAL,
    WRITE_SCALED_PSI,
    WRITE_STATE,
    move_amplitudes,
)
from qtorch.engine.simulators.statevector.cpu.binding import (
    bind,
    read_angles,
    unbind,
    write_gradients,
)
from qtorch.engine.simulators.statevector.cpu.blocks import run_block
from qtorch.engine.simulators.statevector.cpu.diagonals import run_diagonals
from qtorch.engine.simulators.statevector.cpu.fused import apply_matrix, start_matrix
from qtorch.engine.simulators.statevector.cpu.norms import (
    find_scales,
    project_gradient,
    scale_state,
)
from qtorch.engine.simulators.statevector.cpu.readout import measure, start_adjoint
from qtorch.engine.simulators.statevector.cpu.rows import (
    Job,
    state_index,
    stretch,
)
from qtorch.engine.simulators.statevector.cpu.schedule import (
    PASS_END_SWEEP,
    PASS_FIRST_SWEEP,
    Schedule,
)
from qtorch.engine.simulators.statevector.cpu.sweeps import (
    DIAGONALS,
    IDENTITY,
    MATRIX,
    SWEEP_KIND,
    SWEEP_PAIR_A,
    SWEEP_PAIR_B,
    SWEEP_TURNS,
    TWO_ABOUT_Y,
)
from qtorch.engine.simulators.statevector.cpu.tiles import (
    MAX_CACHED_ROWS,
    NextTile,
    clear_rows,
    move_tile,
    without_first,
)
from qtorch.engine.simulators.statevector.cpu.y_rotations import run_y_rotations
from qtorch.support.numba.compiling import Array, inline, non_literal
from qtorch.support.numba.lanes import LANE_BITS, LANES, poke, store
from qtorch.support.numba.launching import WorkerKernel

# The stages. After the passes comes one more, which reads the output.
PREPARE = 0
LOAD = 1
SCALE = 2
FIRST_PASS = 3

PAGE_FLOATS = 1 << 10
MIN_FLOATS_TO_TOUCH = 1 << 23  # smaller arrays are mostly reused

INTO_TILE = non_literal(True)
OUT_OF_TILE = non_literal(False)
BACKWARD = non_literal(True)
FORWARD = non_literal(False)
PER_SAMPLE = non_literal(True)
SHARED = non_literal(False)
ANY_GROUP = non_literal(0)  # shared angles belong to none
FIRST_ROW = non_literal(0)
FIRST_BLOCK = non_literal(0)


def n_rounds(schedule: Schedule, job: Job) -> int:
    return 1 if job.parts == 1 else FIRST_PASS + len(schedule.passes) + 1


@inline()
def _base_of(schedule: Schedule, step: int, tile_number: int) -> int:
    base = 0
    for bit in range(schedule.passes[step, PASS_BASE_BITS]):
        base ^= schedule.bases[step, bit] & -(tile_number >> bit & 1)
    return base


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
    n_loaded = len(offsets) if backward else schedule.passes[step, PASS_ROWS]
    numbers = stretch(1 << base_bits, worker % job.parts, job.parts)
    for tile_number in numbers:
        base = _base_of(schedule, step, tile_number)
        move_tile(psi, tile, offsets[:n_loaded], base, job.sample_bits, INTO_TILE)
        clear_rows(tile, range(n_loaded, len(offsets)))
        if backward:
            move_tile(adjoint, adjoint_tile, offsets, base, job.sample_bits, INTO_TILE)
        looks_ahead = not backward and len(psi) > MAX_CACHED_ROWS and tile_number + 1 < numbers.stop
        next_base = _base_of(schedule, step, tile_number + 1)
        next_offsets = offsets[: len(offsets) * looks_ahead]
        next_tile = NextTile(psi, next_offsets, next_base, LANE_BITS - job.sample_bits)
        target = tile  # of single blocks: a matrix takes the adjoint's place while it is built
        for count in range(end_sweep - first_sweep):
            sweep = end_sweep - 1 - count if backward else first_sweep + count
            kind = schedule.sweeps[sweep, SWEEP_KIND]
            if kind == TWO_ABOUT_Y:
                run_y_rotations(schedule, job, worker, sweep, base, next_tile, backward)
            elif kind == DIAGONALS:
                run_diagonals(schedule, job, worker, sweep, base, next_tile, backward)
            elif kind == IDENTITY and not backward:
                target = adjoint_tile
                start_matrix(target)
            elif kind == MATRIX and not backward:
                row = schedule.sweeps[sweep]
                walk = FIRST_ROW, schedule.steps[sweep], row[SWEEP_TURNS]
                apply_matrix(tile, target, walk, row[SWEEP_PAIR_A], row[SWEEP_PAIR_B], next_tile)
                target = tile
            else:
                run_block(schedule, job, worker, target, sweep, base, next_tile, backward)
            if looks_ahead:
                next_tile = without_first(next_tile, schedule.sweeps[sweep, SWEEP_TURNS])
        # Backward ends with pass 0. After it only the gradient of given initial states is needed.
        if not backward or step > 0:
            move_tile(psi, tile, offsets, base, job.sample_bits, OUT_OF_TILE)
        if backward and (step > 0 or not job.from_zero):
            move_tile(adjoint, adjoint_tile, offsets, base, job.sample_bits, OUT_OF_TILE)


@inline()
def _groups_of(job: Job, worker: int) -> range:
    return stretch(job.groups, worker // job.parts, job.workers // job.parts)


@inline()
def _clear(array: Array) -> None:
    for i in range(array.size // LANES):
        store(array, i, 0.0)


@inline()
def _touch_pages(array: Array, job: Job, worker: int) -> None:
    """Write to the worker's share of a new, large array, which has yet to be filled.

    Later all workers meet each page at once, and the system would clear a copy for each of them.
    """
    if job.parts > 1 and array.size >= MIN_FLOATS_TO_TOUCH:
        for page in stretch(array.size // PAGE_FLOATS, worker, job.parts):
            poke(array, page * PAGE_FLOATS, 0)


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
        _touch_pages(job.psi, job, worker)
        _touch_pages(output, job, worker)
        read_angles(schedule, job, worker, ANY_GROUP, shared, SHARED)
        bind(schedule, job, worker, ANY_GROUP, FIRST_BLOCK, len(schedule.blocks), SHARED)
    for group in _groups_of(job, worker):
        psi = job.psi[state_index(job.psi, job, worker, group)]
        for stage in range(first_stage, last_stage + 1):
            if stage == PREPARE:
                read_angles(schedule, job, worker, group, per_sample, PER_SAMPLE)
                if job.from_zero:  # a pass reads only what an earlier one wrote, or the first row
                    last_rows = schedule.offsets.shape[1] << passes[-1, PASS_BASE_BITS]
                    n_rows = 1 if last_rows == len(psi) else len(psi)
                    clear_rows(psi, stretch(n_rows, worker % job.parts, job.parts))
                elif job.normalises:
                    find_scales(job, worker, group, initial)
            elif stage == LOAD and job.from_zero:
                for lane in range(1 << job.sample_bits):
                    poke(psi, lane, 1)
            elif stage == LOAD:
                mode = WRITE_REAL if job.real_start else WRITE_STATE
                route = schedule.first_route
                move_amplitudes(psi, psi, initial, route, job, worker, group, mode)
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
                route = schedule.last_route
                move_amplitudes(psi, psi, output, route, job, worker, group, mode)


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
        _clear(job.torques[worker])
        _clear(job.gradients[worker])
    for group in _groups_of(job, worker):
        psi = job.psi[group]
        adjoint = job.adjoint[state_index(job.adjoint, job, worker, group)]
        for stage in range(last_stage, first_stage - 1, -1):
            if stage == read_stage and len(schedule.terms):
                start_adjoint(schedule, job, worker, group, psi, adjoint, cotangent)
            elif stage == read_stage:
                mode = WRITE_STATE if job.reads_state else WRITE_SCALED_PSI
                route = schedule.last_route
                move_amplitudes(psi, adjoint, cotangent, route, job, worker, group, mode)
            elif stage >= FIRST_PASS:
                step = stage - FIRST_PASS
                first_block = passes[step, PASS_FIRST_BLOCK]
                end_block = passes[step, PASS_END_BLOCK]
                bind(schedule, job, worker, group, first_block, end_block, PER_SAMPLE)
                _run_pass(schedule, job, worker, psi, adjoint, step, BACKWARD)
                unbind(schedule, job, worker, group, first_block, end_block, PER_SAMPLE)
            elif stage == LOAD and not job.from_zero:
                mode = READ_REAL if job.real_start else READ_STATE
                route = schedule.first_route
                move_amplitudes(adjoint, adjoint, d_initial, route, job, worker, group, mode)
            elif stage == PREPARE and job.normalises:
                project_gradient(job, worker, group, initial, d_initial)
        write_gradients(schedule, job, worker, group, d_per_sample, PER_SAMPLE)
    if first_stage == PREPARE:
        unbind(schedule, job, worker, ANY_GROUP, FIRST_BLOCK, len(schedule.blocks), SHARED)
        write_gradients(schedule, job, worker, ANY_GROUP, d_shared, SHARED)
