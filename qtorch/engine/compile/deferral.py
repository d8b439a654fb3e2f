"""Deferred measurement: a dynamic circuit as an ordinary one, with its bits on extra wires.

A measurement is a CNOT onto a fresh wire, a reset a swap with one, and a condition a control. That
suits every simulator, but each extra wire doubles a state vector. A density matrix can instead
clear and reuse the wire of a bit that nothing will read again.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import (
    DEPHASE,
    KRAUS,
    MEASURE,
    NOISELESS,
    READOUT,
    RESET,
    Channel,
    NoiseSite,
)
from qtorch.engine.compile.events import Action, Event
from qtorch.engine.compile.gates import DenseGate, Gate, controlled
from qtorch.engine.compile.kinds import kind_of
from qtorch.engine.compile.segment import Readout

Literals = tuple[tuple[int, int], ...]  # wires, each with the value that it must have


class Value(NamedTuple):
    """A bit that is 1 where all the literals hold, or if `negated` where they do not.

    In this form negations, and most conjunctions and disjunctions, need no wire.
    """

    literals: Literals
    negated: bool = False

    def __invert__(self) -> "Value":
        if len(self.literals) == 1:
            ((wire, value),) = self.literals
            return Value(((wire, 1 - value),))
        return Value(self.literals, not self.negated)


class Matrix(NamedTuple):
    """Where a step of the deferred circuit gets its matrix."""

    source: int | None  # among the inputs' matrices; None for the projector on |value>
    value: int | None = None  # with a source: the channel acts where one more wire has this value


class Deferral:
    """The steps, width and readout of the ordinary circuit. Its first wires are the dynamic one's.

    Args:
        reuse: whether wires are cleared and used again, which takes a density matrix.
        noisy: whether to mark which steps a device would run, and so which have noise.

    A post-selection is a projector, which leaves the outputs to be divided by the state's trace.
    A string for that, the identity, then comes last. An output bit is read as Z on a wire.
    """

    def __init__(
        self, n_wires: int, actions: Sequence[Action], readout: Readout, reuse: bool, noisy: bool
    ) -> None:
        self.n_wires = self._n_own = n_wires
        self.steps: list[Any] = []
        self.matrices: list[Matrix] = []
        self.projectors: list[int] = []  # their places among the steps
        self._reuse, self._noisy = reuse, noisy
        self._values: dict[int, Value] = {}  # of the live bits
        self._outputs: dict[str, int] = {}  # the wire of each
        self._free: list[int] = []
        self._copies: dict[int, int] = {}  # a wire's measured value, while nothing has changed it
        final = _final_measurements(actions, readout) if not noisy else set()
        for place, action in enumerate(actions):
            if place in final:
                self._values[action.step.bits[0]] = Value(((action.step.wires[0], 1),))  # type: ignore[union-attr]
            else:
                self._add(action)
            if isinstance(action.step, Event) or action.condition is not None:
                self._forget_dead_bits(action.live)
        self.readout = readout
        if not isinstance(readout, str):
            names = map(events.output_name, readout)
            self.readout = tuple(
                string if name is None else ((self._outputs[name], "Z"),)
                for string, name in zip(readout, names, strict=True)
            ) + ((),) * bool(self.projectors)

    def _add(self, action: Action) -> None:
        step = action.step
        if isinstance(step, Event) and step.name not in events.MIXING:
            return self._add_classical(step)
        condition: Literals = ()
        if action.condition is not None:
            self._values[action.condition] = value = self._positive(self._values[action.condition])
            condition = value.literals
        if isinstance(step, Event) and step.name == MEASURE:
            return self._add_measurement(step, condition, step.bits[0] in action.live)
        copies = [self._copies.pop(wire, None) for wire in step.wires]
        if not isinstance(step, Event):
            return self._add_gate(step, condition, action.matrix)
        if step.name == RESET:
            return self._add_reset(step.wires[0], condition, copies[0])
        wire, wanted = self._on_one_wire(Value(condition)) if condition else (None, None)
        self.matrices.append(Matrix(action.matrix, wanted))
        return self.steps.append(
            Channel(KRAUS, step.wires if wire is None else (wire, *step.wires))
        )

    def _add_gate(self, gate: Gate | DenseGate, condition: Literals, matrix: int | None) -> None:
        if matrix is not None:
            self.matrices.append(Matrix(matrix))
        if not condition:
            return self.steps.append(gate)
        if isinstance(gate, Gate):
            self._add_exact(gate, condition)
        else:
            wires = (*dict(condition), *gate.wires)
            self._flip_zeros(condition)
            self._add_exact(gate._replace(wires=wires, n_controls=gate.n_controls + len(condition)))
            self._flip_zeros(condition)
        return self._add_noise(kind_of(gate), gate.wires, condition)

    def _add_measurement(self, event: Event, condition: Literals, is_read: bool) -> None:
        (wire,) = event.wires
        self._add_noise(MEASURE, event.wires, condition)
        if self._reuse and not (is_read or condition):
            return self.steps.append(Channel(DEPHASE, event.wires))
        if wire in self._copies and not condition:
            copy = self._copies[wire]
        else:
            copy = self._fresh_wire()
            self._add_exact(Gate("x", (copy,)), (*condition, (wire, 1)))
            self._add_noise(READOUT, (copy,), condition, labels=event.wires)
        if not (condition or self._noisy or self._reuse):
            self._copies[wire] = copy
        self._values[event.bits[0]] = Value(((copy, 1),))
        return None

    def _add_reset(self, wire: int, condition: Literals, copy: int | None) -> None:
        if self._reuse and not condition:
            return self.steps.append(Channel(RESET, (wire,)))
        if copy is None:
            self._add_exact(Gate("swap", (wire, self._fresh_wire())), condition)
        elif dict(condition).get(copy) != 0:
            self._add_exact(Gate("x", (wire,)), tuple({**dict(condition), copy: 1}.items()))
        return self._add_noise(RESET, (wire,), condition)

    def _add_classical(self, event: Event) -> None:
        values = [self._values[bit] for bit in event.operands]
        if event.name == events.OUTPUT:
            wire, wanted = self._on_one_wire(values[0])
            self._outputs[event.label] = wire if wanted else self._computed(values[0])
        elif event.name == events.POSTSELECT:
            for wire, wanted in self._positive(values[0]).literals:
                self.matrices.append(Matrix(None, wanted))
                self._add_exact(DenseGate((wire,)))
                self.projectors.append(len(self.steps))
        else:
            self._values[event.bits[0]] = self._logic(event.name, values)

    def _logic(self, name: str, values: list[Value]) -> Value:
        if name == events.ZERO:
            return ~Value(())
        if name == events.NOT:
            return ~values[0]
        if name == events.OR:
            return ~self._logic(events.AND, [~value for value in values])
        first, second = values
        if name == events.XOR:
            if not (first.literals and second.literals):
                constant, other = values if second.literals else values[::-1]
                return other if constant.negated else ~other
            return Value(((self._computed(first, second), 1),))
        if ~Value(()) in values:
            return ~Value(())
        literals = {*self._positive(first).literals, *self._positive(second).literals}
        return (
            Value(tuple(sorted(literals))) if len(dict(literals)) == len(literals) else ~Value(())
        )

    def _positive(self, value: Value) -> Value:
        return Value((self._on_one_wire(value),)) if value.negated else value

    def _on_one_wire(self, value: Value) -> tuple[int, int]:
        return value.literals[0] if len(value.literals) == 1 else (self._computed(value), 1)

    def _computed(self, *values: Value) -> int:
        """A fresh wire that holds the parity of these bits."""
        wire = self._fresh_wire()
        for value in values:
            self._add_exact(Gate("x", (wire,)), value.literals)
            if value.negated:
                self._add_exact(Gate("x", (wire,)))
        return wire

    def _fresh_wire(self) -> int:
        if not self._free:
            self.n_wires += 1
            return self.n_wires - 1
        wire = self._free.pop()
        self._add_exact(Channel(RESET, (wire,)))
        return wire

    def _forget_dead_bits(self, live: frozenset[int]) -> None:
        self._values = {bit: value for bit, value in self._values.items() if bit in live}
        if not self._reuse:
            return
        for literals in sorted({value.literals for value in self._values.values()}):
            others = self._wires_in_use(apart_from=literals)
            if sum(wire not in others for wire, _ in literals) > 1:  # one wire does for these
                self._note_free_wires()
                own = ((self._computed(Value(literals)), 1),)
                for bit, value in self._values.items():
                    if value.literals == literals:
                        self._values[bit] = ~Value(own) if value.negated else Value(own)
        self._note_free_wires()

    def _wires_in_use(self, apart_from: Literals = ()) -> set[int]:
        values = (value for value in self._values.values() if value.literals != apart_from)
        return {wire for value in values for wire, _ in value.literals} | {*self._outputs.values()}

    def _note_free_wires(self) -> None:
        in_use = self._wires_in_use()
        self._free = [wire for wire in range(self._n_own, self.n_wires) if wire not in in_use]

    def _add_exact(self, step: Any, condition: Literals = ()) -> None:
        """A step that stands for no operation of a device, and so has no noise."""
        if len(condition) == 1 and step.name in ("x", "paulix"):  # a CNOT costs the kernels nothing
            ((control, wanted),) = condition
            self._add_exact(Gate("cnot", (control, *step.wires)))
            if wanted:
                return
        elif condition:
            step = controlled(step, *zip(*condition, strict=True))
        self.steps += [step, NOISELESS] if self._noisy else [step]

    def _add_noise(
        self, name: str, wires: tuple[int, ...], condition: Literals, labels: tuple[int, ...] = ()
    ) -> None:
        if self._noisy and wires:
            self._flip_zeros(condition)
            self.steps.append(NoiseSite(name, (*dict(condition), *wires), len(condition), labels))
            self._flip_zeros(condition)

    def _flip_zeros(self, condition: Literals) -> None:
        for wire, wanted in condition:
            if not wanted:
                self._add_exact(Gate("x", (wire,)))


def _final_measurements(actions: Sequence[Action], readout: Readout) -> set[int]:
    """Places of measurements after which the wire is only read in Z, so that it is its own bit."""
    if readout == "state":
        return set()
    strings = () if isinstance(readout, str) else readout
    used = {wire for string in strings for wire, letter in string if letter != "Z"}
    final = set()
    for place, action in reversed(list(enumerate(actions))):
        step = action.step
        is_plain = isinstance(step, Event) and step.name == MEASURE and action.condition is None
        if is_plain and used.isdisjoint(step.wires):
            final.add(place)
        used.update(step.wires)
    return final
