"""The record of a circuit: checked gates and their tensors, run only when something is read."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.engine import memory
from qtorch.engine.dense import DenseGate
from qtorch.engine.gates import GATES, Gate
from qtorch.engine.layout import Layout, Source
from qtorch.engine.operations import Angle, Wires
from qtorch.engine.program import Inputs, Program, Settings, Step, compile_program
from qtorch.engine.segment import Readout
from qtorch.engine.transforms import under_transform

MAX_WIRES_TO_COLLAPSE = 20


class Entry(NamedTuple):
    """A named gate. Its angles are the tape's next tensor, or without `source` its next floats."""

    name: str
    wires: Wires
    inverse: bool
    source: Source | None


class Tape:
    """Gates on `n_wires` wires, from |0...0> or from `initial`."""

    def __init__(self, n_wires: int, batch: int, settings: Settings) -> None:
        self.n_wires, self.settings = n_wires, settings
        self.returned: Tensor | None = None  # what the circuit gave back after reading the state
        self.was_read = False
        self.restart(batch)

    def restart(self, batch: int, initial: Tensor | None = None) -> None:
        self.batch, self.initial = batch, initial
        self.entries: list[Entry | DenseGate] = []
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self.matrices: list[Tensor] = []
        self.n_discarded = 0  # wires beyond `n_wires` that hold what resets threw away
        self._last_read = 0

    def size(self) -> int:
        """The batch size, as asked for by the circuit."""
        return self.batch

    def set_state(self, state: Tensor) -> None:
        if prod(state.shape[1:]) != 1 << self.n_wires:
            raise ValueError(
                f"states of {self.n_wires} wires have shape (batch, {1 << self.n_wires}) or "
                f"(batch, 2, ..., 2), got {tuple(state.shape)}"
            )
        self.restart(state.shape[0], _frozen(state))

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        n_wires, n_angles, _ = GATES[name]
        wires = self.check_wires(name, wires, n_wires)
        if isinstance(params, list | tuple) and any(isinstance(p, Tensor) for p in params):
            params = self._stack(params, n_angles)
        source = None
        if params is None and n_angles:
            raise ValueError(f"{name} takes {n_angles} angle(s); pass them as params=")
        if params is not None and not n_angles and torch.as_tensor(params).numel():
            raise ValueError(f"{name} takes no angles, but got params; leave them out")
        if isinstance(params, int | float) and n_angles == 1:
            self.numbers.append(float(params))
        elif n_angles and not isinstance(params, Tensor):
            numbers = np.asarray(params) * 1.0
            if self._check_angles(name, torch.from_numpy(np.asarray(numbers)), n_angles).per_sample:
                self.add_gate(name, wires, torch.tensor(numbers), inverse)
                return
            self.numbers += numbers.ravel().tolist()
        elif n_angles:
            source = self._check_angles(name, params, n_angles)
            self.tensors.append(_frozen(params))
        self.entries.append(Entry(name, wires, bool(inverse), source))

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        wires = self.check_wires(name, wires, None)
        size = 1 << len(wires) - n_controls
        if matrix.dim() not in (2, 3) or matrix.shape[-2:] != (size, size):
            raise ValueError(
                f"{name} on wires {list(wires[n_controls:])} takes a matrix of shape "
                f"({size}, {size}) or (batch, {size}, {size}), got {tuple(matrix.shape)}"
            )
        self._join_batch(name, matrix.shape[0] if matrix.dim() == 3 else 1)
        self.matrices.append(_frozen(matrix))
        self.entries.append(DenseGate(wires, n_controls, bool(inverse), name == "qubitunitary"))

    def add_reset(self, wires: Any) -> None:
        """Swap each wire with a fresh one that is never read: exactly the reset channel."""
        for wire in self.check_wires("reset", wires, None):
            self.entries.append(Entry("swap", (wire, self.n_wires + self.n_discarded), False, None))
            self.n_discarded += 1

    def read(self, readout: Readout) -> Tensor:
        """What the circuit itself reads as it runs: (batch, outputs)."""
        if self.settings.evaluate is not None:
            raise ValueError(
                "the circuit reads the state or measures as it runs, which cannot be combined with "
                "shots, noise, gradient='shift', an estimator or export; leave that to the layer"
            )
        repeated = self._last_read and not self.n_discarded
        if repeated and self.n_wires <= MAX_WIRES_TO_COLLAPSE:
            self.collapse()  # later readouts start from the state
        self._last_read, self.was_read = len(self.entries), True
        return self.run(readout)

    def run(self, readout: Readout) -> Tensor:
        """Run the tape and return (batch, outputs)."""
        layout, program = _compile(
            self.n_wires + self.n_discarded, tuple(self.entries), readout, self.initial is None
        )
        tensors = [*self.tensors, torch.tensor(self.numbers, dtype=torch.float64)]
        inputs = Inputs(*layout.gather(tensors, self.settings), self.matrices, self.initial)
        output = execute(program, inputs, self.batch, self.n_discarded, self.settings)
        if self.returned is not None and not under_transform():
            self._check_returned(self.returned, output, readout)
        return output

    def _check_returned(self, returned: Tensor, output: Tensor, readout: Readout) -> None:
        """Under the default readout, a circuit's own measurement must be the layer's."""
        if readout != tuple(((wire, "Z"),) for wire in range(self.n_wires)):
            return
        comparable = returned.numel() == output.numel() and not returned.is_complex()
        if not comparable or not output.allclose(
            returned.to(output).reshape_as(output), atol=1e-4, equal_nan=True
        ):
            raise ValueError(
                "the circuit returns something other than Z on each wire, which a layer would "
                "ignore; leave measuring to measure=, or use qtorch.accelerate"
            )

    def collapse(self) -> Tensor:
        """Replace the gates by the state (batch, 2**n) that they lead to, and return it."""
        if self.entries or self.initial is None:
            self._last_read = 0
            self.restart(self.batch, self.read("state").contiguous())
        state = self.initial.flatten(1)  # type: ignore[union-attr]
        return state.to(self.settings.dtype.to_complex())

    def check_wires(self, name: str, wires: Any, expected: int | None) -> Wires:
        try:
            given = (wires,) if isinstance(wires, int | np.integer) else wires
            given = given.reshape(-1).tolist() if isinstance(given, Tensor) else given
            checked = tuple(map(operator.index, given))
        except TypeError:
            raise TypeError(
                f"{name} takes wires as an integer or a list of integers, got {wires!r}"
            ) from None
        if expected not in (None, len(checked)) or not (checked or name == "globalphase"):
            raise ValueError(f"{name} acts on {expected or 'some'} wire(s), got {list(checked)}")
        if len(set(checked)) < len(checked):
            raise ValueError(f"{name} needs distinct wires, got {list(checked)}")
        for wire in checked:
            if not 0 <= wire < self.n_wires:
                raise ValueError(
                    f"{name} got wire {wire}, but the wires are 0 to {self.n_wires - 1}; "
                    "change the wire or raise n_wires"
                )
        return checked

    def _stack(self, params: Sequence[Any], n_angles: int) -> Tensor:
        """Lists of tensors keep their gradients."""
        dtype, device = self.settings.dtype, self.settings.device
        columns = [torch.as_tensor(p, dtype=dtype, device=device).reshape(-1) for p in params]
        return (
            torch.stack(torch.broadcast_tensors(*columns), -1)
            if n_angles > 1
            else torch.cat(columns)
        )

    def _check_angles(self, name: str, params: Tensor, n_angles: int) -> Source:
        shape = tuple(params.shape)
        if params.is_complex():
            raise TypeError(f"{name} takes real angles, got {params.dtype}")
        if len(shape) <= 2 and prod(shape) == n_angles and shape[-1:] in ((), (n_angles,)):
            return Source(shape, False)
        if shape and shape[1:] in ((n_angles,), () if n_angles == 1 else None):
            self._join_batch(name, shape[0])
            return Source(shape[1:], True)
        raise ValueError(
            f"{name} takes {n_angles} angle(s), with shape ({n_angles},) or (batch, {n_angles}), "
            f"got {shape}"
        )

    def _join_batch(self, name: str, rows: int) -> None:
        if rows not in (1, self.batch):
            if self.batch != 1:
                raise ValueError(
                    f"{name} got params for {rows} samples, but the batch has {self.batch}; "
                    "give one row per sample, or one for all"
                )
            self.batch = rows


def _frozen(tensor: Tensor) -> Tensor:
    """A copy, because the caller may overwrite the tensor before the tape runs."""
    return tensor if isinstance(tensor, nn.Parameter) else tensor.clone()


def execute(
    program: Program, inputs: Inputs, batch: int, n_discarded: int, settings: Settings
) -> Tensor:
    """Run a program on matrices and a state as the circuit gave them, and drop discarded wires."""
    if n_discarded and program.readout == "state":
        raise ValueError("after a reset the state is mixed; read 'probs' or expectations instead")
    if inputs.matrices or inputs.initial is not None:
        inputs = _as_complex(inputs, program.n_wires, n_discarded, settings)
    if settings.evaluate is None:
        output = program.run(inputs, settings)
    else:  # it may be random, so even equal samples are run separately
        inputs = inputs._replace(per_sample=inputs.per_sample.expand(batch, -1))
        output = settings.evaluate(program, inputs, settings)
    if n_discarded and program.readout == "probs":
        output = output.unflatten(1, (-1, 1 << n_discarded)).sum(-1)
    return output if output.shape[0] == batch else output.expand(batch, -1)


def _as_complex(inputs: Inputs, n_wires: int, n_discarded: int, settings: Settings) -> Inputs:
    dtype, device, initial = settings.dtype.to_complex(), settings.device, inputs.initial
    matrices = [m.to(device, dtype).reshape(-1, *m.shape[-2:]) for m in inputs.matrices]
    if initial is not None:
        if not under_transform() and initial.detach().sum().isnan():
            raise ValueError(
                "the initial state holds NaN; amplitude encoding gives that for a row of zeros, "
                "which has no direction: drop the row or add a constant feature"
            )
        initial = initial.to(device, dtype).flatten(1)
        if n_discarded:
            memory.require_states(initial.shape[0], n_wires, dtype, device)
            initial = nn.functional.pad(initial[..., None], (0, (1 << n_discarded) - 1)).flatten(1)
    return inputs._replace(matrices=matrices, initial=initial)


def to_steps(
    entries: Sequence[Entry | DenseGate],
    from_tensors: Iterator[Angle],
    from_numbers: Iterator[Angle],
) -> tuple[Step, ...]:
    """Give each entry its angles, drawn in order from the two streams."""
    steps: list[Step] = []
    for entry in entries:
        if isinstance(entry, Entry):
            stream = from_tensors if entry.source else from_numbers
            angles = tuple(next(stream) for _ in range(GATES[entry.name].n_angles))
            steps.append(Gate(entry.name, entry.wires, angles, entry.inverse))
        else:
            steps.append(entry)
    return tuple(steps)


@functools.lru_cache(maxsize=128)
def _compile(
    n_wires: int, entries: tuple[Entry | DenseGate, ...], readout: Readout, from_zero: bool
) -> tuple[Layout, Program]:
    """Numbers are data too, so that a circuit with new angles keeps its plan."""
    named = [entry for entry in entries if isinstance(entry, Entry)]
    sources = [entry.source for entry in named if entry.source]
    n_numbers = sum(GATES[entry.name].n_angles for entry in named if not entry.source)
    layout = Layout([*sources, Source((n_numbers,), False)] if n_numbers else sources)
    from_tensors = (
        Angle(layout.column(index, element), 1.0)
        for index, source in enumerate(sources)
        for element in range(prod(source.shape))
    )
    from_numbers = (Angle(layout.column(len(sources), element), 1.0) for element in count())
    steps = to_steps(entries, from_tensors, from_numbers)
    return layout, compile_program(n_wires, steps, readout, from_zero)
