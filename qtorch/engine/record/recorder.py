"""The device that circuits see: TorchQuantum's methods, writing to a tape."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES, clifford_name, permutation_name
from qtorch.engine.record import understood, views
from qtorch.engine.record.dynamic import DynamicMethods
from qtorch.engine.record.tape import Tape
from qtorch.engine.simulators import initial
from qtorch.engine.simulators.statevector.dense import nearest_unitary
from qtorch.support import memory

MATRIX_GATES = ("qubitunitary", "qubitunitaryfast", "qubitunitarystrict")


class Recorder(DynamicMethods):
    """A `tq.QuantumDevice` in all but cost: gates are recorded, and run when the state is read."""

    device_name = "default"
    record_op = False

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.n_wires = tape.n_wires
        self.device = tape.settings.device

    def __copy__(self) -> "Recorder":
        """A device in the same state, through which gradients reach the gates so far."""
        return self._with_tape(self.tape.fork(keep_graph=True))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Recorder":
        return self.__copy__()

    def _with_tape(self, tape: Tape) -> "Recorder":
        other = object.__new__(type(self))
        for name, value in vars(self).items():
            vars(other)[name] = value.copy() if isinstance(value, list | dict | set) else value
        other.tape = tape
        return other

    def apply_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        if name not in MATRIX_GATES:
            return self.tape.add_gate(name, wires, params, inverse)
        matrix = self._as_matrix(name, params)
        if name == "qubitunitarystrict":
            matrix = nearest_unitary(matrix)
        return self.tape.add_matrix(name, wires, matrix, inverse)

    def matrix_exp(
        self, wires: Any, params: Any, n_wires: Any = None, inverse: bool = False, **_: Any
    ) -> None:
        matrix = torch.matrix_exp(self._as_matrix("matrix_exp", params))
        self.tape.add_matrix("matrix_exp", wires, matrix, inverse)

    def controlled_unitary(self, c_wires: Any, t_wires: Any, params: Any) -> None:
        """Apply the matrix to each successive set of target wires, where all controls are 1."""
        name = "controlled_unitary"
        matrix = self._as_matrix(name, params)
        controls, targets = np.ravel(c_wires).tolist(), np.ravel(t_wires).tolist()
        self.tape.check_wires(name, controls + targets, None)
        width = max(1, matrix.size(-1).bit_length() - 1)
        for start in range(0, len(targets), width):
            wires = controls + targets[start : start + width]
            self.tape.add_matrix(name, wires, matrix, n_controls=len(controls))

    def paulirot(
        self,
        wires: Any,
        params: Any,
        pauli: str,
        *,
        inverse: bool = False,
        controls: Any = None,
        control_values: Any = None,
    ) -> None:
        """exp(-i params P / 2), where the Pauli string P has one letter for each of `wires`."""
        if not isinstance(pauli, str) or not pauli or pauli.upper().strip("IXYZ"):
            raise ValueError(f"paulirot takes a string of I, X, Y and Z, got pauli={pauli!r}")
        letters = pauli.upper()
        wires = self.tape.check_wires(f"paulirot about {pauli}", wires, len(letters))
        acting = [wire for wire, letter in zip(wires, letters, strict=True) if letter != "I"]
        name = "paulirot:" + (letters.replace("I", "") or "I")
        self._apply_where(name, acting or wires[0], params, inverse, controls, control_values)

    def permutation(
        self,
        wires: Any,
        pattern: Sequence[int],
        *,
        inverse: bool = False,
        controls: Any = None,
        control_values: Any = None,
    ) -> None:
        """`wires[k]` ends with what `wires[pattern[k]]` held, as in Qiskit and PennyLane."""
        self._apply_where(permutation_name(pattern), wires, None, inverse, controls, control_values)

    def clifford(
        self,
        wires: Any,
        clifford: Any,
        *,
        inverse: bool = False,
        controls: Any = None,
        control_values: Any = None,
    ) -> None:
        """A `qiskit.quantum_info.Clifford`, whose qubit k is `wires[k]`."""
        self._apply_where(_name_of(clifford), wires, None, inverse, controls, control_values)

    def _apply_where(
        self, name: str, wires: Any, params: Any, inverse: bool, controls: Any, values: Any
    ) -> None:
        if controls is None and values is None:
            return self.apply_gate(name, wires, params, inverse)
        with self.controlled([] if controls is None else controls, values):
            return self.apply_gate(name, wires, params, inverse)

    def controlled(self, wires: Any, values: Any = None) -> views.Scope:
        """In this context, gates act only where the wires have these values, by default 1."""
        wires = views.control_wires(wires, self.n_wires)
        if isinstance(self.tape, views.Placed):
            return self.tape.device.controlled(self.tape.outer_wires("controls", wires), values)
        return views.Scope(self, views.Controlled(self.tape, wires, values))

    def inverted(self) -> views.Scope:
        """The gates of this context are undone: they act in reverse order, each inverted."""
        if isinstance(self.tape, views.Placed):
            return self.tape.device.inverted()
        return views.Scope(self, views.Inverted(self.tape))

    def on(self, wires: Any) -> "Recorder":
        """A narrower device, whose wire k is this one's `wires[k]`."""
        return self._with_view(views.Placed(self, self.tape.check_wires("on", wires, None)))

    def _with_view(self, view: Any) -> "Recorder":
        device = self._with_tape(view)
        device.n_wires = view.n_wires
        return device

    def reset(self, wires: Any, inverse: bool = False) -> None:
        self.tape.add_reset(wires)

    @property
    def bsz(self) -> int:
        return self.tape.size()

    @bsz.setter
    def bsz(self, value: int) -> None:
        """The batch is that of the states, whatever older circuits assign here."""

    @property
    def states(self) -> Tensor:
        return self.tape.collapse()

    @states.setter
    def states(self, states: Tensor) -> None:
        self.tape.set_state(states)

    def set_states(self, states: Tensor) -> None:
        self.tape.set_state(states if torch.is_grad_enabled() else states.detach())

    def clone_states(self, existing_states: Tensor) -> None:
        self.tape.set_state(existing_states.clone())

    def get_states_1d(self) -> Tensor:
        state = self.tape.collapse().flatten(1)
        return state if torch.is_grad_enabled() else state.detach()

    def reset_states(self, bsz: int) -> None:
        self.tape.restart(bsz)

    def reset_identity_states(self) -> None:
        dtype, size = self.tape.settings.dtype, 1 << self.n_wires
        memory.require_states(size, self.n_wires, dtype, self.device)
        self.tape.set_state(torch.eye(size, dtype=dtype, device=self.device))

    def reset_all_eq_states(self, bsz: int) -> None:
        self.tape.restart(bsz)
        self.tape.add_gate("globalphase", [], torch.pi / 4)
        for wire in range(self.n_wires):
            self.tape.add_gate("h", wire)

    def _as_matrix(self, name: str, params: Any) -> Tensor:
        if params is None:
            raise ValueError(f"{name} takes a matrix; pass it as params=")
        dtype = self.tape.settings.dtype.to_complex()
        return torch.as_tensor(params, dtype=dtype, device=self.device)


@understood.reads("clifford", "tableau")
def _name_of(clifford: Any) -> str:
    if not hasattr(clifford, "tableau"):
        raise TypeError(f"clifford takes Qiskit's Clifford, got {type(clifford).__name__}")
    return clifford_name(clifford.tableau.tolist())


def _gate_method(name: str) -> Callable[..., None]:
    def gate(
        self: Recorder,
        wires: Any,
        params: Any = None,
        n_wires: int | None = None,
        static: bool = False,
        parent_graph: Any = None,
        inverse: bool = False,
        comp_method: str = "bmm",
        *,
        controls: Any = None,
        control_values: Any = None,
    ) -> None:
        if controls is None and control_values is None:  # a call less, for the common case
            self.apply_gate(name, wires, params, inverse)
        else:
            self._apply_where(name, wires, params, inverse, controls, control_values)

    gate.__name__ = name
    return gate


for _name in (*GATES, *MATRIX_GATES):
    setattr(Recorder, _name, _gate_method(_name))


def encode_amplitudes(qdev: Any, x: Tensor) -> None:
    """Replace the state of a recorder, or of TorchQuantum's own device, by x / |x|."""
    if isinstance(qdev, Recorder):
        qdev.tape.encode(x)
    else:
        initial.check_width(x.size(-1), qdev.n_wires)
        qdev.set_states(initial.normalised(initial.padded(x * 1.0, qdev.n_wires)))
