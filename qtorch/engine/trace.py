"""Record a circuit once and remember how its angles derive from the input and the weights."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from operator import attrgetter, getitem
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine import driver, understood
from qtorch.engine.adjoint import Job
from qtorch.engine.arguments import Entry
from qtorch.engine.columns import Columns
from qtorch.engine.graph import Graph, replay
from qtorch.engine.guards import check_size
from qtorch.engine.layout import Layout, Source
from qtorch.engine.observer import Observer
from qtorch.engine.operations import Angle
from qtorch.engine.program import Inputs, Settings, compile_program
from qtorch.engine.reads import Reads
from qtorch.engine.saving import current_hooks, saves_states, without_hooks
from qtorch.engine.segment import Readout
from qtorch.engine.tape import Tape, execute, to_steps
from qtorch.engine.transforms import under_transform
from qtorch.engine.understood import Untraceable

MAX_TRACES = 32
MAX_JOBS = 32
FREE_ATTEMPTS = 4  # after as many misses in a row, tracing is tried only at powers of two
# Comparing more items of containers than this on each call would be slower than recording.
FREE_ITEMS = 4096
ITEMS_PER_GATE = 256

_describe = attrgetter("shape", "dtype", "requires_grad")


class _WatchedTape(Tape):
    """Watches the circuit while it runs, and tells the graph what a trace cannot repeat."""

    def __init__(
        self, circuit: nn.Module, x: Tensor | None, n_wires: int, settings: Settings
    ) -> None:
        super().__init__(n_wires, 1 if x is None else x.shape[0], settings)
        if x is not None and not understood.is_plain_tensor(x):
            raise Untraceable(f"its input is a {type(x).__name__}")
        self.reads = Reads(circuit)
        self.graph = Graph(x, self.reads)
        self._observer = Observer(self.reads, self.graph)

    @contextmanager
    def recording(self) -> Iterator[None]:
        with self.graph, self._observer:
            yield

    def size(self) -> int:
        self.graph.uses_batch_size = True
        return self.batch

    def add_gate(self, *args: Any, **kwargs: Any) -> None:
        with self.graph.bookkeeping():
            super().add_gate(*args, **kwargs)

    def encode(self, x: Tensor) -> None:
        with self.graph.bookkeeping():
            super().encode(x)

    def read(self, readout: Readout) -> Tensor:
        self.graph.fail("it reads the state or measures")
        return super().read(readout)

    def collapse(self, shared: bool = True) -> Tensor:
        self.graph.fail("it reads the state or measures")
        return super().collapse(shared)

    def fork(self, keep_graph: bool) -> Tape:
        self.graph.fail("it copies the device")
        return super().fork(keep_graph)


class Trace:
    """A compiled circuit, the recipe for its inputs, and the conditions under which it is right."""

    def __init__(self, tape: _WatchedTape, readout: Readout, x: Tensor | None) -> None:
        graph = tape.graph
        if graph.failure:
            raise Untraceable(graph.failure)
        self._jobs: dict[tuple[int, Settings], Job] = {}  # by batch size: calls already checked
        self._n_discarded = tape.n_discarded
        self._normalise = tape.normalise
        slots = list(map(graph.slot, tape.tensors))
        sources = [e.source for e in tape.entries if isinstance(e, Entry) and e.source]
        self.matrices = list(map(graph.slot, tape.matrices))
        self._initial = [] if tape.start is None else [graph.original(tape.start)]
        self._guard(tape)
        self._compile(tape, slots, sources, readout)

        per_sample = [slot for slot, s in zip(slots, sources, strict=True) if s.per_sample]
        any_batch = (
            x is not None
            and x.shape[0] == tape.batch > 1
            and not (graph.uses_batch_size or self.matrices)
            and all(map(graph.is_rowwise, self._initial + per_sample))
        )
        self.input_rows = None if any_batch or x is None else x.shape[0]
        self._batch = None if any_batch else tape.batch

    def _guard(self, tape: _WatchedTape) -> None:
        """Guards were taken before each read, so they fail now if the circuit changed anything."""
        graph = tape.graph
        places = tape.reads.places
        self.guards = tape.reads.guards
        self.guards.finish()
        is_in_place = all(
            type(holder) is tuple or id(holder.get(name)) == tensor_id
            for tensor_id, found in places.items()
            for holder, name in found
        )
        if not (is_in_place and self.guards.hold()):
            raise Untraceable("it changes attributes or outside state as it runs")
        check_size(self.guards.n_items, FREE_ITEMS + ITEMS_PER_GATE * len(tape.entries))

        # Weights are looked up by name at each call, so `functional_call` can swap them.
        used = [places[id(graph.values[slot])] for slot in graph.leaves]
        self._leaf_slots = graph.leaves
        self._holders = [found[0][0] for found in used]
        self._names = [found[0][1] for found in used]
        self._descriptions = [_describe(graph.values[slot]) for slot in graph.leaves]
        # A trace cannot tell the places of one tensor apart, so they must go on sharing it.
        self._ties = [(found[0], other) for found in places.values() for other in found[1:]]
        # A weight that was only tested for None must still be there.
        used_ids = {id(graph.values[slot]) for slot in graph.leaves}
        unused = [found[0] for key, found in places.items() if key not in used_ids]
        self._unused = [(holder, name) for holder, name in unused if type(holder) is not tuple]

    def _compile(
        self, tape: _WatchedTape, slots: list[int], sources: list[Source], readout: Readout
    ) -> None:
        finder = Columns(tape.graph, tape.batch)
        columns = [
            column
            for slot, source in zip(slots, sources, strict=True)
            for column in finder.of(slot, source.per_sample)
        ]
        self._bundles = finder.finish()
        roots = list(dict.fromkeys((column.slot, column.per_sample) for column in columns))
        numbers = {root: number for number, root in enumerate(roots)}
        self._layout = Layout(
            [Source(finder.shape(slot, per_sample), per_sample) for slot, per_sample in roots]
        )
        angles = (
            Angle(self._layout.column(numbers[c.slot, c.per_sample], c.element), c.scale, c.offset)
            for c in columns
        )
        steps = to_steps(tape.entries, angles, (Angle(offset=number) for number in tape.numbers))
        self._program = compile_program(
            tape.n_wires + tape.n_discarded, steps, readout, tape.start is None
        )
        self._roots = [slot for slot, _ in roots]
        wanted = self._roots + self.matrices + self._initial
        wanted += [slot for bundle in self._bundles for slot in bundle.reads]
        self._nodes = tape.graph.needed_for(wanted)

    def current_weights(self) -> list[Tensor] | None:
        """The tensors that the trace starts from, or None if anything that it rests on differs."""
        if not self.guards.hold():
            return None
        try:
            for (holder, name), (other_holder, other_name) in self._ties:
                if holder[name] is not other_holder[other_name]:
                    return None
            for holder, name in self._unused:
                if holder[name] is None:
                    return None
            weights: list[Any] = list(map(getitem, self._holders, self._names))
            return weights if list(map(_describe, weights)) == self._descriptions else None
        except (KeyError, AttributeError):  # a weight was deleted or set to None
            return None

    def run(self, weights: list[Tensor], x: Tensor | None, settings: Settings) -> Tensor | None:
        """(batch, outputs), or None if the trace turns out not to apply to these values."""
        values = dict(zip(self._leaf_slots, weights))  # noqa: B905  (`strict` is slow)
        if x is not None:
            values[0] = x
        if self._nodes and not replay(self._nodes, values):
            return None
        return self.finish(values, x, settings)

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
            list(map(values.__getitem__, self.matrices)),
            values[self._initial[0]] if self._initial else None,
        )
        output = execute(self._program, inputs, batch, self._n_discarded, self._normalise, settings)
        repeatable = inputs.rows == batch and not (self._n_discarded or under_transform())
        if repeatable and (job := self._program.repeatable_job(inputs, settings)):
            kept = self._jobs if len(self._jobs) < MAX_JOBS else {}
            self._jobs = {(batch, settings): job} | kept
        return output


class TraceCache:
    """Runs a circuit from a remembered trace where that is sure to be right, else by recording."""

    def __init__(self) -> None:
        self.reason: str | None = None  # why the circuit was last recorded without leaving a trace
        self._traces: list[tuple[tuple[Any, ...], Trace]] = []
        self._misses = 0
        self._replay_failed = False
        self._depends_on_values = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return TraceCache, ()

    def lookup(
        self, circuit: nn.Module, x: Tensor | None, readout: Readout, settings: Settings
    ) -> Tensor | None:
        """The output (batch, outputs) from a trace, or None if the circuit must be recorded."""
        key = _key(circuit, x, readout, settings)
        for known, trace in self._traces:
            if known != key or (trace.input_rows and trace.input_rows != x.shape[0]):  # type: ignore[union-attr]
                continue
            weights = trace.current_weights()
            if weights is None:
                continue
            if current_hooks() is None:
                output = trace.run(weights, x, settings)
            elif saves_states(trace.matrices, settings):
                return None
            else:
                with without_hooks():
                    output = trace.run(weights, x, settings)
            if output is None:
                self._replay_failed = True
            else:
                self._misses = 0
                self.reason = None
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
        is_hooked = current_hooks() is not None
        with without_hooks() if is_hooked else nullcontext():
            x = None if x is None else x.view_as(x)  # distinct even if the circuit holds it too
            tape = self._record_tape(circuit, x, n_wires, settings)
            if not (is_hooked and saves_states(tape.matrices, settings)):
                return self._run_and_keep(tape, circuit, x, readout)
        self.reason = "it saves states for backward, and a checkpoint or other hook must see them"
        return tape.run(readout)

    def _record_tape(
        self, circuit: nn.Module, x: Tensor | None, n_wires: int, settings: Settings
    ) -> Tape:
        replay_failed = self._replay_failed
        self._replay_failed = False
        tape = self._new_tape(circuit, x, n_wires, settings)
        driver.record(circuit, x, tape)
        if replay_failed:  # and the circuit itself did not, so no trace can stand for it
            self._depends_on_values = True
            self._traces = []
        return tape

    def _new_tape(
        self, circuit: nn.Module, x: Tensor | None, n_wires: int, settings: Settings
    ) -> Tape:
        """Watching is slow, so a circuit that is never replayed is watched ever more rarely."""
        self._misses += 1
        is_due = self._misses <= FREE_ATTEMPTS or self._misses.bit_count() == 1
        if self._depends_on_values or not is_due:
            self.reason = self.reason or "what it reads changes from call to call"
        else:
            try:
                return _WatchedTape(circuit, x, n_wires, settings)
            except Untraceable as reason:
                self.reason = str(reason)
        return Tape(n_wires, 1 if x is None else x.shape[0], settings)

    def _run_and_keep(
        self, tape: Tape, circuit: nn.Module, x: Tensor | None, readout: Readout
    ) -> Tensor:
        if self._depends_on_values:
            self.reason = "a tensor's shape, or whether an operation fails, depends on values"
        elif isinstance(tape, _WatchedTape):
            try:
                trace = Trace(tape, readout, x)
            except Untraceable as reason:
                self.reason = str(reason)
            else:
                self.reason = None
                key = _key(circuit, x, readout, tape.settings)
                self._traces = [(key, trace), *self._traces[: MAX_TRACES - 1]]
                return trace.finish(dict(enumerate(tape.graph.values)), x, tape.settings)
        return tape.run(readout)


def _key(
    circuit: nn.Module, x: Tensor | None, readout: Readout, settings: Settings
) -> tuple[Any, ...]:
    """What a trace depends on beside the objects that the circuit reads."""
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
