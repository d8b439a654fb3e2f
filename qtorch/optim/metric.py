"""How far a layer's state moves when its weights do."""

import torch
from torch import Tensor, nn

from qtorch.circuits.pennylane.layer import PennyLaneLayer, as_quantum_layer
from qtorch.engine import mean_metric
from qtorch.layer import QuantumLayer
from qtorch.support.jacobians import depends_on
from qtorch.support.precision import full_precision

Layer = QuantumLayer | PennyLaneLayer


def metric_tensor(layer: Layer, x: Tensor | None = None) -> Tensor:
    """The full Fubini-Study metric of the layer's state, averaged over the batch.

        g_ij = Re(<d_i psi|d_j psi> - <d_i psi|psi> <psi|d_j psi>)

    This is PennyLane's convention, a quarter of the quantum Fisher information. It is exact, also
    for a layer with shots, and differentiable. A sample costs one circuit for each use of a weight
    in a rotation, and P states of memory. Weights in a matrix gate or an initial state take the
    slower way through autograd.

    Args:
        layer: a `QuantumLayer`, or one from `from_pennylane`, whose state is pure.
        x: its input `(..., d)`, if the circuit takes one.

    Returns:
        A matrix `(P, P)` over the P trainable weights, flattened in the order of
        `layer.parameters()`. A complex weight counts as its real and its imaginary part.

    Examples:
        Rotations on separate wires have the metric I / 4 at any angles.

        >>> import torch
        >>> import qtorch
        >>> layer = qtorch.QuantumLayer(qtorch.circuits.MeanField(2, axes="y"))
        >>> torch.allclose(qtorch.metric_tensor(layer), torch.eye(2) / 4, atol=1e-6)
        True
    """
    layer = as_quantum_layer(layer, x)
    if not isinstance(layer, QuantumLayer):
        raise TypeError(f"metric_tensor takes a QuantumLayer, got {type(layer).__name__}")
    weights = trainable(layer)
    if not weights:
        raise ValueError(f"{type(layer.circuit).__name__} has no trainable weights")
    if isinstance(x, Tensor) and 0 in x.shape[:-1]:
        raise ValueError("the metric is a mean over the batch, and x has no samples")
    if isinstance(x, Tensor) and depends_on([x], weights):
        raise ValueError("x was computed from this layer's own weights; pass x.detach()")
    if torch.is_inference_mode_enabled():
        raise RuntimeError("metric_tensor needs autograd; use no_grad in place of inference_mode")
    with torch.enable_grad():  # the graph tells how each angle depends on the weights
        program, inputs, settings = layer.pure_state_job(x, "metric_tensor")
    with full_precision(settings.device):
        return mean_metric(program, inputs, settings, weights)


def trainable(module: nn.Module) -> list[Tensor]:
    return [weight for weight in module.parameters() if weight.requires_grad]
