"""Size the tensors for one batch and launch the Triton kernels."""

from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector.gpu.kernels import entry
from qtorch.engine.simulators.statevector.gpu.schedule import WARP, Launch, Schedule

BINDING_GRID = {"BLOCKS": 16, "SAMPLES": 8}
BACKWARD_REGISTERS = 128  # per thread, so that four programs fit on a multiprocessor
TERMS_PER_LAUNCH = 512  # their partial sums then take at most a quarter of the state's memory


class GpuRun:
    """One forward run, and the final state that one backward run may then unwind.

    Forward is always deterministic. Backward adds atomically in any order, unless torch is in
    deterministic mode: then no two warps of a launch add to the same number.
    """

    normalises = False

    def __init__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> None:
        key = "gpu", shared.device, shared.dtype
        if key not in segment.plans:
            segment.plans[key] = Schedule(segment, shared.dtype, shared.device)
        self.segment = segment
        self.schedule: Schedule = segment.plans[key]
        self.angles = _dense(per_sample), _dense(shared)
        self.batch = per_sample.shape[0]
        self.sizes = self.batch, per_sample.numel() // self.batch, self.schedule.n_blocks
        self.n_groups = -(-self.batch // self.schedule.shape.samples)
        skips_tiles = segment.from_zero and self.schedule.n_tiles > 1
        allocate = shared.new_zeros if skips_tiles else shared.new_empty
        self.state = allocate(self.batch, 1 << segment.n_wires, 2)
        self.coefficients = shared.new_empty(self.batch, self.schedule.n_blocks, 4)

    def forward(self, initial: Tensor | None) -> Tensor:
        source = self.state if initial is None else _dense(initial)
        with torch.cuda.device(self.state.get_device()):  # Triton launches on the current device
            if self.schedule.n_tiles == 1:
                return self._one_tile_forward(source)
            self._bind()
            for step in self.schedule.passes:
                self._run_pass(step, source, self.state, self.coefficients, backward=False)
                source = self.state
            return self._read_out()

    def backward(
        self, cotangent: Tensor, keep: bool = False
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        cotangent = _dense(cotangent)
        final = self.state.clone() if keep else self.state
        adjoint = torch.empty_like(self.state)
        own, shared = map(torch.zeros_like, self.angles)
        deterministic = torch.are_deterministic_algorithms_enabled()
        with torch.cuda.device(self.state.get_device()):
            if self.schedule.n_tiles == 1 and not deterministic:
                self._one_tile_backward(adjoint, cotangent, own, shared)
            else:
                self._launch_readout(adjoint, cotangent, self.schedule.tables.readout, True)
                torques = self._unwind(adjoint, deterministic)
                self._unbind(torques, own, shared, deterministic)
        self.state = final
        return own, shared, None if self.segment.from_zero else torch.view_as_complex(adjoint)

    def _one_tile_forward(self, source: Tensor) -> Tensor:
        output = self._empty_output()
        tensors = source, self.state, self.coefficients, _as_real(output)
        self._launch_one_tile(entry.one_tile_forward, tensors, backward=False)
        return output

    def _one_tile_backward(
        self, adjoint: Tensor, cotangent: Tensor, own: Tensor, shared: Tensor
    ) -> None:
        torques = self.state.new_zeros(self.batch, self.schedule.n_blocks, 3)
        tensors = self.state, adjoint, self.coefficients, cotangent, torques, own, shared
        self._launch_one_tile(entry.one_tile_backward, tensors, backward=True)

    def _launch_one_tile(self, kernel: Any, tensors: tuple[Tensor, ...], backward: bool) -> None:
        segment = self.segment
        (step,) = self.schedule.passes
        kernel[self.n_groups,](
            *self.angles, *tensors, self.schedule.tables, *self.sizes,
            segment.n_wires, len(segment.terms), step.end_round, int(segment.from_zero),
            READOUT=self.schedule.readout, **self._pass_options(step, backward),
        )  # fmt: skip

    def _pass_options(self, step: Launch, backward: bool) -> dict[str, Any]:
        shape = self.schedule.shape
        return {
            "THREADS": shape.threads,
            "SAMPLES": shape.samples,
            "BITS": shape.register_bits,
            "HAS_IRREGULAR": step.has_irregular,
            "HAS_RUNS": self.schedule.has_runs,
            "num_warps": shape.threads // WARP,
            "num_stages": 1,
            "maxnreg": BACKWARD_REGISTERS if backward else None,
        }

    def _run_pass(
        self,
        step: Launch,
        source: Tensor,
        adjoint: Tensor,
        torques: Tensor,
        backward: bool,
        most_tiles: int | None = None,
    ) -> None:
        """Launch on all tiles that are not zero, `most_tiles` of each sample at a time."""
        n_bases = step.bases.shape[0]
        at_once = min(1 << n_bases, most_tiles or 1 << n_bases)
        from_zero = self.segment.from_zero and step.first_round == 0
        for first_tile in range(0, 1 << n_bases, at_once):
            entry.run_pass[self.n_groups * at_once,](
                source, self.state, adjoint, self.coefficients, torques, self.schedule.tables,
                step.bases, n_bases, first_tile, at_once.bit_length() - 1,
                step.first_round, step.end_round, int(from_zero),
                self.batch, self.segment.n_wires, self.schedule.n_blocks, torques.shape[1],
                BACKWARD=backward, **self._pass_options(step, backward),
            )  # fmt: skip

    def _unwind(self, adjoint: Tensor, deterministic: bool) -> Tensor:
        """Run the passes backward, and return the torques (batch, blocks, 3)."""
        schedule = self.schedule
        warps_per_tile = schedule.shape.warps_per_tile
        n_warps = schedule.n_tiles * warps_per_tile
        if deterministic:  # a slot for each warp of a launch, in at most half a state's memory
            fitting = (1 << self.segment.n_wires) // (3 * schedule.n_blocks * warps_per_tile + 1)
            most_tiles = min(schedule.n_tiles, 1 << max(fitting.bit_length() - 1, 0))
            n_slots = most_tiles * warps_per_tile
        else:  # enough slots that warps seldom collide, and that no float32 sum grows long
            most_tiles = None
            n_slots = max(1, min(n_warps // 16, 32), n_warps // 256)
        torques = self.state.new_zeros(self.batch, n_slots, schedule.n_blocks, 3)
        for step in reversed(schedule.passes):
            self._run_pass(step, self.state, adjoint, torques, True, most_tiles)
        return torques.sum(1) if n_slots > 1 else torques

    def _binding_programs(self) -> tuple[int]:
        block_groups = -(-self.schedule.n_blocks // BINDING_GRID["BLOCKS"])
        return (block_groups * -(-self.batch // BINDING_GRID["SAMPLES"]),)

    def _bind(self) -> None:
        entry.bind[self._binding_programs()](
            *self.angles, self.coefficients, self.schedule.tables, *self.sizes, **BINDING_GRID
        )

    def _unbind(self, torques: Tensor, own: Tensor, shared: Tensor, deterministic: bool) -> None:
        """Add the angles' gradients to `own` and `shared`."""
        tables = self.schedule.tables
        n_rotations = tables.rotations.shape[0]
        target = own.new_empty(self.batch, n_rotations) if deterministic else own
        entry.unbind[self._binding_programs()](
            *self.angles, torques, target, shared, tables, *self.sizes, n_rotations,
            BY_ROTATION=deterministic, **BINDING_GRID,
        )  # fmt: skip
        if not deterministic:
            return
        columns = tables.rotations[:, 1].long()
        if own.numel():
            own.view(self.batch, -1).index_add_(1, columns.clamp(min=0), target * (columns >= 0))
        if shared.numel():
            shared.view(-1).index_add_(0, (~columns).clamp(min=0), target.sum(0) * (columns < 0))

    def _empty_output(self) -> Tensor:
        dtype = self.state.dtype
        return self.state.new_empty(
            self.batch,
            len(self.segment.terms) or self.state.shape[1],
            dtype=dtype.to_complex() if self.segment.readout == "state" else dtype,
        )

    def _read_out(self) -> Tensor:
        table = self.schedule.tables.readout
        if not self.segment.terms:
            output = self._empty_output()
            self._launch_readout(self.state, _as_real(output), table, False)
            return output
        outputs = []
        for terms in table.split(TERMS_PER_LAUNCH):
            by_tile = self.state.new_empty(self.batch, self.schedule.n_tiles, terms.shape[0])
            self._launch_readout(self.state, by_tile, terms, False)
            outputs.append(by_tile.sum(1))
        return torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]

    def _launch_readout(
        self, adjoint: Tensor, values: Tensor, table: Tensor, backward: bool
    ) -> None:
        schedule = self.schedule
        entry.read_out[self.n_groups * schedule.n_tiles,](
            self.state, adjoint, values, table,
            self.batch, self.segment.n_wires, schedule.n_tiles, table.shape[0],
            WIDTH=1 << schedule.shape.tile_bits, SAMPLES=schedule.shape.samples,
            READOUT=schedule.readout, BACKWARD=backward,
            num_warps=schedule.shape.threads // WARP,
        )  # fmt: skip


def _as_real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _dense(tensor: Tensor) -> Tensor:
    """The tensor as kernels read it: contiguous real numbers that need no sign changed."""
    return _as_real(tensor.detach().resolve_conj().resolve_neg().contiguous())
