"""Run a plan in plain torch: on any device, with derivatives of any order.

Steps that share no slot make a *wave*, which is a few gathers and one scatter for all samples.
"""

import weakref
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.simulators.propagation.kernels.sweeps import DAMP, SHRINK, TURN
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.support import memory
from qtorch.support.constants import Constant
from qtorch.support.numba.compiling import Array
from qtorch.support.torch_private import under_transform


class Waves:
    """A plan's steps, each as early as its slots allow.

    Each table has a column per step, wave after wave, and `bounds` says where the waves end.
    """

    def __init__(self, plan: Plan) -> None:
        runs, slots, numbers, first_values = plan.steps
        ready = np.zeros(plan.n_slots, np.int32)  # the first wave in which each slot is free
        found: dict[int, list[Array]] = {TURN: [], SHRINK: [], DAMP: []}
        for kind, column, start, stop, first in runs.tolist():
            touched = slots[start:stop].reshape(-1, 2 if kind == TURN else 1).T
            wave = ready[touched].max(0)
            ready[touched] = wave + 1
            reads = first + np.arange(len(wave)) if kind == DAMP else np.full(len(wave), column)
            found[kind].append(np.vstack([wave, reads, touched], dtype=np.int32))
        self.n_outputs = plan.n_outputs
        self.first_values, self.numbers = Constant(first_values), Constant(numbers)
        self.tables: list[Constant] = []  # for TURN, SHRINK and DAMP: what it reads, and its slots
        self.bounds: list[list[int]] = []
        for kind, pieces in found.items():
            table = np.hstack([np.empty((4 if kind == TURN else 3, 0), np.int32), *pieces])
            table = table[:, table[0].argsort(kind="stable")]
            self.bounds.append(table[0].searchsorted(np.arange(ready.max() + 1)).tolist())
            self.tables.append(Constant(np.ascontiguousarray(table[1:])))

    def __call__(self, angles: Tensor) -> Tensor:
        tables = [table.on(angles.device) for table in self.tables]
        constants = self.first_values.like(angles), self.numbers.like(angles)
        return sweep(angles, *constants, tables, self.bounds, self.n_outputs)


def sweep(
    angles: Tensor,
    first_values: Tensor,
    numbers: Tensor,
    tables: list[Tensor],
    bounds: list[list[int]],
    n_outputs: int,
) -> Tensor:
    """(rows, columns) -> (rows, outputs)."""
    by_column = angles.T.contiguous()
    cos, sin = by_column.cos(), by_column.sin()
    values = first_values[:, None] * cos[:1]  # column 0 is the angle 0
    for turns, shrinks, damps in zip(*map(pairwise, bounds), strict=True):
        slots, results = [], []
        if turns[0] < turns[1]:
            column, a, b = tables[0][:, slice(*turns)]
            c, s = cos.index_select(0, column), sin.index_select(0, column)
            p, q = values.index_select(0, a), values.index_select(0, b)
            slots += [a, b]
            results += [c * p + s * q, c * q - s * p]
        scalings = (tables[1], shrinks, cos), (tables[2], damps, numbers[:, None])
        for table, (start, stop), factors in scalings:
            if start < stop:
                place, a = table[:, start:stop]
                slots.append(a)
                results.append(values.index_select(0, a) * factors.index_select(0, place))
        values.index_put_((torch.cat(slots),), torch.cat(results))
    return values[:n_outputs].T.clone(memory_format=torch.contiguous_format)


_waves: weakref.WeakKeyDictionary[Plan, Waves] = weakref.WeakKeyDictionary()


def run(plan: Plan, angles: Tensor, budget: int) -> Tensor:
    """Rows run in chunks within the budget. If there are several, backward repeats each."""
    if plan not in _waves:
        _waves[plan] = Waves(plan)
    waves = _waves[plan]
    trains = torch.is_grad_enabled() and (angles.requires_grad or under_transform())
    saved = 4 * plan.n_turns + 2 * plan.n_scalings if trains else 0
    bytes_per_row = (6 * plan.n_slots + saved) * angles.element_size()
    size = max(1, budget // bytes_per_row)
    may_repeat = trains and not under_transform()
    memory.require_bytes(
        bytes_per_row * (len(angles) if trains and not may_repeat else 1),
        angles.device,
        f"{plan.n_steps:,} steps of Pauli propagation in plain torch",
        "lower max_weight, or use the CPU's kernels, which take first derivatives by backward()",
    )
    if len(angles) <= size:
        return waves(angles)
    if may_repeat:
        return torch.cat([checkpoint(waves, a, use_reentrant=False) for a in angles.split(size)])
    return torch.cat([waves(chunk) for chunk in angles.split(size)])
