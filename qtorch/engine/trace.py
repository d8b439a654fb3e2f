"""Record a circuit once and remember how its angles derive from the input and the weights."""

from __future__ import annotations

import random
from collections.abc import Hashable
from contextlib import nullcontext
from operator import getitem
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine import driver
from qtorch.engine.adjoint import Job
from qtorch.engine.arguments import Entry
from qtorch.engine.columns import Columns
from qtorch.engine.graph import Graph, replay
from qtorch.engine.layout import Layout, Source
from qtorch.engine.operations import Angle
from qtorch.engine.program import Inputs, Settings, compile_program
from qtorch.engine.segment import Readout
from qtorch.engine.snapshot import Snapshot, Untraceable
from qtorch.engine.tape import Tape, execute, to_steps
from qtorch.engine.transforms import under_transform

MAX_TRACES = MAX_JOBS = 32
FREE_ATTEMPTS = 4  # after as many misses in a row, tracing is tried only at powers of two


class _TracedTape(Tape):
    """Tells the graph which of the circuit's requests a trace cannot answer later."""

    graph: Graph | None = None

    def size(self) -> int:
        if self.graph:
            self.graph.uses_batch_size = True
        return self.batch

    def add_gate(self, *args: Any, **kwargs: Any) -> None:
        with self.graph.bookkeeping() if self.graph else nullcontext():
            super().add_gate(*args, **kwargs)

    def encode(self, x: Tensor) -> None:
        with self.graph.bookkeeping() if self.graph else nullcontext():
            super().encode(x)

    def read(self, readout: Readout) -> Tensor:
        if self.graph:
            self.graph.failure = "it reads the state or measures"
        return super().read(readout)

    def collapse(self) -> Tensor:
        if self.graph:
            self.graph.failure = "it reads the state or measures"
        return super().collapse()


class Trace:
    """A compiled circuit, and the recipe for its inputs."""

    def __init__(
        self, tape: Tape, graph: Graph, snapshot: Snapshot, readout: Readout, x: Tensor | None
    ) -> None:
        self.snapshot = snapshot
        self._jobs: dict[tuple[int, Settings], Job] = {}  # by batch size: calls already checked
        self._n_discarded, self._normalise = tape.n_discarded, tape.normalise
        slots = list(map(graph.slot, tape.tensors))
        sources = [e.source for e in tape.entries if isinstance(e, Entry) and e.source]
        finder = Columns(graph, tape.batch)
        columns = [
            column
            for slot, source in zip(slots, sources, strict=True)
            for column in finder.of(slot, source.per_sample)
        ]
        self._bundles = finder.finish()
        roots = {root: k for k, root in enumerate(dict.fromkeys(c[:2] for c in columns))}
        self._layout = Layout([Source(finder.shape(*root), root[1]) for root in roots])
        angles = (
            Angle(self._layout.column(roots[c[:2]], c.element), c.scale, c.offset) for c in columns
        )
        steps = to_steps(tape.entries, angles, (Angle(offset=number) for number in tape.numbers))
        self._program = compile_program(
            tape.n_wires + tape.n_discarded, steps, readout, tape.start is None
        )
        self._roots = [slot for slot, _ in roots]
        self._matrices = list(map(graph.slot, tape.matrices))
        self._initial = [] if tape.start is None else [graph.original(tape.start)]
        wanted = self._roots + self._matrices + self._initial
        wanted += [slot for bundle in self._bundles for slot in bundle.reads]
        self._nodes = graph.needed_for(wanted)

        # Parameters are looked up by name at each call, so `functional_call` can swap them.
        used = {*wanted, *(slot for node in self._nodes for slot in node.reads)}
        leaves = list(enumerate(_leaves(snapshot), start=x is not None))
        self._leaf_slots = [slot for slot, _ in leaves if slot in used]
        self._owners = [owner for slot, (owner, _) in leaves if slot in used]
        self._names = [name for slot, (_, name) in leaves if slot in used]
        self._ties = _ties(snapshot)
        any_batch = (
            x is not None
            and x.shape[0] == tape.batch > 1
            and not (graph.uses_batch_size or self._matrices)
            and all(map(graph.is_rowwise, self._initial))
            and all(
                graph.is_rowwise(slot)
                for slot, s in zip(slots, sources, strict=True)
                if s.per_sample
            )
        )
        self.input_rows = None if any_batch or x is None else x.shape[0]
        self._batch = None if any_batch else tape.batch

    def run(self, x: Tensor | None, settings: Settings) -> Tensor | None:
        """(batch, outputs), or None if the trace turns out not to apply."""
        values: dict[int, Any] = dict(
            zip(self._leaf_slots, map(getitem, self._owners, self._names), strict=True)
        )
        if x is not None:
            values[0] = x
        for (a, name_a), (b, name_b) in self._ties:
            if a[name_a] is not b[name_b]:
                return None
        applies = not self._nodes or replay(self._nodes, values)
        return self.finish(values, x, settings) if applies else None

    def finish(self, values: dict[int, Tensor], x: Tensor | None, settings: Settings) -> Tensor:
        """Run the circuit on the values of the graph's slots."""
        for bundle in self._bundles:
            values[bundle.slot] = bundle.run(values)
        roots = list(map(values.__getitem__, self._roots))
        batch = x.shape[0] if self._batch is None else self._batch  # type: ignore[union-attr]
        job = None if under_transform() else self._jobs.get((batch, settings))
        if job is not None:
            return job.run(*self._layout.gather(roots, settings, flat=False), None)
        inputs = Inputs(
            *self._layout.gather(roots, settings),
            list(map(values.__getitem__, self._matrices)),
            values[self._initial[0]] if self._initial else None,
        )
        output = execute(self._program, inputs, batch, self._n_discarded, self._normalise, settings)
        repeatable = inputs.rows == batch and not (self._n_discarded or under_transform())
        if repeatable and (job := self._program.repeatable_job(inputs, settings)):
            self._jobs = {(batch, settings): job} | (
                self._jobs if len(self._jobs) < MAX_JOBS else {}
            )
        return output


def _leaves(snapshot: Snapshot) -> list[tuple[Any, Any]]:
    """Where each tensor that the circuit can reach is found, as `owner[name]`."""
    others = [(snapshot.tensors, index) for index in range(len(snapshot.tensors))]
    return [*others, *snapshot.registered]


def _ties(snapshot: Snapshot) -> list[tuple[tuple[Any, Any], tuple[Any, Any]]]:
    """Pairs of places that hold one tensor. A trace cannot tell them apart."""
    first: dict[int, tuple[Any, Any]] = {}
    places = [
        (place, first.setdefault(id(place[0][place[1]]), place)) for place in _leaves(snapshot)
    ]
    return [(place, twin) for place, twin in places if place is not twin]


def _random_state() -> tuple[Any, ...]:
    _, keys, *rest = np.random.get_state()
    return random.getstate(), keys.tobytes(), rest  # type: ignore[attr-defined]


class TraceCache:
    """Runs a circuit from a remembered trace where that is sure to be right, else by recording."""

    def __init__(self) -> None:
        self.reason: str | None = None  # why the last attempt to trace failed
        self._traces: list[tuple[Hashable, Trace]] = []
        self._misses = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TraceCache, ()

    def lookup(
        self, circuit: nn.Module, x: Tensor | None, readout: Readout, settings: Settings
    ) -> Tensor | None:
        key = _key(circuit, x, readout, settings)
        rows = None if x is None else x.shape[0]
        for known, trace in self._traces:
            if known == key and trace.input_rows in (None, rows) and trace.snapshot.is_current():
                output = trace.run(x, settings)
                if output is not None:
                    self._misses = 0
                    return output
        return None

    def record(
        self,
        circuit: nn.Module,
        x: Tensor | None,
        n_wires: int,
        readout: Readout,
        settings: Settings,
    ) -> Tensor:
        """Run the circuit exactly once, and remember its trace if possible."""
        tape = _TracedTape(n_wires, 1 if x is None else x.shape[0], settings)
        self._misses += 1
        snapshot = None
        if self._misses <= FREE_ATTEMPTS or self._misses.bit_count() == 1:
            try:
                snapshot = Snapshot(circuit)
            except Untraceable as reason:
                self.reason = str(reason)
        if snapshot is None:
            driver.record(circuit, x, tape)
            return tape.run(readout)
        x = None if x is None else x.view_as(x)  # distinct even if the circuit holds it too
        leaves = [owner[name] for owner, name in _leaves(snapshot)]
        random_state = _random_state()
        graph = tape.graph = Graph(leaves if x is None else [x, *leaves], x is not None)
        with graph:
            driver.record(circuit, x, tape)
        tape.graph = None
        try:
            if graph.failure:
                raise Untraceable(graph.failure)
            if _random_state() != random_state:
                raise Untraceable("it draws Python or NumPy random numbers")
            if not snapshot.is_current():
                raise Untraceable("it changes attributes or outside state as it runs")
            trace = Trace(tape, graph, snapshot, readout, x)
        except Untraceable as reason:
            self.reason = str(reason)
            return tape.run(readout)
        self.reason = None
        self._traces = [
            (_key(circuit, x, readout, settings), trace),
            *self._traces[: MAX_TRACES - 1],
        ]
        return trace.finish(dict(enumerate(graph.values)), x, settings)


def _key(circuit: nn.Module, x: Tensor | None, readout: Readout, settings: Settings) -> Hashable:
    described = None if x is None else (x.shape[1:], x.dtype, x.requires_grad)
    return (
        circuit,
        described,
        readout,
        settings.dtype,
        settings.device,
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
    )
