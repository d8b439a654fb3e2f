"""What each way to run a dynamic circuit would cost, in amplitudes times gates."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

import torch

from qtorch.engine.compile.events import Event
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.dynamic.exact import is_matrix_cheaper
from qtorch.engine.simulators.dynamic.walk import Key, Stage, Stretch, walk

CALL = 1 << 18  # the Python of one call of the kernels, or of one event on one branch
TRANSFER = 24  # moving a state into and out of the kernels, or projecting it, in gates
ONE_CALL_GAIN = 5  # measured: gates fuse, and the kernels skip wires that are still in |0>
MAX_SPLITS = 1 << 16  # of branches by measurements, over the whole circuit
MAX_AMPLITUDES = 1 << 32
MATRIX = 0  # in place of a number of vectors


class Cost(NamedTuple):
    calls: int
    work: float  # for each sample
    peak: float  # amplitudes held at once, for each sample
    history: float  # amplitudes that a backward pass needs, for each sample

    def time(self, rows: int) -> float:
        return self.calls * CALL + rows * self.work

    def n_bytes(self, trains: bool, dtype: torch.dtype) -> int:
        amplitudes = self.peak + self.history if trains else self.peak
        return int(min(amplitudes, 2.0**900)) * 2 * dtype.itemsize


IMPOSSIBLE = Cost(0, inf, inf, inf)


def of_program(program: Program) -> Cost:
    """Of an ordinary program, which the state vector may cut into narrower ones."""
    sizes = [2.0 ** min(width, 512) for width in program.widths]
    return Cost(len(sizes), sum(sizes) * len(program.steps) / ONE_CALL_GAIN, 2 * max(sizes), 0)


def of_trajectory(n_wires: int, stages: Sequence[Stage]) -> Cost:
    size = 2.0 ** min(n_wires, 512)
    stretches = [stage.step for stage in stages if isinstance(stage.step, Stretch)]
    gates = sum(len(stretch.steps) for stretch in stretches)
    return Cost(
        len(stages), size * (gates + TRANSFER * len(stages)), 8 * size, 3 * size * len(stages)
    )


def of_branches(n_wires: int, stages: Sequence[Stage]) -> Cost:
    counter = _Counter(n_wires)
    try:
        walk(stages, 1, counter)
        return Cost(counter.calls, *map(float, (counter.work, counter.peak, counter.history)))
    except OverflowError:
        return IMPOSSIBLE


class _Counter:
    """A `Form` that does as `Exact` does, but holds only each branch's number of vectors."""

    def __init__(self, n_wires: int) -> None:
        self.n_wires = n_wires
        self.calls = self.work = self.history = self.splits = 0
        self.peak = 1 << n_wires

    def _size(self, count: int) -> int:
        return (count or 1 << self.n_wires) << self.n_wires

    def _pass_over(self, count: int, gates: int = 0) -> None:
        self.work += self._size(count) * (gates + TRANSFER)

    def evolve(self, states: list[int], stretch: Stretch) -> list[int]:
        self.calls += any(states) + 2 * (MATRIX in states)
        for count in states + [MATRIX] * states.count(MATRIX):
            self._pass_over(count, len(stretch.steps))
            self.history += 2 * self._size(count)
        self.peak = max(self.peak, 6 * sum(map(self._size, states)))
        return states

    def measure(self, state: int, wire: int, clears: bool) -> Sequence[int]:
        self.splits += 1
        if self.splits > MAX_SPLITS:
            raise OverflowError
        self.calls += 1
        self._pass_over(state)
        return state, state

    def apply_kraus(self, state: int, event: Event, matrix: int) -> int:
        self.calls += 1
        self.history += self._size(state)
        self._pass_over(state * event.size)
        return self.merge([state] * event.size)

    def merge(self, states: list[int]) -> int:
        self.peak = max(self.peak, 3 * sum(map(self._size, states)))
        if MATRIX in states or is_matrix_cheaper(sum(states), self.n_wires):
            self.work += sum(states) * self._size(MATRIX)
            return MATRIX
        return sum(states)

    def select(self, before: list[int], kept: dict[Key, int]) -> dict[Key, int]:
        return kept
