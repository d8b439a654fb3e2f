"""Turn operations into 2x2 blocks in a frame where CNOTs are free.

Amplitudes never move. Each wire has two masks over the amplitude's address: flipping the wire
leads from address a to `a ^ pair`, and the wire's value is the parity of `a & sign`. A CNOT only
updates these masks.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import NamedTuple

from qtorch.engine.compile.operations import Angle, Cnot, Operation, Rotation, Z
from qtorch.support.paulis import PauliString

FUSION_WINDOW = 64  # blocks searched backwards for one to fuse with


def parity(mask: int) -> int:
    return mask.bit_count() & 1


class Term(NamedTuple):
    """A Pauli string in the frame.

    (P psi)[a] = factor * (i if imaginary else 1) * (-1)^parity(a & sign) * psi[a ^ flip].
    """

    flip: int
    imaginary: int
    sign: int
    factor: int


class Frame:
    """The masks of all wires. At first, wire 0 is the address's most significant bit."""

    def __init__(self, n_wires: int) -> None:
        self.pair = [1 << bit for bit in reversed(range(n_wires))]
        self.sign = list(self.pair)

    def cnot(self, control: int, target: int) -> None:
        self.pair[control] ^= self.pair[target]
        self.sign[target] ^= self.sign[control]

    def term(self, string: PauliString) -> Term:
        flip = sign = n_y = 0
        for wire, letter in string:
            flip ^= self.pair[wire] if letter in "XY" else 0
            sign ^= self.sign[wire] if letter in "YZ" else 0
            n_y += letter == "Y"
        return Term(flip, n_y % 2, sign, -1 if n_y % 4 in (1, 2) else 1)


@dataclass
class Block:
    """A product of rotations of one two-level system, where all control masks have odd parity.

    It is the SU(2) matrix w - i (x X + y Y + z Z). A diagonal block has `pair` 0, and a pure
    phase has `sign` 0 as well.
    """

    pair: int
    sign: int
    controls: tuple[int, ...]
    rotations: list[tuple[int, Angle]] = field(default_factory=list)

    def flips(self, other: Block) -> bool:
        """Whether this block changes a value that the other reads."""
        return any(parity(self.pair & mask) for mask in (other.sign, *other.controls))

    def factors(self) -> tuple[Block, Block, Block] | None:
        """The block as opening Z rotations, rotations about one other axis, and closing Z ones.

        The middle factor needs half the arithmetic of a general block, and the outer ones are
        diagonal, so those of many blocks can be applied together. None if it has no such form.
        """
        tilts = [k for k, (axis, _) in enumerate(self.rotations) if axis != Z]
        if self.controls or not tilts:
            return None
        cuts = pairwise((0, tilts[0], tilts[-1] + 1, None))
        before, middle, after = (self.rotations[start:end] for start, end in cuts)
        if len({axis for axis, _ in middle}) > 1:
            return None
        return (
            Block(0, self.sign, (), before),
            Block(self.pair, self.sign, (), middle),
            Block(0, self.sign, (), after),
        )

    def absorb(self, later: Block) -> bool:
        """Append the later block's rotations if both act on the same two levels."""
        if (self.sign, self.controls) != (later.sign, later.controls):
            return False
        if self.pair and later.pair and self.pair != later.pair:
            return False
        self.pair |= later.pair
        for axis, angle in later.rotations:
            self._append(axis, angle)
        return True

    def _append(self, axis: int, angle: Angle) -> None:
        """Neighbouring rotations about one axis by the same value add up, and may cancel."""
        if self.rotations and self.rotations[-1][0] == axis:
            last = self.rotations[-1][1]
            if None in (last.column, angle.column) or last.column == angle.column:
                self.rotations.pop()
                scale, column = (
                    last.scale + angle.scale,
                    angle.column if angle.scale else last.column,
                )
                angle = Angle(column if scale else None, scale, last.offset + angle.offset)
        if angle != Angle():
            self.rotations.append((axis, angle))


def to_blocks(operations: Iterable[Operation], frame: Frame, keep_phase: bool) -> list[Block]:
    """Fuse the operations into blocks, and advance `frame` to the end of the circuit."""
    blocks: list[Block] = []
    global_phase = Block(0, 0, ())
    for operation in operations:
        if isinstance(operation, Cnot):
            frame.cnot(operation.control, operation.target)
            continue
        whole = _in_frame(operation, frame)
        # The phase that completes a Toffoli gate is cheaper on the quarter of the rows that it has.
        completes = len(whole.controls) > 1 and blocks and blocks[-1].controls == whole.controls
        is_small_phase = not whole.sign and 1 <= len(whole.controls) <= 2
        for block in without_controls(whole) if is_small_phase and not completes else [whole]:
            if not global_phase.absorb(block):
                _fuse(blocks, block)
    return [block for block in blocks + [global_phase] * keep_phase if block.rotations]


def without_controls(block: Block) -> list[Block]:
    """A diagonal block as uncontrolled Z rotations, which fuse and merge.

    Each control contributes the projector (1 - Z) / 2.
    """
    terms = [(block.sign, 1.0)]
    for mask in block.controls:
        terms = [t for sign, w in terms for t in ((sign, w / 2), (sign ^ mask, -w / 2))]
    return [Block(0, sign, (), [(Z, a * w) for _, a in block.rotations]) for sign, w in terms]


def _in_frame(rotation: Rotation, frame: Frame) -> Block:
    target = rotation.target
    return Block(
        pair=0 if target is None or rotation.axis == Z else frame.pair[target],
        sign=0 if target is None else frame.sign[target],
        controls=tuple(sorted(frame.sign[wire] for wire in rotation.controls)),
        rotations=[(rotation.axis, rotation.angle)],
    )


def _fuse(blocks: list[Block], block: Block) -> None:
    for earlier in islice(reversed(blocks), FUSION_WINDOW):
        if earlier.absorb(block):
            return
        if earlier.flips(block) or block.flips(earlier):
            break
    blocks.append(block)
