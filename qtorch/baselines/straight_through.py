"""Binary weights without a posterior."""

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class _ScaledSign(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        shape = len(weight), *[1] * (weight.dim() - 1)
        self.scale = nn.Parameter(weight.new_full(shape, weight[0].numel() ** -0.5))

    def forward(self, latent: Tensor) -> Tensor:
        soft = latent.tanh()
        return self.scale * (torch.ones_like(soft).copysign(soft.detach()) + (soft - soft.detach()))


def straight_through(layer: nn.Linear | nn.Conv2d) -> nn.Module:
    """Make the layer's weights scale[o] * sign(latent), with tanh's gradient in place of sign's."""
    return parametrize.register_parametrization(layer, "weight", _ScaledSign(layer.weight))
