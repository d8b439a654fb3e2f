"""A named gate as rotations about Pauli strings, followed by a Clifford gate."""

import functools
from collections.abc import Iterator
from itertools import combinations
from math import pi
from typing import NamedTuple

from qtorch.engine.compile.gates import Gate, lower
from qtorch.engine.compile.operations import Angle, Cnot, Operation
from qtorch.engine.simulators.propagation.angles import filled_in, pattern_of

MAX_CONTROLS = 10  # a rotation with k controls takes 2**k turns
QUARTER = pi / 2
X, Y, Z = 1, 2, 3  # up to a phase, the product of two letters is their exclusive or
Word = tuple[int, ...]  # a letter, or 0, for each wire of a gate


class Turn(NamedTuple):
    """exp(-i angle word / 2)."""

    word: Word
    angle: Angle

    @property
    def quarters(self) -> int | None:
        """The angle in quarter turns from 0 to 3, if that is a whole number: a Clifford gate."""
        count = self.angle.offset / QUARTER
        if self.angle.scale or not abs(count) < 1e6 or abs(count - round(count)) > 1e-14:
            return None
        return round(count) % 4


def turns_of(gate: Gate) -> list[Turn]:
    """In the order in which they act. The CNOTs that surround a rotation leave no trace."""
    (pattern,), given = pattern_of([gate._replace(wires=tuple(range(len(gate.wires))))])
    return [Turn(word, filled_in(angle, given)) for word, angle in _turns_of_pattern(pattern)]


@functools.lru_cache(maxsize=1024)
def _turns_of_pattern(gate: Gate) -> list[Turn]:
    """Clifford turns wait, and each other turn is moved before them."""
    width = len(gate.wires)
    rotations: list[Turn] = []
    cliffords: list[Turn] = []
    waiting: list[tuple[Operation, int]] = []  # each with the number of Clifford turns before it
    for operation in lower(gate):
        if waiting and waiting[-1][0] == operation.inverse():
            del cliffords[waiting.pop()[1] :]
            continue
        turns = list(_expanded(operation, gate))
        if all(turn.quarters is not None for turn in turns):
            waiting.append((operation, len(cliffords)))
            cliffords += [turn for turn in turns if turn.quarters]
            continue
        for turn in turns:
            word, sign = _before(cliffords, turn.word)
            _append(rotations, Turn(word, turn.angle * sign))
    generators = (_word(width, {wire: letter}) for wire in range(width) for letter in (X, Z))
    if all(_before(cliffords, word) == (word, 1) for word in generators):
        return rotations
    return rotations + cliffords


def _expanded(operation: Operation, gate: Gate) -> Iterator[Turn]:
    """Each control is a factor (1 - Z) / 2 of the generator, and the terms commute."""
    width = len(gate.wires)
    if isinstance(operation, Cnot):
        control, target = {operation.control: Z}, {operation.target: X}
        for letters, sign in ((control, 1), (target, 1), (control | target, -1)):
            yield Turn(_word(width, letters), Angle(offset=sign * QUARTER))
        return
    controls = operation.controls
    if len(controls) > MAX_CONTROLS:
        raise ValueError(
            f"simulator='pauli' takes at most {MAX_CONTROLS} controls, but {gate.name} on {width} "
            f"wires has {len(controls)}; use simulator='statevector'"
        )
    target = {} if operation.target is None else {operation.target: operation.axis + 1}
    for count in range(0 if target else 1, len(controls) + 1):
        angle = operation.angle * ((-1) ** count / 2 ** len(controls))
        for chosen in combinations(controls, count):
            yield Turn(_word(width, dict.fromkeys(chosen, Z) | target), angle)


def _word(width: int, letters: dict[int, int]) -> Word:
    return tuple(letters.get(wire, 0) for wire in range(width))


def _partner_sign(generator: Word, word: Word) -> int:
    """The sign of i * generator * word, or 0 if the two commute."""
    clashes = [(a, b) for a, b in zip(generator, word, strict=True) if a and b and a != b]
    power_of_i = 1 + sum(1 if (b - a) % 3 == 1 else -1 for a, b in clashes)
    return (1, 0, -1, 0)[power_of_i % 4]


def _before(cliffords: list[Turn], word: Word) -> tuple[Word, int]:
    """The string, with its sign, that these turns make into `word`."""
    sign = 1
    for turn in reversed(cliffords):
        if not (partner_sign := _partner_sign(turn.word, word)):
            continue
        if turn.quarters == 2:
            sign = -sign
        else:
            word = tuple(a ^ b for a, b in zip(turn.word, word, strict=True))
            sign *= partner_sign if turn.quarters == 1 else -partner_sign
    return word, sign


def _append(turns: list[Turn], new: Turn) -> None:
    """Join it to an earlier turn about the same word if it can get there."""
    word, angle = new
    alike = [k for k, (own, old) in enumerate(turns) if own == word and old.column == angle.column]
    if not alike or any(_partner_sign(turn.word, word) for turn in turns[alike[-1] :]):
        turns.append(new)
        return
    place, old = alike[-1], turns[alike[-1]].angle
    joined = Angle(old.column, old.scale + angle.scale, old.offset + angle.offset)
    turns[place : place + 1] = [Turn(word, joined)] if joined.scale or joined.offset else []
