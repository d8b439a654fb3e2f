"""The value along one set of directions, and its gradients for some cotangents, from one run."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod, sqrt
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector.derivatives.tangents import (
    MAX_FLOAT32_ORDER,
    Place,
    Places,
    with_tangents,
)
from qtorch.engine.simulators.statevector.runs import PlainRun, Run, RunnerFor, chunk_size

# Per-sample angles, shared angles and initial states; or their rates, or their gradients.
Point = Sequence[Tensor | None]
PER_SAMPLE, SHARED, INITIAL = range(3)

# The largest entry of a cotangent, as the kernels get it. Times the steps, the smallest entries
# must not underflow.
COTANGENT_SIZE = 2.0**64
MAX_LENGTH_RATIO = 2.0**12  # among rows whose directions are divided by the same length


@dataclass(frozen=True)
class Circuit:
    """A segment, and how to run it."""

    segment: Segment
    runner_for: RunnerFor
    budget: int | None
    # A place for the forward run, whose final state then serves the first backward one.
    kept: list[Run] | None = None
    keeps_by_row: bool = False  # whether that one will probably want `Wanted.by_row`


class Wanted(NamedTuple):
    value: bool
    gradients: tuple[bool, ...]  # for each part of the point
    by_row: bool  # whether each row needs its own gradient of the shared angles


def run(
    circuit: Circuit,
    point: Point,
    directions: Sequence[Point],
    cotangents: Sequence[Tensor],
    wanted: Wanted,
) -> tuple[Tensor | None, list[list[Tensor | None]]]:
    """The value (rows, outputs), and for each cotangent of that shape the gradient.

    All tensors have all rows, except that shared angles and their rates and gradients may have one.
    """
    per_sample = point[PER_SAMPLE]
    assert per_sample is not None
    if len(directions) > MAX_FLOAT32_ORDER and per_sample.dtype != torch.float64:
        point, *directions = map(_doubled, (point, *directions))
        value, gradients = run(circuit, point, directions, _doubled(cotangents), wanted)
        return _halved([value])[0], list(map(_halved, gradients))

    kept = circuit.kept.pop() if circuit.kept and cotangents else None
    by_row = wanted.by_row or (kept is not None and kept.segment is not circuit.segment)
    wide = _Widened(circuit.segment, point, directions, by_row)
    if kept is not None and kept.segment is wide.segment:
        return None, wide.gradients(kept, None, cotangents, slice(None), wanted)

    trains = circuit.kept is not None or bool(cotangents)
    rows, device = len(per_sample), per_sample.device
    runner = circuit.runner_for(device, wide.segment.n_wires) or PlainRun
    chunk = chunk_size(wide.segment, rows, trains, per_sample, circuit.budget, wide.spare_states)
    values, by_chunk = [], []
    is_whole = chunk >= rows
    unwinds = trains if is_whole else bool(cotangents)
    for first in range(0, rows, chunk):
        some = slice(first, first + chunk)
        started = runner(wide.segment, wide.per_sample[some], wide.shared, unwinds, False)
        output = started.forward(wide.initial(some))
        if wanted.value:
            values.append(wide.value(output, some))
        by_chunk.append(wide.gradients(started, output, cotangents, some, wanted))
        if is_whole and not cotangents and circuit.kept is not None:
            circuit.kept.append(started)
        del started, output  # their states, before the next chunk's are made
    value = _joined(values, 0) if values else None
    return value, [wide.total(gradients) for gradients in zip(*by_chunk, strict=True)]


class _Widened:
    """The circuit with a wire for each direction, and the way to and from its tensors.

    Each direction is divided by its length, and each cotangent by a unit, and the results are
    multiplied by those again. A table of angles or rates joins the kernels' per-sample table if its
    rows differ, or else the shared one.
    """

    def __init__(
        self, segment: Segment, point: Point, directions: Sequence[Point], by_row: bool
    ) -> None:
        per_sample, shared, self.start = point
        assert per_sample is not None
        assert shared is not None
        self.rows, self.width = per_sample.shape
        self.shared_width = shared.shape[1]
        self.size = 1 << segment.n_wires
        self.readout = segment.readout if directions else None  # None: the output is the value
        self.spare_states = 3 if directions and not (segment.terms and segment.from_zero) else 0
        self.by_row = by_row or len(shared) > 1

        lengths = list(map(_length, directions))
        units = [
            [None if rates is None else rates / length for rates in direction]
            for direction, length in zip(directions, lengths, strict=True)
        ]
        self.start_rates = [unit[INITIAL] for unit in units]
        self.tables: dict[bool, list[Tensor]] = {True: [], False: []}
        of_point = self._add(per_sample, True), self._add(shared, self.by_row)
        of_directions = tuple(map(self._add_rates, units))
        self.per_sample = _joined(self.tables[True], 1)
        self.shared = _joined(self.tables[False] or [shared[:1, :0]], 1)[0]
        self.segment, self.steps = segment, list[float]()
        if directions or self.by_row:
            self.segment, self.steps = with_tangents(segment, of_point, of_directions, shared.dtype)
        # The steps are divided out in two halves, so that neither half leaves the range of floats.
        self.half = sqrt(1 / prod(self.steps))
        self.scale: Tensor | None = None
        if lengths:
            self.scale = functools.reduce(torch.mul, lengths).expand(self.rows, 1)

    def _add(self, table: Tensor, per_sample: bool) -> Place:
        tables = self.tables[per_sample]
        place = Place(per_sample, sum(earlier.shape[1] for earlier in tables))
        tables.append(table.expand(self.rows, -1) if per_sample else table)
        return place

    def _add_rates(self, direction: Point) -> Places:
        per_sample, shared, _ = direction
        return (
            None if per_sample is None else self._add(per_sample, True),
            None if shared is None else self._add(shared, len(shared) > 1),
        )

    def initial(self, some: slice) -> Tensor | None:
        if self.start is None or not self.steps:
            return None if self.start is None else self.start[some]
        start = self.start[some]
        states = start.new_zeros(len(start), 1 << len(self.steps), self.size)
        states[:, 0] = start
        for bit, (rates, step) in enumerate(zip(self.start_rates, self.steps, strict=True)):
            if rates is not None:
                states[:, 1 << bit] = rates[some] * step
        return states.flatten(1)

    def value(self, output: Tensor, some: slice) -> Tensor:
        if self.scale is None:
            return output
        if self.readout == "state":
            output = output[:, -self.size :]
        elif self.readout == "probs":
            parts = output.unflatten(1, (-1, self.size))
            output = (parts.conj() * parts.flip(1)).real.sum(1)
        return (output * self.half).mul_(self.half).mul_(self.scale[some])

    def gradients(
        self,
        started: Run,
        output: Tensor | None,
        cotangents: Sequence[Tensor],
        some: slice,
        wanted: Wanted,
    ) -> list[list[Tensor | None]]:
        found = []
        for count, cotangent in enumerate(cotangents, 1):
            widened, unit = self._cotangent(cotangent[some], output, some)
            per_sample, shared, initial = started.backward(widened, count < len(cotangents))
            per_sample = per_sample.reshape(len(widened), self.per_sample.shape[1])
            shared = per_sample[:, self.width :] if self.by_row else shared.reshape(1, -1)
            parts = per_sample, shared, initial
            widths = self.width, self.shared_width, self.size
            found.append(
                [
                    self._unscaled(part[:, :width], unit) if needed and part is not None else None
                    for part, width, needed in zip(parts, widths, wanted.gradients, strict=True)
                ]
            )
        return found

    def _cotangent(
        self, cotangent: Tensor, output: Tensor | None, some: slice
    ) -> tuple[Tensor, Tensor | None]:
        """The transpose of `value`, and the unit in which it is given."""
        if self.scale is None or output is None:
            return cotangent, None
        cotangent = cotangent * self.scale[some]
        unit = _sizes(cotangent).amax() / COTANGENT_SIZE
        unit = unit.clamp(min=torch.finfo(unit.dtype).tiny)
        cotangent = cotangent * unit.reciprocal()
        if self.readout == "state":
            cotangent = nn.functional.pad(cotangent, (output.shape[1] - self.size, 0))
        elif self.readout == "probs":
            partners = output.unflatten(1, (-1, self.size)).flip(1)
            cotangent = (2 * cotangent[:, None] * partners).flatten(1)
        return cotangent, unit

    def _unscaled(self, gradient: Tensor, unit: Tensor | None) -> Tensor:
        return gradient if unit is None else gradient * self.half * (unit * self.half)

    def total(self, by_chunk: Sequence[Point]) -> list[Tensor | None]:
        """One cotangent's gradient, from those of the chunks."""
        parts = [None if p[0] is None else _joined(p, 0) for p in zip(*by_chunk, strict=True)]
        if (shared := parts[SHARED]) is not None and not self.by_row and len(by_chunk) > 1:
            parts[SHARED] = shared.sum(0, keepdim=True)
        return parts


def _length(direction: Point) -> Tensor:
    """The largest rate in each row, or in all rows if that keeps shared rates shared. Never 0."""
    tops = [_sizes(rates).amax(1, keepdim=True) for rates in direction if rates is not None]
    length = functools.reduce(torch.maximum, tops)
    shared = direction[SHARED]
    if shared is not None and len(shared) < len(length) and length.is_cpu:  # a card is never read
        smallest, largest = length.aminmax(dim=0, keepdim=True)
        if largest.item() <= MAX_LENGTH_RATIO * smallest.item():
            length = largest
    return length.masked_fill(length < torch.finfo(length.dtype).tiny, 1.0)


def _sizes(tensor: Tensor) -> Tensor:
    """Absolute values, with 0 for those that are not finite, which must spoil no other."""
    return tensor.abs().nan_to_num_(0.0, 0.0)


def _joined(tensors: Sequence[Tensor], axis: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), axis)


def _doubled(tensors: Point) -> list[Any]:
    return [t if t is None else t.to(torch.promote_types(t.dtype, torch.float64)) for t in tensors]


def _halved(tensors: Point) -> list[Tensor | None]:
    return [
        t if t is None else t.to(torch.complex64 if t.is_complex() else torch.float32)
        for t in tensors
    ]
