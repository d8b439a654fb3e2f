"""Small constant tensors, kept on their device so that a call copies nothing to it."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from qtorch.support.torch_private import outside_transforms


def on_device(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The values as a tensor that must not be changed."""
    if torch.compiler.is_compiling():  # its tensors hold no data, so they must not be kept
        return torch.tensor(values, dtype=dtype, device=device)
    return _kept(values, dtype, device)


def take_columns(table: Tensor, columns: Iterable[Any]) -> Tensor:
    """`table[:, columns]`, without copying the indices to the device on every call."""
    return table.index_select(1, on_device(tuple(columns), torch.int64, table.device))


@functools.lru_cache(maxsize=1024)
def _kept(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor outlives any mode or transform, so it is made outside them."""
    with torch.inference_mode(False), outside_transforms():
        return torch.tensor(values, dtype=dtype, device=device)
