"""A circuit between two linear layers."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor, nn

from qtorch.baselines.feedforward import flat_width
from qtorch.engine import Measure
from qtorch.layer import QuantumLayer


class Hybrid(nn.Module):
    """An optional trunk, a linear map to the circuit's `n_features` angles, and a linear head."""

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        circuit: nn.Module,
        n_wires: int,
        n_features: int | None = None,
        measure: Measure = "bloch",
        backend: str = "auto",
        trunk: nn.Module | None = None,
        **layer_options: Any,
    ) -> None:
        """`n_features` defaults to the circuit's attribute of that name, else to `n_wires`.

        Further options, such as `shots` and `noise`, are those of `QuantumLayer`.
        """
        super().__init__()
        n_features = n_features or getattr(circuit, "n_features", n_wires)
        self.trunk = trunk or nn.Identity()
        self.project = nn.Linear(flat_width(trunk, input_shape), n_features)
        self.quantum = QuantumLayer(circuit, n_wires, measure, backend, **layer_options)
        self.head = nn.Linear(prod(self.quantum.output_shape), n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        # Small angles at first: a circuit's output oscillates, and wide ones would make it noise.
        angles = 0.25 * self.project(self.trunk(x).flatten(1))
        return self.head(self.quantum(angles).flatten(1))
