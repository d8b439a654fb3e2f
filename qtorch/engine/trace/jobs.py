"""A replay as one node of autograd, where it would otherwise be many small ones.

A shallow circuit runs as several windows, and computed angles as several operations. On few wires,
torch's bookkeeping for each of them takes longer than the kernels do.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.program import order_of
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.statevector.adjoint import Job
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support import higher_order
from qtorch.support.constants import on_device

if TYPE_CHECKING:
    from qtorch.engine.trace.arithmetic.tables import Tables


class Windows(NamedTuple):
    """The jobs that give all outputs of a program. Often there is only one."""

    jobs: list[Job]
    order: Tensor | None = None  # as in `Parts`; None if their outputs are in order already
    inverse: Tensor | None = None
    ends: Sequence[int] = ()  # of the outputs of each job but the last

    def forward(self, per_sample: Tensor, shared: Tensor) -> tuple[Tensor, list[Any]]:
        """The output, and the runs for one `backward`."""
        if not self.ends:
            return self.jobs[0].forward(per_sample, shared, None)
        done = [job.forward(per_sample, shared, None) for job in self.jobs]
        output = torch.cat([own for own, _ in done], dim=1)
        runs = [run for _, kept in done for run in kept]
        return output if self.order is None else output.index_select(1, self.order), runs

    def backward(self, runs: list[Any], cotangent: Tensor) -> Sequence[Tensor]:
        """The gradients of the per-sample angles and of the shared ones."""
        if not self.ends:
            return runs[0].backward(cotangent)[:2]
        if self.inverse is not None:
            cotangent = cotangent.index_select(1, self.inverse)
        parts = zip(runs, cotangent.tensor_split(self.ends, dim=1), strict=True)
        found = (run.backward(part) for run, part in parts)
        d_per_sample, d_shared, _ = next(found)
        for of_per_sample, of_shared, _ in found:
            d_per_sample += of_per_sample
            d_shared += of_shared
        return d_per_sample, d_shared


def windows_for(call: Call) -> Windows | None:
    """What does all of `call.run` for any inputs like these, if the kernels alone can."""
    programs, order = call.program.windows
    found = [
        STATE_VECTOR.repeatable_job(program, call.inputs, call.settings)
        for program in programs or [call.program]
    ]
    jobs = [job for job in found if job is not None]
    if len(jobs) < len(found) or len(programs) == 1:
        return None
    ends = list(accumulate(len(program.readout) for program in programs))[:-1]
    if order == tuple(range(len(order))):
        return Windows(jobs, ends=ends)
    device = call.settings.device
    there, back = (on_device(own, torch.int64, device) for own in (order, order_of(order)))
    return Windows(jobs, there, back, ends=ends)


def job_from_amplitudes(call: Call) -> Job | None:
    """What does all of `call.run` for a circuit that starts from a row of amplitudes per sample."""
    program, inputs, settings, batch, normalise = call
    start = inputs.initial
    if start is None or not normalise or settings.choice is not None or program.has_channels:
        return None
    found = len(start), start.dtype.to_real(), start.device
    if found != (batch, settings.dtype, settings.device):
        return None
    angles = inputs._replace(per_sample=inputs.per_sample.expand(batch, -1), initial=None)
    job = STATE_VECTOR.repeatable_job(program, angles, settings)
    if job is None or not job.runner.normalises:
        return None
    return job._replace(trains=inputs.trains, normalise=True)


class Fused(NamedTuple):
    """From the tensors that `tables` takes, or without it from the two tables, to the output."""

    windows: Windows
    tables: "Tables | None"
    batch: int
    unfused: Callable[[Sequence[Tensor]], Tensor]  # the same, with derivatives of any order

    def run(self, tensors: Sequence[Tensor]) -> Tensor:
        if self.windows.jobs[0].trains:
            return _Fused.apply(self, *tensors)
        return self.windows.forward(*self.angles(tensors))[0]

    def angles(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        return tensors if self.tables is None else self.tables.fill(tensors, self.batch)


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: Fused, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        angles = fused.angles(tensors)
        output, runs = fused.windows.forward(*angles)
        ctx.fused, ctx.kept = fused, [(fused.tables and angles, runs)]
        return output

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        fused = ctx.fused
        if higher_order.is_needed(cotangent) or not ctx.kept:  # final states serve only once
            return None, *higher_order.gradients(
                lambda views: [fused.unfused(views)], ctx.saved_tensors, [cotangent]
            )
        if fused.tables is None:  # tables are copies, but these runs read the tensors themselves
            _ = ctx.saved_tensors  # raises if one has changed
        angles, runs = ctx.kept.pop()
        gradients = fused.windows.backward(runs, cotangent)
        return None, *(fused.tables.spread(angles, gradients) if fused.tables else gradients)
