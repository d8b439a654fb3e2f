"""Run a plan on the Numba kernels. Each thread takes whole groups of 8 samples.

So working memory grows with the threads, and not with the batch.
"""

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine.simulators.propagation.kernels import sweeps
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.support import memory
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANES

MIN_STEPS_PER_WORKER = 20_000  # fewer take less time than waking a thread


def forward(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    cos, sin = _cos_and_sin(angles)
    outputs = angles.new_empty(len(cos), plan.n_outputs, LANES)
    spaces = _workspaces(plan, angles, budget, plan.n_slots)
    arguments = plan.steps, cos, sin, outputs.numpy(), *spaces
    sweeps.forward.launch(arguments, angles.dtype, len(spaces[0]))
    return _from_lanes(outputs, len(angles))


def backward(plan: Plan, angles: Tensor, cotangent: Tensor, budget: int) -> Tensor:
    cos, sin = _cos_and_sin(angles)
    gradients = angles.new_zeros(cos.shape)
    spaces = _workspaces(plan, angles, budget, 2 * plan.n_slots, plan.n_taped)
    tables = cos, sin, 1 / cos, _in_lanes(cotangent).numpy(), gradients.numpy()
    arguments = plan.steps, *tables, *spaces
    sweeps.backward.launch(arguments, angles.dtype, len(spaces[0]))
    return _from_lanes(gradients, len(angles))


def dropped_weight(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    """(rows,): the mean over the outputs, for a plan that was not pruned.

    A sample takes all lanes, and output k lane k mod 8. Outputs in one lane have fixed random
    signs, so that their cross terms mostly cancel.
    """
    outputs = np.arange(plan.n_outputs)
    operators = np.zeros((plan.n_outputs, LANES), f"f{angles.element_size()}")
    operators[outputs, outputs % LANES] = np.random.default_rng(0).choice([-1, 1], len(outputs))
    repeated = angles.repeat_interleave(LANES, dim=0)
    totals = angles.new_zeros(len(angles), LANES)
    spaces = _workspaces(plan, repeated, budget, plan.n_slots)
    arguments = plan.steps, *_cos_and_sin(repeated), operators, totals.numpy(), *spaces
    sweeps.dropped_weight.launch(arguments, angles.dtype, len(spaces[0]))
    return totals.sum(1) / plan.n_outputs


def _workspaces(plan: Plan, angles: Tensor, budget: int, *lengths: int) -> list[Array]:
    """An array (workers, length, LANES) for each length, with as many workers as pay and fit."""
    n_groups = -(-len(angles) // LANES)
    paying = n_groups * plan.n_steps // MIN_STEPS_PER_WORKER
    n_bytes = sum(lengths) * LANES * angles.element_size()
    what = f"{plan.n_steps:,} steps of Pauli propagation"
    memory.require_bytes(n_bytes, angles.device, what, "lower max_weight")
    n_workers = max(1, min(threads.available(), n_groups, paying, budget // n_bytes))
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
