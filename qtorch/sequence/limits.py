"""Refuse a call that cannot fit in memory, before it allocates."""

import torch
from torch import Tensor

from qtorch.support.memory import require_bytes

ADVICE = "use fewer qubits or states, or fewer or shorter sequences"


def require_numbers(count: int, like: Tensor, what: str, advice: str = ADVICE) -> None:
    """Raise if `count` real numbers of that tensor's dtype do not fit on its device.

    A compiled graph cannot ask for the free memory, so it goes unchecked.
    """
    if not torch.compiler.is_compiling():
        require_bytes(count * like.dtype.itemsize, like.device, what, advice)
