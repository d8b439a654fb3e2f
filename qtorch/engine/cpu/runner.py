"""Size the arrays for one batch and drive the CPU kernels."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.cpu import kernels, threads, transfer
from qtorch.engine.cpu.buffers import Buffers
from qtorch.engine.cpu.compiling import Array
from qtorch.engine.cpu.lanes import LANE_BITS, LANES
from qtorch.engine.cpu.rows import Job
from qtorch.engine.plan import Plan, Tables, make_plan
from qtorch.engine.segment import Segment

TILE_BITS = 12  # float32 tiles of the state and its adjoint fill a 512 KiB second-level cache
MIN_TILE_BITS = 7
MIN_WIRES_IN_LANES = 9  # below this, lanes hold only samples, even if some stay empty
MIN_ROWS_FOR_THREADS = 1 << 15  # rows times blocks; less is over before a thread wakes


class CpuRun:
    """One forward run, and the final state that one backward run may then unwind."""

    def __init__(self, segment: Segment, per_sample: Tensor, shared: Tensor) -> None:
        self.segment, self.batch = segment, per_sample.shape[0]
        self.input_shapes = per_sample.shape, shared.shape
        self.plan = plan = _plan_for(segment, self.batch)
        self.sample_bits = LANE_BITS - plan.lane_bits
        groups = -(-self.batch >> self.sample_bits)
        rows = 1 << segment.n_wires - plan.lane_bits
        shared_values = _array(shared)
        self.dtype = dtype = shared_values.dtype

        n_shared, n_own = segment.n_shared, len(segment.angles) - segment.n_shared
        self.buffers = Buffers()
        half, cos = self.buffers.take((2, n_shared + groups * n_own, LANES), dtype, zero=False)
        transfer.spread_angles(
            _array(per_sample), shared_values, plan.columns, plan.affine, n_shared,
            self.sample_bits, half,
        )  # fmt: skip
        n_blocks, tile_rows = len(segment.blocks), plan.tables.offsets.shape[1]
        workers, parts = _divide(groups, rows, n_blocks + len(segment.terms))
        psi = self.buffers.take((groups, rows, 2, LANES), dtype, zero=True)
        self.job = Job(
            psi=psi,
            adjoint=psi,  # psi stands in for what only the backward pass needs
            cos=np.cos(half, out=cos),
            sin=np.sin(half, out=half),
            readings=np.zeros((parts, groups, len(segment.terms), LANES)),
            shared_gradients=np.zeros((workers, n_shared, LANES)),
            own_gradients=psi,
            tiles=self.buffers.take((workers, 3 * tile_rows, 2, LANES), dtype, zero=False),
            quaternions=np.empty((workers, n_blocks, 4, LANES), dtype),
            torques=np.zeros((workers, n_blocks, 3, LANES)),
            integers=np.empty((workers, max(128, tile_rows)), np.int64),
            n_shared=n_shared,
            n_own=n_own,
            sample_bits=self.sample_bits,
            workers=workers,
            parts=parts,
        )

    def forward(self, initial: Tensor | None) -> Tensor:
        job, plan, readout = self.job, self.plan, self.segment.readout
        if initial is None:
            job.psi[:, 0, 0, : 1 << self.sample_bits] = 1
        else:
            self._write(job.psi, initial, plan.first_addresses)
        for stages in self._launches():
            _launch(kernels.forward, kernels.forward_on_threads, plan.tables, job, *stages)
        if isinstance(readout, str):
            return self._read(job.psi, plan.last_addresses, as_state=readout == "state")
        expectations = np.empty((self.batch, len(readout)), self.dtype)
        transfer.move_readings(job.readings, expectations, self.sample_bits, False)
        return torch.from_numpy(expectations)

    def backward(self, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        job, plan, segment = self.job, self.plan, self.segment
        # An adjoint that is made and used up within one launch needs no room for other groups.
        transient = segment.from_zero and segment.terms and job.parts == 1
        n_adjoints = job.workers if transient else len(job.psi)
        unwritten_lanes = not segment.terms and self.batch % (1 << self.sample_bits) > 0
        take, own_shape = self.buffers.take, (job.parts, len(job.psi), job.n_own, LANES)
        job = job._replace(
            adjoint=take((n_adjoints, *job.psi.shape[1:]), self.dtype, zero=unwritten_lanes),
            own_gradients=take(own_shape, self.dtype, zero=True),
        )
        if segment.terms:
            transfer.move_readings(job.readings, _array(cotangent), self.sample_bits, True)
        else:
            self._write(job.adjoint, cotangent, plan.last_addresses)
        for stages in reversed(self._launches()):
            _launch(kernels.backward, kernels.backward_on_threads, plan.tables, job, *stages)
        per_sample, shared = (np.zeros(shape, self.dtype) for shape in self.input_shapes)
        transfer.collect_gradients(
            job.own_gradients, job.shared_gradients, plan.columns, plan.affine,
            self.sample_bits, per_sample, shared,
        )  # fmt: skip
        initial = None if segment.from_zero else self._read(job.adjoint, plan.first_addresses, True)
        return torch.from_numpy(per_sample), torch.from_numpy(shared), initial

    def _launches(self) -> list[tuple[int, int]]:
        """Workers that share a state must meet after every stage."""
        n_stages = len(self.plan.tables.passes) + 1
        if self.job.parts == 1:
            return [(0, n_stages)]
        return [(stage, stage + 1) for stage in range(n_stages)]

    def _read(self, state: Array, addresses: Array, as_state: bool) -> Tensor:
        samples = np.empty((self.batch, 1 << self.segment.n_wires, 1 + as_state), self.dtype)
        mode = transfer.READ_STATE if as_state else transfer.READ_PROBS
        transfer.move_amplitudes(state, state, samples, addresses, self.sample_bits, mode)
        if as_state:
            samples = samples.view(np.result_type(self.dtype, np.complex64))
        return torch.from_numpy(samples.reshape(self.batch, -1))

    def _write(self, target: Array, values: Tensor, addresses: Array) -> None:
        """Write a state, or the adjoint that belongs to a cotangent of the probabilities."""
        mode = transfer.WRITE_STATE if values.is_complex() else transfer.SEED_PROBS
        samples = _array(values).view(self.dtype).reshape(*values.shape, -1)
        transfer.move_amplitudes(self.job.psi, target, samples, addresses, self.sample_bits, mode)


def _launch(serial: Any, threaded: Any, tables: Tables, job: Job, *stages: int) -> None:
    threads.share(
        job.workers,
        lambda worker: serial(tables, job, worker, *stages),
        lambda: threaded(tables, job, *stages),
    )


def _plan_for(segment: Segment, batch: int) -> Plan:
    """Lanes that a small batch would leave empty hold amplitudes instead."""
    lane_bits = 0
    if segment.n_wires >= MIN_WIRES_IN_LANES and batch < 8 * LANES:
        lane_bits = max(0, LANE_BITS + 1 - (batch & -batch).bit_length())
    tile_bits = TILE_BITS
    if segment.n_wires - lane_bits > TILE_BITS:
        # Several tiles for each thread share the work out, and keep its scratch space small.
        tiles = 4 if segment.terms else 8  # a dense output leaves less room
        share = (batch << segment.n_wires) // (tiles * LANES * threads.available())
        tile_bits = min(TILE_BITS, max(MIN_TILE_BITS, share.bit_length() - 1))
    key = "cpu", lane_bits, tile_bits
    if key not in segment.plans:
        segment.plans[key] = make_plan(segment, tile_bits, lane_bits=lane_bits)
    return segment.plans[key]


def _divide(groups: int, rows: int, n_steps: int) -> tuple[int, int]:
    """The number of workers, and of parts into which they cut each state."""
    workers = threads.available() if groups * rows * n_steps >= MIN_ROWS_FOR_THREADS else 1
    if rows > 1 << TILE_BITS and groups % workers and groups < 4 * workers:
        return workers, workers
    return min(workers, groups), 1


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))
