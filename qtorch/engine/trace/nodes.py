"""Tensor operations written down as data, and their replay on other tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Slot:
    """Stands for a tensor among an operation's arguments: the one that a `Graph` so numbered."""

    number: int


class Node(NamedTuple):
    """One call of a torch function."""

    function: Callable[..., Any]
    args: tuple[Any, ...]  # with slots in place of tensors
    kwargs: dict[str, Any]
    reads: list[int]  # the slots of its arguments
    writes: list[int]  # the slots of its results
    shapes: list[torch.Size] | None  # to verify on replay; None if they cannot depend on data
    elementwise: bool


def replay(nodes: Sequence[Node], values: dict[int, Tensor]) -> bool:
    """Fill `values`. False means that the circuit's own code must run: on these values a shape
    differs, or an operation raises an error, which the circuit may catch."""
    for function, args, kwargs, _, writes, shapes, _ in nodes:
        try:
            result = function(*_fill(args, values), **_fill(kwargs, values))
        except (RuntimeError, ValueError, IndexError):
            return False
        outputs = [result] if isinstance(result, Tensor) else result
        if outputs is None:  # as `weight.grad` is after `zero_grad`
            return False
        if shapes is not None and shapes != [output.shape for output in outputs]:
            return False
        values.update(zip(writes, outputs, strict=True))
    return True


def _fill(template: Any, values: dict[int, Tensor]) -> Any:
    """A cheaper `tree_map`, for the three containers that arguments come in."""
    kind = type(template)
    if kind is Slot:
        return values[template.number]
    if kind is tuple or kind is list:
        return kind([_fill(item, values) for item in template])
    return (
        {key: _fill(item, values) for key, item in template.items()} if kind is dict else template
    )
