"""The bits of a dynamic program as Qiskit's classical bits and conditions."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from qiskit import ClassicalRegister, QuantumCircuit
from qiskit.circuit.classical import expr

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import MEASURE
from qtorch.engine.compile.events import Event

_BINARY = {events.AND: expr.logic_and, events.OR: expr.logic_or, events.XOR: expr.bit_xor}


class ClassicalBits:
    """Measurement k goes to bit k of the register "m".

    A condition that only asks for some measured bits to be 0 or 1 becomes nested `if_test`s, which
    every reader of OpenQASM understands. Other logic is stored in bits of the register "logic".
    """

    def __init__(self, circuit: QuantumCircuit, steps: Sequence[Any]) -> None:
        self.circuit = circuit
        own = [step for step in steps if isinstance(step, Event)]
        measured = [event.bits[0] for event in own if event.name == MEASURE]
        self._logic = {event.bits[0]: event for event in own if event.name in events.LOGIC}
        self._wanted: dict[tuple[int, bool], dict[int, bool] | None] = {}
        for bit in measured:
            self._wanted |= {(bit, value): {bit: value} for value in (False, True)}
        for bit, event in self._logic.items():
            self._wanted |= {(bit, value): self._needs(event, value) for value in (False, True)}
        conditions = [event.bits[0] for event in own if event.name == events.WHEN and event.bits]
        stored = {bit for bit in conditions if self._wanted[bit, True] is None}
        for bit in reversed(self._logic):
            stored.update(self._logic[bit].operands if bit in stored else ())
        self._unwritten = [bit for bit in self._logic if bit in stored]
        self.clbits = self._register("m", measured) | self._register("logic", self._unwritten)

    def _register(self, name: str, bits: list[int]) -> dict[int, Any]:
        if not bits:
            return {}
        register = ClassicalRegister(len(bits), name)
        self.circuit.add_register(register)
        return dict(zip(bits, register, strict=True))

    def _needs(self, event: Event, value: bool) -> dict[int, bool] | None:
        """The measured values that give the event's bit this value, if they are just one set."""
        if event.name == events.ZERO:
            return None if value else {}
        if event.name == events.NOT:
            return self._wanted[event.bits[1], not value]
        if event.name != (events.AND if value else events.OR):
            return None
        first, second = (self._wanted[bit, value] for bit in event.operands)
        if first is None or second is None or first | second != second | first:
            return None
        return first | second

    @contextmanager
    def when(self, condition: int | None) -> Iterator[None]:
        """What is appended inside acts only if the bit is 1."""
        wanted = {} if condition is None else self._wanted[condition, True]
        if wanted is None:
            assert condition is not None
            self._store_up_to(condition)
            wanted = {condition: True}
        with ExitStack() as stack:
            for bit, value in wanted.items():
                stack.enter_context(self.circuit.if_test((self.clbits[bit], value)))
            yield

    def _store_up_to(self, last: int) -> None:
        while self._unwritten and self._unwritten[0] <= last:
            event = self._logic[self._unwritten.pop(0)]
            operands = [self.clbits[bit] for bit in event.operands]
            if event.name == events.ZERO:
                value = expr.lift(False)
            else:
                value = _BINARY.get(event.name, expr.logic_not)(*operands)
            self.circuit.store(self.clbits[event.bits[0]], value)
