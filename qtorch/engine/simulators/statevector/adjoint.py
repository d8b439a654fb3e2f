"""Autograd for the fused kernels: backward unwinds the final state instead of storing a history."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.initial import normalised
from qtorch.engine.simulators.interface import needs_gradient
from qtorch.engine.simulators.statevector import plain
from qtorch.engine.simulators.statevector.gpu import selfcheck
from qtorch.engine.simulators.statevector.vmap import fold_vmap
from qtorch.support import higher_order, memory
from qtorch.support.torch_private import under_transform, under_vmap_only

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Run(Protocol):
    """One batch on one device's kernels. `backward` may follow `forward` once."""

    def forward(self, initial: Tensor | None) -> Tensor: ...
    def backward(self, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]: ...


class Runner(Protocol):
    """What makes a `Run`."""

    normalises: bool  # whether its kernels can scale initial states to unit length

    def __call__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> Run: ...


@functools.cache
def runner_for(device: torch.device, n_wires: int = 1) -> Runner | None:
    """The fused kernels for a state of this width on a device, if there are any that work."""
    if device.type == "cpu":
        from qtorch.engine.simulators.statevector.cpu.runner import CpuRun

        return CpuRun
    if device.type == "cuda" and selfcheck.kernels_work(device, n_wires):
        from qtorch.engine.simulators.statevector.gpu.runner import GpuRun

        return GpuRun
    return None


def run(
    segment: Segment,
    per_sample: Tensor,
    shared: Tensor,
    initial: Tensor | None,
    fused: bool,
    budget: int | None,
    normalise: bool = False,
) -> Tensor:
    """Run a segment on angles (batch, p) and (s,), from `initial` (batch, 2**n) if given."""
    batch = per_sample.shape[0]
    device = shared.device
    transformed = under_transform()
    runner = runner_for(device, segment.n_wires) if fused and batch and not transformed else None
    if initial is not None and normalise and not (runner and runner.normalises):
        initial = normalised(initial)
        normalise = False
    _check_sizes(segment, per_sample, shared, initial, normalise)
    if transformed and fused and under_vmap_only():
        folded = functools.partial(run, fused=fused, budget=budget)
        return fold_vmap(folded, segment, per_sample, shared, initial)
    if runner is None:
        memory.require_states(4 * max(batch, 1), segment.n_wires, shared.dtype, device)
        return plain.run(segment, per_sample, shared, initial)
    trains = needs_gradient(per_sample, shared, initial)
    chunk = batch
    bytes_per_sample = _bytes_per_sample(segment, trains, shared.dtype)
    if budget is not None or batch * bytes_per_sample > memory.SMALL:
        outputs = _states_in_output(segment, batch)
        memory.require_states((1 + outputs) * (1 + trains), segment.n_wires, shared.dtype, device)
        chunk = memory.chunk_size(batch, bytes_per_sample, device, budget)
    return Job(runner, segment, chunk, trains, normalise).run(per_sample, shared, initial)


def repeatable_job(segment: Segment, per_sample: Tensor, shared: Tensor) -> "Job | None":
    """A reusable job for angles of these shapes, or None if they need a check of free memory."""
    runner = runner_for(shared.device, segment.n_wires)
    trains = needs_gradient(per_sample, shared, None)
    batch = per_sample.shape[0]
    if runner and 0 < batch * _bytes_per_sample(segment, trains, shared.dtype) <= memory.SMALL:
        return Job(runner, segment, batch, trains, False)
    return None


def _states_in_output(segment: Segment, batch: int) -> int:
    """The size of the whole batch's output, in states."""
    if segment.terms:
        return 0
    return batch if segment.readout == "state" else batch // 2


def _bytes_per_sample(segment: Segment, trains: bool, dtype: torch.dtype) -> int:
    tables = 32 * (len(segment.blocks) + len(segment.angles) - segment.n_shared)
    return (1 + trains) * memory.state_bytes(segment.n_wires, dtype) + tables


def _check_sizes(
    segment: Segment, per_sample: Tensor, shared: Tensor, initial: Tensor | None, may_be_real: bool
) -> None:
    """The last guard before kernels that check no bounds."""
    expected = None if segment.from_zero else (per_sample.shape[0], 1 << segment.n_wires)
    if (
        per_sample.shape[1] < segment.per_sample_width
        or shared.shape[0] < segment.shared_width
        or (per_sample.dtype, per_sample.device) != (shared.dtype, shared.device)
        or (None if initial is None else initial.shape) != expected
        or (initial is not None and initial.dtype.to_real() != shared.dtype)
        or (initial is not None and not (may_be_real or initial.is_complex()))
    ):
        raise ValueError("the angles or the initial state do not match the planned circuit")


class Job(NamedTuple):
    """A batch in chunks. Angles may have any shape, (batch, ...) and (...), and are read flat."""

    runner: Runner
    segment: Segment
    chunk: int
    trains: bool
    normalise: bool

    def run(self, per_sample: Tensor, shared: Tensor, initial: Tensor | None) -> Tensor:
        if self.trains:
            return _Adjoint.apply(self, per_sample, shared, initial)
        return self.forward(per_sample, shared, initial)[0]

    def forward(
        self, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> tuple[Tensor, list[Run]]:
        """The output, and for a single chunk the run, whose final state backward can use."""
        runner, segment, chunk, trains, normalise = self
        batch = per_sample.shape[0]
        if chunk >= batch:
            whole = runner(segment, per_sample, shared, trains, normalise)
            return whole.forward(initial), [whole]
        output = None
        for rows in self._chunks(batch):
            part = self._start(rows, per_sample, shared, initial, False)[1]
            output = part.new_empty(batch, part.shape[1]) if output is None else output
            output[rows] = part
        return output, []  # type: ignore[return-value]

    def recompute_gradients(
        self, cotangent: Tensor, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> Gradients:
        """Run each chunk forward again, and then backward."""
        d_per_sample = torch.empty_like(per_sample)
        d_shared = torch.zeros_like(shared)
        d_initial = None if initial is None else initial.new_empty(initial.shape)
        for rows in self._chunks(per_sample.shape[0]):
            started = self._start(rows, per_sample, shared, initial, True)[0]
            of_per_sample, of_shared, of_initial = started.backward(cotangent[rows])
            del started  # its states, before the next chunk's are made
            d_per_sample[rows] = of_per_sample
            d_shared += of_shared
            if d_initial is not None and of_initial is not None:
                d_initial[rows] = of_initial
        return d_per_sample, d_shared, d_initial

    def plain_forward(self, inputs: list[Any]) -> list[Tensor]:
        """The output of `forward`, in plain torch."""
        per_sample, shared, initial = inputs
        if self.normalise:
            initial = normalised(initial)
        angles = per_sample.unsqueeze(-1).flatten(1), shared.flatten()
        return [plain.run(self.segment, *angles, initial)]

    def _chunks(self, batch: int) -> Iterator[slice]:
        return (slice(start, start + self.chunk) for start in range(0, batch, self.chunk))

    def _start(
        self, rows: slice, per_sample: Tensor, shared: Tensor, initial: Tensor | None, trains: bool
    ) -> tuple[Run, Tensor]:
        started = self.runner(self.segment, per_sample[rows], shared, trains, self.normalise)
        return started, started.forward(None if initial is None else initial[rows])


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, job: Job, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(per_sample, shared, initial)
        output, ctx.kept = job.forward(per_sample, shared, initial)
        return output

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            return None, *higher_order.gradients(ctx.job.plain_forward, inputs, [cotangent])
        if ctx.kept:  # backward unwinds the final state, so it serves only once
            return None, *ctx.kept.pop().backward(cotangent)
        return None, *ctx.job.recompute_gradients(cotangent, *inputs)
