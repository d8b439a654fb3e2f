"""Keep tensors from the hooks that `torch.utils.checkpoint` and others set on saved ones."""

from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks


def without_hooks() -> saved_tensors_hooks:
    """A context in which tensors are saved as they are."""
    return saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
