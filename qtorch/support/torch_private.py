"""Every private interface of torch that qtorch uses. Look here first when a new release breaks."""

import torch
from torch._C import _functorch
from torch.autograd import forward_ad


def under_transform() -> bool:
    """Whether `torch.func` or forward-mode AD is active."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def under_vmap_only() -> bool:
    stack = _functorch.get_interpreter_stack() or []
    all_vmap = all(level.key() == _functorch.TransformType.Vmap for level in stack)
    return bool(stack) and all_vmap and forward_ad._current_level < 0
