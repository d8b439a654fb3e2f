"""The kernelised Stein discrepancy, an objective that needs no log q and no evidence."""

from math import exp

import torch
from torch import Tensor

from qtorch.born.estimators import Loss
from qtorch.born.posterior import Posterior
from qtorch.support.host import may_inspect


def squared_stein_discrepancy(posterior: Posterior, log_target: Loss) -> Tensor:
    """The squared kernelised Stein discrepancy, which is zero only where q is the target π.

    It needs neither log q nor the norm of π. With ¬_i flipping spin i, it is the scalar

        Σ_i g_i·K g_i,    g_i(w) = q(¬_i w) - q(w) π(¬_i w) / π(w),    K = exp(-Hamming / n)

    All vectors of the n spins are enumerated, which costs `O(n² 2**n)`.

    Args:
        posterior: the machine, or classical control, whose distribution is q.
        log_target: maps spins `(2**n, n)` to finite values of log π, up to a constant.
    """
    q = posterior()
    log_pi, table = log_target(q.enumerate_support()), q.table()
    if may_inspect(log_pi) and not log_pi.isfinite().all():
        raise ValueError("the Stein discrepancy needs a target without zeros; use free_energy")
    index = torch.arange(len(table), device=table.device)
    flips = index ^ (1 << torch.arange(q.size, device=table.device))[:, None]
    smoothed = residual = table[flips] - table * (log_pi[flips] - log_pi).exp()
    for flip in flips:
        smoothed = smoothed + exp(-1 / q.size) * smoothed[:, flip]
    return (residual * smoothed).sum()
