"""A module whose output is a distribution over ±1 vectors."""

from collections.abc import Mapping
from contextlib import suppress

import torch
from torch import Tensor, nn

from qtorch.born.blocks import Blocks
from qtorch.born.spins import Spins
from qtorch.support.arguments import SampleShape
from qtorch.support.checks import check_positive
from qtorch.support.host import may_inspect

Weights = Mapping[str, Tensor]
NEAR_UNDERFLOW = 1e-30  # below it, float32 has little room left for sums of 1 / p


class Posterior(nn.Module):
    """The base of the modules that give a distribution over ±1 vectors, such as `BornMachine`.

    A vector has `size = blocks * n_wires` spins. Calling the module gives a `Spins` distribution.
    The methods here make a new one each time, so keep the call's result to ask several questions of
    one run.

    Args:
        n_wires: the number of spins in a block.
        blocks: the number of independent blocks.
    """

    def __init__(self, n_wires: int, blocks: int) -> None:
        super().__init__()
        check_positive(n_wires=n_wires, blocks=blocks)
        self.n_wires, self.blocks, self.size = n_wires, blocks, n_wires * blocks

    def forward(self, weights: Weights | None = None) -> Spins:
        """The distribution at the present weights, or at others.

        Args:
            weights: tensors that replace parameters by name. Their extra leading axes become the
                distribution's `batch_shape`.
        """
        raise NotImplementedError

    def _checked(self, weights: Weights | None) -> Weights:
        own = dict(self.named_parameters()) if weights else {}
        for name, value in (weights or {}).items():
            if name not in own or value.shape[value.dim() - own[name].dim() :] != own[name].shape:
                shapes = {key: (..., *weight.shape) for key, weight in own.items()}
                raise ValueError(
                    f"weights has {name!r} of shape {tuple(value.shape)}, but the parameters are "
                    + str(shapes).replace("Ellipsis", "...")
                )
        return weights or {}

    @property
    def event_shape(self) -> torch.Size:
        return torch.Size([self.size])

    def sample(
        self, sample_shape: SampleShape = (), generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw vectors of ±1, in the shape `(*sample_shape, size)`.

        Args:
            sample_shape: a count, or the shape of the draws.
            generator: the source of the random numbers; by default torch's.
        """
        with torch.no_grad():
            return self().sample(sample_shape, generator)

    def log_prob(self, value: Tensor) -> Tensor:
        """The log-probability of each vector of ±1 in `value`: `(..., size)` -> `(...)`.

        On a CPU, what is too rare for float32 is scored in float64.
        """
        q = self()
        logs = q.log_prob(value)
        if not (isinstance(q, Blocks) and value.is_cpu and may_inspect(value)):
            return logs
        if q.probs.dtype != torch.float64 and (q.block_probs(value < 0) < NEAR_UNDERFLOW).any():
            weights = {name: weight.double() for name, weight in self.named_parameters()}
            with suppress(RuntimeError):  # the circuit may mix its weights with float32 tensors
                return self(weights).log_prob(value).to(logs.dtype)
        return logs

    def entropy(self) -> Tensor:
        """The entropy of the distribution, in nats."""
        return self().entropy()

    @property
    def mean(self) -> Tensor:
        """The mean of each spin, `(size,)`."""
        return self().mean

    def pair_moments(self, distance: int | None = None) -> Tensor:
        """The moments `E[w_i w_j]`, as a matrix `(size, size)`.

        Args:
            distance: gives only the moments `E[w_j w_{j + distance}]`, in the shape
                `(size - distance,)`.
        """
        return self().pair_moments(distance)

    def extra_repr(self) -> str:
        return f"n_wires={self.n_wires}, blocks={self.blocks}"
