"""Size the arrays for one batch and drive the CPU kernels."""

from math import ceil
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators import initial as initial_states
from qtorch.engine.simulators.statevector.cpu import kernels
from qtorch.engine.simulators.statevector.cpu.diagonals import ENTRIES
from qtorch.engine.simulators.statevector.cpu.rows import Job
from qtorch.engine.simulators.statevector.cpu.schedule import Schedule, make_schedule
from qtorch.engine.simulators.statevector.cpu.sweeps import SWEEP_END_TABLE, SWEEP_FIRST_TABLE
from qtorch.engine.simulators.statevector.cpu.workspaces import Workspace, workspace_pool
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
        self.segment = segment
        self.trains = trains
        self.normalise = normalise
        self.per_sample = per_sample.numpy(force=True)
        self.shared = shared.numpy(force=True)

    def forward(self, initial: Tensor | None) -> Tensor:
        dtype = self.shared.dtype
        batch = len(self.per_sample)
        real_start = initial is not None and not initial.is_complex()
        # These are the arguments of `_make_workspace`.
        self.key = (
            self.segment,
            dtype,
            real_start,
            threads.available(),
            batch,
            self.per_sample.size // batch,
            self.shared.size,
            self.trains,
            self.normalise,
        )
        self.workspace = workspace_pool.take(self.key) or _make_workspace(*self.key)
        schedule, job, _ = self.workspace
        shared = self.shared.ravel()
        self.initial = shared[:0] if initial is None else _flat(initial)
        n_terms = len(schedule.terms)
        if n_terms:
            output = np.zeros(job.parts * batch * n_terms, dtype)
        else:
            floats_per_amplitude = 2 if job.reads_state else 1
            output = np.empty(floats_per_amplitude * (batch << self.segment.n_wires), dtype)
        arguments = schedule, job, self.per_sample.ravel(), shared, self.initial, output
        kernels.forward.launch(arguments, dtype, job.workers, kernels.n_rounds(schedule, job))
        if job.normalises and np.isnan(job.scales).any():
            initial_states.refuse()
        if not self.trains:
            workspace_pool.put(self.key, self.workspace)
        return _tensor(output, job.parts if n_terms else 1, (batch, -1), job.reads_state)

    def backward(
        self, cotangent: Tensor, keep: bool = False
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The gradients of the per-sample angles, the shared ones and the initial states.

        With `keep`, the final state stays in place for another call.
        """
        schedule, job, _ = self.workspace
        # The last pass to be undone stores nothing, so a single one leaves the state as it is.
        final = job.psi.copy() if keep and len(schedule.passes) > 1 else None
        dtype = self.shared.dtype
        d_per_sample = np.zeros(job.parts * self.per_sample.size, dtype)
        d_shared = np.zeros(job.workers * self.shared.size, dtype)
        d_initial = np.empty(0 if job.from_zero else self.initial.size, dtype)
        arguments = schedule, job, self.initial, _flat(cotangent), d_per_sample, d_shared, d_initial
        kernels.backward.launch(arguments, dtype, job.workers, kernels.n_rounds(schedule, job))
        if final is not None:
            job.psi[:] = final
        if not keep:
            workspace_pool.put(self.key, self.workspace)
        return (
            _tensor(d_per_sample, job.parts, self.per_sample.shape, False),
            _tensor(d_shared, job.workers, self.shared.shape, False),
            None if job.from_zero else _tensor(d_initial, 1, (job.batch, -1), not job.real_start),
        )


def _make_workspace(
    segment: Segment,
    dtype: np.dtype[Any],
    real_start: bool,
    n_threads: int,
    batch: int,
    per_sample_width: int,
    shared_width: int,
    trains: bool,
    normalise: bool,
) -> Workspace:
    schedule = _schedule_for(segment, batch, dtype, n_threads, trains)
    sample_bits = LANE_BITS - schedule.lane_bits
    groups = ceil(batch / (1 << sample_bits))
    rows = 1 << (segment.n_wires - schedule.lane_bits)
    tile_rows = schedule.offsets.shape[1]
    n_blocks = len(schedule.blocks)
    n_terms = len(schedule.terms)
    n_angles = len(schedule.columns)
    n_per_sample = n_angles - schedule.n_shared
    workers, parts = _divide(groups, rows, tile_rows, n_blocks + n_terms, n_threads)
    # A state that is made and used up within one launch needs no room for other groups.
    in_flight = workers if parts == 1 else groups
    states = groups if trains else in_flight
    tables_by_sweep = schedule.sweeps[:, SWEEP_END_TABLE] - schedule.sweeps[:, SWEEP_FIRST_TABLE]
    tables = int(tables_by_sweep.max(initial=0))
    n_half_angles = workers * schedule.n_shared + states * parts * n_per_sample
    arrays, n_bytes = allocate(
        {
            "psi": ((states, rows, 2, LANES), dtype),
            "adjoint": ((in_flight * trains, rows, 2, LANES), dtype),
            "half_angles": ((n_half_angles, 2, LANES), dtype),
            "scales": ((batch * normalise,), float),
            "tiles": ((workers, 2 * (tile_rows + SPARE_ROWS), 2, LANES), dtype),
            "quaternions": ((workers, n_blocks, 4, LANES), dtype),
            "torques": ((workers, n_blocks * trains, 3, LANES), float),
            "gradients": ((workers, n_angles * trains, LANES), float),
            "readings": ((workers, n_terms, LANES), float),
            "phases": ((workers, tables, ENTRIES, 2, LANES), dtype),
            "phase_sums": ((workers, tables, ENTRIES, LANES), dtype),
        }
    )
    job = Job(
        **arrays,
        batch=batch,
        per_sample_width=per_sample_width,
        shared_width=shared_width,
        n_shared=schedule.n_shared,
        n_per_sample=n_per_sample,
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


def _schedule_for(
    segment: Segment, batch: int, dtype: np.dtype[Any], n_threads: int, trains: bool
) -> Schedule:
    """If a small batch would leave over a fifth of the lanes empty, they hold amplitudes too."""
    lane_bits = 0
    while segment.n_wires >= MIN_WIRES_IN_LANES and -batch % (LANES >> lane_bits) > batch / 4:
        lane_bits += 1
    tile_bits = TILE_BITS
    if dtype == np.float64 and tile_bits > MIN_TILE_BITS:
        tile_bits -= 1
    if segment.n_wires - lane_bits > tile_bits:
        # Several tiles for each thread share the work out, and keep its scratch space small.
        tiles = 4 if segment.terms else 8  # a dense output leaves less room
        tile_rows = (batch << segment.n_wires) // (tiles * LANES * n_threads)
        tile_bits = min(tile_bits, max(MIN_TILE_BITS, tile_rows.bit_length() - 1))
    key = "cpu", lane_bits, tile_bits, trains
    if key not in segment.plans:
        segment.plans[key] = make_schedule(segment, tile_bits, lane_bits, trains)
    return segment.plans[key]


def _divide(
    groups: int, rows: int, tile_rows: int, n_steps: int, n_threads: int
) -> tuple[int, int]:
    """The number of workers, and of parts into which they cut each state."""
    workers = n_threads if groups * rows * n_steps >= MIN_ROWS_FOR_THREADS else 1

    def busy(pieces: int) -> float:
        """The share of their time that the workers spend on this many equal pieces of work."""
        return pieces / (pieces + -pieces % workers)

    if busy(rows // tile_rows) > SHARING_COST * busy(groups):
        return workers, workers
    return min(workers, groups), 1


def _flat(tensor: Tensor) -> Array:
    """As a contiguous real array, in which a complex number is two entries."""
    flat = tensor.numpy(force=True).ravel()
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def _tensor(flat: Array, n_addends: int, shape: tuple[int, ...], is_complex: bool) -> Tensor:
    """The inverse of `_flat`, after adding up the stretches that different workers filled."""
    if n_addends > 1:
        flat = flat.reshape(n_addends, len(flat) // n_addends).sum(0)
    if is_complex:
        flat = flat.view(np.result_type(flat, 1j))
    return torch.from_numpy(flat.reshape(shape))
