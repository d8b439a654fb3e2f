"""Find a barren plateau before a long run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.layer import QuantumLayer
from qtorch.support.paulis import Observable, spell


@dataclass(frozen=True)
class GradientVariance:
    widths: list[int]
    depths: list[int]
    variances: np.ndarray  # (depths, widths)

    def decay_per_wire(self) -> dict[int, float]:
        """For each depth, the fitted factor by which one more wire divides the variance.

        Near 1 is trainable. A steady factor of about 2 is a barren plateau.
        """
        slopes = np.polyfit(self.widths, np.log(self.variances.T), 1)[0]
        return dict(zip(self.depths, np.exp(-slopes).tolist(), strict=True))

    def plot(self) -> Any:
        """A matplotlib figure of the variance against width, and against depth."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(8, 3.2), layout="constrained")
        by_width, by_depth = figure.subplots(1, 2, sharey=True)
        by_width.semilogy(
            self.widths, self.variances.T, "o-", label=[f"depth {d}" for d in self.depths]
        )
        by_depth.semilogy(
            self.depths, self.variances, "o-", label=[f"{n} wires" for n in self.widths]
        )
        by_width.set(xlabel="wires", ylabel="gradient variance", xticks=self.widths)
        by_depth.set(xlabel="depth", xticks=self.depths)
        for axes in (by_width, by_depth):
            axes.legend(frameon=False, fontsize="small")
        return figure


def gradient_variance(
    build: Callable[[int, int], nn.Module],
    widths: Sequence[int] = (2, 4, 6, 8, 10),
    depths: Sequence[int] = (1, 4, 16),
    *,
    observable: Callable[[int], Observable] | None = None,
    x: Callable[[int], Tensor] | None = None,
    samples: int = 256,
    generator: torch.Generator | None = None,
) -> GradientVariance:
    """Measure how the gradient's variance falls with width and depth, to find a barren plateau.

    The variance is that of `d<observable>/d(weight)` over weights drawn uniformly from [-pi, pi),
    averaged over the weights. Each width and depth costs one forward and backward pass on a batch
    of `samples`.

    Args:
        build: a function from a width and a depth to a circuit, such as `HardwareEfficient`.
        widths: the numbers of wires to try.
        depths: the depths to try.
        observable: a function from a width to the observable; by default Z on wire 0.
        x: a function from a width to one input, for a circuit that needs it.
        samples: how often the weights are drawn.
        generator: the source of the weights; by default torch's.

    Returns:
        A record with `variances` of shape `(depths, widths)`, and the methods `decay_per_wire` and
        `plot`.
    """
    if samples < 2:
        raise ValueError(f"a variance needs at least 2 samples, got {samples}")
    variances = np.empty((len(depths), len(widths)))
    for row, column in np.ndindex(variances.shape):
        n_wires = widths[column]
        measured = observable(n_wires) if observable else spell({0: "Z"}, n_wires)
        layer = QuantumLayer(build(n_wires, depths[row]), n_wires, [measured])
        variances[row, column] = _variance(layer, x(n_wires) if x else None, samples, generator)
    return GradientVariance(list(widths), list(depths), variances)


@torch.enable_grad()
def _variance(
    layer: QuantumLayer, x: Tensor | None, samples: int, generator: torch.Generator | None
) -> float:
    weights = {
        name: weight.new_empty(samples, *weight.shape)
        .uniform_(-torch.pi, torch.pi, generator=generator)
        .requires_grad_()
        for name, weight in layer.named_parameters()
        if weight.requires_grad
    }
    if not weights:
        raise ValueError(f"{type(layer.circuit).__name__} has no trainable weights")
    outputs = torch.vmap(lambda own: torch.func.functional_call(layer, own, (x,)))(weights)
    if not outputs.requires_grad:
        return 0.0
    gradients = torch.autograd.grad(outputs.sum(), list(weights.values()), materialize_grads=True)
    return torch.cat([g.reshape(samples, -1) for g in gradients], dim=1).var(0).mean().item()
