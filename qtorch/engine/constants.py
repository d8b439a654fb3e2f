"""Small constant tensors, kept on their device so that a call copies nothing to it."""

import functools

import torch
from torch import Tensor


@functools.lru_cache(maxsize=1024)
def on_device(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor outlives any mode or transform, so it is made outside them."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return torch.tensor(values, dtype=dtype, device=device)
