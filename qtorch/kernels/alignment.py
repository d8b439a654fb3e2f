"""Train a kernel's parameters so that it resembles the labels."""

import torch
from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.kernels.streaming import require_finite


def target_alignment(k: Tensor, y: Tensor) -> Tensor:
    """The cosine between the centred matrices K (N, N) and Y Y^T, at most 1. Differentiable.

    Integer labels (N,) are classes, and Y is their one-hot code; real ones are Y themselves.
    """
    if k.dim() != 2 or k.shape != (len(y), len(y)):
        raise ValueError(f"{len(y)} labels need a {len(y)} x {len(y)} kernel, got {tuple(k.shape)}")
    if not y.is_floating_point():
        y = nn.functional.one_hot(y.unique(return_inverse=True)[1])
    targets = y.reshape(len(y), -1).to(k)
    targets = targets - targets.mean(0)
    centred = k - k.mean(0) - k.mean(1, keepdim=True) + k.mean()
    norms = centred.norm() * (targets.T @ targets).norm()
    return (targets * (centred @ targets)).sum() / norms.clamp_min(torch.finfo(k.dtype).eps)


def align(
    kernel: nn.Module,
    x: Tensor,
    y: Tensor,
    steps: int = 100,
    lr: float = 0.05,
    batch_size: int = 256,
    generator: torch.Generator | None = None,
) -> list[float]:
    """Maximise `target_alignment` with Adam on random batches. Returns each step's alignment."""
    parts.check_positive(steps=steps, batch_size=batch_size)
    weights = [weight for weight in kernel.parameters() if weight.requires_grad]
    if not weights:
        raise ValueError("the kernel has nothing to train; give its embedding trainable=True")
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows but y has {len(y)}; give one label per row")
    require_finite(x)
    if not y.isfinite().all() or (y == y[:1]).all():
        raise ValueError("y holds NaN or only one class; alignment needs labels that differ")
    optimizer, history = torch.optim.Adam(weights, lr, maximize=True), []
    for _ in range(steps):
        rows = torch.randperm(len(x), generator=generator)[:batch_size]
        alignment = target_alignment(kernel(x[rows]), y[rows])
        optimizer.zero_grad()
        alignment.backward()
        optimizer.step()
        history.append(alignment.item())
    return history
