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
from qtorch.engine.trace.conditions import Conditions
from qtorch.engine.trace.nodes import replay
from qtorch.engine.trace.watching import WatchedTape
from qtorch.support.torch_private import under_transform

MAX_JOBS = 32


class Recipe:
    """A compiled circuit, and how its inputs come from the slots of a graph."""

    def __init__(self, tape: WatchedTape, readout: Readout) -> None:
        graph = tape.graph
        self.batch = tape.batch
        self.jobs: dict[tuple[int, Settings], Job] = {}  # by batch size: calls already checked
        self.normalise = tape.normalise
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
        self.reads = self.roots + self.matrices + self.initial  # the slots that must be filled
        self.reads += [slot for bundle in self._bundles for slot in bundle.reads]

    def with_values(self, values: dict[int, Tensor], batch: int, settings: Settings) -> Replay:
        """`values` are those of the graph's slots."""
        for bundle in self._bundles:
            values[bundle.slot] = bundle.run(values)
        return Replay(self, values, batch, settings)


class Trace:
    """A layer's circuit, the tensor operations before it, and when they are right."""

    def __init__(self, tape: WatchedTape, readout: Readout, x: Tensor | None) -> None:
        graph = tape.graph
        if graph.failure:
            raise Untraceable(graph.failure)
        self.circuit = circuit = Recipe(tape, readout)
        self.conditions = Conditions(tape.reads, graph, len(tape.entries))
        self._nodes = graph.needed_for(circuit.reads)
        self._takes_any_batch = (
            x is not None
            and x.shape[0] == tape.batch > 1
            and not (graph.uses_batch_size or circuit.matrices)
            and all(map(graph.is_rowwise, circuit.initial + circuit.per_sample))
        )
        self.input_rows = None if self._takes_any_batch or x is None else x.shape[0]

    def replay(self, values: dict[int, Tensor], settings: Settings) -> Replay | None:
        """Repeat the circuit's tensor operations. None if they turn out not to fit these values."""
        if self._nodes and not replay(self._nodes, values):
            return None
        return self.with_values(values, settings)

    def with_values(self, values: dict[int, Tensor], settings: Settings) -> Replay:
        batch = values[0].shape[0] if self._takes_any_batch else self.circuit.batch
        return self.circuit.with_values(values, batch, settings)


class Replay:
    """A recipe with the tensors of one call. It stands in for the tape of a recording."""

    __slots__ = ("batch", "recipe", "settings", "values")

    def __init__(
        self, recipe: Recipe, values: dict[int, Tensor], batch: int, settings: Settings
    ) -> None:
        self.recipe = recipe
        self.values = values
        self.batch = batch
        self.settings = settings

    def prepare(self, readout: Readout | None = None) -> Call:
        """`readout` can only be the one that the recipe was made for."""
        recipe = self.recipe
        inputs = Inputs(
            *recipe.layout.gather([self.values[slot] for slot in recipe.roots], self.settings),
            [self.values[slot] for slot in recipe.matrices],
            self.values[recipe.initial[0]] if recipe.initial else None,
        )
        return Call(recipe.program, inputs, self.settings, self.batch, recipe.normalise)

    def run(self, readout: Readout | None = None) -> Tensor:
        """(batch, outputs). A call like an earlier one goes straight to the kernels."""
        recipe = self.recipe
        key = self.batch, self.settings
        job = None if under_transform() else recipe.jobs.get(key)
        if job is not None:
            roots = list(map(self.values.__getitem__, recipe.roots))
            return job.run(*recipe.layout.gather(roots, self.settings, flat=False), None)
        call = self.prepare(readout)
        output = call.run()
        is_special = recipe.program.is_dynamic or wide.takes_over(call.program, self.settings)
        if call.inputs.rows == self.batch and not (is_special or under_transform()):
            job = STATE_VECTOR.repeatable_job(call.program, call.inputs, self.settings)
        if job is not None:
            recipe.jobs = {key: job} | (recipe.jobs if len(recipe.jobs) < MAX_JOBS else {})
        return output
