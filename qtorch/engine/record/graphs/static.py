"""Questions about a circuit that are answered while a graph is traced, as in `while_tracing`."""

import sys
from types import MethodType, SimpleNamespace
from typing import Any

import torch

from qtorch.engine.compile.events import MIXED_STATE, Event
from qtorch.engine.record import driver
from qtorch.engine.record.graphs import recipe as circuit
from qtorch.support import portable


@torch.compiler.assume_constant_result
def circuit_recipe(steps: Any, readout: Any, options: Any) -> tuple[str, str]:
    """The recipe and "", or "" and what is wrong with the steps."""
    data = {"steps": steps, "readout": readout, **options}
    try:
        if not data["late_wires"]:
            found = circuit.read_steps(data, iter(()))
            if readout == "state" and any(isinstance(step, Event) for step in found):
                return "", MIXED_STATE
    except ValueError as error:
        return "", str(error)
    return portable.write_recipe(circuit.NAME, data), ""


@torch.compiler.assume_constant_result
def method_takes_input(forward: Any) -> bool:
    return driver.takes_input(SimpleNamespace(forward=MethodType(forward, object())))  # type: ignore[arg-type]


@torch.compiler.assume_constant_result
def uses_torchquantum() -> bool:
    return bool(sys.modules.get("torchquantum"))


@torch.compiler.assume_constant_result
def install_stand_ins() -> bool:
    from qtorch.engine.record.graphs import stand_ins

    stand_ins.install()
    return True
