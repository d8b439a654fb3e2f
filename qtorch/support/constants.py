"""Constant tensors, kept on their device so that a call copies nothing to it.

A `Constant` belongs to the object that uses it. `on_device` is for a few numbers that have no such
owner, and finds their tensor again by their values.
"""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from qtorch.support.torch_private import outside_transforms


class Constant:
    """An array that is copied to each device once, and is never rounded by a module's `.to()`."""

    def __init__(self, values: Any) -> None:
        self._copies: dict[tuple[torch.dtype, torch.device], Tensor] = {}
        with _outside_modes():
            self.values = torch.as_tensor(values, device="cpu").clone()

    def on(self, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
        """The values, which the caller must not change."""
        dtype = self.values.dtype if dtype is None else dtype
        if torch.compiler.is_compiling():
            return self.values.to(dtype).to(device)
        if (dtype, device) not in self._copies:
            with _outside_modes():
                self._copies[dtype, device] = self.values.to(dtype).to(device)
        return self._copies[dtype, device]

    def like(self, tensor: Tensor) -> Tensor:
        return self.on(tensor.device, tensor.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {"values": self.values, "_copies": {}}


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
    with _outside_modes():
        return torch.tensor(values, dtype=dtype, device=device)


@contextmanager
def _outside_modes() -> Iterator[None]:
    """A kept tensor outlives inference mode and any transform, so it is made outside them."""
    with torch.inference_mode(False), outside_transforms():
        yield
