"""The networks whose binary weights `born_meta` and `born_meta_hidden` adapt to sine curves."""

import torch
from torch import Tensor, nn


class TanhBasis(nn.Module):
    """f(w, x) = (3 / size) Σ_j w_j tanh(2 (x - μ_j)), with the μ_j spread evenly over [-π, π].

    Maps weights w (size,) and points x (points,) to (points,). It is linear in w, so a
    posterior's mean prediction is f(E[w], x), whatever its correlations.
    """

    centres: Tensor

    def __init__(self, size: int = 12) -> None:
        super().__init__()
        self.register_buffer("centres", torch.linspace(-torch.pi, torch.pi, size), persistent=False)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        return (3 / len(w) * torch.tanh(2 * (x[:, None] - self.centres))) @ w


class HiddenLayer(nn.Module):
    """f(w, x) = (3/4) Σ_k v_k tanh(Σ_j u_kj tanh(2 (x - μ_kj))), with size / 4 hidden units k.

    Each unit reads three neighbouring steps, whose μ_kj are spread evenly over [-π, π]. Its weights
    (v_k, u_k1, u_k2, u_k3) are neighbours in w. The mean prediction depends on E[v_k u_kj] and
    E[v_k u_k1 u_k2 u_k3]. Maps weights w (size,) and points x (points,) to (points,).
    """

    centres: Tensor

    def __init__(self, size: int = 12) -> None:
        super().__init__()
        if size < 4 or size % 4:
            raise ValueError(f"a hidden unit has 4 weights, so use 4, 8, 12, ... wires, not {size}")
        centres = torch.linspace(-torch.pi, torch.pi, 3 * size // 4).view(-1, 3)
        self.register_buffer("centres", centres, persistent=False)

    def forward(self, w: Tensor, x: Tensor) -> Tensor:
        units = w.reshape(-1, 4)
        steps = torch.tanh(2 * (x - self.centres[..., None]))
        hidden = torch.einsum("kj,kjp->kp", units[:, 1:], steps).tanh()
        return 0.75 * units[:, 0] @ hidden
