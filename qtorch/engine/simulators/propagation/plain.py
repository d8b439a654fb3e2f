"""Run a plan in plain torch: on any device, with derivatives of any order."""

from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.simulators.propagation.kernels.sweeps import SHRINK, TURN
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.engine.simulators.propagation.waves import waves_of
from qtorch.support import memory
from qtorch.support.torch_private import under_transform


def run(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    """Rows run in chunks within the budget. If there are several, backward repeats each."""
    trains = torch.is_grad_enabled() and (angles.requires_grad or under_transform())
    n_bytes = bytes_per_row(plan, angles.dtype, trains)
    may_repeat = trains and not under_transform()
    memory.require_bytes(
        n_bytes * (len(angles) if trains and not may_repeat else 1),
        angles.device,
        f"{plan.n_steps:,} steps of Pauli propagation in plain torch",
        "lower max_weight, or take only first derivatives, by backward()",
    )
    size = max(1, budget // n_bytes)
    if len(angles) <= size:
        return sweep(plan, angles)
    call = partial(checkpoint, sweep, use_reentrant=False) if may_repeat else sweep
    return torch.cat([call(plan, chunk) for chunk in angles.split(size)])


def bytes_per_row(plan: Plan, dtype: torch.dtype, trains: bool) -> int:
    saved = 4 * plan.n_turns + 2 * plan.n_scalings if trains else 0
    return (6 * plan.n_slots + saved) * dtype.itemsize


def sweep(plan: Plan, angles: Tensor) -> Tensor:
    """(rows, columns) -> (rows, outputs). A wave is a few gathers and one scatter."""
    waves = waves_of(plan)
    steps = {table.kind: table.steps.on(angles.device) for table in waves.tables}
    by_column = angles.T.contiguous()
    cos, sin, numbers = by_column.cos(), by_column.sin(), waves.numbers.like(angles)[:, None]
    values = waves.first_values.like(angles)[:, None] * cos[:1]  # column 0 is the angle 0
    for wave in range(waves.n_waves):
        slots: list[Tensor] = []
        results = []
        for table in waves.tables_in(wave):
            reads, *own = steps[table.kind][:, slice(*table.step_bounds[wave : wave + 2])].unbind()
            slots += own
            p = values.index_select(0, own[0])
            if table.kind == TURN:
                q = values.index_select(0, own[1])
                c, s = cos.index_select(0, reads), sin.index_select(0, reads)
                results += [c * p + s * q, c * q - s * p]
            else:
                results.append(
                    p * (cos if table.kind == SHRINK else numbers).index_select(0, reads)
                )
        values.index_put_((torch.cat(slots),), torch.cat(results))
    return values[: plan.n_outputs].T.clone(memory_format=torch.contiguous_format)
