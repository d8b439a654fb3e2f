"""A run of named gates with its readout: the unit that every back end executes."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

from qtorch.engine.frame import Frame, to_blocks
from qtorch.engine.gates import Gate, lower
from qtorch.engine.paulis import PauliString

Readout = Literal["probs", "state"] | tuple[PauliString, ...]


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
        used = dict.fromkeys(angle for block in self.blocks for _, angle in block.rotations)
        self.angles = sorted(used, key=lambda angle: angle.per_sample)  # shared ones first
        self.n_shared = sum(not angle.per_sample for angle in self.angles)
        columns = [angle.column for angle in self.angles if angle.column is not None]
        self.per_sample_width = max(columns, default=-1) + 1
        self.shared_width = -min(columns, default=0)
        self.plans: dict[Hashable, Any] = {}  # each back end's tables, made on first use
