"""The network whose binary weights `born_meta` adapts to sine curves."""

import torch
from torch import Tensor, nn


class TanhBasis(nn.Module):
    """f(w, x) = (3 / size) Σ_j w_j tanh(2 (x - μ_j)), with the μ_j spread evenly over [-π, π].

    Maps weights w (size,) and points x (points,) to (points,).
    """

    centres: Tensor

    def __init__(self, size: int = 12) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(-torch.pi, torch.pi, size), persistent=False)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        return (3 / len(w) * torch.tanh(2 * (x[:, None] - self.centres))) @ w
