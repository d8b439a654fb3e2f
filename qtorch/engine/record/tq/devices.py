"""Recorders that pass for TorchQuantum's devices, and the accelerated call that owns them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

import numpy as np
import torch
import torchquantum as tq
from torch import Tensor, nn

from qtorch.engine.compile.segment import Readout
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tape import Tape
from qtorch.engine.simulators.interface import Settings
from qtorch.support import memory
from qtorch.support.precision import full_precision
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
        """A pickle is TorchQuantum's device in the same state.

        Between calls this may be a mere leftover in a model, which must stay picklable. So a state
        that is mixed or large is then dropped, and the device adds no key to a `state_dict`.
        """
        is_in_call = _scope.get() is not None
        n_bytes = self.tape.batch * memory.state_bytes(self.n_wires, torch.float32)
        is_models_own = "bsz" in vars(self)  # and not one that a layer gave to its circuit
        is_cheap = is_models_own and not self.tape.n_discarded and n_bytes <= memory.SMALL
        if not (is_in_call or is_cheap):
            return (tq.QuantumDevice, (self.n_wires,)) if self._buffers else (type(None), ())
        states = self.states.detach().to(torch.complex64, copy=True)
        plain = object.__new__(tq.QuantumDevice)
        _native_init(plain, self.n_wires, self.device_name, 1, self.device, self.record_op)
        plain.bsz = self.bsz
        for name, value in (("state", plain.state), ("states", states)):
            plain.register_buffer(name, value, persistent=bool(self._buffers))
        return object.__new__, (tq.QuantumDevice,), vars(plain)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if "states" in self._buffers and not self.tape.n_discarded:  # the buffer is out of date
            destination[prefix + "states"] = self.states.detach().to(torch.complex64)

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


class ModelTape(Tape):
    """A model does its own measuring, so it may do that under the call's shots and noise too."""

    def read(self, readout: Readout) -> Tensor:
        if scope := _current_scope():  # the device may be left over from a call with other noise
            scope.found_a_device = True
            self.settings = self.settings._replace(simulator=scope.settings.simulator)
        is_exact = self.settings.simulator is None
        if readout == "state" and not is_exact:
            raise ValueError(
                "the model reads its device's states, which cannot be combined with shots or "
                "noise; measure with tq.MeasureAll or tq.expval"
            )
        with full_precision(self.settings.device):
            return super().read(readout) if is_exact else self.run(readout)


class Watch(Protocol):
    """What follows an accelerated call, to make a trace of it."""

    def new_tape(self, n_wires: int, batch: int, settings: Settings) -> ModelTape: ...
    def fail(self, reason: str) -> None: ...


class _Scope:
    """One accelerated call: it records the devices that it makes or meets."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.borrowed: list[Any] = []
        self.saving_hooks = saved_tensor_hooks()
        self.found_a_device = False
        self.watch: Watch | None = None

    def new_tape(self, n_wires: int, batch: int, device: torch.device) -> Tape:
        self.found_a_device = True
        make = ModelTape if self.watch is None else self.watch.new_tape
        tape = make(n_wires, batch, Settings(self.settings.dtype, device, *self.settings[2:]))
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
        if self.settings.simulator is None:
            self.borrowed = [device for device in self.borrowed if not device.tape.n_discarded]
        try:
            for device in self.borrowed:
                with device.tape.own_gradient_mode():
                    states.append(_final_states(device))
        finally:
            for device in self.borrowed:
                del device.tape
                object.__setattr__(device, "__class__", tq.QuantumDevice)
        for device, state in zip(self.borrowed, states, strict=True):
            device.states = state


def _final_states(device: QuantumRecorder) -> Tensor:
    """A run with shots or noise leaves no amplitudes, so the device must be reset before use."""
    if device.tape.settings.simulator is None:
        return device.states.to(torch.complex64)
    unknown = torch.full((), torch.nan, dtype=torch.complex64, device=device.tape.settings.device)
    return unknown.expand(device.tape.batch, *[2] * device.n_wires)


_scope: ContextVar[_Scope | None] = ContextVar("scope", default=None)


def _current_scope() -> _Scope | None:
    """None inside a checkpoint that began in the call, as backward repeats it outside the call."""
    scope = _scope.get()
    if scope is None or scope.saving_hooks == saved_tensor_hooks():
        return scope
    _refuse_if_noisy(scope, "a part that the model passes to torch.utils.checkpoint")
    return None


def _refuse_if_noisy(scope: _Scope, what: str) -> None:
    if scope.settings.simulator is not None:
        raise ValueError(f"{what} stays on TorchQuantum, so it cannot have shots or noise")


def is_capturing() -> bool:
    return _current_scope() is not None


def is_recorded(device: Any) -> bool:
    """Inside an accelerated call, this turns a device that is older than it into a recorder."""
    if isinstance(device, Recorder):
        return True
    _end_the_trace()
    if scope := _current_scope():
        if type(device) is tq.QuantumDevice:
            scope.borrow(device)
            return True
        _refuse_if_noisy(scope, f"a {type(device).__name__}")
    return False


@contextmanager
def watched_by(watch: Watch) -> Iterator[None]:
    """Within `capturing`, let the watch make the tapes of new devices."""
    scope = _scope.get()
    assert scope is not None
    scope.watch = watch
    try:
        yield
    finally:
        scope.watch = None


def _end_the_trace() -> None:
    """A watch sees neither the state of an older device, nor what TorchQuantum does with one."""
    if (scope := _scope.get()) and scope.watch:
        scope.watch.fail("it uses a device that is older than the call, or not a tq.QuantumDevice")


@contextmanager
def capturing(settings: Settings | None) -> Iterator[_Scope | None]:
    """Every device becomes a recorder. With None, none does, even inside an accelerated model."""
    scope = _Scope(settings) if settings else None
    token = _scope.set(scope)
    try:
        yield scope
    finally:
        _scope.reset(token)
        if scope:
            scope.give_back()


_CPU = torch.device("cpu")
_native_init = tq.QuantumDevice.__init__


def init_device(
    self: Any,
    n_wires: int,
    device_name: str = "default",
    bsz: int = 1,
    device: torch.device | str = "cpu",
    record_op: bool = False,
) -> None:
    """`tq.QuantumDevice.__init__`, which inside an accelerated call allocates no state."""
    scope = _current_scope()
    if scope is None or type(self) is not tq.QuantumDevice:
        _end_the_trace()
        _native_init(self, n_wires, device_name, bsz, device, record_op)
        return
    self.__class__ = QuantumRecorder
    place = _CPU if device in (_CPU, "cpu") else torch.empty(0, device=device).device
    self.__init__(scope.new_tape(n_wires, bsz, place))
    vars(self).update(device_name=device_name, bsz=bsz, record_op=record_op)
