"""The classical reservoir."""

import torch
from torch import Tensor, nn

from qtorch.support.checks import check_positive


class EchoStateNetwork(nn.RNN):
    """h <- tanh(W h + E x + b) with frozen random weights, batch first.

    A step costs O(hidden_size**2).

    Args:
        radius: the largest modulus among W's eigenvalues. Below 1, the memory fades.
        input_scale: the size of E x for inputs of unit variance.
    """

    def __init__(
        self, input_size: int, hidden_size: int, radius: float = 0.9, input_scale: float = 0.1
    ) -> None:
        check_positive(input_size=input_size, hidden_size=hidden_size)
        super().__init__(input_size, hidden_size, batch_first=True)
        self.requires_grad_(False)
        weights: dict[str, Tensor] = dict(self.named_parameters())
        coupling = weights["weight_hh_l0"].normal_()
        coupling *= radius / torch.linalg.eigvals(coupling).abs().max()
        weights["weight_ih_l0"].normal_(std=input_scale / input_size**0.5)
        weights["bias_ih_l0"].uniform_(-0.5, 0.5)  # without it, every feature is odd in x
        weights["bias_hh_l0"].zero_()
