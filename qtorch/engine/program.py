"""A whole circuit with its readout, cut into the segments that are worth simulating."""

import functools
from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine import adjoint, cones, dense, memory
from qtorch.engine.constants import on_device
from qtorch.engine.dense import DenseGate
from qtorch.engine.gates import Gate
from qtorch.engine.segment import Readout, Segment

Step = Gate | DenseGate


class Settings(NamedTuple):
    dtype: torch.dtype  # float32 or float64
    device: torch.device
    fused: bool = True
    memory_budget: int | None = None
    evaluate: "Callable[[Program, Inputs, Settings], Tensor] | None" = (
        None  # replaces `Program.run`
    )


class Inputs(NamedTuple):
    """The tensors of one run. Each has all rows or one."""

    per_sample: Tensor  # (rows, p)
    shared: Tensor  # (s,)
    matrices: Sequence[Tensor]  # one (rows, 2**k, 2**k) per dense gate
    initial: Tensor | None  # (rows, 2**n)

    @property
    def rows(self) -> int:
        tensors = (self.per_sample, *self.matrices, self.initial)
        return next((t.shape[0] for t in tensors if t is not None and t.shape[0] != 1), 1)

    def select(self, rows: Tensor) -> "Inputs":
        def pick(tensor: Tensor) -> Tensor:
            return tensor if tensor.shape[0] == 1 else tensor[rows]

        initial = None if self.initial is None else pick(self.initial)
        per_sample = pick(self.per_sample).expand(len(rows), -1)
        return Inputs(per_sample, self.shared, list(map(pick, self.matrices)), initial)

    def repeated(self, count: int) -> "Inputs":
        """Each row `count` times in succession."""
        return self.select(torch.arange(self.rows * count, device=self.shared.device) // count)


class Program:
    """Runs steps and returns (rows, strings) expectations, or (rows, 2**n) 'probs' or 'state'."""

    def __init__(
        self, n_wires: int, steps: tuple[Step, ...], readout: Readout, from_zero: bool
    ) -> None:
        self.n_wires, self.steps, self.readout, self.from_zero = n_wires, steps, readout, from_zero
        self._gates = [step for step in steps if isinstance(step, Gate)]
        self._strings = () if isinstance(readout, str) or len(self._gates) < len(steps) else readout
        self._separable = bool(self._strings) and from_zero

    def with_steps(self, steps: tuple[Step, ...], readout: Readout) -> "Program":
        return compile_program(self.n_wires, steps, readout, self.from_zero)

    @functools.cached_property
    def _factors(self) -> list[tuple[Segment, tuple[int, ...]]]:
        """A segment per group of wires, and which of its outputs each string takes as a factor.

        An empty tuple means that the outputs are already in the strings' order.
        """
        factors = []
        for width, gates, strings in cones.separate(self._gates, self._strings, cones.PACKED_WIRES):
            column = dict(zip(dict.fromkeys(strings), count()))
            columns = tuple(column[s] for s in strings) if len(column) < len(strings) else ()
            factors.append((Segment(width, gates, tuple(column), True), columns))
        return factors

    def windows(self, noisy: bool = False) -> tuple[list["Program"], list[int]]:
        """Narrower programs that together give all strings, if any, and their strings' places.

        With `noisy` they stay exact when noise follows every gate.
        """
        found = cones.windows(self._gates, self._strings, noisy) if self._separable else []
        parts = [Program(w.n_wires, tuple(w.gates), tuple(w.strings), True) for w in found]
        return parts, [place for window in found for place in window.places]

    @functools.cached_property
    def _windows(self) -> tuple[list["Program"], tuple[int, ...]]:
        """The noiseless windows, and their outputs' order."""
        parts, places = self.windows()
        return parts, tuple(sorted(range(len(places)), key=places.__getitem__))

    @functools.cached_property
    def _chain(self) -> list[Segment | DenseGate]:
        steps = cones.light_cone(self._gates, self._strings) if self._strings else self.steps
        return _chain(self.n_wires, steps, self.readout, self.from_zero)

    @functools.cached_property
    def independent_parts(self) -> tuple[list["Program"], list[int]]:
        """Programs that share no wire and each hold whole strings, and their outputs' order."""
        if not self._separable:
            return [self], []
        parts: list[Program] = []
        places: list[int] = []
        for width, gates, strings in cones.separate(
            self._gates, self._strings, 3, whole_strings=True
        ):
            own = [k for k, s in enumerate(strings) if s or not (parts or self._strings[k])]
            parts.append(Program(width, tuple(gates), tuple(strings[k] for k in own), True))
            places += own
        return parts, sorted(range(len(places)), key=places.__getitem__)

    @property
    def widths(self) -> list[int]:
        """The numbers of wires that are simulated together."""
        if parts := self._windows[0]:
            return [width for part in parts for width in part.widths]
        return [s.n_wires for s, _ in self._factors] if self._separable else [self.n_wires]

    def repeatable_job(self, inputs: Inputs, settings: Settings) -> adjoint.Job | None:
        """A job that does all of `run` for any inputs like these, if a single one can."""
        by_default = settings.fused and not (settings.memory_budget or settings.evaluate)
        if not by_default or inputs.matrices or inputs.initial is not None or self._windows[0]:
            return None
        (segment, columns), *others = self._factors if self._separable else [(self._chain[0], ())]
        return None if columns or others else adjoint.repeatable_job(segment, *inputs[:2])  # type: ignore[arg-type]

    def run(self, inputs: Inputs, settings: Settings, normalise: bool = False) -> Tensor:
        """With `normalise`, the initial states may be real and of any length."""
        per_sample, shared, matrices, state = inputs
        options = settings.fused, settings.memory_budget
        parts, order = self._windows
        if parts:
            outputs = torch.cat([part.run(inputs, settings) for part in parts], dim=1)
            return outputs.index_select(1, on_device(order, torch.int64, outputs.device))
        if self._separable:
            product = None
            for segment, columns in self._factors:
                factor = adjoint.run(segment, per_sample, shared, None, *options)
                factor = (
                    factor.index_select(1, on_device(columns, torch.int64, factor.device))
                    if columns
                    else factor
                )
                product = factor if product is None else product * factor
            return product  # type: ignore[return-value]
        rows = inputs.rows
        if matrices:
            memory.require_states(4 * rows, self.n_wires, settings.dtype, settings.device)
        per_sample, remaining = _with_rows(per_sample, rows), iter(matrices)
        state = None if state is None else _with_rows(state, rows)
        for link in self._chain:
            if isinstance(link, Segment):
                state = adjoint.run(link, per_sample, shared, state, *options, normalise)
            else:
                state = dense.apply(link, next(remaining), state, self.n_wires)  # type: ignore[arg-type]
        return state  # type: ignore[return-value]


compile_program = functools.lru_cache(maxsize=128)(Program)


def _with_rows(tensor: Tensor, rows: int) -> Tensor:
    return tensor if tensor.shape[0] == rows else tensor.expand(rows, -1)


def _chain(
    n_wires: int, steps: Sequence[Step], readout: Readout, from_zero: bool
) -> list[Segment | DenseGate]:
    chain: list[Segment | DenseGate] = []
    gates: list[Gate] = []
    for step in steps:
        if isinstance(step, Gate):
            gates.append(step)
            continue
        if gates or from_zero:
            chain.append(Segment(n_wires, gates, "state", from_zero))
        chain.append(step)
        gates, from_zero = [], False
    return [*chain, Segment(n_wires, gates, readout, from_zero)]
