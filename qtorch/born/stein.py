"""The kernelised Stein discrepancy, an objective that needs no log q and no evidence."""

from math import exp

import torch
from torch import Tensor

from qtorch.born.estimators import Loss
from qtorch.born.posterior import Posterior
from qtorch.support.host import may_inspect


def squared_stein_discrepancy(posterior: Posterior, log_target: Loss) -> Tensor:
    """Σ_i g_i·K g_i, which is zero only where q is the normalised target π.

    g_i(w) = q(¬_i w) - q(w) π(¬_i w) / π(w), where ¬_i flips spin i, and K = exp(-Hamming / n).
    `log_target` maps spins (2**n, n) to finite values of log π. It enumerates, in O(n² 2**n).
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
