"""The runs of a walk as tables for the kernels."""

from collections.abc import Sequence

import numpy as np

from qtorch.engine.compile.operations import Angle
from qtorch.engine.simulators.propagation.kernels import pruning
from qtorch.engine.simulators.propagation.kernels.sweeps import (
    DAMP,
    INNER,
    KIND,
    SHRINK,
    START,
    STOP,
    TURN,
    Steps,
)
from qtorch.engine.simulators.propagation.walk import Run, Shelf, Walk
from qtorch.support.numba.compiling import Array


class Plan:
    """Steps that depend on no angle's value. The outputs end in the first `n_outputs` slots.

    A sweep takes the values of `angles`, as its columns. The first is always 0.
    """

    def __init__(self, runs: Sequence[Run], first_values: Array, n_outputs: int) -> None:
        self.n_outputs = n_outputs
        self.n_slots = len(first_values)
        columns: dict[Angle | None, int] = {None: 0}  # so that every run has a column to read
        table = np.empty((len(runs), 5), np.int64)
        start = first_number = 0
        for row, run in zip(table, runs, strict=True):
            stop, column = start + len(run.strings), columns.setdefault(run.angle, len(columns))
            row[:] = run.kind, column, start, stop, -1 if run.numbers is None else first_number
            start = stop
            first_number += 0 if run.numbers is None else len(run.numbers)
        slots = np.concatenate([np.empty(0, np.int32), *(run.strings for run in runs)])
        numbers = [run.numbers for run in runs if run.numbers is not None]
        self.steps = Steps(table, slots, np.concatenate([np.empty(0), *numbers]), first_values)
        lengths = table[:, STOP] - table[:, START]
        self.n_turns = int(lengths[table[:, KIND] == TURN].sum()) // 2
        self.n_scalings = len(slots) - 2 * self.n_turns
        self.n_taped = self.n_scalings - int(lengths[table[:, KIND] == INNER].sum())
        self.angles = [angle or Angle() for angle in columns]

    @property
    def n_steps(self) -> int:
        return self.n_turns + self.n_scalings


def pruned(walk: Walk, n_outputs: int) -> Plan:
    """Only the steps that meet a value other than zero. Slots are numbered as they fill."""
    filled = np.flatnonzero(walk.first_values)
    others = filled[filled >= n_outputs]
    slot_of = np.full(len(walk.first_values), -1, np.int32)
    slot_of[filled] = filled
    n_slots = n_outputs + len(others)
    slot_of[others] = np.arange(n_outputs, n_slots)
    runs, shelf = [], Shelf()
    for kind, angle, strings, numbers, first_new in walk.runs:
        if kind == TURN:
            turned, shrunk, n_slots = pruning.keep_turns(
                strings, first_new, slot_of, n_slots, n_outputs
            )
            runs += [Run(TURN, angle, shelf.keep(turned)), Run(SHRINK, angle, shelf.keep(shrunk))]
        elif kind == SHRINK:
            runs.append(Run(SHRINK, angle, shelf.keep(pruning.keep_scalings(strings, slot_of))))
        elif kind == DAMP:
            assert numbers is not None
            slots = slot_of[strings]
            runs.append(Run(DAMP, None, shelf.keep(slots[slots >= 0]), numbers[slots >= 0]))
    first_values = np.zeros(n_slots)
    first_values[slot_of[filled]] = walk.first_values[filled]
    runs = _with_inner_shrinks([run for run in runs if len(run.strings)], n_slots)
    return Plan([run for run in runs if len(run.strings)], first_values, n_outputs)


def _with_inner_shrinks(runs: list[Run], n_slots: int) -> list[Run]:
    """Split each SHRINK run, in place, into the steps that need the tape and those that do not."""

    def follow_a_shrink(ordered: list[Run]) -> list[Array | None]:
        was_shrunk = np.zeros(n_slots, bool)
        found = []
        for run in ordered:
            found.append(was_shrunk.take(run.strings) if run.kind == SHRINK else None)
            was_shrunk[run.strings] = run.kind == SHRINK
        return found

    split = []
    neighbours = follow_a_shrink(runs), reversed(follow_a_shrink(runs[::-1]))
    for run, before, after in zip(runs, *neighbours, strict=True):
        if before is None or after is None or not (is_inner := before & after).any():
            split.append(run)
            continue
        slots, outer = run.strings, run.strings[~is_inner]
        slots[:] = np.concatenate([outer, slots[is_inner]])
        split.append(Run(SHRINK, run.angle, slots[: len(outer)]))
        split.append(Run(INNER, run.angle, slots[len(outer) :]))
    return split
