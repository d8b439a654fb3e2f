"""Train a kernel's parameters so that it resembles the labels."""

import torch
from torch import Tensor, nn

from qtorch.kernels.streaming import require_finite
from qtorch.support.checks import check_positive


def target_alignment(k: Tensor, y: Tensor) -> Tensor:
    """The cosine between the centred matrices K (N, N) and Y Y^T, at most 1. Differentiable.

    Integer labels (N,) are classes, and Y is their one-hot code; real ones are Y themselves.
    A constant kernel, or constant labels, give 0.
    """
    if k.dim() != 2 or k.shape != (len(y), len(y)):
        raise ValueError(f"{len(y)} labels need a {len(y)} x {len(y)} kernel, got {tuple(k.shape)}")
    if y.is_floating_point():
        targets = _at_unit_scale(y.reshape(len(y), -1))
        targets = (targets - targets.mean(0)).to(k)
        ideal = targets @ targets.T
    else:
        ideal = _centred((y.reshape(-1, 1) == y.reshape(1, -1)).to(k))
    ideal = _at_unit_scale(ideal)
    centred = _at_unit_scale(_centred(k))
    # Each norm is at least 1, unless the matrix is zero.
    squared_norms = centred.square().sum().clamp_min(0.5) * ideal.square().sum().clamp_min(0.5)
    return (centred * ideal).sum() / squared_norms.sqrt()


def _centred(matrix: Tensor) -> Tensor:
    matrix = matrix - matrix[:1, :1].detach()  # a constant then cancels without rounding
    return matrix - matrix.mean(0) - matrix.mean(1, keepdim=True) + matrix.mean()


def _at_unit_scale(values: Tensor) -> Tensor:
    """The cosine does not depend on scale, and squares then stay within the dtype's range."""
    largest = values.detach().abs().amax()
    return values / largest.masked_fill(largest == 0, 1)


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
    check_positive(steps=steps, batch_size=batch_size)
    weights = [weight for weight in kernel.parameters() if weight.requires_grad]
    if not weights:
        raise ValueError("the kernel has nothing to train; give its embedding trainable=True")
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} rows but y has {len(y)}; give one label per row")
    require_finite(x)
    if not y.isfinite().all() or (y == y[:1]).all():
        raise ValueError("y holds NaN or only one class; alignment needs labels that differ")
    optimizer = torch.optim.Adam(weights, lr, maximize=True)
    device = x.device if generator is None else generator.device
    labels = y.to(x.device)
    history = []
    for _ in range(steps):
        rows = torch.randperm(len(x), generator=generator, device=device)[:batch_size].to(x.device)
        alignment = target_alignment(kernel(x[rows]), labels[rows])
        optimizer.zero_grad()
        alignment.backward()
        optimizer.step()
        history.append(alignment.detach())
    return torch.stack(history).tolist()
