"""Decide for each call whether to replay a trace or to record the circuit."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from qtorch.engine.compile.segment import Readout
from qtorch.engine.record import driver
from qtorch.engine.record.event_tape import has_noisy_resets
from qtorch.engine.record.saving import saves_states
from qtorch.engine.record.tape import Tape
from qtorch.engine.record.understood import Untraceable
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.trace.replay import Trace
from qtorch.engine.trace.watching import WatchedTape
from qtorch.support.saved_tensors import without_hooks
from qtorch.support.torch_private import saved_tensor_hooks

MAX_TRACES = 32
FREE_ATTEMPTS = 4  # after as many misses in a row, tracing is tried only at powers of two


class Recording(Protocol):
    """The gates and tensors of one call: a tape, or the replay of a trace."""

    def prepare(self, readout: Readout) -> Call: ...
    def run(self, readout: Readout) -> Tensor: ...


class _WithoutHooks(NamedTuple):
    """A recording whose saved tensors no checkpoint sees; `saving` says why."""

    inner: Recording

    def prepare(self, readout: Readout) -> Call:
        with without_hooks():
            return self.inner.prepare(readout)

    def run(self, readout: Readout) -> Tensor:
        with without_hooks():
            return self.inner.run(readout)


class TraceCache:
    """The traces of one layer. One is replayed only where that is sure to be right."""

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
    ) -> Recording | None:
        """The replay of a trace, or None if the circuit must be recorded."""
        key = _key(circuit, x, readout, settings)
        for known, trace in self._traces:
            if known != key or (trace.input_rows and trace.input_rows != x.shape[0]):  # type: ignore[union-attr]
                continue
            values = trace.conditions.first_values(x)
            if values is None:
                continue
            replay: Recording | None
            if saved_tensor_hooks() is None:
                replay = trace.replay(values, settings)
            elif saves_states(trace.circuit.matrices, trace.circuit.program.is_dynamic, settings):
                return None
            else:
                with without_hooks():
                    replay = trace.replay(values, settings)
                replay = replay and _WithoutHooks(replay)
            if replay is None:
                self._replay_failed = True
            else:
                self._misses = 0
                self.reason = None
            return replay
        return None

    def record(
        self,
        circuit: nn.Module,
        x: Tensor | None,
        n_wires: int,
        readout: Readout,
        settings: Settings,
    ) -> Recording:
        """Run the circuit's code exactly once, and remember its trace if possible."""
        is_hooked = saved_tensor_hooks() is not None
        with driver.one_at_a_time, without_hooks() if is_hooked else nullcontext():
            x = None if x is None else x.view_as(x)  # distinct even if the circuit holds it too
            tape = self._record_tape(circuit, x, n_wires, settings)
            if not (is_hooked and saves_states(tape.matrices, tape.n_discarded > 0, settings)):
                recording = self._keep_trace(tape, circuit, x, readout)
                return _WithoutHooks(recording) if is_hooked else recording
        self.reason = "it saves states for backward, and a checkpoint or other hook must see them"
        return tape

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
                watched = getattr(type(circuit), "watched_tape", WatchedTape)  # as for PennyLane
                return watched(circuit, x, n_wires, settings)
            except Untraceable as reason:
                self.reason = str(reason)
        return Tape(n_wires, 1 if x is None else x.shape[0], settings)

    def _keep_trace(
        self, tape: Tape, circuit: nn.Module, x: Tensor | None, readout: Readout
    ) -> Recording:
        if self._depends_on_values:
            self.reason = "a tensor's shape, or whether an operation fails, depends on values"
        elif isinstance(tape, WatchedTape):
            try:
                trace = Trace(tape, readout, x)
            except Untraceable as reason:
                self.reason = str(reason)
            else:
                self.reason = None
                key = _key(circuit, x, readout, tape.settings)
                self._traces = [(key, trace), *self._traces[: MAX_TRACES - 1]]
                return trace.with_values(dict(enumerate(tape.graph.values)), tape.settings)
        return tape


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
        settings.simulator is not None and has_noisy_resets(settings),
        torch.is_grad_enabled(),
        torch.get_default_dtype(),
    )
