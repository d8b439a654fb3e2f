"""Autograd for the fused kernels: backward unwinds the final state instead of storing a history."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.initial import normalised
from qtorch.engine.simulators.interface import needs_gradient
from qtorch.engine.simulators.statevector import plain
from qtorch.engine.simulators.statevector.derivatives import rules
from qtorch.engine.simulators.statevector.derivatives.running import Circuit
from qtorch.engine.simulators.statevector.gpu import selfcheck
from qtorch.engine.simulators.statevector.runs import Run, Runner, bytes_per_sample, chunk_size
from qtorch.engine.simulators.statevector.vmap import fold_vmap
from qtorch.support import higher_order, memory
from qtorch.support.torch_private import under_transform, under_vmap_only

Gradients = tuple[Tensor | None, Tensor | None, Tensor | None]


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
    has_kernels = fused and batch and (not transformed or rules.are_usable())
    runner = runner_for(device, segment.n_wires) if has_kernels else None
    if initial is not None and normalise and (transformed or not (runner and runner.normalises)):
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
    if transformed:
        circuit = Circuit(segment, runner_for, budget, [] if trains else None, shared.requires_grad)
        return rules.output(circuit, per_sample, shared, initial)
    chunk = chunk_size(segment, batch, trains, shared, budget)
    return Job(runner, segment, chunk, trains, normalise, budget).run(per_sample, shared, initial)


def repeatable_job(segment: Segment, per_sample: Tensor, shared: Tensor) -> "Job | None":
    """A reusable job for angles of these shapes, or None if they need a check of free memory."""
    runner = runner_for(shared.device, segment.n_wires)
    trains = needs_gradient(per_sample, shared, None)
    batch = per_sample.shape[0]
    if runner and 0 < batch * bytes_per_sample(segment, 1 + trains, shared.dtype) <= memory.SMALL:
        return Job(runner, segment, batch, trains, False)
    return None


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
    budget: int | None = None

    def run(self, per_sample: Tensor, shared: Tensor, initial: Tensor | None) -> Tensor:
        if self.trains:
            return _Adjoint.apply(self, per_sample, shared, initial)
        return self.forward(per_sample, shared, initial)[0]

    def forward(
        self, per_sample: Tensor, shared: Tensor, initial: Tensor | None
    ) -> tuple[Tensor, list[Run]]:
        """The output, and for a single chunk the run, whose final state backward can use."""
        runner, segment, chunk, trains, normalise, _ = self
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

    def open_gradients(
        self, cotangent: Tensor, inputs: Sequence[Any], needed: Sequence[bool], kept: list[Run]
    ) -> list[Tensor | None]:
        """Gradients that can be differentiated in turn, and mapped over cotangents."""
        if not self.normalise and rules.are_usable():
            circuit = Circuit(self.segment, runner_for, self.budget, kept)
            return rules.gradients(circuit, inputs, needed, cotangent)

        def again(views: list[Any]) -> list[Tensor]:
            per_sample, shared, initial = views
            initial = normalised(initial) if self.normalise else initial
            angles = per_sample.unsqueeze(-1).flatten(1), shared.flatten()
            return [run(self.segment, *angles, initial, rules.are_usable(), self.budget)]

        return higher_order.gradients(again, inputs, [cotangent])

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
            needed = ctx.needs_input_grad[1:]
            return None, *ctx.job.open_gradients(cotangent, inputs, needed, ctx.kept)
        if ctx.kept:  # backward unwinds the final state, so it serves only once
            return None, *ctx.kept.pop().backward(cotangent)
        if not hasattr(ctx, "lasting") or ctx.job.chunk < len(cotangent):
            ctx.lasting = []
            return None, *ctx.job.recompute_gradients(cotangent, *inputs)
        # A third pass is seldom the last, as in a Jacobian, so from here on the state is kept.
        started = ctx.lasting.pop() if ctx.lasting else ctx.job.forward(*inputs)[1][0]
        gradients = started.backward(cotangent, keep=True)
        ctx.lasting.append(started)
        return None, *gradients
