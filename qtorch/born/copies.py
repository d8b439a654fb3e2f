"""Many copies of one circuit, each with its own weights, as one batch on the engine."""

import copy
import threading
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.func import functional_call

from qtorch.born import recording
from qtorch.born.ansatzes import HardwareEfficientAnsatz, MeanFieldAnsatz
from qtorch.born.posterior import Weights
from qtorch.born.recording import GateList
from qtorch.engine import opaque
from qtorch.layer import QuantumLayer

_swapping = threading.RLock()  # `functional_call` changes the module while it runs
_known_gates: WeakKeyDictionary[nn.Module, tuple[Any, GateList]] = WeakKeyDictionary()


class Copies(nn.Module):
    """Outcome probabilities (..., copies, 2**n_wires). `weights` have the circuit's own names.

    For more than one, the layer holds a copy of the circuit whose weights have a leading axis.
    """

    def __init__(
        self, circuit: nn.Module, n_wires: int, count: int, jitter: float, **layer_options: Any
    ) -> None:
        super().__init__()
        self.count = count
        circuit = copy.deepcopy(circuit) if count > 1 else circuit
        self.layer = QuantumLayer(circuit, n_wires, "probs", **layer_options)
        for weight in circuit.parameters() if count > 1 else ():
            weight.data = weight.data.expand(count, *weight.shape).clone()
            if weight.requires_grad:
                weight.data += jitter * torch.randn_like(weight)
        self._handle = opaque.register(self)

    def forward(self, weights: Weights | None = None) -> Tensor:
        layer = self.layer
        if torch.compiler.is_compiling() and not weights:
            shape, dtype = [self.count, 1 << layer.n_wires], layer.placement(None)[0]
            return opaque.call(self, self._handle, None, shape, dtype)
        is_ideal = layer.shots is layer.noise is layer.estimator is layer.memory_budget is None
        if (
            is_ideal
            and (layer.backend, layer.gradient) == ("auto", "adjoint")
            and self._is_ansatz()
        ):
            gates, angles = self.record(weights)  # spares the cost of `vmap`
            return gates.probs(angles)
        return self._each(layer, "circuit.", weights)

    def record(self, weights: Weights | None = None) -> tuple[GateList, Tensor]:
        """The gates, and their angles (..., copies, p)."""
        if not self._is_ansatz():
            angles = self._each(recorder := _Angles(self.layer), "layer.circuit.", weights)
            return recorder.gates, angles
        ansatz: Any = self.layer.circuit
        shape = ansatz.n_wires, ansatz.depth, ansatz.axes, ansatz.entangler
        if _known_gates.get(self, [None])[0] != shape:
            _known_gates[self] = shape, recording.split(self.layer.tape())[0]
        angles = (weights["weight"] if weights else ansatz.weight).flatten(-3)
        return _known_gates[self][1], angles if self.count > 1 else angles.unsqueeze(-2)

    def _is_ansatz(self) -> bool:
        """Then the gates are known, and the angles are the weights in their own order."""
        return type(self.layer.circuit) in (HardwareEfficientAnsatz, MeanFieldAnsatz)

    def _each(self, module: nn.Module, prefix: str, weights: Weights | None) -> Tensor:
        """`module() -> (d,)` for every copy and batch member: (..., copies, d).

        `prefix` leads from the module to the circuit.
        """
        with _swapping:
            own = dict(self.layer.circuit.named_parameters())
            if not own or (self.count == 1 and not weights):
                return module().expand(self.count, -1)
            given = own | dict(weights or {})
            batch = torch.broadcast_shapes(
                *{given[name].shape[: given[name].dim() - own[name].dim()] for name in own}
            )
            for name, weight in own.items() if weights else ():
                rows = batch.numel() * self.count, *weight.shape[self.count > 1 :]
                given[name] = given[name].expand(batch + weight.shape).reshape(rows)
            each = torch.vmap(lambda one: functional_call(module, one, ()), randomness="different")
            named = {prefix + name: weight for name, weight in given.items()}
            return each(named).unflatten(0, (*batch, self.count))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handle = opaque.register(self)


class _Angles(nn.Module):
    """Recording as a module, so that `functional_call` can give it other weights."""

    def __init__(self, layer: QuantumLayer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self) -> Tensor:
        self.gates, angles = recording.split(self.layer.tape())
        return angles
