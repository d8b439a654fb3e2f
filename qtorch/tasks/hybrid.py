"""A circuit between two linear layers."""

from collections.abc import Sequence
from math import prod
from typing import Any

from torch import Tensor, nn

from qtorch.baselines.feedforward import flat_width
from qtorch.engine import Measure
from qtorch.layer import QuantumLayer


class Hybrid(nn.Module):
    """A circuit between two linear layers, from `(batch, *input_shape)` to `(batch, n_outputs)`.

    The first layer maps the input to the circuit's angles, and the second maps the measured values
    to the outputs.

    Args:
        input_shape: the shape of one input, without the batch axis.
        n_outputs: the number of outputs, such as one logit for each class.
        circuit: a module with `forward(qdev, x)`.
        n_wires: the number of qubits.
        n_features: the number of angles; by default the circuit's attribute of that name, or else
            `n_wires`.
        measure: what the circuit gives to the second layer, as for `QuantumLayer`.
        backend: the code that does the arithmetic, as for `QuantumLayer`.
        trunk: a module that runs first, such as `ConvFeatures`. Its output is flattened.
        **layer_options: further options of `QuantumLayer`, such as `shots` and `noise`.
    """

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
