"""KL divergences between distributions over ±1 vectors."""

from itertools import product
from math import log

import torch
from torch import Tensor
from torch.distributions import Bernoulli, register_kl

from qtorch.born.blocks import Blocks
from qtorch.born.entropy import relative_entropy
from qtorch.born.posterior import Posterior
from qtorch.born.spins import Spins, safe_log, score_term
from qtorch.support.host import may_inspect

# None is uniform. A number, a tensor (n,) or a `Bernoulli` gives each P(w_j = +1).
Prior = Posterior | Spins | Bernoulli | Tensor | float | None
CHEAP_TO_ENUMERATE = 14


def as_distribution(prior: Prior, size: int, like: Tensor) -> Spins | None:
    """A prior over `size` spins, or None for the uniform one."""
    if prior is None:
        return None
    if isinstance(prior, Posterior):
        prior = prior()
    if not isinstance(prior, Spins):
        plus = prior.probs if isinstance(prior, Bernoulli) else prior
        if not isinstance(plus, Tensor | float | int):
            raise TypeError(
                "prior must be None (uniform), probabilities of +1, or a BornMachine, "
                f"got {type(prior).__name__}"
            )
        plus = _checked_probabilities(plus, like)
        plus = plus if plus.dim() else plus.expand(size)
        prior = Blocks(torch.stack([plus, 1 - plus], -1))
    if prior.size != size:
        raise ValueError(
            f"the prior is over {prior.size} weights but the posterior over {size}; build it with "
            "the same n_wires and blocks, or use prior=None for the uniform one"
        )
    return prior


def _checked_probabilities(plus: Tensor | float, like: Tensor) -> Tensor:
    is_valid = (plus >= 0) & (plus <= 1)
    if isinstance(plus, Tensor) and not may_inspect(plus):
        return plus.where(is_valid, torch.nan).to(like)  # type: ignore[arg-type]
    if not (is_valid.all() if isinstance(is_valid, Tensor) else is_valid):
        raise ValueError("a Bernoulli prior gives the probability of +1, between 0 and 1")
    return plus.to(like) if isinstance(plus, Tensor) else like.new_full((), plus)


def log_prior(prior: Spins | None, spins: Tensor) -> Tensor | float:
    return -spins.shape[-1] * log(2) if prior is None else prior.unchecked_log_prob(spins)


def log_prior_table(prior: Spins | None, size: int) -> Tensor | float:
    return -size * log(2) if prior is None else prior.log_table()


def exact_kl(q: Spins, prior: Spins | None) -> Tensor | None:
    """KL(q‖prior), or None if it would take sampling."""
    if isinstance(q, Blocks):
        if prior is None:
            return relative_entropy(q.probs, -q.n_wires * log(2), 2)
        if isinstance(prior, Blocks) and prior.n_wires == q.n_wires:
            return relative_entropy(q.probs, safe_log(prior.probs), 2)
        if isinstance(prior, Blocks) and prior.n_wires == 1:
            mean = q.mean
            plus, minus = safe_log(prior.probs).unbind(-1)
            return -q.entropy() - ((1 + mean) * plus + (1 - mean) * minus).sum(-1) / 2
    if q.size > CHEAP_TO_ENUMERATE:
        return None
    return relative_entropy(q.table(), log_prior_table(prior, q.size))


def kl_divergence(
    q: Posterior | Spins,
    prior: Prior = None,
    *,
    samples: int = 256,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The divergence KL(q‖prior) in nats, which is differentiable in both distributions.

    It is exact up to 14 wires, and at any size for state vectors or blocks against the uniform
    prior, a Bernoulli one or equal blocks. Otherwise its value and gradient are unbiased estimates.
    Mass on vectors that the prior rules out costs much, but never infinity. The result has q's
    batch shape.

    Args:
        q: a machine, or the distribution that it returns.
        prior: None for the uniform distribution, another machine or distribution, or each spin's
            probability of +1 as a number, a tensor `(n,)` or a `Bernoulli`.
        samples: the number of draws from q, where the divergence is estimated.
        generator: the source of those draws; by default torch's.
    """
    q = q() if isinstance(q, Posterior) else q
    prior = as_distribution(prior, q.size, q.like)
    if (exact := exact_kl(q, prior)) is not None:
        return exact
    spins = q.sample((samples,), generator)
    log_q = q.unchecked_log_prob(spins)
    cost = log_q.detach() - log_prior(prior, spins)
    return cost.mean(0) + score_term(cost, log_q)


for _types in product((Posterior, Spins), (Posterior, Spins, Bernoulli)):
    register_kl(*_types)(kl_divergence)
