"""Train a kernel's parameters so that it resembles the labels."""

import torch
from torch import Tensor, nn

from qtorch.kernels.streaming import require_finite
from qtorch.support.checks import check_positive


def target_alignment(k: Tensor, y: Tensor) -> Tensor:
    """How well a kernel matches labels: the cosine between the centred matrices K and Y Y^T.

    It is a differentiable scalar of at most 1. A constant kernel, or constant labels, give 0.

    Args:
        k: the Gram matrix K, `(N, N)`.
        y: N labels. Integers are classes, and Y is their one-hot code. Real labels are Y
            themselves.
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
    """Train a kernel in place, by maximising its `target_alignment` with Adam on random batches.

    Args:
        kernel: a module with trainable weights that maps points to their Gram matrix, such as a
            `ProjectedKernel`.
        x: the points, `(N, d)`.
        y: their N labels, as classes or real numbers.
        steps: the number of steps.
        lr: Adam's learning rate.
        batch_size: the points of one step, which builds a Gram matrix of that size.
        generator: the source of the batches; by default torch's.

    Returns:
        The alignment on each step's batch.
    """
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
