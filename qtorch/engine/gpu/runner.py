"""Size the tensors for one batch and launch the Triton kernels."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.gpu import kernels
from qtorch.engine.ordering import reordered
from qtorch.engine.plan import make_plan
from qtorch.engine.segment import Segment

TILE_BITS = 10
RUN_BITS = 3  # a tile is made of runs of 8 neighbouring amplitudes, one memory sector each
AMPLITUDES_PER_WARP = 256
SAMPLES_PER_PROGRAM = 64
MAX_FLOAT32_ADDENDS = 1 << 10


class DevicePlan:
    """A plan's tables on the device."""

    def __init__(self, segment: Segment, like: Tensor) -> None:
        ordered = reordered(segment, TILE_BITS, run_bits=RUN_BITS)
        plan = make_plan(ordered, TILE_BITS, run_bits=RUN_BITS)

        def upload(table: Any) -> Tensor:
            return torch.from_numpy(table).to(like.device)

        self.passes, self.offsets, self.bases, self.blocks, self.controls, rotations, self.terms = (
            map(upload, plan.tables)
        )
        columns = upload(plan.columns)
        self.binding = columns, upload(plan.affine).to(like.dtype), self.blocks, rotations
        self.rotation_columns = columns[rotations[:, 1]]
        self.first_addresses = upload(plan.first_addresses)
        self.last_addresses = upload(plan.last_addresses)
        self.tiles_per_pass = [1 << int(bits) for bits in plan.tables.passes[:, 2]]
        self.tile = self.offsets.shape[1]
        self.tiles = (1 << segment.n_wires) // self.tile
        self.options = {"TILE": self.tile, "num_warps": max(1, self.tile // AMPLITUDES_PER_WARP)}


class GpuRun:
    """One forward run, and the final state that one backward run may then unwind.

    Tiles add their sums atomically. In deterministic mode each gets a slot of its own instead.
    """

    normalises = False

    def __init__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> None:
        key = "gpu", shared.device, shared.dtype
        if key not in segment.plans:
            segment.plans[key] = DevicePlan(segment, shared)
        self.segment, self.plan = segment, segment.plans[key]
        self.inputs = [t.detach().resolve_neg().contiguous() for t in (per_sample, shared)]
        self.batch, self.n_blocks = per_sample.shape[0], len(segment.blocks)
        self.binding_sizes = self.batch, per_sample.numel() // self.batch, self.n_blocks
        self.binding_grid = (-(-self.batch // SAMPLES_PER_PROGRAM) * self.n_blocks,)
        self.deterministic = torch.are_deterministic_algorithms_enabled()
        self.n_slots = self.plan.tiles if self.deterministic else 1
        skips_tiles = segment.from_zero and self.plan.tiles > 1
        allocate = shared.new_zeros if skips_tiles else shared.new_empty
        self.psi = allocate(self.batch, 2, 1 << segment.n_wires)
        self.quaternions = shared.new_empty(self.batch, self.n_blocks, 4)

    def forward(self, initial: Tensor | None) -> Tensor:
        plan, readout = self.plan, self.segment.readout
        with self._on_device():
            if self.n_blocks:
                kernels.bind[self.binding_grid](
                    *self.inputs, *plan.binding, self.quaternions, *self.binding_sizes,
                    SAMPLES_PER_PROGRAM, num_warps=2,
                )  # fmt: skip
            if initial is not None:
                self._write(self.psi, initial, plan.first_addresses)
            for step in range(len(plan.tiles_per_pass)):
                self._run_pass(step, self.psi, self.quaternions, backward=False)
            if isinstance(readout, str):
                return self._read(self.psi, plan.last_addresses, as_state=readout == "state")
            readings = self._accumulators(len(readout))
            self._read_terms(self.psi, readings, self.n_slots, backward=False)
            return self._total(readings).to(self.psi.dtype)

    def backward(self, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        plan, adjoint = self.plan, torch.empty_like(self.psi)
        with self._on_device():
            if self.segment.terms:
                self._read_terms(adjoint, cotangent.resolve_neg().contiguous(), 1, backward=True)
            else:
                self._write(adjoint, cotangent, plan.last_addresses)
            torques = self._accumulators(3 * self.n_blocks)
            for step in reversed(range(len(plan.tiles_per_pass))):
                self._run_pass(step, adjoint, torques, backward=True)
            per_sample, shared = self._unbind(self._total(torques))
            if self.segment.from_zero:
                return per_sample, shared, None
            return per_sample, shared, self._read(adjoint, plan.first_addresses, as_state=True)

    def _on_device(self) -> AbstractContextManager[Any]:
        """Triton launches on the current device, which need not be the tensors'."""
        return torch.cuda.device(self.psi.get_device())

    def _accumulators(self, width: int) -> Tensor:
        dtype = torch.float64 if self.plan.tiles > MAX_FLOAT32_ADDENDS else self.psi.dtype
        return self.psi.new_zeros(self.batch * self.n_slots, width, dtype=dtype)

    def _total(self, sums: Tensor) -> Tensor:
        return sums if self.n_slots == 1 else sums.unflatten(0, (self.batch, -1)).sum(1)

    def _run_pass(self, step: int, adjoint: Tensor, torques: Tensor, backward: bool) -> None:
        plan = self.plan
        kernels.run_pass[self.batch * plan.tiles_per_pass[step],](
            self.psi, adjoint, self.quaternions, torques,
            plan.passes, plan.offsets, plan.bases, plan.blocks, plan.controls,
            step, self.n_blocks, self.segment.n_wires, self.n_slots,
            FROM_ZERO=self.segment.from_zero and step == 0,
            CONTROLLED=plan.controls.numel() > 0, BACKWARD=backward, **plan.options,
        )  # fmt: skip

    def _read_terms(self, adjoint: Tensor, readings: Tensor, n_slots: int, backward: bool) -> None:
        kernels.read_terms[self.batch * self.plan.tiles,](
            self.psi, adjoint, self.plan.terms, readings, len(self.segment.terms),
            self.segment.n_wires, n_slots, BACKWARD=backward, **self.plan.options,
        )  # fmt: skip

    def _unbind(self, torques: Tensor) -> tuple[Tensor, Tensor]:
        per_sample, shared = map(torch.zeros_like, self.inputs)
        if not self.n_blocks:
            return per_sample, shared
        columns = self.plan.rotation_columns
        n_rotations = columns.shape[0]
        own = shared.new_empty(self.batch, n_rotations) if self.deterministic else per_sample
        kernels.unbind[self.binding_grid](
            *self.inputs, *self.plan.binding, torques, own, shared, *self.binding_sizes,
            n_rotations, SAMPLES_PER_PROGRAM, self.deterministic, num_warps=2,
        )  # fmt: skip
        if self.deterministic and per_sample.numel():
            per_sample.view(self.batch, -1).index_add_(
                1, columns.clamp(min=0), own * (columns >= 0)
            )
        if self.deterministic and shared.numel():
            shared.view(-1).index_add_(0, (~columns).clamp(min=0), own.sum(0) * (columns < 0))
        return per_sample, shared

    def _move(
        self, source: Tensor, target: Tensor, samples: Tensor, table: Tensor, mode: Any
    ) -> None:
        kernels.move_amplitudes[self.batch * self.plan.tiles,](
            source, target, torch.view_as_real(samples) if samples.is_complex() else samples,
            table, table.shape[1], self.segment.n_wires, MODE=mode.value, **self.plan.options,
        )  # fmt: skip

    def _read(self, state: Tensor, addresses: Tensor, as_state: bool) -> Tensor:
        dtype = state.dtype.to_complex() if as_state else state.dtype
        samples = state.new_empty(self.batch, state.shape[-1], dtype=dtype)
        mode = kernels.READ_STATE if as_state else kernels.READ_PROBS
        self._move(state, state, samples, addresses, mode)
        return samples

    def _write(self, target: Tensor, values: Tensor, addresses: Tensor) -> None:
        """Write a state, or the adjoint that belongs to a cotangent of the probabilities."""
        mode = kernels.WRITE_STATE if values.is_complex() else kernels.SEED_PROBS
        samples = values.detach().resolve_conj().resolve_neg().contiguous()
        self._move(self.psi, target, samples, addresses, mode)
