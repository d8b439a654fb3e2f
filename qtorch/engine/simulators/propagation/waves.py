"""A plan's steps in *waves*. Those of one wave share no slot, so they can all run at once."""

import weakref
from collections.abc import Iterator

import numpy as np

from qtorch.engine.simulators.propagation.kernels.sweeps import DAMP, INNER, SHRINK, TURN
from qtorch.engine.simulators.propagation.plan import Plan
from qtorch.support.constants import Constant
from qtorch.support.numba.compiling import Array

BLOCK_STEPS = 64


class Table:
    """The steps of one kind, wave after wave. A *block* is up to 64 steps with the same angle.

    `steps` has a column for each: its angle's column (for a DAMP its number's place) and its slots.
    `step_bounds` and `block_bounds` say where each wave starts, and `blocks` where each block does.
    """

    def __init__(self, kind: int, pieces: list[Array], n_waves: int) -> None:
        """Each piece is some columns of `steps`, below a row with their waves."""
        table = np.hstack([np.empty((4 if kind == TURN else 3, 0), np.int32), *pieces])
        table = table[:, table[0].argsort(kind="stable")]
        changes = np.diff(table[: 1 if kind == DAMP else 2], prepend=-1).any(0)
        places = np.arange(table.shape[1])
        since_change = places - np.maximum.accumulate(places * changes)
        starts = np.flatnonzero(since_change % BLOCK_STEPS == 0)
        bounds = table[0].searchsorted(np.arange(n_waves + 1))
        self.kind = kind
        self.n_steps, self.n_blocks = len(places), len(starts)
        self.steps = Constant(np.ascontiguousarray(table[1:]))
        self.blocks = Constant(np.append(starts, len(places)))
        self.block_columns = Constant(table[1, starts])
        self.step_bounds: list[int] = bounds.tolist()
        self.block_bounds: list[int] = starts.searchsorted(bounds).tolist()


class Waves:
    """Each step comes as early as its slots allow."""

    def __init__(self, plan: Plan) -> None:
        runs, slots, numbers, first_values = plan.steps
        ready = np.zeros(plan.n_slots, np.int32)  # the first wave in which each slot is free
        found: dict[int, list[Array]] = {TURN: [], SHRINK: [], DAMP: []}
        for kind, column, start, stop, first in runs.tolist():
            touched = slots[start:stop].reshape(-1, 2 if kind == TURN else 1).T
            wave = ready[touched].max(0)
            ready[touched] = wave + 1
            reads = first + np.arange(len(wave)) if kind == DAMP else np.full(len(wave), column)
            found[SHRINK if kind == INNER else kind].append(
                np.vstack([wave, reads, touched], dtype=np.int32)
            )
        self.n_waves = int(ready.max())
        self.tables = [Table(kind, pieces, self.n_waves) for kind, pieces in found.items()]
        self.first_values, self.numbers = Constant(first_values), Constant(numbers)

    def tables_in(self, wave: int) -> Iterator[Table]:
        return (t for t in self.tables if t.step_bounds[wave] < t.step_bounds[wave + 1])


_waves: weakref.WeakKeyDictionary[Plan, Waves] = weakref.WeakKeyDictionary()


def waves_of(plan: Plan) -> Waves:
    if plan not in _waves:
        _waves[plan] = Waves(plan)
    return _waves[plan]
