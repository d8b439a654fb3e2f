"""Autograd for the fused kernels: backward unwinds the final state instead of storing a history."""

import functools
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, Protocol

import torch
from torch import Tensor

from qtorch.engine import memory, plain
from qtorch.engine.initial import normalised
from qtorch.engine.segment import Segment
from qtorch.engine.transforms import fold_vmap, under_transform, under_vmap_only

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
def runner_for(device_type: str) -> Runner | None:
    """The fused kernels for a kind of device, if there are any."""
    if device_type == "cpu":
        from qtorch.engine.cpu.runner import CpuRun

        return CpuRun
    if device_type == "cuda" and torch.version.hip is None and find_spec("triton"):
        from qtorch.engine.gpu.runner import GpuRun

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
    runner = runner_for(device.type) if fused and batch and not transformed else None
    if initial is not None and normalise and not (runner and runner.normalises):
        initial, normalise = normalised(initial), False
    _check_sizes(segment, per_sample, shared, initial, normalise)
    if transformed and fused and under_vmap_only():
        folded = functools.partial(run, fused=fused, budget=budget)
        return fold_vmap(folded, segment, per_sample, shared, initial)
    if runner is None:
        memory.require_states(4 * max(batch, 1), segment.n_wires, shared.dtype, device)
        return plain.run(segment, per_sample, shared, initial)
    trains = torch.is_grad_enabled() and (
        shared.requires_grad
        or per_sample.requires_grad
        or (initial is not None and initial.requires_grad)
    )
    chunk = _chunk_size(segment, batch, trains, shared, budget)
    job = _Job(runner, segment, chunk, trains, normalise)
    if trains:
        return _Adjoint.apply(job, per_sample, shared, initial)
    return job.forward(per_sample, shared, initial)


def _chunk_size(
    segment: Segment, batch: int, trains: bool, like: Tensor, budget: int | None
) -> int:
    """How many samples to run at once. Raises if not even one fits beside the outputs."""
    bytes_per_sample = (1 + trains) * memory.state_bytes(segment.n_wires, like.dtype)
    bytes_per_sample += 32 * (len(segment.blocks) + len(segment.angles) - segment.n_shared)
    if budget is None and batch * bytes_per_sample <= memory.SMALL:
        return batch
    outputs = 0 if segment.terms else batch if segment.readout == "state" else batch // 2
    memory.require_states((1 + outputs) * (1 + trains), segment.n_wires, like.dtype, like.device)
    return memory.chunk_size(batch, bytes_per_sample, like.device, budget)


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


class _Job:
    """A batch in chunks. A single chunk keeps its final state for the first backward."""

    def __init__(
        self, runner: Runner, segment: Segment, chunk: int, trains: bool, normalise: bool
    ) -> None:
        self.runner, self.segment, self.chunk = runner, segment, chunk
        self.trains, self.normalise = trains, normalise
        self.kept: list[Run] = []

    def _chunks(self, batch: int) -> Iterator[slice]:
        return (slice(start, start + self.chunk) for start in range(0, batch, self.chunk))

    def _start(
        self, rows: slice, per_sample: Tensor, shared: Tensor, initial: Tensor | None, trains: bool
    ) -> tuple[Run, Tensor]:
        started = self.runner(self.segment, per_sample[rows], shared, trains, self.normalise)
        return started, started.forward(None if initial is None else initial[rows])

    def forward(self, per_sample: Tensor, shared: Tensor, initial: Tensor | None) -> Tensor:
        batch = per_sample.shape[0]
        if self.chunk >= batch:
            whole = self.runner(self.segment, per_sample, shared, self.trains, self.normalise)
            self.kept.append(whole)
            return whole.forward(initial)
        output = None
        for rows in self._chunks(batch):
            part = self._start(rows, per_sample, shared, initial, False)[1]
            output = part.new_empty(batch, part.shape[1]) if output is None else output
            output[rows] = part
        return output  # type: ignore[return-value]

    def backward(
        self, cotangent: Tensor, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> Gradients:
        if self.kept:
            return self.kept.pop().backward(cotangent)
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


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, job: _Job, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(per_sample, shared, initial)
        return job.forward(per_sample, shared, initial)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        inputs, higher_order = ctx.saved_tensors, torch.is_grad_enabled()
        batched = under_transform() or torch._C._functorch.is_legacy_batchedtensor(cotangent)
        if not (higher_order or batched):
            return None, *ctx.job.backward(cotangent, *inputs)
        with torch.enable_grad():
            # Views keep the inputs apart even if one was computed from another.
            inputs = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
            start = normalised(inputs[2]) if ctx.job.normalise else inputs[2]
            output = plain.run(ctx.job.segment, inputs[0], inputs[1], start)
        wanted = [t for t, needed in zip(inputs, ctx.needs_input_grad[1:], strict=True) if needed]
        if not output.requires_grad:
            return None, None, None, None
        found = iter(
            torch.autograd.grad(
                output, wanted, cotangent, create_graph=higher_order, materialize_grads=True
            )
        )
        return tuple(next(found) if needed else None for needed in ctx.needs_input_grad)
