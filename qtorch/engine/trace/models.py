"""Traces of a whole accelerated model, which makes and measures its own devices.

The model's method is watched like a circuit. Each measurement ends a stage: the tensor operations
before it, and then the circuit that was on the device. What it gives is one more slot of the graph,
from which later operations go on. Whatever is not understood leaves the model to run as written.
"""

from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn

from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.conditions import Conditions
from qtorch.engine.trace.nodes import Node, replay
from qtorch.engine.trace.replay import Recipe
from qtorch.support.modules import first_weight
from qtorch.support.precision import is_autocast_on
from qtorch.support.torch_private import saved_tensor_hooks, under_transform

if TYPE_CHECKING:
    from qtorch.engine.trace.model_watch import ModelWatch

MAX_TRACES = 16
FREE_ATTEMPTS = 8  # after as many misses in all, a call is watched only at powers of two
Key = tuple[Any, ...]
_device_of = attrgetter("device")


class _Stage(NamedTuple):
    nodes: list[Node]
    circuit: Recipe
    settings: Settings
    slot: int  # of what is measured
    copied: list[int]  # slots that the caller may then overwrite before backward, as after a gate


class ModelTrace:
    """One call of a method, for inputs of one shape."""

    def __init__(self, watch: "ModelWatch", result: Any) -> None:
        graph, measured = watch.graph, watch.measurements
        if graph.failure:
            raise Untraceable(graph.failure)
        if not measured:
            raise Untraceable("it measures no device")
        self._is_tuple = type(result) is tuple
        outputs = result if self._is_tuple else (result,)
        if not all(isinstance(output, Tensor) for output in outputs):
            raise Untraceable("it returns something else than a tensor or a tuple of tensors")
        if watch.reads.compares_identities or id(graph.values[0]) in watch.reads.places:
            raise Untraceable("it could tell its input from an equal tensor")
        if any(map(vars, (graph.values[0], *outputs))):
            raise Untraceable("it sets attributes of its input or of a result")
        self._outputs = list(map(graph.slot, outputs))
        graph.make_roots([output for output in outputs if output.requires_grad])
        for start in (own.tape.start for own in measured if own.tape.start is not None):
            graph.slot(start)  # now, since recipes take the slots after the graph's last
        circuits = [Recipe(own.tape, own.readout) for own in measured]
        self.conditions = Conditions(watch.reads, graph, sum(len(m.tape.entries) for m in measured))
        # Unlike a layer, a model may keep its weights on several devices, and ask them for theirs.
        self._devices = [graph.values[slot].device for slot in (*graph.leaves, 0)]
        wanted = self._outputs + [slot for circuit in circuits for slot in circuit.reads]
        needed = set(map(id, graph.needed_for(wanted)))
        ends = [own.n_nodes for own in measured]
        *before, self._last_nodes = (
            [node for node in graph.nodes[start:end] if id(node) in needed]
            for start, end in zip([0, *ends], [*ends, None], strict=True)
        )
        self._stages: list[_Stage] = []
        for nodes, circuit, own in zip(before, circuits, measured, strict=True):
            copied = circuit.saved_as_they_are() if graph.values[own.slot].requires_grad else []
            self._stages.append(_Stage(nodes, circuit, own.tape.settings, own.slot, copied))

    def first_values(self, x: Tensor) -> dict[int, Tensor] | None:
        """As for `Conditions`."""
        values = self.conditions.first_values(x)
        if values is None or list(map(_device_of, values.values())) != self._devices:
            return None
        return values

    def replay(self, values: dict[int, Tensor]) -> Any:
        """What the method returns, or None if its own code must run, as it may catch an error."""
        for nodes, circuit, settings, slot, copied in self._stages:
            if nodes and not replay(nodes, values):
                return None
            given = values | {own: values[own].clone() for own in copied}
            try:
                values[slot] = circuit.run(given, circuit.batch, settings)
            except (RuntimeError, ValueError, MemoryError):
                return None
        if not replay(self._last_nodes, values):
            return None
        outputs = tuple(map(values.__getitem__, self._outputs))
        return outputs if self._is_tuple else outputs[0]


class ModelTraces:
    """The traces of one accelerated model, for methods that take one tensor."""

    def __init__(self) -> None:
        self.reason: str | None = None  # why the last watched call left no trace
        self._traces: list[tuple[Key, ModelTrace]] = []
        self._misses = 0
        self._depends_on_values = False

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ModelTraces, ()

    def run(
        self,
        method: Callable[..., Any],
        model: nn.Module,
        x: Tensor,
        capture: Callable[[Callable[[], Any]], Any],
    ) -> Any:
        """`method(model, x)`, by a replay or else by a call that is handed to `capture`."""
        if not _is_ordinary_call(x):
            return capture(lambda: method(model, x))
        key = _key(method, model, x)
        for known, trace in self._traces:
            if known == key and (values := trace.first_values(x)) is not None:
                if (result := trace.replay(values)) is None:
                    result = capture(lambda: method(model, x))
                    self._depends_on_values, self._traces = True, []  # as the model did not fail
                    self.reason = (
                        "a tensor's shape, or whether an operation fails, depends on values"
                    )
                return result
        if (watch := self._new_watch(model, x)) is None:
            return capture(lambda: method(model, x))
        result = capture(lambda: watch.call(method, model, x))
        try:
            self._traces = [(key, ModelTrace(watch, result)), *self._traces[: MAX_TRACES - 1]]
            self.reason = None
        except Untraceable as reason:
            self.reason = str(reason)
        return result

    def _new_watch(self, model: nn.Module, x: Tensor) -> "ModelWatch | None":
        """Watching is slow, so N calls that find no trace pay for only about log N watches."""
        from qtorch.engine.trace.model_watch import ModelWatch

        self._misses += 1
        is_due = self._misses <= FREE_ATTEMPTS or self._misses.bit_count() == 1
        if self._depends_on_values or not is_due:
            return None
        try:
            return ModelWatch(model, x)
        except Untraceable as reason:
            self.reason = str(reason)
            return None


def _is_ordinary_call(x: Tensor) -> bool:
    """Whether x is a plain tensor without attributes, and no mode of torch's changes the call."""
    if type(x) is not Tensor or x.__dict__ or x.layout != torch.strided or x.is_nested:
        return False
    if under_transform() or saved_tensor_hooks() is not None:
        return False
    if is_autocast_on("cpu") or is_autocast_on(x.device.type):
        return False
    if x.is_cuda and torch.cuda.is_current_stream_capturing():  # a new trace would copy to it
        return False
    return not (torch.jit.is_tracing() or torch.compiler.is_exporting())


def _key(method: Callable[..., Any], model: nn.Module, x: Tensor) -> Key:
    """What a trace depends on beside the objects that the method reads."""
    weight = first_weight(model)
    return (
        method,
        model,
        x.shape,
        x.dtype,
        x.requires_grad,
        None if weight is None else weight.dtype,
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
    )
