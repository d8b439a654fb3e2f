"""Reroute TorchQuantum's gates, operators and measurements to a recorder.

Its functions are swapped only while some thread is inside `rerouted`, and each replacement passes
straight to the original unless its device is being recorded.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import torchquantum as tq
from torch import Tensor, nn

from qtorch.engine.compile.gates import GATES
from qtorch.engine.record import understood
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tape import Tape
from qtorch.engine.record.tq import measurements, swaps
from qtorch.engine.simulators.interface import Settings
from qtorch.support.torch_private import saved_tensor_hooks


class QuantumRecorder(Recorder, tq.QuantumDevice):
    """A recorder that passes for a `tq.QuantumDevice`."""

    def __init__(self, tape: Tape) -> None:
        nn.Module.__init__(self)
        Recorder.__init__(self, tape)
        self.op_history: list[dict[str, Any]] = []

    def apply_gate(self, name: str, wires: Any, params: Any = None, inverse: bool = False) -> None:
        Recorder.apply_gate(self, name, wires, params, inverse)
        if self.record_op:
            tensor = None if params is None else torch.as_tensor(params)
            self.op_history.append(
                {
                    "name": getattr(tq.functional, name).__name__,
                    "wires": np.squeeze(wires).tolist(),
                    "params": None if tensor is None else tensor.squeeze().tolist(),
                    "inverse": inverse,
                    "trainable": tensor is not None and tensor.requires_grad,
                }
            )

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)  # `states` is a property here, not a buffer

    @property
    def bsz(self) -> int:
        """A model's own device keeps the size that it was given, as TorchQuantum's does."""
        return vars(self)["bsz"] if "bsz" in vars(self) else self.tape.size()

    @bsz.setter
    def bsz(self, value: int) -> None:
        if "bsz" in vars(self):
            self.__dict__["bsz"] = value

    def reset_states(self, bsz: int) -> None:
        state = self._own_state()
        if state is None or _is_all_zeros(state):
            self.tape.restart(bsz)
        else:
            self.tape.set_state(state.repeat(bsz, *[1] * state.dim()))

    def __deepcopy__(self, memo: dict[int, Any]) -> Recorder:
        """Between calls, as when its model is copied, the copy is cut off from the weights."""
        is_in_call = _scope.get() is not None or "bsz" not in vars(self)
        return self._with_tape(self.tape.fork(keep_graph=is_in_call))

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """Pickles leave the tape behind. A device that a model was built with is made afresh."""
        return (tq.QuantumDevice, (self.n_wires,)) if self._buffers else (type(None), ())

    def __repr__(self) -> str:
        return f"QuantumRecorder(n_wires={self.n_wires})"

    @property
    def state(self) -> Tensor:
        """Where `reset_states` starts from. It is made only if it is asked for."""
        if self._own_state() is None:
            self.state = Recorder(Tape(self.n_wires, 1, self.tape.settings)).states[0]
        return self._own_state()

    @state.setter
    def state(self, value: Tensor) -> None:
        (self._buffers if "state" in self._buffers else self.__dict__)["state"] = value

    def _own_state(self) -> Any:
        return self._buffers.get("state", vars(self).get("state"))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantumRecorder":
        """Follow `.to(device)` and its relatives."""
        self.device = fn(torch.empty(0, device=self.device)).device
        self.tape.settings = self.tape.settings._replace(device=self.device)
        return self


def _is_all_zeros(state: Tensor) -> bool:
    """Whether this is the constant state |0...0>."""
    amplitudes = state.flatten()
    return not state.requires_grad and amplitudes[0].item() == 1 and not amplitudes[1:].any()


class _Scope:
    """One accelerated call: it records the devices that it makes or meets."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.borrowed: list[Any] = []
        self.saving_hooks = saved_tensor_hooks()

    def new_tape(self, n_wires: int, batch: int, device: torch.device) -> Tape:
        tape = Tape(n_wires, batch, self.settings._replace(device=device))
        tape.broadcasts = False  # as in TorchQuantum, where a forgotten reset then shows
        return tape

    def borrow(self, device: Any) -> None:
        states = device.states
        tape = self.new_tape(device.n_wires, 1, states.device)
        tape.set_state(states)
        if not states.requires_grad:
            tape.zero_at_start = range(device.n_wires)
        device.__class__, device.tape = QuantumRecorder, tape
        self.borrowed.append(device)

    def give_back(self) -> None:
        """Devices that outlive the call become TorchQuantum's again, holding their final state."""
        states = []
        # A mixed state fits no TorchQuantum device, so after a reset it stays a recorder.
        self.borrowed = [device for device in self.borrowed if not device.tape.n_discarded]
        try:
            for device in self.borrowed:
                with device.tape.own_gradient_mode():
                    states.append(device.states.to(torch.complex64))
        finally:
            for device in self.borrowed:
                del device.tape
                object.__setattr__(device, "__class__", tq.QuantumDevice)
        for device, state in zip(self.borrowed, states, strict=True):
            device.states = state


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _current_scope() -> _Scope | None:
    """None inside a checkpoint that began in the call, as backward repeats it outside the call."""
    scope = _scope.get()
    return scope if scope is not None and scope.saving_hooks == saved_tensor_hooks() else None


def is_capturing() -> bool:
    return _current_scope() is not None


def _is_recorded(device: Any) -> bool:
    if type(device) is tq.QuantumDevice and (scope := _current_scope()):
        scope.borrow(device)
    return isinstance(device, Recorder)


def _reroute(original: Callable[..., Any], position: int, recorded: Callable[..., Any]) -> Any:
    """`recorded` if the device, at `position` or given by keyword, is being recorded."""

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            device = args[position]
            is_recorded = type(device) is QuantumRecorder or _is_recorded(device)
            return (recorded if is_recorded else original)(*args, **kwargs)
        key = "q_device" if "q_device" in kwargs else "qdev"
        if not _is_recorded(kwargs.get(key)):
            return original(*args, **kwargs)
        if recorded is _gate:
            return _gate(*args, **kwargs)
        return recorded(*args, kwargs.pop(key), **kwargs)

    return dispatch


def _refuse_static_mode() -> None:
    raise RuntimeError("static mode hides gates from qtorch; call static_off() on the module")


def _gate(
    name: str,
    mat: Any,
    method: str,
    q_device: Recorder,
    wires: Any,
    params: Any = None,
    n_wires: int | None = None,
    static: bool = False,
    parent_graph: Any = None,
    inverse: bool = False,
) -> None:
    if static:
        _refuse_static_mode()
    if params is None and name == "qubitunitaryfast":  # as controlled_unitary passes it
        params = mat
    q_device.apply_gate(name, wires, params, inverse)


_native_operator = swaps.clone(tq.Operator.forward)


@understood.reads(
    "op",
    "static_mode",
    "noise_model_tq",
    "clifford_quantization",
    "wires",
    "params",
    "inverse",
    "func",
)
def _operator(
    op: Any, q_device: Recorder, wires: Any = None, params: Any = None, inverse: Any = None
) -> None:
    """Unlike the original, this leaves the call's tensors out of the operator's attributes."""
    if op.static_mode:
        _refuse_static_mode()
    if op.noise_model_tq is not None or op.clifford_quantization:
        return _native_operator(op, q_device, wires, params, inverse)
    wires = op.wires if wires is None else wires
    params = op._parameters.get("params") if params is None else params  # `op.params` is slow
    params = op.params if params is None else params
    inverse = op.inverse if inverse is None else inverse
    name = _gate_name(op.func)
    if name in GATES and not q_device.record_op:
        return q_device.tape.add_gate(name, wires, params, inverse)
    if name == "reset":
        return q_device.reset(wires)
    if name:
        return q_device.apply_gate(name, wires, params, inverse)
    return _custom_operator(op, q_device, wires, params, inverse)


@understood.reads("op", "n_wires", "func")
def _custom_operator(op: Any, q_device: Recorder, wires: Any, params: Any, inverse: Any) -> None:
    """Call a user's gate function with the arguments that TorchQuantum would give it."""
    options = {"inverse": inverse}
    if params is not None:
        is_flat = isinstance(params, Tensor) and params.dim() == 1
        options["params"] = params.unsqueeze(-1) if is_flat else params
    if op.n_wires is not None:
        options["n_wires"] = op.n_wires
    op.func(q_device, [wires] if isinstance(wires, int) else wires, **options)


@functools.lru_cache(maxsize=1024)
def _gate_name(function: Callable[..., Any]) -> str | None:
    """None for a user's function. Two operator classes name the gate's matrix by mistake."""
    is_stock = function.__module__.startswith("torchquantum.")
    return function.__name__.removesuffix("_matrix") if is_stock else None


def _encode_amplitudes(encoder: Any, qdev: Recorder, x: Tensor) -> None:
    qdev.tape.encode(x)


_native_init = tq.QuantumDevice.__init__


def _init_device(
    self: Any,
    n_wires: int,
    device_name: str = "default",
    bsz: int = 1,
    device: torch.device | str = "cpu",
    record_op: bool = False,
) -> None:
    scope = _current_scope()
    if scope is None or type(self) is not tq.QuantumDevice:
        _native_init(self, n_wires, device_name, bsz, device, record_op)
        return
    self.__class__ = QuantumRecorder
    place = torch.empty(0, device=device).device
    self.__init__(scope.new_tape(n_wires, bsz, place))
    vars(self).update(device_name=device_name, bsz=bsz, record_op=record_op)


def _list_swaps() -> list[swaps.Swap]:
    rerouted: list[tuple[Any, int, Any]] = [  # function, the position of its device, replacement
        (tq.functional.gate_wrapper, 3, _gate),
        (tq.QuantumDevice.reset_states, 0, QuantumRecorder.reset_states),
        (tq.functional.reset, 0, Recorder.reset),
        (tq.functional.matrix_exp, 0, Recorder.matrix_exp),
        (tq.functional.controlled_unitary, 0, Recorder.controlled_unitary),
        (tq.expval, 0, measurements.expval),
        (tq.expval_joint_analytical, 0, measurements.expval_joint),
        (tq.Operator.forward, 1, _operator),
        (tq.AmplitudeEncoder.forward, 1, _encode_amplitudes),
        (tq.MeasureAll.forward, 1, measurements.measure_all),
        (tq.MeasureMultipleTimes.forward, 1, measurements.multiple_times),
        (tq.MeasureMultiPauliSum.forward, 1, measurements.one_wire_sums),
        (tq.MeasureMultiQubitPauliSum.forward, 1, measurements.string_sum),
    ]
    found: list[swaps.Swap] = [(tq.QuantumDevice, "__init__", _init_device)]
    for function, position, recorded in rerouted:
        found += swaps.redirect(function, _reroute(swaps.clone(function), position, recorded))
    # Nine gates look their matrix up in a table that their modules never import.
    gates = tq.functional.func_name_dict.values()
    modules = {sys.modules[g.__module__] for g in gates if "mat_dict" in g.__code__.co_names}
    return found + [(module, "mat_dict", tq.functional.mat_dict) for module in modules]


_switch = swaps.Switch(_list_swaps())


def _tell_static_support(seen: Any, variables: Any) -> None:
    """Outside static mode, TorchQuantum's decorator only calls the function `f` that it wraps."""
    module = variables["args"][0]
    if module.static_mode:
        raise understood.Untraceable("it is in static mode")
    seen.attribute_of(module, "static_mode")
    seen.enter(variables["f"])


understood.DECLARED[id(tq.static_support(_gate).__code__)] = _tell_static_support
for _table in (tq.op_name_dict, tq.functional.func_name_dict):
    understood.GATE_TABLES[id(_table)] = _table


@contextmanager
def rerouted(capture: Settings | None = None) -> Iterator[None]:
    """Send gates on recorders to their tapes. With `capture`, every device becomes a recorder."""
    scope = _Scope(capture) if capture else None
    token = _scope.set(scope)
    _switch.change(+1)
    try:
        yield
    finally:
        _switch.change(-1)
        _scope.reset(token)
        if scope:
            scope.give_back()


@contextmanager
def native() -> Iterator[None]:
    """Leave devices to TorchQuantum, even inside an accelerated model."""
    token = _scope.set(None)
    try:
        yield
    finally:
        _scope.reset(token)
