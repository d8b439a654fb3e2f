"""A masked network that predicts each bit from those before it."""

import torch
from torch import Tensor, nn

from qtorch.baselines.generative.interface import BitModel, bit_log_prob, draw_bits, smoothed_mean
from qtorch.support.checks import check_positive


class Autoregressive(BitModel):
    """One hidden layer and direct connections, masked as in MADE (Germain et al., 2015).

    A row costs O(n (n + hidden)), to score or to sample.

    Args:
        n_wires: the number of bits.
        hidden: the number of hidden units. Each sees the bits before some place and informs the
            rest.
    """

    mean: Tensor  # inputs are centred on it
    sees: Tensor
    direct_places: Tensor  # above the diagonal of a flat matrix

    def __init__(self, n_wires: int, hidden: int = 128) -> None:
        super().__init__(n_wires)
        check_positive(hidden=hidden)
        places = 1 + torch.arange(hidden) * (n_wires - 1) // hidden
        self.register_buffer("sees", torch.arange(n_wires)[:, None] < places, persistent=False)
        earlier, later = torch.triu_indices(n_wires, n_wires, 1)
        self.register_buffer("direct_places", earlier * n_wires + later, persistent=False)
        self.register_buffer("mean", torch.zeros(n_wires))
        # A bit either feeds a hidden unit or is informed by it, so one matrix holds both weights.
        self.weight = nn.Parameter(self.sees * torch.randn(n_wires, hidden) / places.sqrt())
        self.direct = nn.Parameter(torch.zeros(len(earlier)))
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.bias = nn.Parameter(torch.zeros(n_wires))

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        self.mean.copy_(smoothed_mean(bits))
        self.bias.copy_(self.mean.logit())

    def _matrices(self) -> tuple[Tensor, Tensor, Tensor]:
        """Into the hidden units (n, hidden), out of them (n, hidden), and from bit to bit."""
        into = self.weight * self.sees
        direct = self.direct.new_zeros(self.n_wires**2).scatter_(0, self.direct_places, self.direct)
        return into, self.weight - into, direct.view(self.n_wires, self.n_wires)

    def log_prob(self, bits: Tensor) -> Tensor:
        into, out, direct = self._matrices()
        centred = bits - self.mean
        hidden = (centred @ into + self.hidden_bias).relu()
        return bit_log_prob(hidden @ out.T + centred @ direct + self.bias, bits)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        into, out, direct = self._matrices()
        centred = self.bias.new_empty(self.n_wires, count)
        hidden = self.hidden_bias.repeat(count, 1)
        for bit, earlier in enumerate(direct.T.contiguous()):
            logits = hidden.relu() @ out[bit] + earlier[:bit] @ centred[:bit] + self.bias[bit]
            centred[bit] = draw_bits(logits, generator) - self.mean[bit]
            hidden.addr_(centred[bit], into[bit])
        return (centred.T + self.mean).round().abs()
