"""Amplitudes need at least float32, whatever autocast asks for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_AS_IT_IS = nullcontext()


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Switch autocast off. Entering `torch.autocast` is slow, so only where it is on."""
    kind = device.type
    if (kind == "cpu" or torch.amp.is_autocast_available(kind)) and torch.is_autocast_enabled(kind):
        return torch.autocast(kind, enabled=False)
    return _AS_IT_IS


def complex_type(dtype: torch.dtype) -> torch.dtype:
    """The dtype of amplitudes. Dynamo cannot trace `dtype.to_complex()`."""
    return torch.complex128 if dtype == torch.float64 else torch.complex64
