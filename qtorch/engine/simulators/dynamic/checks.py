"""The errors of a dynamic circuit that depend on its values."""

import torch
from torch import Tensor

from qtorch.engine.simulators.statevector.dense import UNITARITY_TOLERANCE
from qtorch.support.host import may_inspect
from qtorch.support.torch_private import under_transform

ROUNDINGS = 8  # by which an amplitude or an entry of a density matrix may miss an exact zero


def is_impossible(left: Tensor, total: Tensor, is_squared: bool) -> Tensor:
    """Whether the share `left / total` is zero up to rounding. It may be a sum of squares."""
    error = ROUNDINGS * torch.finfo(left.dtype).eps
    return left <= total * (error**2 if is_squared else error)


def possible(left: Tensor, total: Tensor, is_squared: bool) -> Tensor:
    """The weights (rows,) that a post-selection leaves. Where they cannot be read, 0 is NaN."""
    impossible = is_impossible(left, total, is_squared)
    if may_inspect(left) and impossible.any():
        row = int(impossible.nonzero()[0])
        raise ValueError(
            f"the post-selection has probability zero{f' for sample {row}' * (len(left) > 1)}, so "
            "there is no run to average over; select an outcome that can occur"
        )
    return torch.where(impossible, torch.nan, left)


def check_survivors(weights: Tensor, count: int) -> None:
    if may_inspect(weights) and (weights == 0).any():
        raise ValueError(
            f"none of a sample's {count} trajectories passed the post-selection, whose probability "
            "is zero or too small for so few; raise shots, or select an outcome that can occur"
        )


def check_channel(stacked: Tensor, wires: tuple[int, ...]) -> None:
    """Kraus operators one above the other, (rows, m * 2**k, 2**k), must be an isometry."""
    if under_transform():
        return
    total = stacked.detach().mH @ stacked.detach()
    identity = torch.eye(total.shape[-1], dtype=total.dtype, device=total.device)
    error = (total - identity).abs().amax().item()
    if not error <= UNITARITY_TOLERANCE:
        is_gain = total.diagonal(0, -2, -1).real.mean() > 1 + UNITARITY_TOLERANCE
        raise ValueError(
            f"the Kraus channel on wires {list(wires)} {'gains' if is_gain else 'loses'} "
            f"probability: the sum of K^H K differs from the identity by {error:.2g}; add the "
            "missing operators, or scale them"
        )
