"""torch's AdamW, fused where that is possible."""

from collections.abc import Sequence

import torch
from torch import Tensor


class LeanAdamW(torch.optim.AdamW):
    """Fused unless a weight is complex."""

    def __init__(self, weights: Sequence[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        fused = all(weight.is_floating_point() for weight in weights)
        super().__init__(weights, lr, weight_decay=weight_decay, fused=fused)
