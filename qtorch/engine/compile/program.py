"""A whole circuit with its readout, and the smaller pieces that it can be cut into."""

import functools
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple

from qtorch.engine.compile import cones
from qtorch.engine.compile.channels import Channel, Fault, NoiseSite
from qtorch.engine.compile.events import Event, output_names
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.segment import Readout, Segment
from qtorch.support.paulis import PauliString

Step = Gate | DenseGate | Event | Channel | NoiseSite | Fault
_TO_Z_BASIS = {"X": ("h",), "Y": ("sdg", "h"), "Z": ()}


class Factor(NamedTuple):
    """A group of wires that interacts with no other. Each string is a product over such groups."""

    segment: Segment
    columns: tuple[int, ...]  # which output each string takes; empty if they are in order already


class Parts(NamedTuple):
    """Programs that together give all outputs of another."""

    programs: list["Program"]
    order: tuple[int, ...]  # the columns of their joined outputs, in the other's order


def order_of(places: Sequence[int]) -> tuple[int, ...]:
    """The columns that put outputs, each meant for its place, in order."""
    return tuple(sorted(range(len(places)), key=places.__getitem__))


class Program:
    """Steps on `n_wires` wires, from |0...0> if `from_zero`, and what is read at the end.

    It holds no tensor: its angles name columns of those that a simulator is given. The ways to cut
    it are worked out on first use, and kept.
    """

    def __init__(
        self, n_wires: int, steps: tuple[Step, ...], readout: Readout, from_zero: bool
    ) -> None:
        self.n_wires = n_wires
        self.steps = steps
        self.readout = readout
        self.from_zero = from_zero
        self.reads_bits = bool(output_names(readout))
        # Only `simulators/dynamic` runs such a program. The other simulators never see an event.
        self.is_dynamic = self.reads_bits or any(isinstance(step, Event) for step in steps)
        self.has_channels = any(isinstance(step, Channel) for step in steps)
        self._gates: list[Any] = [step for step in steps if isinstance(step, Gate | Fault)]
        # Light cones are known for Pauli strings after named gates.
        has_others = len(self._gates) < len(steps) or self.reads_bits
        self._strings = () if isinstance(readout, str) or has_others else readout
        self._separable = bool(self._strings) and from_zero

    def with_steps(self, steps: tuple[Step, ...], readout: Readout) -> "Program":
        return compile_program(self.n_wires, steps, readout, self.from_zero)

    def measured_in(self, basis: PauliString) -> "Program":
        """The probabilities of outcomes, with these wires measured in X, Y or Z."""
        rotations = [Gate(name, (wire,)) for wire, letter in basis for name in _TO_Z_BASIS[letter]]
        return self.with_steps((*self.steps, *rotations), "probs")

    @functools.cached_property
    def factors(self) -> list[Factor]:
        """Empty if the program cannot be separated in this way."""
        if not self._separable:
            return []
        factors = []
        for width, gates, strings in cones.separate(self._gates, self._strings, cones.PACKED_WIRES):
            column = dict(zip(dict.fromkeys(strings), count()))
            columns = tuple(column[s] for s in strings) if len(column) < len(strings) else ()
            factors.append(Factor(Segment(width, gates, tuple(column), True), columns))
        return factors

    @functools.cached_property
    def windows(self) -> Parts:
        """Narrower, overlapping programs, each for some light cones. None if that saves nothing."""
        found = cones.windows(self._gates, self._strings) if self._separable else []
        programs = [Program(w.n_wires, tuple(w.gates), tuple(w.strings), True) for w in found]
        return Parts(programs, order_of([place for window in found for place in window.places]))

    @functools.cached_property
    def independent_parts(self) -> Parts:
        """Programs that share no wire and each hold whole strings."""
        if not self._separable:
            return Parts([self], ())
        programs: list[Program] = []
        places: list[int] = []
        groups = cones.separate(self._gates, self._strings, 3, whole_strings=True)
        for width, gates, strings in groups:
            is_first = not programs  # it also takes the strings that are the identity
            own = [k for k, s in enumerate(strings) if s or (is_first and not self._strings[k])]
            programs.append(Program(width, tuple(gates), tuple(strings[k] for k in own), True))
            places += own
        return Parts(programs, order_of(places))

    @functools.cached_property
    def chain(self) -> list[Segment | DenseGate]:
        """The program on all its wires, cut at the gates that are given as matrices."""
        steps = cones.light_cone(self._gates, self._strings) if self._strings else self.steps
        chain: list[Segment | DenseGate] = []
        gates: list[Gate] = []
        for step in steps:
            if isinstance(step, Gate):
                gates.append(step)
                continue
            if not isinstance(step, DenseGate):
                raise ValueError(f"a state vector cannot run the step {step}")
            from_zero = self.from_zero and not chain
            if gates or from_zero:
                chain.append(Segment(self.n_wires, gates, "state", from_zero))
            chain.append(step)
            gates = []
        return [*chain, Segment(self.n_wires, gates, self.readout, self.from_zero and not chain)]

    @property
    def widths(self) -> list[int]:
        """The numbers of wires that a state vector simulates together."""
        if self.windows.programs:
            return [width for window in self.windows.programs for width in window.widths]
        return [factor.segment.n_wires for factor in self.factors] or [self.n_wires]


compile_program = functools.lru_cache(maxsize=128)(Program)
