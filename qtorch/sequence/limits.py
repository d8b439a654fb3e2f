"""Refuse what cannot fit, before anything is allocated."""

import torch
from torch import Tensor

from qtorch.engine import memory


def require_numbers(count: int, what: str, advice: str, like: Tensor | None = None) -> None:
    like = torch.empty(0) if like is None else like
    needed = count * like.dtype.itemsize
    if needed > memory.SMALL and needed > (free := memory.available(like.device)):
        raise MemoryError(
            f"{what} would take {min(needed, 1 << 90) / 2**30:.3g} GiB, but {like.device} has "
            f"{free / 2**30:.1f} GiB free; {advice}"
        )
