"""The KL divergence from samples alone, as hardware needs."""

import torch
from torch import Tensor, nn


class RatioClassifier(nn.Module):
    """Tells a circuit's samples from the prior's. Its best logit is log q(w) - log prior(w).

    So its mean over the circuit's samples estimates the KL. Alternate steps on `loss` with steps on
    `free_energy(..., log_ratio=classifier)`: a stale classifier biases the KL, even below zero.
    """

    def __init__(self, size: int, hidden: int = 64) -> None:
        super().__init__()
        self.net = nn.Sequential(nn.Linear(size, hidden), nn.SiLU(), nn.Linear(hidden, 1))

    def forward(self, spins: Tensor) -> Tensor:
        """(..., size) -> (...)."""
        return self.net(spins).squeeze(-1)

    def loss(self, from_circuit: Tensor, from_prior: Tensor) -> Tensor:
        """Cross-entropy with both sides weighted equally, whatever their numbers."""
        log_chances = [
            nn.functional.logsigmoid(logit).mean()
            for logit in (self(from_circuit), -self(from_prior))
        ]
        return -torch.stack(log_chances).mean()
