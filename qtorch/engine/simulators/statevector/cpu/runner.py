"""Size the arrays for one batch and drive the CPU kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators import initial as initial_states
from qtorch.engine.simulators.statevector.cpu import kernels
from qtorch.engine.simulators.statevector.cpu.diagonals import ENTRIES
from qtorch.engine.simulators.statevector.cpu.launching import launch
from qtorch.engine.simulators.statevector.cpu.rows import Job
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule, make_schedule
from qtorch.engine.simulators.statevector.cpu.workspaces import Workspace, shelf
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANE_BITS, LANES

TILE_BITS = 12  # float32 tiles of the state and its adjoint fill a 512 KiB second-level cache
MIN_TILE_BITS = 7
SPARE_ROWS = 9  # after each tile; they keep the state and its adjoint in different cache sets
MIN_WIRES_IN_LANES = 9  # below this, lanes hold only samples, even if some stay empty
SHARING_COST = 1.25  # of workers that share each state, against those that have their own
MIN_ROWS_FOR_THREADS = 1 << 15  # rows times blocks; less is over before a thread wakes


class CpuRun:
    """One forward run, and if it `trains`, the final state that one backward run then unwinds."""

    normalises = True

    def __init__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> None:
        self.segment, self.trains, self.normalise = segment, trains, normalise
        self.angles = per_sample.numpy(force=True), shared.numpy(force=True)

    def forward(self, initial: Tensor | None) -> Tensor:
        own, common = self.angles
        dtype, real_start = common.dtype, initial is not None and not initial.is_complex()
        self.key = key = (
            self.segment, dtype, real_start, threads.available(), len(own), own.size // len(own),
            common.size, self.trains, self.normalise,
        )  # fmt: skip
        self.workspace = workspace = shelf.take(key) or _make_workspace(*key)
        schedule, job, _ = workspace
        self.initial = common.ravel() if initial is None else _flat(initial)
        if n_terms := len(schedule.terms):
            output = np.zeros(job.parts * job.batch * n_terms, dtype)
        else:
            output = np.empty(job.batch << self.segment.n_wires + job.reads_state, dtype)
        arrays = own.ravel(), common.ravel(), self.initial, output, output
        launch(kernels.forward, schedule, job, arrays, 1)
        if job.normalises and np.isnan(job.scales).any():
            initial_states.refuse()
        if not self.trains:
            shelf.put(key, workspace)
        return _tensor(output, job.parts if n_terms else 1, (job.batch, -1), job.reads_state)

    def backward(self, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (schedule, job, _), (own, common) = self.workspace, self.angles
        per_sample = np.zeros(job.parts * own.size, own.dtype)
        shared = np.zeros(job.workers * common.size, own.dtype)
        start = shared if job.from_zero else np.empty_like(self.initial)
        arrays = per_sample, shared, self.initial, _flat(cotangent), start
        launch(kernels.backward, schedule, job, arrays, -1)
        shelf.put(self.key, self.workspace)
        return (
            _tensor(per_sample, job.parts, own.shape, False),
            _tensor(shared, job.workers, common.shape, False),
            None if job.from_zero else _tensor(start, 1, (job.batch, -1), not job.real_start),
        )


def _make_workspace(
    segment: Segment,
    dtype: np.dtype[Any],
    real_start: bool,
    n_threads: int,
    batch: int,
    width: int,
    shared_width: int,
    trains: bool,
    normalise: bool,
) -> Workspace:
    schedule = _schedule_for(segment, batch, dtype, n_threads)
    sample_bits = LANE_BITS - schedule.lane_bits
    groups, rows = -(-batch >> sample_bits), 1 << segment.n_wires - schedule.lane_bits
    n_blocks, n_angles, n_terms = len(schedule.blocks), len(schedule.columns), len(schedule.terms)
    n_own, tile_rows = n_angles - schedule.n_shared, schedule.offsets.shape[1]
    workers, parts = _divide(groups, rows, tile_rows, n_blocks + n_terms, n_threads)
    # A state that is made and used up within one launch needs no room for other groups.
    in_flight = workers if parts == 1 else groups
    states = groups if trains else in_flight
    tables = int(np.diff(schedule.sweeps[:, 3:]).max(initial=0))
    arrays, n_bytes = allocate(
        {
            "psi": ((states, rows, 2, LANES), dtype),
            "adjoint": ((in_flight * trains, rows, 2, LANES), dtype),
            "turns": ((workers * schedule.n_shared + states * parts * n_own, 2, LANES), dtype),
            "scales": ((batch * normalise,), float),
            "tiles": ((workers, 2 * (tile_rows + SPARE_ROWS), 2, LANES), dtype),
            "quaternions": ((workers, n_blocks, 4, LANES), dtype),
            "torques": ((workers, n_blocks * trains, 3, LANES), float),
            "gradients": ((workers, n_angles * trains, LANES), float),
            "readings": ((workers, n_terms, LANES), float),
            "phases": ((workers, tables, ENTRIES, 2, LANES), dtype),
            "phase_sums": ((workers, tables, ENTRIES, LANES), dtype),
            "integers": ((workers, 128), np.int64),
        }
    )
    job = Job(
        **arrays,
        batch=batch,
        width=width,
        shared_width=shared_width,
        n_shared=schedule.n_shared,
        n_own=n_own,
        sample_bits=sample_bits,
        groups=groups,
        workers=workers,
        parts=parts,
        from_zero=segment.from_zero,
        real_start=real_start,
        normalises=normalise,
        reads_state=segment.readout == "state",
    )
    return Workspace(schedule, job, n_bytes)


def _schedule_for(segment: Segment, batch: int, dtype: np.dtype[Any], n_threads: int) -> Schedule:
    """If a small batch would leave over a fifth of the lanes empty, they hold amplitudes too."""
    lane_bits = 0
    while segment.n_wires >= MIN_WIRES_IN_LANES and -batch % (LANES >> lane_bits) > batch / 4:
        lane_bits += 1
    tile_bits = TILE_BITS - (dtype.itemsize == 8 and TILE_BITS > MIN_TILE_BITS)
    if segment.n_wires - lane_bits > tile_bits:
        # Several tiles for each thread share the work out, and keep its scratch space small.
        tiles = 4 if segment.terms else 8  # a dense output leaves less room
        share = (batch << segment.n_wires) // (tiles * LANES * n_threads)
        tile_bits = min(tile_bits, max(MIN_TILE_BITS, share.bit_length() - 1))
    key = "cpu", lane_bits, tile_bits
    if key not in segment.plans:
        segment.plans[key] = make_schedule(segment, tile_bits, lane_bits)
    return segment.plans[key]


def _divide(
    groups: int, rows: int, tile_rows: int, n_steps: int, n_threads: int
) -> tuple[int, int]:
    """The number of workers, and of parts into which they cut each state."""
    workers = n_threads if groups * rows * n_steps >= MIN_ROWS_FOR_THREADS else 1

    def busy(pieces: int) -> float:
        return pieces / (pieces + -pieces % workers)

    if busy(rows // tile_rows) > SHARING_COST * busy(groups):
        return workers, workers
    return min(workers, groups), 1


def _flat(tensor: Tensor) -> Array:
    flat = tensor.numpy(force=True).ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _tensor(flat: Array, n_addends: int, shape: tuple[int, ...], is_complex: bool) -> Tensor:
    """The sum of an array's equal stretches."""
    if n_addends > 1:
        flat = flat.reshape(n_addends, len(flat) // n_addends).sum(0)
    if is_complex:
        flat = flat.view(np.result_type(flat, 1j))
    return torch.from_numpy(flat.reshape(shape))
