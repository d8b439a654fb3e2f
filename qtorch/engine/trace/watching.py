"""A tape that also watches the circuit's code and tensor operations, to make a trace from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

from qtorch.engine.compile.segment import Readout
from qtorch.engine.record import understood
from qtorch.engine.record.tape import Tape
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.graph import Graph
from qtorch.engine.trace.observer import Observer
from qtorch.engine.trace.reads import Reads

watched_model: ContextVar[nn.Module | None] = ContextVar("watched_model", default=None)


def call_in_watch(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A method of the `watched_model`, which is then followed even if it is a library's."""
    return method(*args, **kwargs)


understood.DECLARED[id(call_in_watch.__code__)] = lambda seen, own: seen.enter(own["method"])


class WatchedTape(Tape):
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

    def add_kraus(self, wires: Any, operators: Tensor) -> None:
        with self.graph.bookkeeping():
            super().add_kraus(wires, operators)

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
