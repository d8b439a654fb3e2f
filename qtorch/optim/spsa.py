"""Descent from values of the loss alone."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, distributed

from qtorch.support.checks import check_non_negative, check_positive
from qtorch.support.distributed import is_distributed


class SPSA(torch.optim.Optimizer):
    """Simultaneous perturbation: two losses estimate the gradient, however many weights there are.

    With random signs s for all weights, step k = 1, 2, ... uses

        gradient = s (loss(w + c s) - loss(w - c s)) / 2c,   c = perturbation / k**gamma
        w <- w - gradient * lr * ((1 + patience) / (k + patience))**alpha

    It suits a layer with shots or on a device, where shifts cost two circuits for each weight.
    Processes of a distributed run share the signs and average the losses.

    The weights may have any shapes. A step costs `2 * samples` evaluations of the loss, and no
    backward pass.

    Args:
        params: the weights, or groups of them.
        lr: the size of the first step.
        perturbation: how far each weight first moves to probe the loss.
        alpha: how fast steps shrink. 0 keeps them constant.
        gamma: how fast probes shrink.
        patience: about the number of steps before steps start to shrink.
        weight_decay: each step shrinks the weights by its size times this, as in AdamW.
        samples: the number of estimates that a step averages, at two losses each.
        generator: the source of the signs; by default torch's.

    Examples:
        For one weight and the loss `w**2`, the estimate is the exact slope 2 w.

        >>> import torch
        >>> import qtorch
        >>> w = torch.nn.Parameter(torch.tensor(1.0))
        >>> optimizer = qtorch.SPSA([w], lr=0.1)
        >>> loss = optimizer.step(lambda: w**2)
        >>> round(w.item(), 4)
        0.8
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 0.1,
        perturbation: float = 0.1,
        alpha: float = 0.602,
        gamma: float = 0.101,
        patience: float = 100.0,
        weight_decay: float = 0.0,
        *,
        samples: int = 1,
        generator: torch.Generator | None = None,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "gamma": gamma, "patience": patience}
        check_non_negative(**defaults, weight_decay=weight_decay)
        check_positive(samples=samples)
        if not perturbation > 0:
            raise ValueError(f"perturbation must be positive, got {perturbation}")
        defaults |= {"perturbation": perturbation, "weight_decay": weight_decay, "steps": 0}
        super().__init__(params, defaults)
        self.samples = samples
        self.generator = generator

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"samples": self.samples, "generator": self.generator}

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Move the weights, and return the mean of the losses seen.

        `closure` returns the loss. It need not call `backward`: no weight's `grad` is read.
        """
        if closure is None:
            raise TypeError(
                "SPSA evaluates the loss itself: call step(lambda: loss_of_the_model())"
            )
        radii = {
            weight: group["perturbation"] / (group["steps"] + 1) ** group["gamma"]
            for group in self.param_groups
            for weight in group["params"]
            if weight.requires_grad
        }
        gradients = {weight: torch.zeros_like(weight) for weight in radii}
        losses = []
        for _ in range(self.samples):
            signs = {weight: self._signs_like(weight) for weight in radii}
            above, below = (
                _loss_at(closure, {w: side * radii[w] * signs[w] for w in radii})
                for side in (1, -1)
            )
            for weight, gradient in gradients.items():
                gradient += signs[weight] * ((above - below) / (2 * radii[weight] * self.samples))
            losses += [above, below]
        self._descend(gradients)
        return torch.stack(losses).mean()

    def _signs_like(self, weight: Tensor) -> Tensor:
        device = weight.device if self.generator is None else self.generator.device
        shape = (*weight.shape, 2) if weight.is_complex() else weight.shape
        bits = torch.randint(2, shape, generator=self.generator, device=device)
        signs = (2 * bits - 1).to(weight.device, weight.dtype.to_real())
        if is_distributed():
            distributed.broadcast(signs, src=0)
        return torch.view_as_complex(signs) if weight.is_complex() else signs

    @torch.no_grad()
    def _descend(self, gradients: dict[Tensor, Tensor]) -> None:
        for group in self.param_groups:
            group["steps"] += 1
            decay = (1 + group["patience"]) / (group["steps"] + group["patience"])
            size = group["lr"] * decay ** group["alpha"]
            for weight in group["params"]:
                if weight in gradients:
                    weight.mul_(1 - size * group["weight_decay"]).sub_(size * gradients[weight])


def _loss_at(closure: Callable[[], Any], offsets: dict[Tensor, Tensor]) -> Tensor:
    """The weights are put back exactly, also if the closure fails."""
    before = {weight: weight.detach().clone() for weight in offsets}
    try:
        for weight, offset in offsets.items():
            weight.detach().add_(offset)
        loss = torch.as_tensor(closure()).detach().reshape(()).clone()
    finally:
        for weight, values in before.items():
            weight.detach().copy_(values)
    if is_distributed():
        distributed.all_reduce(loss)
        loss /= distributed.get_world_size()
    return loss
