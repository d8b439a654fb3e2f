"""The record of a circuit: checked gates and their tensors, run only when something is read."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import count
from math import prod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function

from qtorch.engine.compile.channels import KRAUS, MEASURE, RESET
from qtorch.engine.compile.events import Event
from qtorch.engine.compile.gates import GATES, DenseGate, Gate
from qtorch.engine.compile.measurement import check_returned
from qtorch.engine.compile.operations import Angle, Wires
from qtorch.engine.compile.program import Program, Step, compile_program
from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.arguments import Entry, as_wires, checked_entry
from qtorch.engine.record.event_tape import EventTape, has_noisy_resets
from qtorch.engine.record.layout import Layout, Source
from qtorch.engine.simulators.execution import Call
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.support.torch_private import under_transform

MAX_WIRES_TO_COLLAPSE = 20
Item = Entry | DenseGate | Event


class Tape(EventTape):
    """Gates on `n_wires` wires, from |0...0> or from `start`.

    They run late, but each acts as if it ran when it was added: with the values that its tensors
    had then, and in that gradient mode. So a gate added under `no_grad` cuts the graph of the whole
    state, and reading under `no_grad` cuts nothing.
    """

    def __init__(self, n_wires: int, batch: int, settings: Settings) -> None:
        self._may_read_weights = not (under_transform() or torch.jit.is_tracing())
        super().__init__(n_wires, batch, settings)

    def restart(self, batch: int, start: Tensor | None = None, normalise: bool = False) -> None:
        super().restart(batch, start, normalise)
        self.entries: list[Item] = []
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self._cleared: dict[int, int] = {}  # by wire: the count of entries after its last reset
        self._last_read = 0
        self._has_graph = _builds_graph()
        # Wires that are |0> in `start`, unless it has been written to.
        self.zero_at_start: Collection[int] = range(self.n_wires) if start is None else ()
        # For each weight that is in `tensors` itself: its index, values and `requires_grad`.
        self._uncopied: list[tuple[int, Any, bool]] = []

    def recording(self) -> AbstractContextManager[Any]:
        """The context in which the circuit's own code runs."""
        return nullcontext()

    def fork(self, keep_graph: bool) -> Tape:
        """A tape with the same state, which goes on separately."""
        self.settle()
        other = copy.copy(self)
        other.entries = list(self.entries)
        other.tensors = list(self.tensors)
        other.numbers = list(self.numbers)
        other.matrices = list(self.matrices)
        other._uncopied = list(self._uncopied)
        other._cleared = dict(self._cleared)
        self._copy_bits_to(other)
        if not keep_graph:
            other._cut_graph()
        if other.start is not None:
            with other.own_gradient_mode():
                other.start = other.start.clone()
        return other

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        gate = name, as_wires(name, wires), bool(inverse), self.n_wires
        if self._start_is_shared or _builds_graph() is not self._has_graph:
            self._prepare_for_gate()
        if params is None:
            return self.entries.append(checked_entry(*gate))
        if not isinstance(params, Tensor):
            return self._add_with_numbers(gate, params)
        shape = params.shape
        entry = checked_entry(*gate, shape, params.dtype)
        if entry.source is None:
            return self.entries.append(entry)
        if entry.source.per_sample:
            self._join_batch(name, shape[0])
        elif type(params) is nn.Parameter and self._is_cheap_to_read(params):
            # Noting a few numbers costs far less than a copy and its node in the autograd graph.
            self._uncopied.append((len(self.tensors), params.tolist(), params.requires_grad))
            self.tensors.append(params)
            return self.entries.append(entry)
        self.tensors.append(params.clone())
        return self.entries.append(entry)

    def _is_cheap_to_read(self, weight: Tensor) -> bool:
        return self._may_read_weights and not has_torch_function((weight,)) and weight.is_cpu

    def settle(self) -> None:
        """Make the lists describe the gates as they were applied, whatever has happened since."""
        if _builds_graph() and not self._has_graph:
            self._cut_graph()
        self._restore_weights()

    def _restore_weights(self) -> None:
        """Put a copy with the earlier values in place of each weight that has changed."""
        unchanged = []
        for noted in self._uncopied:
            index, values, required_grad = noted
            weight = self.tensors[index]
            if weight.requires_grad is required_grad and weight.tolist() == values:
                unchanged.append(noted)
            else:
                with self.own_gradient_mode():
                    self.tensors[index] = _as_it_was(weight, values, required_grad)
        self._uncopied = unchanged

    @contextmanager
    def own_gradient_mode(self) -> Iterator[None]:
        """The mode of the last gate, in place of that of whoever reads the state."""
        if self._has_graph == _builds_graph():
            yield
        else:
            with torch.inference_mode(False), torch.set_grad_enabled(self._has_graph):
                yield

    def _prepare_for_gate(self) -> None:
        if _builds_graph() and not self._has_graph:
            self._cut_graph()
        self._has_graph = _builds_graph()
        if self._start_is_shared and self.start is not None:
            self.start = self.start.clone()
        self._start_is_shared = False

    def _cut_graph(self) -> None:
        """Make the state a constant. Copies also turn inference tensors into ordinary ones."""
        self._restore_weights()
        self._uncopied = []
        self.tensors = [tensor.detach().clone() for tensor in self.tensors]
        self.matrices = [matrix.detach().clone() for matrix in self.matrices]
        if self.start is not None and (self.start.requires_grad or self.start.is_inference()):
            self.start = self.start.detach().clone()
        self._has_graph = _builds_graph()

    def _add_with_numbers(self, gate: tuple[str, Wires, bool, int], params: Any) -> None:
        name, wires, inverse, _ = gate
        if isinstance(params, list | tuple) and any(isinstance(p, Tensor) for p in params):
            return self.add_gate(name, wires, self._stack(params, GATES[name].n_angles), inverse)
        numbers = np.asarray(np.asarray(params) * 1.0)
        dtype = torch.complex128 if np.iscomplexobj(numbers) else torch.float64
        source = checked_entry(*gate, numbers.shape, dtype).source
        if source and source.per_sample:
            return self.add_gate(name, wires, torch.tensor(numbers), inverse)
        self.numbers += numbers.ravel().tolist()
        return self.entries.append(Entry(name, wires, inverse, None))

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        wires = self.check_wires(name, wires, None)
        self._check_matrix(name, matrix, len(wires) - n_controls)
        self._prepare_for_gate()
        self.matrices.append(matrix.clone())
        self.entries.append(DenseGate(wires, n_controls, bool(inverse), name == "qubitunitary"))

    def add_event(
        self, name: str, wires: Any = (), bits: tuple[int, ...] = (), label: str = "", size: int = 0
    ) -> None:
        if name in (MEASURE, RESET, KRAUS):
            wires = self.check_wires(name, wires, None if name == KRAUS else 1)
            self._prepare_for_gate()
        self.entries.append(Event(name, wires, bits, label, size))

    def add_reset(self, wires: Any) -> None:
        for wire in self.check_wires(RESET, wires, None):
            if has_noisy_resets(self.settings) or not self._is_zero(wire):
                self.add_event(RESET, wire)
                self.n_discarded += 1
                if not self.conditions:
                    self._cleared[wire] = len(self.entries)

    def _is_zero(self, wire: int) -> bool:
        """Whether the wire is in |0> because no gate has touched it since the start or a reset."""
        since = self._cleared.get(wire)
        if self._is_touched(wire, since or 0):
            return False
        if since is not None:
            return True
        if wire not in self.zero_at_start:
            return False
        if self.start is None or under_transform():
            return True
        ones = self.start.detach().reshape(len(self.start), 1 << wire, 2, -1)[:, :, 1]
        return not ones.any()

    def _is_touched(self, wire: int, since: int = 0) -> bool:
        entries = self.entries
        return any(wire in entries[k].wires for k in reversed(range(since, len(entries))))

    def read(self, readout: Readout) -> Tensor:
        """What the circuit itself reads as it runs: (batch, outputs)."""
        self._note_read()
        repeated = self._last_read and not (self.n_discarded or self._bits)
        if repeated and self.n_wires <= MAX_WIRES_TO_COLLAPSE:
            self.collapse(shared=False)  # later readouts start from the state
        self._last_read = len(self.entries)
        return self.run(readout)

    def prepare(self, readout: Readout) -> Call:
        """Compile the gates, and gather their tensors."""
        self.settle()
        layout, program = _compile(self.n_wires, tuple(self.entries), readout, self.start is None)
        numbers = [torch.tensor(self.numbers, dtype=torch.float64)] if self.numbers else []
        angles = layout.gather(self.tensors + numbers, self.settings)
        inputs = Inputs(*angles, self.matrices, self.start)
        return Call(program, inputs, self.settings, self.batch, self.normalise)

    def run(self, readout: Readout) -> Tensor:
        """Run the tape and return (batch, outputs)."""
        output = self.prepare(readout).run()
        if self.returned is not None:
            check_returned(self.returned, output, readout, self.n_wires)
        return output

    def collapse(self, shared: bool = True) -> Tensor:
        """Replace the gates by the state (batch, 2, ..., 2) that they lead to, and return it.

        Unless `shared` is False, the caller may write to it, and so change the state.
        """
        with self.own_gradient_mode():
            if self.entries or self.start is None or self.normalise:
                zero_wires = [w for w in self.zero_at_start if not self._is_touched(w)]
                self._last_read = 0
                self.restart(self.batch, self.read("state").contiguous())
                self.zero_at_start = zero_wires
            states = self._shape_start()
        self._start_is_shared |= shared
        return states


def _builds_graph() -> bool:
    return torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


def _as_it_was(weight: Tensor, values: Any, required_grad: bool) -> Tensor:
    """A tensor with these values, whose gradient goes to `weight` if it `required_grad`."""
    earlier = weight.new_tensor(values)
    if not required_grad:
        return earlier
    requires_grad = weight.requires_grad
    restored = weight.requires_grad_().clone()
    weight.requires_grad_(requires_grad)
    restored.detach().copy_(earlier)
    return restored


def to_steps(
    entries: Sequence[Item],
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
    n_wires: int, entries: tuple[Item, ...], readout: Readout, from_zero: bool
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
