"""AdamW for models whose whole step takes about a millisecond."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_ONE = torch.ones((), dtype=torch.float32, device="cpu")


class LeanAdamW(torch.optim.AdamW):
    """torch's AdamW, fused unless a weight is complex, with the same results and `state_dict`.

    On the CPU it calls the fused kernel directly, because torch's own `step` spends several times
    the kernel's time on asking the driver for GPUs and on sorting tensors by device.
    """

    def __init__(self, weights: Sequence[Tensor], lr: float, weight_decay: float = 0.0) -> None:
        fused = all(weight.is_floating_point() for weight in weights)
        super().__init__(weights, lr, weight_decay=weight_decay, fused=fused)

    def zero_grad(self, set_to_none: bool = True) -> None:
        if not set_to_none:
            return super().zero_grad(set_to_none)
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        group = self.param_groups[0]
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [self.state[weight] for weight in weights]
        is_plain = len(self.param_groups) == 1 and group["fused"] and not group["amsgrad"]
        is_plain = is_plain and not hasattr(self, "found_inf")  # which a GradScaler sets
        if not (is_plain and states and all(states) and all(weight.is_cpu for weight in weights)):
            super().step()
            return loss
        steps = [state["step"] for state in states]
        with torch.no_grad():
            torch._foreach_add_(steps, _ONE, alpha=1)  # a number would be wrapped once per weight
            torch._fused_adamw_(
                weights,
                [weight.grad for weight in weights],
                [state["exp_avg"] for state in states],
                [state["exp_avg_sq"] for state in states],
                [],
                steps,
                lr=group["lr"],
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                weight_decay=group["weight_decay"],
                eps=group["eps"],
                amsgrad=False,
                maximize=group["maximize"],
            )
        return loss
