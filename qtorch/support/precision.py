"""Amplitudes need at least float32, whatever autocast asks for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_AS_IT_IS = nullcontext()


def is_autocast_on(kind: str) -> bool:
    """For a kind of device, such as "cuda"."""
    is_available = kind == "cpu" or torch.amp.is_autocast_available(kind)
    return is_available and torch.is_autocast_enabled(kind)


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Switch autocast off. Entering `torch.autocast` is slow, so only where it is on."""
    kind = device.type
    return torch.autocast(kind, enabled=False) if is_autocast_on(kind) else _AS_IT_IS


def complex_type(dtype: torch.dtype) -> torch.dtype:
    """The dtype of amplitudes. Dynamo cannot trace `dtype.to_complex()`."""
    return torch.complex128 if dtype == torch.float64 else torch.complex64
