"""What the methods may ask of a device other than the CPU.

A training step neither reads from the device nor copies to it, so that it can be captured as a
CUDA graph. A float32 model makes no float64 there, which Apple's GPUs lack.
"""

import torch
from torch import Tensor

from qtorch.support.torch_private import under_transform


def widest_dtype(like: Tensor) -> torch.dtype:
    """The most precise real dtype that work on this tensor may use on its device."""
    if like.is_cpu or like.dtype in (torch.float64, torch.complex128):
        return torch.float64
    return torch.float32


def to_double(tensor: Tensor) -> Tensor:
    """In double precision: on its device if that is allowed, and otherwise on the CPU."""
    if widest_dtype(tensor) != torch.float64:
        tensor = tensor.cpu()
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))


def may_inspect(tensor: Tensor) -> bool:
    """Whether a check may read these values and raise. If not, bad values must lead to NaN."""
    if torch.compiler.is_compiling() or under_transform():
        return False
    if tensor.is_cpu:
        return True
    is_captured = tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    return not (torch.is_grad_enabled() or is_captured)
