"""The one table of TorchQuantum's functions that act otherwise on a recorder.

Eager calls swap them in `hooks`, and the compiler is shown them by `graphs.stand_ins`.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torchquantum as tq

from qtorch.engine.record.recorder import Recorder
from qtorch.engine.record.tq import gates, measurements, swaps


class Route(NamedTuple):
    function: Any  # TorchQuantum's, as its callers know it
    native: Callable[..., Any]  # a copy that is never swapped
    position: int  # of the device among the arguments
    recorded: Callable[..., Any]  # what to do if the device is a recorder


def route(function: Any, position: int, recorded: Callable[..., Any]) -> Route:
    return Route(function, swaps.clone(function), position, recorded)


FUNCTIONS = [
    route(tq.functional.gate_wrapper, 3, gates.gate),
    route(tq.functional.reset, 0, Recorder.reset),
    route(tq.functional.matrix_exp, 0, Recorder.matrix_exp),
    route(tq.functional.controlled_unitary, 0, gates.controlled_unitary),
    route(tq.expval, 0, measurements.expval),
    route(tq.expval_joint_analytical, 0, measurements.expval_joint),
]
_ON_A_RECORDER: dict[Any, Callable[..., Any]] = {
    tq.Operator: gates.operator,
    tq.AmplitudeEncoder: gates.encode_amplitudes,
    tq.MeasureMultipleTimes: measurements.multiple_times,
    tq.MeasureMultiPauliSum: measurements.one_wire_sums,
    tq.MeasureMultiQubitPauliSum: measurements.string_sum,
}
FORWARDS = {owner: route(owner.forward, 1, recorded) for owner, recorded in _ON_A_RECORDER.items()}
# Nine gates look their matrix up in a table, `mat_dict`, that their modules never import.
MODULES_WITHOUT_MATRICES = {
    sys.modules[gate.__module__]
    for gate in tq.functional.func_name_dict.values()
    if "mat_dict" in gate.__code__.co_names
}


def dispatcher(route: Route, is_recorded: Callable[[Any], bool]) -> Callable[..., Any]:
    """A function that takes the route if its device is being recorded, and else the native way."""
    _, native, position, recorded = route

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return (recorded if is_recorded(args[position]) else native)(*args, **kwargs)
        key = "q_device" if "q_device" in kwargs else "qdev"
        if not is_recorded(kwargs.get(key)):
            return native(*args, **kwargs)
        if recorded is gates.gate:  # it is called with keywords only
            return recorded(*args, **kwargs)
        return recorded(*args, kwargs.pop(key), **kwargs)

    return dispatch
