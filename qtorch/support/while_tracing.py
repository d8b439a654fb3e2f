"""Python that runs while a graph is traced, and leaves only its result there.

This module loads the compiler, which takes a second or two, so it is imported on first use.
"""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from qtorch.support import portable
from qtorch.support.torch_private import (
    break_graph,
    under_forward_mode,
    under_transform,
    under_vmap_only,
)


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
def _under_derivative_transform() -> bool:
    return under_transform() and not under_vmap_only()


def break_under_derivative_transform() -> None:
    # Reading the level here makes Dynamo trace again when forward mode starts.
    if under_forward_mode() or _under_derivative_transform():
        break_graph("forward mode and torch.func.grad run a qtorch layer eagerly")
