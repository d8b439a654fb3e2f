"""Reroute TorchQuantum's gates, operators and measurements to a recorder.

Its functions are swapped only while some thread is inside `rerouted`, and each replacement passes
straight to the original unless its device is being recorded.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torchquantum as tq

from qtorch.engine.record import understood
from qtorch.engine.record.tq import devices, measurements, routes, swaps
from qtorch.engine.simulators.interface import Settings


def _list_swaps() -> list[swaps.Swap]:
    eager_only = [
        routes.route(tq.QuantumDevice.reset_states, 0, devices.QuantumRecorder.reset_states),
        routes.route(tq.MeasureAll.forward, 1, measurements.measure_all),
    ]
    found: list[swaps.Swap] = [(tq.QuantumDevice, "__init__", devices.init_device)]
    for route in [*routes.FUNCTIONS, *routes.FORWARDS.values(), *eager_only]:
        found += swaps.redirect(route.function, routes.dispatcher(route, devices.is_recorded))
    for module in routes.MODULES_WITHOUT_MATRICES:
        found.append((module, "mat_dict", tq.functional.mat_dict))
    return found


_switch = swaps.Switch(_list_swaps())


def _tell_static_support(seen: Any, variables: Any) -> None:
    """Outside static mode, TorchQuantum's decorator only calls the function `f` that it wraps."""
    module = variables["args"][0]
    if module.static_mode:
        raise understood.Untraceable("it is in static mode")
    seen.attribute_of(module, "static_mode")
    seen.enter(variables["f"])


understood.DECLARED[id(tq.static_support(_list_swaps).__code__)] = _tell_static_support
for _table in (tq.op_name_dict, tq.functional.func_name_dict):
    understood.GATE_TABLES[id(_table)] = _table


@contextmanager
def rerouted(capture: Settings | None = None) -> Iterator[Any]:
    """Send gates on recorders to their tapes. With `capture`, every device becomes a recorder."""
    with devices.capturing(capture) as scope:
        _switch.change(+1)
        try:
            yield scope
        finally:
            _switch.change(-1)
