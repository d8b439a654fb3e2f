"""The free energy of a posterior, with four estimators of its gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from qtorch.born import divergence
from qtorch.born.blocks import Blocks
from qtorch.born.divergence import CHEAP_TO_ENUMERATE, Prior
from qtorch.born.entropy import relative_entropy
from qtorch.born.machine import BornMachine
from qtorch.born.posterior import Posterior, Weights
from qtorch.born.spins import Spins, check_enumerable, gradient_only, score_term
from qtorch.support.checks import check_choice, check_positive
from qtorch.support.constants import on_device

Loss = Callable[[Tensor], Tensor]  # spins (samples, *batch, n) -> (samples, *batch)
GRADIENTS = ("auto", "enumerate", "score", "shift", "moments")
SHIFT_CHUNK = 1 << 22  # spins drawn, or probabilities held, at once


def choose_gradient(gradient: str, size: int) -> str:
    check_choice("gradient", gradient, GRADIENTS)
    if gradient == "enumerate":
        check_enumerable(size)
    if gradient != "auto":
        return gradient
    return "enumerate" if size <= CHEAP_TO_ENUMERATE else "score"


def free_energy(
    posterior: Posterior,
    loss: Loss | Tensor,
    prior: Prior = None,
    *,
    beta: float = 1.0,
    gradient: str = "auto",
    samples: int = 32,
    control_variate: bool = True,
    log_ratio: Loss | None = None,
    weights: Weights | None = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The free energy `F = E_q[loss(w)] + beta KL(q‖prior)` of a distribution q over ±1 vectors.

    Its `backward` follows the rule that `gradient` names. Real parameters inside `loss`, and a
    trainable prior, get their gradients too. The result has q's batch shape.

    Args:
        posterior: the machine, or classical control, whose distribution is q.
        loss: maps spins `(samples, *batch, n)` to losses `(samples, *batch)`. For "enumerate" it
            may be a tensor of its own values on `enumerate_support()`, to be reused over many
            steps.
        prior: None for the uniform distribution, another machine or distribution, or each spin's
            probability of +1 as a number, a tensor `(n,)` or a `Bernoulli`.
        beta: the weight of the KL divergence.
        gradient: "enumerate" is exact, and takes `2**n` losses. "score" is unbiased, and takes
            `samples` losses. "shift" is unbiased and only ever samples circuits, at
            `2 * angles * samples` losses. "moments" feeds the loss Gaussians with q's mean and
            covariance, which has little noise but is biased unless the loss is quadratic. "auto"
            enumerates up to 14 wires, and takes "score" above.
        samples: the number of vectors that are drawn, for all rules but "enumerate".
        control_variate: for "score", whether to take the part of the loss that is linear around
            `E_q[w]` exactly. Turn it off for a loss that rejects anything but ±1.
        log_ratio: a function that stands in for log q - log prior, as a trained `RatioClassifier`
            does.
        weights: tensors that replace the posterior's parameters by name. They may add batch axes.
        generator: the source of the draws; by default torch's.
    """
    gradient = choose_gradient(gradient, posterior.size)
    check_positive(samples=samples)
    q = posterior(weights)
    prior = divergence.as_distribution(prior, q.size, q.like)
    if isinstance(loss, Tensor) and gradient != "enumerate":
        raise TypeError(f"gradient={gradient!r} needs the loss as a function, got a tensor")
    losses = _checked(loss, q)

    def penalty(spins: Tensor) -> Tensor:
        """Constant in q: since Σ ∇q = 0, all of the KL's gradient comes from the sampling."""
        with torch.no_grad():
            own = q.unchecked_log_prob(spins) if log_ratio is None else log_ratio(spins)
        return beta * (own - divergence.log_prior(prior, spins) if log_ratio is None else own)

    if gradient == "enumerate":
        cost = losses(loss if isinstance(loss, Tensor) else q.enumerate_support())
        if log_ratio is not None:
            cost = cost + penalty(q.enumerate_support())
        if log_ratio is not None or not beta:
            return (q.table() * cost.movedim(0, -1)).sum(-1)
        log_prior = divergence.log_prior_table(prior, q.size)
        log_joint = torch.rsub(cost.movedim(0, -1), log_prior, alpha=1 / beta)
        return beta * relative_entropy(q.table(), log_joint)
    if gradient == "moments":
        if not isinstance(q, Blocks) or log_ratio is not None:
            raise ValueError(
                "gradient='moments' needs blocks or a state vector, and no log_ratio; use 'score'"
            )
        relaxed = q.relaxed_sample(samples, generator)
        energy = losses(relaxed).mean(0)
        if relaxed.requires_grad and not energy.requires_grad:
            raise ValueError("gradient='moments' needs a loss with a gradient in w; use 'score'")
        return energy + beta * divergence.kl_divergence(q, prior, generator=generator)
    spins = q.sample((samples,), generator)
    if gradient == "shift":
        shifted = _shift(posterior, weights, lambda w: losses(w) + penalty(w), samples, generator)
        return (losses(spins) + penalty(spins)).mean(0) + shifted
    kl = divergence.exact_kl(q, prior) if log_ratio is None else None
    cost = losses(spins) + (penalty(spins) if kl is None else 0)
    energy = cost.mean(0) + (0 if kl is None else beta * kl)
    if control_variate and torch.is_grad_enabled():
        mean = q.mean
        slope = _slope(losses, mean)
        cost = cost - (slope * spins).sum(-1)
        energy = energy + gradient_only((slope * mean).sum(-1))
    return energy + score_term(cost, q.unchecked_log_prob(spins))


def _checked(loss: Loss | Tensor, q: Spins) -> Loss:
    def checked(spins: Tensor) -> Tensor:
        """A table of losses is passed in place of the spins, and only checked."""
        if isinstance(loss, Tensor):
            values, expected = loss, (1 << q.size, *q.batch_shape)
        else:
            values, expected = loss(spins), tuple(spins.shape[:-1])
        if values.shape != expected:
            raise ValueError(
                f"loss must give one value per vector, shape {expected}, got {tuple(values.shape)}"
            )
        return values if values.is_floating_point() else values.to(q.like.dtype)

    return checked


def _slope(loss: Loss, mean: Tensor) -> Tensor:
    """The loss's gradient at the mean. Any constant keeps the estimate unbiased, zero too."""
    point = mean.detach()[None].requires_grad_()
    total = loss(point).sum()
    if not total.requires_grad:
        return torch.zeros_like(mean)
    (slope,) = torch.autograd.grad(total, point, retain_graph=True, materialize_grads=True)
    return slope[0].nan_to_num(0.0, 0.0, 0.0)


def _shift(
    machine: Posterior,
    weights: Weights | None,
    cost: Loss,
    samples: int,
    generator: torch.Generator | None,
) -> Tensor | float:
    """Zero, with the gradient Σ factor E_shifted[cost] for each gate angle of each block."""
    if not isinstance(machine, BornMachine):
        raise TypeError(
            f"gradient='shift' needs a BornMachine, got {type(machine).__name__}; use 'score'"
        )
    gates, angles = machine.record(weights)
    if not (angles.requires_grad and gates.shifts):
        return 0.0
    with torch.no_grad():
        flat = angles.flatten(-2)
        columns, shifts, factors = zip(*gates.shifts, strict=True)
        starts = torch.arange(machine.blocks, device=flat.device)[:, None] * angles.shape[-1]
        places = (starts + on_device(columns, torch.int64, flat.device)).flatten()
        moves = on_device(shifts, flat.dtype, flat.device).repeat(machine.blocks)
        is_chain = machine.simulator == "mps"
        state = machine.size * gates.bond**2 if is_chain else machine.blocks << machine.n_wires
        held = samples * machine.size + state
        chunk = max(1, SHIFT_CHUNK // (held * flat.shape[:-1].numel()))
        means = []
        for place, move in zip(places.split(chunk), moves.split(chunk), strict=True):
            offsets = flat.new_zeros(len(place), flat.shape[-1])
            offsets.scatter_(1, place[:, None], move[:, None])
            moved = (flat[..., None, :] + offsets).movedim(-2, 0).unflatten(-1, angles.shape[-2:])
            spins = machine.replay(gates, moved).sample((samples,), generator)
            means.append(cost(spins.flatten(0, 1)).unflatten(0, spins.shape[:2]).mean(0))
        multipliers = on_device(factors, flat.dtype, flat.device).repeat(machine.blocks)
        terms = torch.cat(means).movedim(0, -1) * multipliers
        slopes = torch.zeros_like(flat).index_add_(-1, places, terms.to(flat.dtype))
    return gradient_only((slopes * angles.flatten(-2)).sum(-1))
