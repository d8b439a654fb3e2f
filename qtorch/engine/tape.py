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

from qtorch.engine import initial, memory
from qtorch.engine.arguments import Entry, as_wires, check_wires, checked_entry
from qtorch.engine.dense import DenseGate
from qtorch.engine.gates import GATES, Gate
from qtorch.engine.layout import Layout, Source
from qtorch.engine.operations import Angle, Wires
from qtorch.engine.program import Inputs, Program, Settings, Step, compile_program
from qtorch.engine.segment import Readout
from qtorch.engine.transforms import under_transform

MAX_WIRES_TO_COLLAPSE = 20


class Tape:
    """Gates on `n_wires` wires, from |0...0> or from `start`.

    They run late, but each acts as if it ran when it was added: with the values that its tensors
    had then, and in that gradient mode. So a gate added under `no_grad` cuts the graph of the whole
    state, and reading under `no_grad` cuts nothing.
    """

    broadcasts = True  # whether a single state becomes a batch when a gate has angles per sample

    def __init__(self, n_wires: int, batch: int, settings: Settings) -> None:
        self.n_wires = n_wires
        self.settings = settings
        self.returned: Tensor | None = None  # what the circuit gave back after reading the state
        self.was_read = False
        self._may_read_weights = not (under_transform() or torch.jit.is_tracing())
        self.restart(batch)

    def restart(self, batch: int, start: Tensor | None = None, normalise: bool = False) -> None:
        self.batch = batch
        self.start = start
        self.normalise = normalise
        self.entries: list[Entry | DenseGate] = []
        self.tensors: list[Tensor] = []
        self.numbers: list[float] = []
        self.matrices: list[Tensor] = []
        self.n_discarded = 0  # wires beyond `n_wires` that hold what resets threw away
        self._last_read = 0
        self._has_graph = _builds_graph()  # the gradient mode of the last change to the state
        self._start_is_shared = False  # whether the circuit holds `start` and can write to it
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
        if not keep_graph:
            other._cut_graph()
        if other.start is not None:
            with other.own_gradient_mode():
                other.start = other.start.clone()
        return other

    def size(self) -> int:
        """The batch size, as asked for by the circuit."""
        return self.batch

    def set_state(self, state: Tensor) -> None:
        if prod(state.shape[1:]) != 1 << self.n_wires:
            raise ValueError(
                f"states of {self.n_wires} wires have shape (batch, {1 << self.n_wires}) or "
                f"(batch, 2, ..., 2), got {tuple(state.shape)}"
            )
        self.restart(state.shape[0], state)
        self._has_graph |= state.requires_grad
        self._start_is_shared = True

    def encode(self, x: Tensor) -> None:
        """Start from the rows (batch, d), padded with zeros and scaled to unit length."""
        if x.dim() != 2:
            raise ValueError(f"amplitudes must have shape (batch, features), got {tuple(x.shape)}")
        initial.check_width(x.shape[1], self.n_wires)
        self.restart(x.shape[0], x.clone(), normalise=True)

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
        size = 1 << len(wires) - n_controls
        if matrix.dim() not in (2, 3) or matrix.shape[-2:] != (size, size):
            raise ValueError(
                f"{name} on wires {list(wires[n_controls:])} takes a matrix of shape "
                f"({size}, {size}) or (batch, {size}, {size}), got {tuple(matrix.shape)}"
            )
        self._join_batch(name, matrix.shape[0] if matrix.dim() == 3 else 1)
        self._prepare_for_gate()
        self.matrices.append(matrix.clone())
        self.entries.append(DenseGate(wires, n_controls, bool(inverse), name == "qubitunitary"))

    def add_reset(self, wires: Any) -> None:
        """Swap each wire with a fresh one that is never read: exactly the reset channel."""
        for wire in self.check_wires("reset", wires, None):
            if not self._is_zero(wire):
                self._prepare_for_gate()
                hidden = self.n_wires + self.n_discarded
                self.entries.append(Entry("swap", (wire, hidden), False, None))
                self.n_discarded += 1

    def _is_zero(self, wire: int) -> bool:
        """Whether the wire is in |0> because no gate has touched it since the start or a reset."""
        last = self._last_gate_on(wire)
        if last is not None:
            return last.wires[-1] >= self.n_wires
        if wire not in self.zero_at_start:
            return False
        if self.start is None or under_transform():
            return True
        ones = self.start.detach().reshape(len(self.start), 1 << wire, 2, -1)[:, :, 1]
        return not ones.any()

    def _last_gate_on(self, wire: int) -> Entry | DenseGate | None:
        return next((entry for entry in reversed(self.entries) if wire in entry.wires), None)

    def read(self, readout: Readout) -> Tensor:
        """What the circuit itself reads as it runs: (batch, outputs)."""
        if self.settings.evaluate is not None:
            raise ValueError(
                "the circuit reads the state or measures as it runs, which cannot be combined with "
                "shots, noise, gradient='shift', an estimator or export; leave that to the layer"
            )
        repeated = self._last_read and not self.n_discarded
        if repeated and self.n_wires <= MAX_WIRES_TO_COLLAPSE:
            self.collapse(shared=False)  # later readouts start from the state
        self._last_read = len(self.entries)
        self.was_read = True
        return self.run(readout)

    def run(self, readout: Readout) -> Tensor:
        """Run the tape and return (batch, outputs)."""
        self.settle()
        layout, program = _compile(
            self.n_wires + self.n_discarded, tuple(self.entries), readout, self.start is None
        )
        numbers = [torch.tensor(self.numbers, dtype=torch.float64)] if self.numbers else []
        tensors = self.tensors + numbers
        inputs = Inputs(*layout.gather(tensors, self.settings), self.matrices, self.start)
        output = execute(
            program, inputs, self.batch, self.n_discarded, self.normalise, self.settings
        )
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

    def collapse(self, shared: bool = True) -> Tensor:
        """Replace the gates by the state (batch, 2**n) that they lead to, and return it.

        Unless `shared` is False, the caller may write to it, and so change the state.
        """
        with self.own_gradient_mode():
            if self.entries or self.start is None or self.normalise:
                zero_wires = [w for w in self.zero_at_start if self._last_gate_on(w) is None]
                self._last_read = 0
                self.restart(self.batch, self.read("state").contiguous())
                self.zero_at_start = zero_wires
            assert self.start is not None
            self.start = self.start.flatten(1).to(self.settings.dtype.to_complex())
        self._start_is_shared |= shared
        return self.start

    def check_wires(self, name: str, wires: Any, expected: int | None) -> Wires:
        return check_wires(name, as_wires(name, wires), expected, self.n_wires)

    def _stack(self, params: Sequence[Any], n_angles: int) -> Tensor:
        """Lists of tensors keep their gradients."""
        dtype, device = self.settings.dtype, self.settings.device
        columns = [torch.as_tensor(p, dtype=dtype, device=device).reshape(-1) for p in params]
        return (
            torch.stack(torch.broadcast_tensors(*columns), -1)
            if n_angles > 1
            else torch.cat(columns)
        )

    def _join_batch(self, name: str, rows: int) -> None:
        if rows not in (1, self.batch):
            if not self.broadcasts:
                raise ValueError(
                    f"{name} got params for {rows} samples, but the device holds {self.batch}; "
                    f"call its reset_states({rows}) first, or make it with bsz={rows}"
                )
            if self.batch != 1:
                raise ValueError(
                    f"{name} got params for {rows} samples, but the batch has {self.batch}; "
                    "give one row per sample, or one for all"
                )
            self.batch = rows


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


def execute(
    program: Program,
    inputs: Inputs,
    batch: int,
    n_discarded: int,
    normalise: bool,
    settings: Settings,
) -> Tensor:
    """Run a program on matrices and a state as the circuit gave them, and drop discarded wires."""
    if n_discarded and program.readout == "state":
        raise ValueError("after a reset the state is mixed; read 'probs' or expectations instead")
    if inputs.initial is not None and normalise:
        start = _as_amplitudes(inputs.initial, program.n_wires - n_discarded, settings)
        # In the common case, normalising is left to the kernels.
        normalise = not (inputs.matrices or n_discarded or settings.evaluate)
        inputs = inputs._replace(initial=start if normalise else initial.normalised(start))
    if inputs.matrices or (inputs.initial is not None and not normalise):
        inputs = _as_complex(inputs, program.n_wires, n_discarded, settings)
    if settings.evaluate is None:
        output = program.run(inputs, settings, normalise)
    else:  # it may be random, so even equal samples are run separately
        inputs = inputs._replace(per_sample=inputs.per_sample.expand(batch, -1))
        output = settings.evaluate(program, inputs, settings)
    if n_discarded and program.readout == "probs":
        output = output.unflatten(1, (-1, 1 << n_discarded)).sum(-1)
    return output if output.shape[0] == batch else output.expand(batch, -1)


def _as_amplitudes(x: Tensor, n_wires: int, settings: Settings) -> Tensor:
    dtype = settings.dtype.to_complex() if x.is_complex() else settings.dtype
    return initial.padded(x.to(settings.device, dtype), n_wires)


def _as_complex(inputs: Inputs, n_wires: int, n_discarded: int, settings: Settings) -> Inputs:
    dtype, device, state = settings.dtype.to_complex(), settings.device, inputs.initial
    matrices = [m.to(device, dtype).reshape(-1, *m.shape[-2:]) for m in inputs.matrices]
    if state is not None:
        state = initial.checked(state).to(device, dtype).flatten(1)
        if n_discarded:
            memory.require_states(state.shape[0], n_wires, dtype, device)
            state = nn.functional.pad(state[..., None], (0, (1 << n_discarded) - 1)).flatten(1)
    return inputs._replace(matrices=matrices, initial=state)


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
