"""What a trace needs to know about torch's operations, which it tells apart by name."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.support.constants import on_device

# A selection only rearranges elements; a copy leaves even their order.
COPIES = {"clone", "contiguous"}
SELECTIONS = COPIES | {"__getitem__", "select", "narrow", "unbind", "split", "chunk", "T", "t"}
SELECTIONS |= {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "transpose"}
SELECTIONS |= {"permute", "movedim", "expand", "repeat", "flip", "roll"}
ELEMENTWISE = {"mul", "div", "add", "sub", "pow", "__rdiv__", "__rsub__", "square", "sqrt", "abs"}
ELEMENTWISE |= {"sin", "cos", "tan", "tanh", "sigmoid", "exp", "log", "neg", "asin", "acos", "atan"}
ELEMENTWISE |= {"arcsin", "arccos", "arctan"}
SIZES = {"shape", "size", "__len__", "numel", "nelement"}
METADATA = {"dim", "ndim", "dtype", "device", "is_cuda", "is_complex", "is_floating_point"}
METADATA |= {"requires_grad", "layout"}
# Their shapes depend on values. Any other such operation is caught when it is replayed.
FILTERS = {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}
_OVERWRITING = {"fused_moving_avg_obs_fake_quant", "rrelu_with_noise"}
# (scale, offset) of the result, from the number involved.
AFFINE: dict[str, Callable[..., tuple[float, float]]] = {
    "mul": lambda number: (number, 0.0),
    "div": lambda number: (1 / number, 0.0),
    "add": lambda number: (1.0, number),
    "sub": lambda number: (1.0, -number),
    "__rsub__": lambda number: (-1.0, number),
    "neg": lambda: (-1.0, 0.0),
}


def name_of(function: Any) -> str:
    """Reading a property, such as `x.shape`, has the property's name."""
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def overwrites(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether the call writes to one of its tensors. Some do so without saying it in their name."""
    is_augmented = name.startswith("__i") and name != "__invert__"  # as __iadd__ is
    if is_augmented or (name.endswith("_") and not name.endswith("__")):
        return True
    if "batch_norm" in name:  # to its running statistics
        return bool(kwargs.get("training", True))
    if name == "instance_norm":
        return kwargs.get("running_mean", True) is not None and kwargs.get("use_input_stats", True)
    if name in _OVERWRITING or kwargs.get("inplace"):
        return True
    return kwargs.get("out") is not None or kwargs.get("max_norm") is not None  # of an embedding


def filters(name: str, n_arguments: int, inputs: list[Tensor]) -> bool:
    """Whether the shape of the result is known to depend on values."""
    is_masking = name == "__getitem__" and any(t.dtype == torch.bool for t in inputs[1:])
    return is_masking or name in FILTERS or (name == "where" and n_arguments == 1)


def keeps_rows(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a view leaves the leading axis alone, whatever its length."""
    if name == "unbind":
        return bool((args[1] if len(args) > 1 else kwargs.get("dim", 0)) % args[0].dim())
    if name == "__getitem__" and isinstance(args[1], tuple) and len(args[1]) == 2:
        first, second = args[1]
        whole = (first is ... and args[0].dim() > 1) or (
            isinstance(first, slice) and first == slice(None)
        )
        return whole and not isinstance(second, bool)
    return name in COPIES or name in AFFINE


def index_on(device: torch.device, index: Any) -> Any:
    """The index with its lists of integers as tensors, which a replay need not copy to a GPU."""

    def converted(part: Any) -> Any:
        numbers = part.tolist() if type(part) is np.ndarray and part.dtype.kind == "i" else part
        if type(numbers) is list and numbers and all(type(number) is int for number in numbers):
            return on_device(tuple(numbers), torch.int64, device)
        return part

    return tuple(map(converted, index)) if type(index) is tuple else converted(index)
