"""A run of named gates with its readout: the unit that every back end executes."""

import copy
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Literal

from qtorch.engine.compile.frame import Block, Frame, to_blocks
from qtorch.engine.compile.gates import Gate, lower
from qtorch.engine.compile.operations import Angle
from qtorch.support.paulis import PauliString

Readout = Literal["probs", "state", "samples"] | tuple[PauliString, ...]


class Segment:
    """Blocks, the frame that they end in, and what is read there.

    It starts from |0...0> if `from_zero`, else from a state given at run time.
    """

    def __init__(
        self, n_wires: int, gates: Iterable[Gate], readout: Readout, from_zero: bool
    ) -> None:
        self.n_wires = n_wires
        self.readout = readout
        self.from_zero = from_zero
        self.frame = Frame(n_wires)
        operations = (operation for gate in gates for operation in lower(gate))
        self.blocks = to_blocks(operations, self.frame, keep_phase=readout == "state")
        self.terms = [] if isinstance(readout, str) else list(map(self.frame.term, readout))
        self._index_angles()

    def _index_angles(self) -> None:
        used = dict.fromkeys(angle for block in self.blocks for _, angle in block.rotations)
        self.angles = sorted(used, key=lambda angle: angle.per_sample)  # shared ones first
        self.n_shared = sum(not angle.per_sample for angle in self.angles)
        columns = [angle.column for angle in self.angles if angle.column is not None]
        self.per_sample_width = max(columns, default=-1) + 1
        self.shared_width = -min(columns, default=0)
        self.plans: dict[Hashable, Any] = {}  # each back end's tables, made on first use

    @property
    def reads_phases(self) -> bool:
        """Whether diagonal blocks at the end can change the output."""
        return self.readout == "state" or any(term.flip for term in self.terms)

    def with_blocks(self, blocks: Iterable[Block]) -> "Segment":
        twin = copy.copy(self)
        twin.blocks = list(blocks)
        twin._index_angles()
        return twin

    def with_shared_columns_from(self, start: int) -> "Segment":
        """The same circuit, reading shared angle k from the per-sample column `start + k`."""

        def moved(angle: Angle) -> Angle:
            if angle.column is None or angle.per_sample:
                return angle
            return replace(angle, column=start + ~angle.column)

        if ("per sample", start) not in self.plans:
            self.plans["per sample", start] = self.with_blocks(
                replace(block, rotations=[(axis, moved(angle)) for axis, angle in block.rotations])
                for block in self.blocks
            )
        return self.plans["per sample", start]
