"""How both tapes record measurements, conditions and channels. Dynamo can trace all of it."""

from typing import Any

from torch import Tensor

from qtorch.engine.compile.channels import KRAUS, MEASURE
from qtorch.engine.compile.events import AND, NOT, OR, OUTPUT, POSTSELECT, WHEN
from qtorch.engine.record.base_tape import BaseTape
from qtorch.engine.record.bits import Bit
from qtorch.engine.simulators.interface import Settings


class EventTape(BaseTape):
    """Numbers the bits of one state's history, and refuses all others."""

    def __init__(self, *args: Any) -> None:
        self.conditions: list[Bit] = []  # of the open `when` blocks, each with those around it
        super().__init__(*args)

    def restart(self, batch: int, start: Tensor | None = None, normalise: bool = False) -> None:
        if self.conditions:
            raise ValueError("the state cannot be set or encoded inside qdev.when; use gates")
        super().restart(batch, start, normalise)
        self.n_discarded = 0  # measurements, resets and channels: any of them mixes the state
        self._bits: list[Bit] = []
        self._outputs: list[str] = []

    def add_event(
        self, name: str, wires: Any = (), bits: tuple[int, ...] = (), label: str = "", size: int = 0
    ) -> None:
        """Append an `Event`, whose wires are still to be checked."""
        raise NotImplementedError

    def add_measurement(self, wire: Any) -> Bit:
        bit = Bit(MEASURE)
        self.add_event(MEASURE, wire, (len(self._bits),))
        self._adopt(bit)
        self.n_discarded += 1
        return bit

    def add_kraus(self, wires: Any, operators: Tensor) -> None:
        """`operators` are (m, 2**k, 2**k), or that for each sample."""
        wires = self.check_wires(KRAUS, wires, None)
        size = 1 << len(wires)
        shape = tuple(operators.shape)
        if len(shape) not in (3, 4) or shape[-2:] != (size, size) or not shape[-3]:
            raise ValueError(
                f"kraus on {len(wires)} wire(s) takes operators of shape (count, {size}, {size}) "
                f"or (batch, count, {size}, {size}), got {shape}"
            )
        self._join_batch(KRAUS, shape[0] if len(shape) == 4 else 1)
        self.add_event(KRAUS, wires, size=int(shape[-3]))
        self.matrices.append(operators.flatten(-3, -2).clone())
        self.n_discarded += 1

    def begin_when(self, bit: Bit) -> None:
        condition = Bit(AND, (self.conditions[-1], bit)) if self.conditions else bit
        self.add_event(WHEN, (), (self._number(condition),))
        self.conditions.append(condition)

    def end_when(self) -> None:
        self.conditions.pop()
        self.add_event(WHEN, (), (self._number(self.conditions[-1]),) if self.conditions else ())

    def add_postselection(self, bit: Bit) -> None:
        """Runs that skip the open `when` block are all kept."""
        if self.conditions:
            bit = Bit(OR, (Bit(NOT, (self.conditions[-1],)), bit))
        self.add_event(POSTSELECT, (), (self._number(bit),))

    def add_output(self, name: str, bit: Bit) -> None:
        """It is 0 in runs that skip the open `when` block."""
        if name in self._outputs:
            raise ValueError(f"two bits are both called {name!r}; give each output its own name")
        if self.conditions:
            bit = Bit(AND, (self.conditions[-1], bit))
        self.add_event(OUTPUT, (), (self._number(bit),), name)
        self._outputs.append(name)

    def _note_read(self) -> None:
        if self.conditions:
            raise ValueError("the state cannot be read inside qdev.when; read it after the block")
        super()._note_read()

    def _copy_bits_to(self, fork: "EventTape") -> None:
        if self.conditions:
            raise ValueError("the device cannot be copied inside qdev.when")
        fork.conditions = []
        fork.n_discarded = self.n_discarded
        fork._bits = list(self._bits)
        fork._outputs = list(self._outputs)

    def _number(self, bit: Bit) -> int:
        """Record the logic that leads to the bit, as far as that has not been done."""
        pending = [bit]
        while pending:
            current = pending.pop()
            if self._knows(current):
                continue
            if current.name == MEASURE:
                raise ValueError(
                    "this bit is from another call or device, or from before the state was set; "
                    "use only bits that qdev.measure has returned in this call"
                )
            unknown = [operand for operand in current.operands if not self._knows(operand)]
            if unknown:
                pending += [current, *unknown]
                continue
            operands = [operand.number for operand in current.operands]
            self.add_event(current.name, (), (len(self._bits), *operands))
            self._adopt(current)
        return bit.number

    def _knows(self, bit: Bit) -> bool:
        return bit.number < len(self._bits) and self._bits[bit.number] is bit

    def _adopt(self, bit: Bit) -> None:
        bit.number = len(self._bits)
        self._bits.append(bit)


def has_noisy_resets(settings: Settings) -> bool:
    """Whether even the reset of a wire in |0> matters, since the noise lists resets."""
    noise = getattr(settings.simulator, "noise", None)
    return noise is not None and noise.knows_resets
