"""Tell whether saved weights belong to this circuit.

TorchQuantum's random layers draw their gates on construction and save only the angles, so two
different circuits can have the very same `state_dict` keys.
"""

import json
import sys
from collections import Counter
from collections.abc import Iterable

from torch import nn


def describe_operators(model: nn.Module) -> str | None:
    """JSON with the type and wires of each TorchQuantum operator, or None if there is none."""
    tq = sys.modules.get("torchquantum")
    operators = {
        path: [type(module).__name__, None if module.wires is None else _wires(module.wires)]
        for path, module in model.named_modules()
        if tq and isinstance(module, tq.Operator)
    }
    return json.dumps(operators) if operators else None


def is_drawn_at_random(model: nn.Module) -> bool:
    """Whether the model holds one of TorchQuantum's layers that draw their gates."""
    tq = sys.modules.get("torchquantum")
    kinds = (tq.RandomLayer, tq.RandomOp1All, tq.layer.PauliTwoDesign) if tq else ()
    return any(isinstance(module, kinds) for module in model.modules())


def _wires(wires: object) -> list[int]:
    return [int(wire) for wire in wires] if hasattr(wires, "__iter__") else [int(wires)]  # type: ignore[call-overload]


def _gates_per_random_layer(paths: Iterable[str]) -> Counter[str]:
    parents = (path.rpartition(".")[0] for path in paths)
    return Counter(parent for parent in parents if parent.endswith("op_list"))


def check_operators(model: nn.Module, saved: str) -> None:
    """Raise on a difference. Wires that are given only at call time are not compared."""
    ours = json.loads(describe_operators(model) or "{}")
    theirs = json.loads(saved)
    our_counts = _gates_per_random_layer(ours)
    for layer, count in _gates_per_random_layer(theirs).items():
        if our_counts.get(layer, count) != count:  # gates without angles leave no key to miss
            raise RuntimeError(
                f"these weights are for another circuit: {layer} had {count} gates but has "
                f"{our_counts[layer]}; build random layers with the seed= used in training"
            )
    for path, (name, wires) in theirs.items():
        our_name, our_wires = ours.get(path, (name, None))
        if our_name != name or (wires and our_wires and wires != our_wires):
            raise RuntimeError(
                f"these weights are for another circuit: {path} was {name} on wires {wires} but "
                f"is {our_name} on {our_wires}; build random layers with the seed= used in training"
            )
