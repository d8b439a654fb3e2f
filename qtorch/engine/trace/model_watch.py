"""Watch one call of an accelerated model: its code, its tensor operations and all its devices."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.tq import devices
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.graph import Graph, View
from qtorch.engine.trace.observer import Observer
from qtorch.engine.trace.reads import Reads
from qtorch.engine.trace.watching import WatchedTape, call_in_watch, watched_model

# A trace holds all tensors of a call at once. Beyond this, the time of Python hardly counts.
MAX_BYTES = 1 << 26
MAX_MEASUREMENTS = 256


class Measured(NamedTuple):
    tape: WatchedTape  # as it was then
    readout: Readout
    slot: int  # of the result
    n_nodes: int  # that the graph had by then


class ModelWatch:
    """Its `call` must run inside `rerouted`, with every device captured."""

    def __init__(self, model: nn.Module, x: Tensor) -> None:
        self.reads = Reads(model)
        self.graph = _SmallGraph(x, self.reads)
        self.measurements: list[Measured] = []
        self._observer = Observer(self.reads, self.graph)
        self._tapes: list[Any] = []

    def call(self, method: Callable[..., Any], model: nn.Module, x: Tensor) -> Any:
        token = watched_model.set(model)
        try:
            with devices.watched_by(self), self.graph, self._observer:
                return call_in_watch(method, model, x)
        finally:
            watched_model.reset(token)
            for tape in self._tapes:  # the model may have kept a device
                del tape.graph, tape.watch
                tape.__class__ = devices.ModelTape

    def new_tape(self, n_wires: int, batch: int, settings: Settings) -> devices.ModelTape:
        self._tapes.append(_WatchedModelTape(self, n_wires, batch, settings))
        return self._tapes[-1]

    def fail(self, reason: str) -> None:
        self.graph.fail(reason)


class _SmallGraph(Graph):
    _n_bytes = 0

    def add(self, tensor: Tensor, view: View | None = None) -> int:
        self._n_bytes += tensor.numel() * tensor.element_size()
        if self._n_bytes > MAX_BYTES:
            self.fail("its tensors are too large for a trace to pay")
        return super().add(tensor, view)


class _WatchedModelTape(WatchedTape, devices.ModelTape):
    def __init__(self, watch: ModelWatch, n_wires: int, batch: int, settings: Settings) -> None:
        devices.ModelTape.__init__(self, n_wires, batch, settings)
        self.watch, self.graph = watch, watch.graph

    def read(self, readout: Readout) -> Tensor:
        """A second reading of one state goes through `collapse`, which ends the trace."""
        graph, measurements = self.graph, self.watch.measurements
        if len(measurements) >= MAX_MEASUREMENTS:
            graph.fail(f"it measures over {MAX_MEASUREMENTS} times")
        if not self.batch:
            graph.fail("it measures an empty batch")
        with graph.unseen():
            output = devices.ModelTape.read(self, readout)
            if not graph.failure:
                then = copy.copy(self)
                then.entries, then.tensors = list(self.entries), list(self.tensors)
                then.numbers, then.matrices = list(self.numbers), list(self.matrices)
                measurements.append(Measured(then, readout, graph.add(output), len(graph.nodes)))
        return output
