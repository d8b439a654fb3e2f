"""Gradient descent in the geometry of the quantum state."""

import weakref
from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch import Tensor, distributed, nn

from qtorch.engine import takes_input
from qtorch.layer import QuantumLayer
from qtorch.optim.metric import Layer, metric_tensor, trainable
from qtorch.support.checks import check_non_negative
from qtorch.support.distributed import is_distributed
from qtorch.support.jacobians import flat_and_real, real_size


class NaturalGradient(torch.optim.Optimizer):
    """The quantum natural gradient, which measures a step by how far it moves the state.

    With g the full metric `(P, P)` of the P weights in circuits, a step is

        w <- w - lr (g + damping I)^-1 grad

    The metric of each `QuantumLayer` is taken on the inputs that were backpropagated through since
    the last step, so the usual training loop needs no change. Layers that share weights add their
    metrics, and the processes of a distributed run average theirs. Weights outside the circuits
    take a plain gradient step. A step costs a call of `metric_tensor`, and `O(P**3)` to solve.

    Args:
        model: a `QuantumLayer`, or a module that holds some. Unlike torch's optimisers, this one
            takes the model and not its parameters.
        lr: the step size.
        damping: keeps steps finite in directions that hardly move the state.
        momentum: the share of the last step's direction that the next one keeps.
        weight_decay: each step shrinks the weights by `lr * weight_decay`, as in AdamW.

    Examples:
        After RY(w), `<Z>` is cos w and the metric is 1/4. At w = π/2 the slope is -1, so the step
        is 0.1 / (1/4 + 1/4).

        >>> import torch
        >>> import qtorch
        >>> circuit = qtorch.circuits.MeanField(1, axes="y")
        >>> _ = torch.nn.init.constant_(circuit.weight, torch.pi / 2)
        >>> layer = qtorch.QuantumLayer(circuit)
        >>> optimizer = qtorch.NaturalGradient(layer, lr=0.1, damping=0.25)
        >>> layer().sum().backward()
        >>> optimizer.step()
        >>> round(circuit.weight.item() - torch.pi / 2, 4)
        0.2
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 0.1,
        damping: float = 0.01,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                "NaturalGradient needs the circuits: pass the model, not its parameters"
            )
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        check_non_negative(**defaults)
        if not damping > 0:
            raise ValueError(f"damping must be positive, got {damping}")
        layers = [m for m in model.modules() if isinstance(m, Layer) and trainable(m)]
        if not layers:
            raise ValueError(
                f"{type(model).__name__} has no QuantumLayer with trainable weights; convert "
                "PennyLane's layers with qtorch.accelerate first"
            )
        super().__init__(model.parameters(), defaults | {"damping": damping})
        self._watch(layers)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_layers": list(self._watchers)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """`load_state_dict` comes here too, without layers."""
        super().__setstate__({name: state[name] for name in state if name != "_layers"})
        if "_layers" in state:
            self._watch(state["_layers"])

    def _watch(self, layers: list[Layer]) -> None:
        self._watchers = {layer: _InputWatcher() for layer in layers}
        for layer, watcher in self._watchers.items():
            weakref.finalize(self, layer.register_forward_hook(watcher, with_kwargs=True).remove)

    def zero_grad(self, set_to_none: bool = True) -> None:
        super().zero_grad(set_to_none)
        self._forget_inputs()

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the weights from their `grad`. `closure`, if given, computes it and the loss."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        natural = self._natural_gradients()
        self._forget_inputs()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._move(weight, natural.get(weight, weight.grad), group)
        return loss

    def _move(self, weight: Tensor, direction: Tensor, group: dict[str, Any]) -> None:
        if group["momentum"]:
            velocity = self.state[weight].setdefault("velocity", torch.zeros_like(weight))
            direction = velocity.mul_(group["momentum"]).add_(direction)
        weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(group["lr"] * direction)

    def _forget_inputs(self) -> None:
        for watcher in self._watchers.values():
            watcher.inputs.clear()

    def _natural_gradients(self) -> dict[Tensor, Tensor]:
        layers = [m for m in self._watchers if any(w.grad is not None for w in trainable(m))]
        weights = list(dict.fromkeys(weight for layer in layers for weight in trainable(layer)))
        if not weights:
            return {}
        gradients = [torch.zeros_like(w) if w.grad is None else w.grad for w in weights]
        gradient = torch.cat([flat_and_real(one) for one in gradients])
        gradient = gradient.to(torch.promote_types(gradient.dtype, torch.float32))
        sizes = [real_size(weight) for weight in weights]
        everywhere = torch.arange(len(gradient), device=gradient.device)
        places = dict(zip(weights, everywhere.split(sizes), strict=True))
        metric = gradient.new_zeros(len(gradient), len(gradient))
        for layer in layers:
            own = torch.cat([places[weight] for weight in trainable(layer)])
            metric[own[:, None], own] += self._metric_of(layer)
        if is_distributed():
            distributed.all_reduce(metric)
            metric /= distributed.get_world_size()
        metric.diagonal().add_(self.param_groups[0]["damping"])
        pieces = torch.linalg.solve(metric, gradient).split(sizes)
        return {w: _shaped_like(w, piece) for w, piece in zip(weights, pieces, strict=True)}

    def _metric_of(self, layer: Layer) -> Tensor:
        """The mean over the samples of all calls."""
        inputs = self._watchers[layer].inputs
        if not inputs and isinstance(layer, QuantumLayer) and not takes_input(layer.circuit):
            return metric_tensor(layer)  # such as a Born machine's, which is not called directly
        if not inputs:
            raise RuntimeError(
                "a circuit's weights have a gradient, but it came through no call of their layer "
                "since the last step, so the inputs for the metric are unknown; make the optimiser "
                "before the forward pass, or use another"
            )
        sizes = [1 if x is None else prod(x.shape[:-1]) for x in inputs]
        sums = [
            size * metric_tensor(layer, x) for x, size in zip(inputs, sizes, strict=True) if size
        ]
        return torch.stack(sums).sum(0) / sum(sizes)


class _InputWatcher:
    """A forward hook that notes a call's input once a gradient comes back through its output."""

    def __init__(self, is_active: bool = True) -> None:
        self.is_active = is_active
        self.inputs: list[Tensor | None] = []

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        """A copy of the layer has no optimiser that would take the inputs away."""
        return _InputWatcher, (False,)

    def __call__(
        self, layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Tensor
    ) -> None:
        if self.is_active and output.requires_grad:
            x = next(iter([*args, *kwargs.values()]), None)
            kept = None if x is None else x.detach().clone()
            output.register_hook(lambda _: self.inputs.append(kept))


def _shaped_like(weight: Tensor, flat: Tensor) -> Tensor:
    values = torch.complex(flat[::2], flat[1::2]) if weight.is_complex() else flat
    return values.view(weight.shape)
