"""`ConditionalBornMachine`: a distribution over ±1 vectors for each input."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.born.blocks import Blocks
from qtorch.born.posterior import Posterior
from qtorch.born.spins import Spins
from qtorch.layer import QuantumLayer
from qtorch.support.checks import check_positive


class ConditionalBornMachine(nn.Module):
    """A distribution q(w | x) over ±1 vectors for each input x.

    Calling it on x `(..., n_features)` gives a `Spins` distribution of batch shape `(...)`. Each x
    costs one run of the circuit.

    Args:
        circuit: a module with `forward(qdev, x)`, which runs on a state vector. Or a `BornMachine`
            of any size, or a classical control, whose weights θ then become θ + W x. The matrices W
            start at zero.
        n_wires: for a circuit; by default its own `n_wires`.
        n_features: for a machine, the width of x.
        **layer_options: for a circuit, options of `QuantumLayer`. A machine has its own.
    """

    def __init__(
        self,
        circuit: nn.Module,
        n_wires: int | None = None,
        *,
        n_features: int | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        self.n_features = n_features
        self.source: nn.Module
        if not isinstance(circuit, Posterior):
            self.source = layer = QuantumLayer(circuit, n_wires, "probs", **layer_options)
            self.size = layer.n_wires
            return
        if refused := [*layer_options, *(["n_wires"] if n_wires else [])]:
            raise ValueError(f"give {refused[0]}= to the machine itself, as it is built")
        if n_features is None:
            raise ValueError("a machine's weights are shifted by W x, so pass n_features=")
        check_positive(n_features=n_features)
        self.source, self.size = circuit, circuit.size
        trained = {name: own for name, own in circuit.named_parameters() if own.requires_grad}
        if not trained:
            raise ValueError("the machine has no trainable weights that x could shift")
        self._shifted = list(trained)
        self.slopes = nn.ParameterList(
            own.new_zeros(n_features, *own.shape) for own in trained.values()
        )

    def forward(self, x: Tensor) -> Spins:
        if self.n_features is not None and x.shape[-1:] != (self.n_features,):
            raise ValueError(f"x must have shape (..., {self.n_features}), got {tuple(x.shape)}")
        if not isinstance(self.source, Posterior):
            return Blocks(self.source(x).unsqueeze(-2))
        own = dict(self.source.named_parameters())
        weights = {}
        for name, slope in zip(self._shifted, self.slopes, strict=True):
            inputs = x.to(slope.dtype).reshape(*x.shape, *[1] * own[name].dim())
            weights[name] = own[name] + (inputs * slope).sum(x.dim() - 1)
        return self.source(weights)

    @torch.no_grad()
    def sample(self, x: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Draw one vector of ±1 for each input, in the shape `(..., size)`.

        Args:
            x: the inputs, `(..., n_features)`.
            generator: the source of the random numbers; by default torch's.
        """
        return self(x).sample((), generator)

    def log_prob(self, value: Tensor, x: Tensor) -> Tensor:
        """log q(value | x): (..., size) and (..., n_features) -> (...)."""
        return self(x).log_prob(value)
