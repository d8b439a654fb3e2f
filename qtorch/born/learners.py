"""Networks with binary weights that can be adapted to a batch of tasks at once."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from qtorch.born import divergence, estimators, networks
from qtorch.born.posterior import Posterior, Weights
from qtorch.born.spins import all_spins, safe_log, weighted_log

Objective = Callable[[Weights], Tensor]  # weights (tasks, ...) -> free energies (tasks,)
Slope = Callable[[Weights], tuple[Tensor, Tensor | None]]  # -> an output, and its cotangent


def slope_of(objective: Objective) -> Slope:
    return lambda weights: (objective(weights).sum(), None)


class Learner(nn.Module):
    """Data are x (tasks, points, ...) and y (tasks, points, ...), and weights have a task axis.

    A task's objective is its mean NLL plus `kl_weight` KL / points. Integer targets are classes,
    and real ones have Gaussian noise of deviation `sigma`.
    """

    is_exact = False  # whether objectives are free of sampling

    def __init__(self, sigma: float, kl_weight: float, samples: int) -> None:
        super().__init__()
        if sigma <= 0 or kl_weight < 0:
            raise ValueError(f"need sigma > 0 and kl_weight >= 0, got {sigma} and {kl_weight}")
        self.sigma = sigma
        self.kl_weight = kl_weight
        self.samples = samples

    def initialisation(self) -> dict[str, Tensor]:
        """The parameters that each task adapts."""
        raise NotImplementedError

    def objective(self, x: Tensor, y: Tensor) -> Objective:
        raise NotImplementedError

    def slope(self, x: Tensor, y: Tensor) -> Slope:
        """What to backpropagate for the objective's gradient, if not for its value or Hessian."""
        return slope_of(self.objective(x, y))

    def predict(self, weights: Weights, x: Tensor, logits: bool = False) -> Tensor:
        """The mean output (tasks, points, ...) over ±1 networks, or with `logits` its softmax's."""
        raise NotImplementedError

    def _nll(self, output: Tensor, y: Tensor) -> Tensor:
        """The mean, up to a constant: (tasks, points, ..., networks) -> (tasks, networks)."""
        if not y.is_floating_point():
            log_probs = output.log_softmax(-2).flatten(1, -3)
            return -log_probs.take_along_dim(y.reshape(len(y), -1, 1, 1), 2).mean((1, 2))
        if output.shape[:-1].numel() != y.numel():
            raise ValueError(
                f"the network gives {tuple(output.shape[1:-1])} for a task, but y is "
                f"{tuple(y.shape[1:])}; real targets need one output each"
            )
        output = output.flatten(1, -2)
        target = y.to(output.dtype).reshape(len(y), -1, 1).expand_as(output)
        squares = nn.functional.mse_loss(output, target, reduction="none")
        return squares.sum(1) / (2 * self.sigma**2 * y.shape[1])


class Hypernetwork(Learner):
    """A learner for `adapt` and `meta_loss`, in which one posterior gives all weights of a network.

    Tasks adapt the posterior. The network's own real parameters, and the prior, are shared by all
    tasks and trained by the outer loop. Inputs and targets have the shape `(tasks, points, ...)`.

    Args:
        posterior: a `BornMachine` or a classical control, with one spin for each binary weight.
        network: a module whose `forward(w, x)` takes one vector w of ±1, and one task's inputs.
        prior: a trainable distribution over as many spins; by default the uniform one.
        sigma: the standard deviation of the Gaussian noise on real targets. Integer targets are
            classes.
        kl_weight: the weight of the KL divergence. A task's objective is its mean negative
            log-likelihood plus `kl_weight * KL / points`.
        gradient: the rule of `free_energy`. Second-order adaptation needs "enumerate", which "auto"
            picks up to 14 spins.
        samples: the number of networks that are drawn for each task, unless they are enumerated.
        **options: further arguments of `free_energy`.
    """

    _every: Tensor  # all weight vectors, if they are enumerated

    def __init__(
        self,
        posterior: Posterior,
        network: nn.Module,
        prior: Posterior | None = None,
        *,
        sigma: float = 1.0,
        kl_weight: float = 1.0,
        gradient: str = "auto",
        samples: int = 32,
        **options: Any,
    ) -> None:
        super().__init__(sigma, kl_weight, samples)
        inspect.signature(estimators.free_energy).bind_partial(**options)  # refuses unknown ones
        self.posterior = posterior
        self.network = network
        self.prior = prior
        self.gradient = estimators.choose_gradient(gradient, posterior.size)
        self.is_exact = self.gradient == "enumerate"
        self.options = options
        like = next(posterior.parameters()).detach()
        with torch.no_grad():
            divergence.as_distribution(prior, posterior.size, like)
        every = all_spins(posterior.size, like) if self.is_exact else None
        self.register_buffer("_every", every, persistent=False)

    def initialisation(self) -> dict[str, Tensor]:
        return {name: p for name, p in self.posterior.named_parameters() if p.requires_grad}

    def _losses(self, spins: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """(networks, tasks), of all networks (networks, n) or of each task's own draws."""
        every_network = torch.vmap(self.network.__call__, (0, None), -1)
        every_task = torch.vmap(every_network, (None if self.is_exact else 1, 0))
        return self._nll(every_task(spins, x), y).T

    def objective(self, x: Tensor, y: Tensor) -> Objective:
        losses = partial(self._losses, x=x, y=y)
        # The table does not depend on the weights, so all steps share it.
        loss = losses(self._every) if self.is_exact else losses
        prior = None if self.prior is None else self.prior()
        return lambda weights: estimators.free_energy(
            self.posterior,
            loss,
            prior,
            beta=self.kl_weight / x.shape[1],
            gradient=self.gradient,
            samples=self.samples,
            weights=weights,
            **self.options,
        )

    def slope(self, x: Tensor, y: Tensor) -> Slope:
        """∇F = Σ_w c(w) ∇q(w), for the cost c = loss + β log(q / prior) held constant."""
        if not self.is_exact or self.options:
            return super().slope(x, y)
        beta, cost = self.kl_weight / x.shape[1], self._losses(self._every, x, y).T
        prior = None if self.prior is None else self.prior()
        cost = cost - beta * divergence.log_prior_table(prior, self.posterior.size)

        def slope(weights: Weights) -> tuple[Tensor, Tensor]:
            table = self.posterior(weights).table()
            return table, cost.add(weighted_log(table.detach()), alpha=beta)

        return slope

    def predict(self, weights: Weights, x: Tensor, logits: bool = False) -> Tensor:
        """The mean output `(tasks, points, ...)` over the ±1 networks of each task.

        Args:
            weights: each task's weights, as `adapt` returns them.
            x: the inputs, `(tasks, points, ...)`.
            logits: whether the outputs are scores of classes, whose softmax is then averaged.
        """

        def outputs(spins: Tensor, x: Tensor) -> Tensor:
            output = torch.vmap(self.network.__call__, (0, None))(spins, x)
            return output.softmax(-1) if logits else output

        q = self.posterior(weights)
        if not self.is_exact:
            return torch.vmap(outputs, (1, 0))(q.sample((self.samples,)), x).mean(1)
        if not x.is_cpu:  # a device is faster with few, large operations
            every_task = torch.vmap(outputs, (None, 0))(self._every, x)
            return torch.einsum("tn,tn...->t...", q.table(), every_task)
        tasks = zip(q.table(), x, strict=True)  # one at a time stays in the cache
        return torch.stack([outputs(self._every, own).movedim(0, -1) @ p for p, own in tasks])

    def prediction_loss(self, x: Tensor, y: Tensor) -> Objective:
        """The NLL of the averaged prediction. It also fits the prior to the posteriors."""

        def loss(weights: Weights) -> Tensor:
            logits = not y.is_floating_point()
            mean = self.predict(weights, x, logits)
            nll = self._nll((safe_log(mean) if logits else mean)[..., None], y)[:, 0]
            if self.prior is None:
                return nll
            fixed = self.posterior({name: weight.detach() for name, weight in weights.items()})
            kl = divergence.kl_divergence(fixed, self.prior)
            return nll + (kl - kl.detach())

        return loss


class LayeredNetwork(Learner):
    """A learner for `adapt` and `meta_loss`, made of any model that has Born layers.

    Tasks adapt all of the model's parameters. Inputs and targets have the shape
    `(tasks, points, ...)`.

    Args:
        model: a module with `BornLinear` or `BornConv2d` layers. It runs under `torch.vmap`, so it
            must not keep running statistics.
        sigma: the standard deviation of the Gaussian noise on real targets. Integer targets are
            classes.
        kl_weight: the weight of the KL divergence. A task's objective is its mean negative
            log-likelihood plus `kl_weight * KL / points`.
        samples: the number of ±1 networks that a prediction averages.
    """

    def __init__(
        self, model: nn.Module, *, sigma: float = 1.0, kl_weight: float = 1.0, samples: int = 32
    ) -> None:
        super().__init__(sigma, kl_weight, samples)
        networks.born_layers(model)
        self.model = model

    def forward(self, x: Tensor, y: Tensor | None = None, logits: bool = False) -> Tensor:
        """For one task: its objective, or without y its prediction."""
        if y is None:
            return networks.predict(self.model, x, self.samples, logits=logits).mean
        with networks.shared_circuits(), networks.in_mode(self.model, training=True):
            kl = networks.model_kl(self.model)
            nll = self._nll(self.model(x)[None, ..., None], y[None])[0, 0]
            return nll + self.kl_weight * kl / len(y)

    def initialisation(self) -> dict[str, Tensor]:
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def objective(self, x: Tensor, y: Tensor) -> Objective:
        return lambda weights: self._each_task(weights, x, y)

    def predict(self, weights: Weights, x: Tensor, logits: bool = False) -> Tensor:
        """The mean output `(tasks, points, ...)` over the ±1 networks of each task.

        Args:
            weights: each task's weights, as `adapt` returns them.
            x: the inputs, `(tasks, points, ...)`.
            logits: whether the outputs are scores of classes, whose softmax is then averaged.
        """
        return self._each_task(weights, x, logits=logits)

    def _each_task(self, weights: Weights, *data: Tensor, **options: bool) -> Tensor:
        def one(own: dict[str, Tensor], *data: Tensor) -> Tensor:
            return functional_call(self, own, data, options)

        return torch.vmap(one, randomness="different")(dict(weights), *data)
