"""Projected features under a neural head."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor, nn

from qtorch.kernels.features import Pairs, ProjectedFeatures


class ProjectedNetwork(nn.Module):
    """A linear map to a circuit's angles, its `ProjectedFeatures`, and one hidden GELU layer.

    It maps `(batch, *input_shape)` to `(batch, n_outputs)`.

    Args:
        input_shape: the shape of one input, without the batch axis.
        n_outputs: the number of outputs, such as one logit for each class.
        circuit: a module with `forward(qdev, x)`.
        n_wires: the number of qubits; by default the circuit's own `n_wires`.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        hidden: the width of the hidden layer.
        **layer_options: further options of `ProjectedFeatures`, such as `max_weight`.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        circuit: nn.Module,
        n_wires: int | None = None,
        pairs: Pairs = (),
        hidden: int = 32,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        self.features = ProjectedFeatures(circuit, n_wires, pairs=pairs, **layer_options)
        n_angles = getattr(circuit, "n_features", self.features.n_wires)
        self.project = nn.Linear(prod(input_shape), n_angles)
        self.head = nn.Sequential(
            nn.Linear(self.features.out_features, hidden), nn.GELU(), nn.Linear(hidden, n_outputs)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(0.25 * self.project(x.flatten(1))))  # small angles at first
