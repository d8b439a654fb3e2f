"""Tell whether saved weights belong to this circuit.

TorchQuantum's random layers draw their gates on construction and save only the angles, so two
different circuits can have the very same `state_dict` keys.
"""

import json
import sys

from torch import nn


def describe(model: nn.Module) -> str | None:
    """JSON with the type and wires of each TorchQuantum operator, or None if there is none."""
    tq = sys.modules.get("torchquantum")
    operators = {
        path: [type(module).__name__, None if module.wires is None else _wires(module.wires)]
        for path, module in model.named_modules()
        if tq and isinstance(module, tq.Operator)
    }
    return json.dumps(operators) if operators else None


def _wires(wires: object) -> list[int]:
    return [int(wire) for wire in wires] if hasattr(wires, "__iter__") else [int(wires)]  # type: ignore[call-overload]


def check(model: nn.Module, saved: str) -> None:
    """Raise on a difference. Wires that are given only at call time are not compared."""
    ours = json.loads(describe(model) or "{}")
    for path, (name, wires) in json.loads(saved).items():
        our_name, our_wires = ours.get(path, (name, None))
        if our_name != name or (wires and our_wires and wires != our_wires):
            raise RuntimeError(
                f"these weights are for another circuit: {path} was {name} on wires {wires} but "
                f"is {our_name} on {our_wires}; build random layers with the seed= used in training"
            )
