"""Call a user's circuit on a device, and leave the circuit as it was found."""

import functools
import inspect
import os
import sys
import threading
import types
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import Tensor, nn

from qtorch.engine.record import understood
from qtorch.engine.record.leftovers import forgetting_devices
from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tape import Tape
from qtorch.engine.simulators.interface import Settings
from qtorch.support import memory
from qtorch.support.modules import submodules

_HINT = "for a whole model with its own device, use qtorch.accelerate"
# Circuits written for TorchQuantum keep the device in attributes, so one is recorded at a time.
one_at_a_time = threading.RLock()


def _renew_lock() -> None:
    """A thread that held it at a fork, as when a DataLoader starts, does not exist in the child."""
    global one_at_a_time
    one_at_a_time = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


def record(circuit: nn.Module, x: Tensor | None, tape: Tape) -> None:
    """Run the circuit's code once, with its gates going to the tape."""
    if sys.modules.get("torchquantum"):
        from qtorch.engine.record.tq import devices, hooks

        device: Recorder = devices.QuantumRecorder(tape)
        held = [(m, m.states) for m in submodules(circuit) if type(m) is hooks.tq.QuantumDevice]
        with hooks.rerouted():
            result = _call(circuit, device, x, tape.recording())
        if any(other.states is not states for other, states in held):
            raise ValueError(
                f"{type(circuit).__name__} applied gates to a device that it holds; {_HINT}"
            )
    else:
        result = _call(circuit, Recorder(tape), x, tape.recording())
    tape.settle()
    if isinstance(result, Tensor) and not tape.entries and tape.start is None:
        raise ValueError(
            f"{type(circuit).__name__} returned a tensor but applied no gate to the device it was "
            f"given; {_HINT}"
        )
    tape.returned = result if isinstance(result, Tensor) and tape.was_read else None


def run_on_torchquantum(
    circuit: nn.Module, x: Tensor | None, n_wires: int, settings: Settings
) -> Tensor:
    """The final complex64 states (batch, 2**n), from TorchQuantum's own simulator."""
    try:
        import torchquantum as tq
    except ImportError as error:
        raise ImportError(
            "backend='torchquantum' needs TorchQuantum; install qtorch's [torchquantum] extra"
        ) from error
    from qtorch.engine.record.tq import devices

    batch = 1 if x is None else x.shape[0]
    memory.require_states(4 * batch, n_wires, settings.dtype, settings.device)
    with devices.capturing(None):
        device = tq.QuantumDevice(n_wires, bsz=batch, device=settings.device)
        _call(circuit, device, x, nullcontext())
    return device.get_states_1d()


@understood.reads("circuit", "takes_input", "forward")
def takes_input(circuit: nn.Module) -> bool:
    """Whether `forward` has room for x. A TorchQuantum operator's second argument is its wires."""
    if hasattr(circuit, "takes_input"):
        return bool(circuit.takes_input)
    forward = circuit.forward
    if isinstance(forward, types.MethodType):
        return _method_takes_input(forward.__func__)
    return _has_second_argument(forward)


@functools.lru_cache(maxsize=256)
def _method_takes_input(function: Callable[..., Any]) -> bool:
    return _has_second_argument(types.MethodType(function, object()))


def _has_second_argument(forward: Callable[..., Any]) -> bool:
    parameters = list(inspect.signature(forward).parameters.values())
    if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
        return True
    positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return len(positional) > 1 and positional[1] != "wires"


@understood.reads("circuit")
def _run(circuit: nn.Module, device: Any, x: Tensor | None) -> Any:
    return circuit(device) if x is None else circuit(device, x)


def _call(
    circuit: nn.Module, device: Any, x: Tensor | None, context: AbstractContextManager[Any]
) -> Any:
    if x is not None and not takes_input(circuit):
        raise TypeError(
            f"{type(circuit).__name__}.forward takes no input; call the layer without x, or put "
            f"an encoding first with qtorch.circuits.Chain; {_HINT}"
        )
    try:
        with forgetting_devices(circuit), context:
            return _run(circuit, device, x)
    except AttributeError as error:
        if not isinstance(device, Recorder) and hasattr(Recorder, name := error.name or ""):
            error.add_note(f"Only qtorch's own device has {name}; use backend='auto'.")
        elif error.obj is device or "Recorder' object" in str(error):
            error.add_note(f"The circuit's first argument is the device; {_HINT}.")
        raise
    except IndexError as error:
        if x is None or "out of bounds" not in str(error):
            raise
        raise ValueError(
            f"{type(circuit).__name__} indexed past the end of a tensor ({error}); x has "
            f"{x.shape[-1]} features: give it as many as the circuit reads"
        ) from error
