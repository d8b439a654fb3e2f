"""Show Dynamo the versions of TorchQuantum's functions that write to a recorder.

Eager code swaps these functions for the length of a call, which Dynamo cannot follow. It does
trace the stand-in that `set_stand_in` attaches to a function, which eager calls ignore.
`torch.compiler.substitute_in_graph` would be the public way, but it misses a module's `forward`.
"""

import sys
from collections.abc import Callable
from typing import Any

import torchquantum as tq

from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tq import hooks, measurements, swaps
from qtorch.support.torch_private import has_stand_in, set_stand_in

# Each function, the position of its device, and what it does on a recorder.
_FUNCTIONS: list[tuple[Any, int, Any]] = [
    (tq.functional.gate_wrapper, 3, hooks._gate),
    (tq.functional.reset, 0, Recorder.reset),
    (tq.functional.matrix_exp, 0, Recorder.matrix_exp),
    (tq.functional.controlled_unitary, 0, lambda qdev, *a, **k: qdev.controlled_unitary(*a, **k)),
    (tq.expval, 0, measurements.expval),
    (tq.expval_joint_analytical, 0, measurements.expval_joint),
]
_FORWARDS: list[tuple[Any, Any]] = [
    (tq.Operator, hooks._operator),
    (tq.AmplitudeEncoder, hooks._encode_amplitudes),
    (tq.MeasureMultipleTimes, measurements.multiple_times),
    (tq.MeasureMultiPauliSum, measurements.one_wire_sums),
    (tq.MeasureMultiQubitPauliSum, measurements.string_sum),
]
_NATIVE_FORWARDS = [swaps.clone(owner.forward) for owner, _ in _FORWARDS]


def _choose(native: Any, position: int, recorded: Any, args: Any, kwargs: Any) -> Any:
    key = "q_device" if "q_device" in kwargs else "qdev"
    device = args[position] if len(args) > position else kwargs.get(key)
    if not isinstance(device, Recorder):
        return native(*args, **kwargs)
    if len(args) > position or recorded is hooks._gate:
        return recorded(*args, **kwargs)
    return recorded(*args, kwargs.pop(key), **kwargs)


def _stand_in(native: Any, position: int, recorded: Any) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        return _choose(native, position, recorded, args, kwargs)

    return function


def _forward(module: Any, *args: Any, **kwargs: Any) -> Any:
    """One for all classes: Dynamo would look for a closure on the method that this replaces."""
    for place, (owner, recorded) in enumerate(_FORWARDS):
        if isinstance(module, owner):
            return _choose(_NATIVE_FORWARDS[place], 1, recorded, (module, *args), kwargs)
    raise TypeError(f"{type(module).__name__} borrows the forward of another TorchQuantum class")


def install() -> None:
    for function, position, recorded in _FUNCTIONS:
        if not has_stand_in(function):
            set_stand_in(function, _stand_in(swaps.clone(function), position, recorded))
    for owner, _ in _FORWARDS:
        set_stand_in(owner.forward, _forward)
    # Nine gates look their matrix up in a table that their modules never import.
    for gate in tq.functional.func_name_dict.values():
        if "mat_dict" in gate.__code__.co_names:
            vars(sys.modules[gate.__module__]).setdefault("mat_dict", tq.functional.mat_dict)
