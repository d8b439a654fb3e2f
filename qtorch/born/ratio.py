"""The KL divergence from samples alone, as hardware needs."""

import torch
from torch import Tensor, nn


class RatioClassifier(nn.Module):
    """A small network that tells a circuit's samples from the prior's, to estimate their KL.

    Its best logit is log q(w) - log prior(w), so its mean over the circuit's samples estimates the
    KL divergence. Alternate steps on `loss` with steps on `free_energy(..., log_ratio=classifier)`,
    since a stale classifier biases the estimate, even below zero.

    Args:
        size: the number of spins in a vector.
        hidden: the width of the one hidden layer.
    """

    def __init__(self, size: int, hidden: int = 64) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(size, hidden), nn.SiLU(), nn.Linear(hidden, 1))

    def forward(self, spins: Tensor) -> Tensor:
        """The logit of each vector of spins: `(..., size)` -> `(...)`."""
        return self.net(spins).squeeze(-1)

    def loss(self, from_circuit: Tensor, from_prior: Tensor) -> Tensor:
        """Cross-entropy with both sides weighted equally, whatever their numbers.

        Args:
            from_circuit: samples of the circuit, `(count, size)`.
            from_prior: samples of the prior, `(any count, size)`.
        """
        log_chances = [
            nn.functional.logsigmoid(logit).mean()
            for logit in (self(from_circuit), -self(from_prior))
        ]
        return -torch.stack(log_chances).mean()
