"""How a recorded circuit's angles derive from the input and the weights, for use in later calls."""

from __future__ import annotations

from torch import Tensor

from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import compile_program
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.arguments import Entry
from qtorch.engine.record.layout import Layout, Source
from qtorch.engine.record.tape import to_steps
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators import wide
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.adjoint import Job
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.engine.trace.columns import Columns
from qtorch.engine.trace.guards import check_size
from qtorch.engine.trace.nodes import replay
from qtorch.engine.trace.watching import WatchedTape
from qtorch.engine.trace.weights import Weights, are_in_place
from qtorch.support.torch_private import under_transform

MAX_JOBS = 32
# Comparing more items of containers than this on each call would be slower than recording.
FREE_ITEMS = 4096
ITEMS_PER_GATE = 256


class Trace:
    """A compiled circuit, the recipe for its inputs, and the conditions under which it is right."""

    def __init__(self, tape: WatchedTape, readout: Readout, x: Tensor | None) -> None:
        graph = tape.graph
        if graph.failure:
            raise Untraceable(graph.failure)
        self.jobs: dict[tuple[int, Settings], Job] = {}  # by batch size: calls already checked
        self.normalise = tape.normalise
        slots = list(map(graph.slot, tape.tensors))
        sources = [e.source for e in tape.entries if isinstance(e, Entry) and e.source]
        self.matrices = list(map(graph.slot, tape.matrices))
        self.initial = [] if tape.start is None else [graph.original(tape.start)]
        self._guard(tape)
        self._compile(tape, slots, sources, readout)

        per_sample = [slot for slot, s in zip(slots, sources, strict=True) if s.per_sample]
        any_batch = (
            x is not None
            and x.shape[0] == tape.batch > 1
            and not (graph.uses_batch_size or self.matrices)
            and all(map(graph.is_rowwise, self.initial + per_sample))
        )
        self.input_rows = None if any_batch or x is None else x.shape[0]
        self._batch = None if any_batch else tape.batch

    def _guard(self, tape: WatchedTape) -> None:
        """Guards were taken before each read, so they fail now if the circuit changed anything."""
        graph = tape.graph
        self.guards = tape.reads.guards
        self.guards.finish()
        if not (are_in_place(tape.reads) and self.guards.hold()):
            raise Untraceable("it changes attributes or outside state as it runs")
        check_size(self.guards.n_items, FREE_ITEMS + ITEMS_PER_GATE * len(tape.entries))
        self._leaf_slots = graph.leaves
        self._weights = Weights(tape.reads, [graph.values[slot] for slot in graph.leaves])

    def _compile(
        self, tape: WatchedTape, slots: list[int], sources: list[Source], readout: Readout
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
        self.layout = Layout(
            [Source(finder.shape(slot, per_sample), per_sample) for slot, per_sample in roots]
        )
        angles = (
            Angle(self.layout.column(numbers[c.slot, c.per_sample], c.element), c.scale, c.offset)
            for c in columns
        )
        steps = to_steps(tape.entries, angles, (Angle(offset=number) for number in tape.numbers))
        self.program = compile_program(tape.n_wires, steps, readout, tape.start is None)
        self.roots = [slot for slot, _ in roots]
        wanted = self.roots + self.matrices + self.initial
        wanted += [slot for bundle in self._bundles for slot in bundle.reads]
        self._nodes = tape.graph.needed_for(wanted)

    def current_weights(self) -> list[Tensor] | None:
        """The tensors that the trace starts from, or None if anything that it rests on differs."""
        return self._weights.current() if self.guards.hold() else None

    def replay(self, weights: list[Tensor], x: Tensor | None, settings: Settings) -> Replay | None:
        """Repeat the circuit's tensor operations. None if they turn out not to fit these values."""
        values = dict(zip(self._leaf_slots, weights))  # noqa: B905  (`strict` is slow)
        if x is not None:
            values[0] = x
        if self._nodes and not replay(self._nodes, values):
            return None
        return self.with_values(values, x, settings)

    def with_values(
        self, values: dict[int, Tensor], x: Tensor | None, settings: Settings
    ) -> Replay:
        """`values` are those of the graph's slots."""
        for bundle in self._bundles:
            values[bundle.slot] = bundle.run(values)
        batch = x.shape[0] if self._batch is None else self._batch  # type: ignore[union-attr]
        return Replay(self, values, batch, settings)


class Replay:
    """A trace with the tensors of one call. It stands in for the tape that recording would give."""

    __slots__ = ("batch", "settings", "trace", "values")

    def __init__(
        self, trace: Trace, values: dict[int, Tensor], batch: int, settings: Settings
    ) -> None:
        self.trace = trace
        self.values = values
        self.batch = batch
        self.settings = settings

    def prepare(self, readout: Readout) -> Call:
        """`readout` is the one that the trace was made for."""
        trace = self.trace
        inputs = Inputs(
            *trace.layout.gather([self.values[slot] for slot in trace.roots], self.settings),
            [self.values[slot] for slot in trace.matrices],
            self.values[trace.initial[0]] if trace.initial else None,
        )
        return Call(trace.program, inputs, self.settings, self.batch, trace.normalise)

    def run(self, readout: Readout) -> Tensor:
        """(batch, outputs). A call like an earlier one goes straight to the kernels."""
        trace = self.trace
        key = self.batch, self.settings
        job = None if under_transform() else trace.jobs.get(key)
        if job is not None:
            roots = list(map(self.values.__getitem__, trace.roots))
            return job.run(*trace.layout.gather(roots, self.settings, flat=False), None)
        call = self.prepare(readout)
        output = call.run()
        is_special = trace.program.is_dynamic or wide.takes_over(call.program, self.settings)
        if call.inputs.rows == self.batch and not (is_special or under_transform()):
            job = STATE_VECTOR.repeatable_job(call.program, call.inputs, self.settings)
        if job is not None:
            trace.jobs = {key: job} | (trace.jobs if len(trace.jobs) < MAX_JOBS else {})
        return output
