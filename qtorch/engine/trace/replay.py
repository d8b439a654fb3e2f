"""How a recorded circuit's angles derive from the input and the weights, for use in later calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import compile_program
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.arguments import Entry
from qtorch.engine.record.layout import Layout, Source
from qtorch.engine.record.tape import to_steps
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators import initial, wide
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.engine.trace.columns import Bundle, Columns
from qtorch.engine.trace.conditions import Conditions
from qtorch.engine.trace.jobs import Fused, job_from_amplitudes, windows_for
from qtorch.engine.trace.matrices import in_few_calls
from qtorch.engine.trace.nodes import replay
from qtorch.engine.trace.watching import WatchedTape
from qtorch.support.torch_private import under_transform

if TYPE_CHECKING:
    from qtorch.engine.trace.arithmetic.tables import Tables

MAX_JOBS = 32
# Beyond so many angles, or tensors that are only joined, torch makes the tables as fast.
MAX_TABLE_ENTRIES = 1 << 16
MAX_JOINED_TENSORS = 8
Values = dict[int, Tensor]  # by slot


class Recipe:
    """A compiled circuit, and how its inputs come from the slots of a graph."""

    def __init__(self, tape: WatchedTape, readout: Readout) -> None:
        graph = tape.graph
        self.batch = tape.batch
        self._jobs: dict[tuple[int, Settings], Callable[[Values], Tensor]] = {}  # by batch size
        self._normalise = tape.normalise
        slots = list(map(graph.slot, tape.tensors))
        sources = [e.source for e in tape.entries if isinstance(e, Entry) and e.source]
        self.per_sample = [slot for slot, s in zip(slots, sources, strict=True) if s.per_sample]
        self.matrices = list(map(graph.slot, tape.matrices))
        self.initial = [] if tape.start is None else [graph.original(tape.start)]
        self._compile(tape, slots, sources, readout)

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
        operands = [root for bundle in self._bundles for root in bundle.operands]
        self._shapes = {root: finder.shape(*root) for root in roots + operands}
        self._layout = Layout([Source(self._shapes[root], root[1]) for root in roots])
        angles = (
            Angle(self._layout.column(numbers[c.slot, c.per_sample], c.element), c.scale, c.offset)
            for c in columns
        )
        steps = to_steps(tape.entries, angles, (Angle(offset=number) for number in tape.numbers))
        self.program = compile_program(tape.n_wires, steps, readout, tape.start is None)
        self._roots = roots
        self._root_slots = [slot for slot, _ in roots]
        # The slots that a call must fill.
        self.reads = [slot for slot, _ in self._shapes] + self.matrices + self.initial

    def saved_as_they_are(self) -> list[int]:
        """The slots that backward may need unchanged. Joining several makes a copy anyway."""
        computed = {bundle.slot for bundle in self._bundles}
        tables = ([slot for slot, own in self._roots if own == kind] for kind in (False, True))
        alone = [slots[0] for slots in tables if len(slots) == 1]
        return [slot for slot in alone if slot not in computed] + self.initial

    def prepare(self, values: Values, batch: int, settings: Settings) -> Call:
        _run_bundles(self._bundles, values)
        return self._call(values, batch, settings)

    def run(self, values: Values, batch: int, settings: Settings) -> Tensor:
        """(batch, outputs). A call like an earlier one goes straight to the kernels."""
        key = batch, settings
        job = None if under_transform() else self._jobs.get(key)
        if job is not None:
            return job(values)
        call = self.prepare(values, batch, settings)
        output = call.run()
        is_special = self.program.is_dynamic or wide.takes_over(call.program, settings)
        if call.inputs.rows == batch and not (is_special or under_transform()):
            job = self._job_for(call, values)
        if job is not None:
            self._jobs = {key: job} | (self._jobs if len(self._jobs) < MAX_JOBS else {})
        return output

    def _call(self, values: Values, batch: int, settings: Settings) -> Call:
        inputs = Inputs(
            *self._layout.gather([values[slot] for slot in self._root_slots], settings),
            [values[slot] for slot in self.matrices],
            values[self.initial[0]] if self.initial else None,
        )
        return Call(self.program, inputs, settings, batch, self._normalise)

    def _job_for(self, call: Call, values: Values) -> Callable[[Values], Tensor] | None:
        """What runs later calls like this one, without its checks."""
        program, _, settings, batch, _ = call

        def gathered(values: Values) -> tuple[Tensor, Tensor]:
            if self._bundles:
                _run_bundles(self._bundles, values)
            roots = list(map(values.__getitem__, self._root_slots))
            return self._layout.gather(roots, settings, flat=False)

        if (job := job_from_amplitudes(call)) is not None:

            def from_amplitudes(values: Values) -> Tensor:
                per_sample, shared = gathered(values)
                if len(per_sample) != batch:  # it has no columns
                    per_sample = per_sample.expand(batch, -1)
                start = initial.padded(values[self.initial[0]], program.n_wires)
                return job.run(per_sample, shared, start)

            return from_amplitudes
        if (windows := windows_for(call)) is None:
            return None
        if (tables := self._tables_for(call, values)) is not None:

            def unfused(tensors: Sequence[Tensor]) -> Tensor:
                given = dict(zip(tables.slots, tensors, strict=True))
                _run_bundles(tables.bundles, given)
                return self._call(given, batch, settings).run()

            def with_tables(values: Values) -> Tensor:
                _run_bundles(tables.left_to_torch, values)
                return fused.run(list(map(values.__getitem__, tables.slots)))

            fused = Fused(windows, tables, batch, unfused)
            return with_tables

        def in_turn(angles: Sequence[Tensor]) -> Tensor:
            inputs = Inputs(angles[0].unsqueeze(-1).flatten(1), angles[1].flatten(), [], None)
            return STATE_VECTOR.run(program, inputs, settings)

        if not windows.ends:
            return lambda values: windows.jobs[0].run(*gathered(values), None)
        fused = Fused(windows, None, batch, in_turn)
        return lambda values: fused.run(gathered(values))

    def _tables_for(self, call: Call, values: Values) -> Tables | None:
        """None unless they would spare torch some operations."""
        given = [values[slot] for slot, _ in self._shapes]
        is_plain = all(own.is_cpu and own.dtype == call.settings.dtype for own in given)
        if not is_plain or call.settings.device.type != "cpu":
            return None
        if sum(own.numel() for own in given) > MAX_TABLE_ENTRIES:
            return None
        from qtorch.engine.trace.arithmetic.tables import Tables  # loads Numba

        tables = Tables(self._layout, self._roots, self._bundles, self._shapes)
        sources = {Source(self._shapes[root], root[1]) for root in self._roots}
        joins_shapes = len(sources) > len({source.per_sample for source in sources})
        pays = tables.bundles or (joins_shapes and len(tables.slots) <= MAX_JOINED_TENSORS)
        return tables if pays else None


def _run_bundles(bundles: Sequence[Bundle], values: Values) -> None:
    for bundle in bundles:
        values[bundle.slot] = bundle.run(values)


class Trace:
    """A layer's circuit, the tensor operations before it, and when they are right."""

    def __init__(self, tape: WatchedTape, readout: Readout, x: Tensor | None) -> None:
        graph = tape.graph
        if graph.failure:
            raise Untraceable(graph.failure)
        self.circuit = circuit = Recipe(tape, readout)
        self.conditions = Conditions(tape.reads, graph, len(tape.entries))
        self._nodes, circuit.matrices = in_few_calls(
            graph.needed_for(circuit.reads), circuit.matrices, circuit.reads, graph.values
        )
        self._takes_any_batch = (
            x is not None
            and x.shape[0] == tape.batch > 1
            and not (graph.uses_batch_size or circuit.matrices)
            and all(map(graph.is_rowwise, circuit.initial + circuit.per_sample))
        )
        self.input_rows = None if self._takes_any_batch or x is None else x.shape[0]

    def replay(self, values: Values, settings: Settings) -> Replay | None:
        """Repeat the circuit's tensor operations. None if they turn out not to fit these values."""
        if self._nodes and not replay(self._nodes, values):
            return None
        return self.with_values(values, settings)

    def with_values(self, values: Values, settings: Settings) -> Replay:
        batch = values[0].shape[0] if self._takes_any_batch else self.circuit.batch
        return Replay(self.circuit, values, batch, settings)


class Replay(NamedTuple):
    """A recipe with the tensors of one call. It stands in for the tape of a recording.

    The `readout` that it is asked for can only be the one that the recipe was made for.
    """

    recipe: Recipe
    values: Values
    batch: int
    settings: Settings

    def prepare(self, readout: Readout) -> Call:
        return self.recipe.prepare(self.values, self.batch, self.settings)

    def run(self, readout: Readout) -> Tensor:
        return self.recipe.run(self.values, self.batch, self.settings)
