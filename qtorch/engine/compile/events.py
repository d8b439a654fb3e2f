"""The steps of a dynamic circuit: measurements, resets, channels and the logic of their bits.

Bits are numbered, and each is assigned once. An event's first bit is the one that it assigns.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from qtorch.engine.compile.channels import KRAUS, MEASURE, RESET
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.operations import Wires
from qtorch.engine.compile.segment import Readout
from qtorch.support.paulis import PauliString

WHEN, POSTSELECT, OUTPUT = "when", "postselect", "output"
ZERO, NOT, AND, OR, XOR = LOGIC = "zero", "not", "and", "or", "xor"
MIXING = MEASURE, RESET, KRAUS
NAMES = *MIXING, *LOGIC, WHEN, POSTSELECT, OUTPUT
BIT_WIRE = -1  # the string ((BIT_WIRE, name),) in a readout is the mean of that output
MIXED_STATE = (
    "after a reset, a measurement or a channel the state is mixed; read 'probs' or expectations "
    "instead"
)


class Event(NamedTuple):
    """A step that is no gate.

    - MEASURE assigns the outcome on its wire, or 0 where its condition fails.
    - RESET puts its wire in |0>.
    - KRAUS takes the next matrix, which holds `size` operators one above the other.
    - Each of LOGIC assigns its first bit from the others.
    - WHEN makes its bit the condition of the gates and MIXING events that follow, up to the next
      WHEN. Without a bit, they are unconditional again.
    - POSTSELECT keeps the runs in which its bit is 1, and OUTPUT calls its bit `label`.
    """

    name: str
    wires: Wires = ()
    bits: tuple[int, ...] = ()
    label: str = ""
    size: int = 0

    @property
    def operands(self) -> tuple[int, ...]:
        return self.bits[1:] if self.name in LOGIC or self.name == MEASURE else self.bits


class Action(NamedTuple):
    """A step with what a simulator must know about its place in the circuit."""

    step: Gate | DenseGate | Event
    condition: int | None  # the bit that must be 1
    matrix: int | None  # its place among the inputs' matrices
    live: frozenset[int] = frozenset()  # the bits that later actions read


def output_name(string: PauliString) -> str | None:
    """The name of the bit that this entry of a readout stands for, if it is no Pauli string."""
    return string[0][1] if string and string[0][0] == BIT_WIRE else None


def output_names(readout: Readout) -> list[str]:
    names = [] if isinstance(readout, str) else map(output_name, readout)
    return [name for name in names if name is not None]


def evaluate(name: str, values: Sequence[bool]) -> bool:
    """The result of one of LOGIC."""
    if name == XOR:
        return values[0] != values[1]
    if name == NOT:
        return not values[0]
    return all(values) if name == AND else any(values)


def schedule(steps: Iterable[Any], readout: Readout, early: bool = True) -> list[Action]:
    """The steps without logic that nothing reads.

    With `early`, each classical event moves up to the last measurement that it depends on, so that
    measured bits die as soon as they can.
    """
    actions = _as_actions(steps, early)
    wanted = output_names(readout)
    given = [a.step.label for a in actions if isinstance(a.step, Event) and a.step.name == OUTPUT]
    if missing := [name for name in wanted if name not in given]:
        raise ValueError(
            f"measure asks for the bit {missing[0]!r}, but the circuit has the outputs {given}; "
            f"name a bit with qdev.output({missing[0]!r}, bit)"
        )
    kept = []
    live = frozenset[int]()
    for action in reversed(actions):
        step = action.step
        if isinstance(step, Event) and (
            (step.name in LOGIC and step.bits[0] not in live)
            or (step.name == OUTPUT and step.label not in wanted)
        ):
            continue
        kept.append(action._replace(live=live))
        if isinstance(step, Event):
            live = live.difference(step.bits).union(step.operands)
        if action.condition is not None:
            live |= {action.condition}
    return kept[::-1]


def _as_actions(steps: Iterable[Any], early: bool) -> list[Action]:
    quantum: list[Action] = []
    classical: dict[int, list[Action]] = defaultdict(list)  # by the count of quantum ones before
    known_from: dict[int, int] = {}
    condition, n_matrices = None, 0
    for step in steps:
        name = step.name if isinstance(step, Event) else None
        if name == WHEN:
            condition = step.bits[0] if step.bits else None
        elif name is None or name in MIXING:
            has_matrix = isinstance(step, DenseGate) or name == KRAUS
            quantum.append(Action(step, condition, n_matrices if has_matrix else None))
            n_matrices += has_matrix
            if name == MEASURE:
                known_from[step.bits[0]] = len(quantum)
        else:
            place = max((known_from[bit] for bit in step.operands), default=0)
            place = place if early else len(quantum)
            classical[place].append(Action(step, None, None))
            if name in LOGIC:
                known_from[step.bits[0]] = place
    ordered = classical[0]
    for place, action in enumerate(quantum, start=1):
        ordered += [action, *classical.get(place, ())]
    return ordered


def has_event(steps: Iterable[Any], name: str) -> bool:
    return any(isinstance(step, Event) and step.name == name for step in steps)
