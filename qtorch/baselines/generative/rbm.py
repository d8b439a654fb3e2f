"""The restricted Boltzmann machine."""

from functools import partial

import torch
from torch import Tensor, nn

from qtorch.baselines.generative.interface import BitModel, draw_bits, smoothed_mean
from qtorch.support.checks import check_positive
from qtorch.support.drawing import OutcomeSampler, uniform

MAX_ENUMERATED = 12
SWEEPS_PER_STEP = 2


class RestrictedBoltzmannMachine(BitModel):
    """p(v) ∝ exp(b·v) Π_j (1 + exp(c_j + W_j·(v - m))), where m is the data's mean.

    Up to 12 bits, likelihood, gradient and samples are exact. Above that it has no likelihood, and
    trains by persistent contrastive divergence (Tieleman, 2008): each step moves as many of its
    Gibbs chains as the batch has rows. A sweep costs O(n hidden) per chain.

    Args:
        n_wires: the number of bits.
        hidden: the number of hidden units.
        chains: how many persistent chains there are.
        sweeps: a sample is one of those chains after this many more sweeps.
    """

    mean: Tensor
    states: Tensor  # of the chains, or else all bit strings

    def __init__(
        self, n_wires: int, hidden: int = 64, chains: int = 1024, sweeps: int = 50
    ) -> None:
        super().__init__(n_wires)
        check_positive(hidden=hidden, chains=chains, sweeps=sweeps)
        self.sweeps = sweeps
        self.has_likelihood = n_wires <= MAX_ENUMERATED
        if not self.has_likelihood:
            self.judged_by = "mmd"
            self.optimizer = partial(torch.optim.SGD, momentum=0.5)  # Adam outruns the chains
        self.weight = nn.Parameter(0.3 * torch.randn(n_wires, hidden) / n_wires**0.5)
        self.hidden_bias = nn.Parameter(torch.zeros(hidden))
        self.bias = nn.Parameter(torch.zeros(n_wires))
        self.register_buffer("mean", torch.zeros(n_wires))
        if self.has_likelihood:
            states = torch.arange(1 << n_wires)[:, None] >> torch.arange(n_wires) & 1
        else:
            states = torch.zeros(chains, n_wires)
        self.register_buffer("states", states.bool())

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        self.mean.copy_(smoothed_mean(bits))
        self.bias.copy_(self.mean.logit())
        if not self.has_likelihood:
            self.states.copy_(draw_bits(self.bias.expand_as(self.states), None))

    def _hidden_logits(self, bits: Tensor) -> Tensor:
        return torch.addmm(self.hidden_bias - self.mean @ self.weight, bits, self.weight)

    def _visible_bias(self) -> Tensor:
        """b, for hidden units that are centred on one half."""
        return self.bias - self.weight.sum(1) / 2

    def _log_weight(self, bits: Tensor) -> Tensor:
        """log p + log Z."""
        bits = bits.to(self.bias.dtype)
        hidden = nn.functional.softplus(self._hidden_logits(bits))
        return bits @ self._visible_bias() + hidden.sum(1)

    @torch.no_grad()
    def _gibbs(self, bits: Tensor, sweeps: int, generator: torch.Generator | None) -> Tensor:
        bits, bias = bits.to(self.bias.dtype), self._visible_bias()
        for _ in range(sweeps):
            hidden = draw_bits(self._hidden_logits(bits), generator)
            bits = draw_bits(torch.addmm(bias, hidden, self.weight.T), generator)
        return bits

    def _some_chains(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Numbers of chains. None comes twice before all have come."""
        total, device = len(self.states), self.states.device
        order = uniform((total,), torch.float32, device, generator).argsort()
        return order[torch.arange(count, device=device) % total]

    def loss(self, bits: Tensor) -> Tensor:
        if self.has_likelihood:
            return super().loss(bits)
        chains = self._some_chains(min(len(bits), len(self.states)), None)
        moved = self._gibbs(self.states[chains], SWEEPS_PER_STEP, None)
        self.states[chains] = moved.bool()
        return self._log_weight(moved).mean() - self._log_weight(bits).mean()

    def log_prob(self, bits: Tensor) -> Tensor:
        if not self.has_likelihood:
            raise ValueError(f"the likelihood stops at {MAX_ENUMERATED} bits, got {self.n_wires}")
        return self._log_weight(bits) - self._log_weight(self.states).logsumexp(0)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        if not self.has_likelihood:
            starts = self.states[self._some_chains(count, generator)]
            return self._gibbs(starts, self.sweeps, generator)
        sampler = OutcomeSampler(self._log_weight(self.states).softmax(0)[None])
        return self.states[sampler.draw(count, generator)[0]].to(self.bias.dtype)
