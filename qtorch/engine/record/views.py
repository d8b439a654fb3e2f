"""Views of a tape, which move, control or invert the gates that they pass on to it.

All of this is code that Dynamo can trace.
"""

from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES, controlled_name
from qtorch.engine.compile.operations import Wires
from qtorch.engine.record.arguments import as_wires, check_wires
from qtorch.engine.simulators import initial
from qtorch.support.precision import complex_type

MAX_PREPARED_WIRES = 12  # a preparation's matrix has 4**wires entries for each sample
_ACTIONS = {
    "add_reset": "reset a wire",
    "add_measurement": "measure",
    "add_kraus": "apply a channel",
    "begin_when": "use qdev.when",
    "add_postselection": "post-select",
    "add_output": "name an output",
    "restart": "reset the device",
    "set_state": "set the state",
    "collapse": "read the state",
    "read": "measure",
    "fork": "copy the device",
}


class View:
    """What a `Recorder` needs of a tape to apply gates. Whatever else a tape can do is refused."""

    kind: str  # as in "a circuit that is ..."

    def __init__(self, tape: Any) -> None:
        self.tape = tape
        self.n_wires = tape.n_wires
        self.settings = tape.settings

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        action = _ACTIONS.get(name, name.replace("_", " "))
        raise ValueError(f"a circuit that is {self.kind} cannot {action}; do that outside it")

    def size(self) -> int:
        return self.tape.size()

    def check_wires(self, name: str, wires: Any, expected: int | None) -> Wires:
        return check_wires(name, as_wires(name, wires), expected, self.n_wires)

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        raise NotImplementedError

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        raise NotImplementedError

    def add_rotations(self, gates: list[tuple[str, int]], angles: Tensor) -> None:
        for (name, wire), angle in zip(gates, angles.unbind(-1), strict=True):
            self.add_gate(name, wire, angle)

    def encode(self, x: Tensor) -> None:
        """Amplitude encoding as a gate, which takes |0...0> to x / |x|."""
        if x.dim() != 2:
            raise ValueError(f"amplitudes must have shape (batch, features), got {tuple(x.shape)}")
        initial.check_width(x.shape[1], self.n_wires)
        if self.n_wires > MAX_PREPARED_WIRES:
            raise ValueError(
                f"a circuit that is {self.kind} can encode amplitudes on at most "
                f"{MAX_PREPARED_WIRES} wires, got {self.n_wires}"
            )
        amplitudes = initial.padded(x.to(complex_type(self.settings.dtype)), self.n_wires)
        self.add_matrix("qubitunitaryfast", range(self.n_wires), preparation(amplitudes))

    def finish(self) -> None:
        """The view's context ends."""


def preparation(amplitudes: Tensor) -> Tensor:
    """Unitaries (batch, d, d) whose first columns are the complex rows, scaled to length 1.

    With u the phase of a state's first amplitude, it is u times the reflection in state + u |0>.
    That vector is never short, so gradients are finite for every state.
    """
    state = amplitudes / torch.linalg.vector_norm(amplitudes, dim=-1, keepdim=True)
    first = torch.where(state[:, :1] == 0, 1, state[:, :1])
    turn = first / first.abs()
    identity = torch.eye(state.size(1), dtype=state.dtype, device=state.device)
    mirror = state + turn * identity[0]
    scale = 1 + (turn.conj() * state[:, :1]).real
    return turn[:, None] * ((mirror / scale)[:, :, None] * mirror[:, None].conj() - identity)


class Placed(View):
    """Wire k is the device's `wires[k]`. It follows the device into and out of contexts."""

    kind = "placed on chosen wires"

    def __init__(self, device: Any, wires: Wires) -> None:
        _refuse_history(device)
        self.device = device
        self.wires = wires
        self.n_wires = len(wires)
        self.settings = device.tape.settings

    @property
    def tape(self) -> Any:  # type: ignore[override]
        return self.device.tape

    def outer_wires(self, name: str, wires: Any) -> list[int]:
        own = as_wires(name, wires)
        return [self.wires[wire] for wire in (self.check_wires(name, own, None) if own else own)]

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        self.tape.add_gate(name, self.outer_wires(name, wires), params, inverse)

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        self.tape.add_matrix(name, self.outer_wires(name, wires), matrix, inverse, n_controls)

    def add_reset(self, wires: Any) -> None:
        self.tape.add_reset(self.outer_wires("reset", wires))

    def add_measurement(self, wire: Any) -> Any:
        return self.tape.add_measurement(self.outer_wires("measure", wire))

    def add_kraus(self, wires: Any, operators: Tensor) -> None:
        self.tape.add_kraus(self.outer_wires("kraus", wires), operators)

    def begin_when(self, bit: Any) -> None:
        self.tape.begin_when(bit)

    def end_when(self) -> None:
        self.tape.end_when()

    def add_postselection(self, bit: Any) -> None:
        self.tape.add_postselection(bit)

    def add_output(self, name: str, bit: Any) -> None:
        self.tape.add_output(name, bit)

    def restart(self, batch: int) -> None:
        """`reset_states` resets the circuit's own wires, and leaves the others alone."""
        self.add_reset(range(self.n_wires))

    def encode(self, x: Tensor) -> None:
        """As on a whole device it replaces the wires' state, unless it has to be a gate."""
        tape = self.tape
        while isinstance(tape, Placed):
            tape = tape.tape
        if not isinstance(tape, Controlled | Inverted):
            self.add_reset(range(self.n_wires))
        super().encode(x)


def control_wires(wires: Any, n_wires: int) -> Wires:
    wires = as_wires("controls", wires)
    return check_wires("controls", wires, None, n_wires) if wires else wires


class Controlled(View):
    kind = "controlled"

    def __init__(self, tape: Any, controls: Wires, values: Any) -> None:
        super().__init__(tape)
        self.controls = controls
        self.values = _control_values(values, len(controls))

    def _with_controls(self, name: str, wires: Any, expected: int | None) -> list[int]:
        targets = self.check_wires(name, wires, expected)
        if any(wire in self.controls for wire in targets):
            raise ValueError(
                f"{name} on wires {list(targets)} cannot be controlled by wires "
                f"{list(self.controls)}; a wire is a control or a target, but not both"
            )
        return [*self.controls, *targets]

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        wires = self._with_controls(name, wires, GATES[name].n_wires)
        self.tape.add_gate(controlled_name(name, self.values), wires, params, inverse)

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        wires = self._with_controls(name, wires, None)
        self._flip_zeros()
        self.tape.add_matrix(name, wires, matrix, inverse, len(self.controls) + n_controls)
        self._flip_zeros()

    def _flip_zeros(self) -> None:
        for wire, value in zip(self.controls, self.values, strict=True):
            if not value:
                self.tape.add_gate("x", wire)


def _control_values(given: Any, count: int) -> list[int]:
    if given is None:
        return [1] * count
    values = given.tolist() if isinstance(given, Tensor | np.ndarray | np.generic) else given
    values = list(values) if isinstance(values, list | tuple | str) else [values]
    if len(values) != count or any(value not in (0, 1, "0", "1") for value in values):
        raise ValueError(f"{count} control(s) take as many values of 0 or 1, got {given!r}")
    return [int(value) for value in values]


class Inverted(View):
    """It holds its gates back until its context ends, with copies of their arguments."""

    kind = "inverted"

    def __init__(self, tape: Any) -> None:
        super().__init__(tape)
        self.held: list[tuple[Any, ...]] = []

    def add_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        wires = self.check_wires(name, wires, GATES[name].n_wires)
        self.held.append((self.tape.add_gate, name, wires, _copied(params), not inverse))

    def add_matrix(
        self, name: str, wires: Any, matrix: Tensor, inverse: bool = False, n_controls: int = 0
    ) -> None:
        wires = self.check_wires(name, wires, None)
        arguments = name, wires, matrix.clone(), not inverse, n_controls
        self.held.append((self.tape.add_matrix, *arguments))

    def finish(self) -> None:
        for add, *arguments in reversed(self.held):
            add(*arguments)
        self.held = []


def _copied(params: Any) -> Any:
    if isinstance(params, Tensor):
        return params.clone()
    if isinstance(params, list | tuple):
        return [_copied(part) for part in params]
    return params.copy() if isinstance(params, np.ndarray) else params


class Scope:
    """A context in which a device writes to a view of its tape."""

    def __init__(self, device: Any, view: View) -> None:
        _refuse_history(device)
        self.device = device
        self.view = view

    def __enter__(self) -> None:
        self.view.tape = self.device.tape  # it may have entered other contexts since
        self.device.tape = self.view

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        self.device.tape = self.view.tape
        if error_type is None:
            self.view.finish()


def _refuse_history(device: Any) -> None:
    if device.record_op:
        raise ValueError("op_history cannot hold placed, controlled or inverted circuits")
