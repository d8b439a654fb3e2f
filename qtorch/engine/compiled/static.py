"""Python that runs while a graph is traced, and leaves only its result there.

This module loads the compiler, which takes a second or two, so it is imported on first use.
"""

import sys
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.fx.experimental.symbolic_shapes import guard_scalar

from qtorch.engine import driver
from qtorch.engine.compiled import circuit, portable
from qtorch.engine.transforms import under_transform, under_vmap_only


def fixed(data: Any) -> Any:
    """The data with each symbolic number replaced by its value, on which the graph then depends."""
    if isinstance(data, dict):
        return {key: fixed(value) for key, value in data.items()}
    if isinstance(data, (list, tuple)):
        return [fixed(value) for value in data]
    if isinstance(data, (int, float, torch.SymInt, torch.SymFloat)):
        return guard_scalar(data)
    return data


@torch.compiler.assume_constant_result
def recipe(name: str, data: Any) -> str:
    return portable.write_recipe(name, data)


@torch.compiler.assume_constant_result
def circuit_recipe(steps: Any, readout: Any, options: Any) -> tuple[str, str]:
    """The recipe and "", or "" and what is wrong with the steps."""
    data = {"steps": steps, "readout": readout, **options}
    try:
        if not data["late_wires"]:
            circuit.read_steps(data, iter(()))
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
    from qtorch.engine.compiled import stand_ins

    stand_ins.install()
    return True


@torch.compiler.assume_constant_result
def _under_derivative_transform() -> bool:
    return under_transform() and not under_vmap_only()


def break_under_derivative_transform() -> None:
    # Reading the level here makes Dynamo trace again when forward mode starts.
    if forward_ad._current_level >= 0 or _under_derivative_transform():
        torch._dynamo.graph_break("forward mode and torch.func.grad run a qtorch layer eagerly")
