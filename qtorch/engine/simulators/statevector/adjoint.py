"""Autograd for the fused kernels: backward unwinds the final state instead of storing a history."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.initial import normalised
from qtorch.engine.simulators.statevector import plain
from qtorch.engine.simulators.statevector.gpu import selfcheck
from qtorch.engine.simulators.statevector.vmap import fold_vmap
from qtorch.support import memory
from qtorch.support.torch_private import is_batched_cotangent, under_transform, under_vmap_only

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


class Run(Protocol):
    def forward(self, initial: Tensor | None) -> Tensor: ...
    def backward(self, cotangent: Tensor) -> tuple[Tensor, Tensor, Tensor | None]: ...


class Runner(Protocol):
    normalises: bool  # whether it can be asked to

    def __call__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> Run: ...


@functools.cache
def runner_for(device: torch.device | str, n_wires: int = 1) -> Runner | None:
    """The fused kernels for a state of this width on a device, if there are any that work."""
    device = torch.device(device)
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
    batch, device, transformed = per_sample.shape[0], shared.device, under_transform()
    runner = runner_for(device, segment.n_wires) if fused and batch and not transformed else None
    if initial is not None and normalise and not (runner and runner.normalises):
        initial, normalise = normalised(initial), False
    _check_sizes(segment, per_sample, shared, initial, normalise)
    if transformed and fused and under_vmap_only():
        folded = functools.partial(run, fused=fused, budget=budget)
        return fold_vmap(folded, segment, per_sample, shared, initial)
    if runner is None:
        memory.require_states(4 * max(batch, 1), segment.n_wires, shared.dtype, device)
        return plain.run(segment, per_sample, shared, initial)
    trains = _trains(per_sample, shared, initial)
    chunk, bytes_per_sample = batch, _bytes_per_sample(segment, trains, shared.dtype)
    if budget is not None or batch * bytes_per_sample > memory.SMALL:
        outputs = 0 if segment.terms else batch if segment.readout == "state" else batch // 2
        memory.require_states((1 + outputs) * (1 + trains), segment.n_wires, shared.dtype, device)
        chunk = memory.chunk_size(batch, bytes_per_sample, device, budget)
    return Job(runner, segment, chunk, trains, normalise).run(per_sample, shared, initial)


def repeatable_job(segment: Segment, per_sample: Tensor, shared: Tensor) -> "Job | None":
    """What `run` does by default for all angles like these, if free memory has no say in it."""
    runner = runner_for(shared.device, segment.n_wires)
    trains = _trains(per_sample, shared, None)
    batch = per_sample.shape[0]
    if runner and 0 < batch * _bytes_per_sample(segment, trains, shared.dtype) <= memory.SMALL:
        return Job(runner, segment, batch, trains, False)
    return None


def _trains(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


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
        own, common = torch.empty_like(per_sample), torch.zeros_like(shared)
        start = None if initial is None else initial.new_empty(initial.shape)
        for rows in self._chunks(per_sample.shape[0]):
            parts = self._start(rows, per_sample, shared, initial, True)[0].backward(
                cotangent[rows]
            )
            own[rows] = parts[0]
            common += parts[1]
            if start is not None:
                start[rows] = parts[2]  # type: ignore[assignment]
        return own, common, start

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
        inputs, higher_order = ctx.saved_tensors, torch.is_grad_enabled()
        batched = under_transform() or is_batched_cotangent(cotangent)
        if not (higher_order or batched):
            if ctx.kept:
                return None, *ctx.kept.pop().backward(cotangent)
            return None, *ctx.job.recompute_gradients(cotangent, *inputs)
        with torch.enable_grad():
            # Views keep the inputs apart even if one was computed from another.
            inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
            start = normalised(inputs[2]) if ctx.job.normalise else inputs[2]
            angles = inputs[0].unsqueeze(-1).flatten(1), inputs[1].flatten()
            output = plain.run(ctx.job.segment, *angles, start)
        wanted = [t for t, needed in zip(inputs, ctx.needs_input_grad[1:], strict=True) if needed]
        if not output.requires_grad:
            return None, None, None, None
        found = iter(
            torch.autograd.grad(
                output, wanted, cotangent, create_graph=higher_order, materialize_grads=True
            )
        )
        return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)
