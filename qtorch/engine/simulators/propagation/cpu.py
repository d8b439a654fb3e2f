"""Run a plan on the Numba kernels. Each thread takes whole groups of 8 samples."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine.simulators.propagation import plain
from qtorch.engine.simulators.propagation.kernels import sweeps
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.support import higher_order
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANES

MIN_STEPS_PER_WORKER = 20_000  # fewer take less time than waking a thread


def run(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    """(rows, columns) -> (rows, outputs). Working memory does not grow with the rows."""
    return _Sweeps.apply(plan, angles, budget)


def bytes_per_worker(plan: Plan, dtype: torch.dtype, trains: bool) -> int:
    n_vectors = 2 * plan.n_slots + plan.n_scalings if trains else plan.n_slots
    return n_vectors * LANES * dtype.itemsize


def dropped_weight(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    """(rows,), for a plan that was not pruned."""
    cos, sin = _cos_and_sin(angles)
    totals = angles.new_zeros(len(cos), 1, LANES)
    spaces = _workspaces(plan, angles, budget, plan.n_slots)
    arguments = plan.steps, cos, sin, totals.numpy(), *spaces
    sweeps.dropped_weight.launch(arguments, angles.dtype, len(spaces[0]))
    return _from_lanes(totals, len(angles))[:, 0]


class _Sweeps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, plan: Plan, angles: Tensor, budget: int) -> Tensor:
        ctx.plan, ctx.budget = plan, budget
        ctx.save_for_backward(angles)
        cos, sin = _cos_and_sin(angles)
        outputs = angles.new_empty(len(cos), plan.n_outputs, LANES)
        spaces = _workspaces(plan, angles, budget, plan.n_slots)
        arguments = plan.steps, cos, sin, outputs.numpy(), *spaces
        sweeps.forward.launch(arguments, angles.dtype, len(spaces[0]))
        return _from_lanes(outputs, len(angles))

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        plan, budget, (angles,) = ctx.plan, ctx.budget, ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            found = higher_order.gradients(
                lambda inputs: [plain.run(plan, inputs[0], budget)], [angles], [cotangent]
            )
            return None, *found, None
        cos, sin = _cos_and_sin(angles)
        gradients = angles.new_zeros(cos.shape)
        spaces = _workspaces(plan, angles, budget, 2 * plan.n_slots, plan.n_scalings)
        arguments = plan.steps, cos, sin, _in_lanes(cotangent).numpy(), gradients.numpy(), *spaces
        sweeps.backward.launch(arguments, angles.dtype, len(spaces[0]))
        return None, _from_lanes(gradients, len(angles)), None


def _workspaces(plan: Plan, angles: Tensor, budget: int, *lengths: int) -> list[Array]:
    """An array (workers, length, LANES) for each length, with as many workers as pay and fit."""
    n_groups = -(-len(angles) // LANES)
    paying = n_groups * plan.n_steps // MIN_STEPS_PER_WORKER
    fitting = budget // (sum(lengths) * LANES * angles.element_size())
    n_workers = max(1, min(threads.available(), n_groups, paying, fitting))
    dtype = f"f{angles.element_size()}"
    shapes = {str(k): ((n_workers, length, LANES), dtype) for k, length in enumerate(lengths)}
    return list(allocate(shapes)[0].values())


def _cos_and_sin(angles: Tensor) -> tuple[Array, Array]:
    grouped = _in_lanes(angles)
    return grouped.cos().numpy(), grouped.sin().numpy()


def _in_lanes(rows: Tensor) -> Tensor:
    """(rows, columns) -> (groups, columns, LANES), padded with zeros."""
    padded = nn.functional.pad(rows.detach(), (0, 0, 0, -len(rows) % LANES))
    grouped = padded.unflatten(0, (-1, LANES)).mT
    return grouped.clone(memory_format=torch.contiguous_format)


def _from_lanes(groups: Tensor, n_rows: int) -> Tensor:
    return groups.mT.flatten(0, 1)[:n_rows].clone(memory_format=torch.contiguous_format)
