"""Many copies of one circuit, each with its own weights, as one batch on the engine."""

import copy
import functools
import threading
from contextlib import nullcontext
from math import prod
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from qtorch.born import recording
from qtorch.born.ansatzes import HardwareEfficientAnsatz, MeanFieldAnsatz
from qtorch.born.posterior import Weights
from qtorch.born.recording import GateList
from qtorch.layer import QuantumLayer
from qtorch.support import portable
from qtorch.support.torch_private import outside_transforms

_swapping = threading.RLock()  # `functional_call` changes the module while it runs
ANSATZ_OPERATOR = "born.ansatz"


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
        if count == 1:
            return
        for weight in circuit.parameters():
            weight.data = weight.data.expand(count, *weight.shape).clone()
            if weight.requires_grad:
                weight.data += jitter * torch.randn_like(weight)

    def forward(self, weights: Weights | None = None) -> Tensor:
        return portable.whole_or_eager(self._probabilities, weights)

    def _probabilities(self, weights: Weights | None) -> Tensor:
        layer = self.layer
        options = (layer.shots, layer.noise, layer.estimator, layer.memory_budget)
        is_ideal = all(option is None for option in options)
        uses_kernels = layer.backend == "auto" and layer.gradient == "adjoint"
        if not (is_ideal and uses_kernels and self._is_ansatz()):
            return self._each(layer, "circuit.", weights)
        # Running the known gates spares the cost of `vmap`.
        angles = self._ansatz_angles(weights)
        if torch.compiler.is_compiling():
            shape = (*angles.shape[:-1], 1 << layer.n_wires)
            return portable.call(ANSATZ_OPERATOR, self._layout(), [angles], shape, angles.dtype)
        portable.refuse_jit_trace()
        return _ansatz_gates(*self._layout()).probs(angles)

    def record(self, weights: Weights | None = None) -> tuple[GateList, Tensor]:
        """The gates, and their angles (..., copies, p)."""
        if self._is_ansatz():
            return _ansatz_gates(*self._layout()), self._ansatz_angles(weights)
        recorder = _Angles(self.layer)
        angles = self._each(recorder, "layer.circuit.", weights)
        return recorder.gates, angles

    def _layout(self) -> tuple[int, int, int, str, str]:
        ansatz: Any = self.layer.circuit
        return self.layer.n_wires, ansatz.n_wires, ansatz.depth, ansatz.axes, ansatz.entangler

    def _ansatz_angles(self, weights: Weights | None) -> Tensor:
        weight: Any = weights["weight"] if weights else self.layer.circuit.weight
        angles = weight.flatten(-3)
        return angles if self.count > 1 else angles.unsqueeze(-2)

    def _is_ansatz(self) -> bool:
        """Then the gates are known, and the angles are the weights in their own order."""
        circuit: Any = self.layer.circuit
        is_built_in = type(circuit) in (HardwareEfficientAnsatz, MeanFieldAnsatz)
        return is_built_in and circuit.topology == "chain" and circuit.final_rotations

    def _each(self, module: nn.Module, prefix: str, weights: Weights | None) -> Tensor:
        """`module() -> (d,)` for every copy and batch member: (..., copies, d).

        `prefix` leads from the module to the circuit.
        """
        with nullcontext() if torch.compiler.is_dynamo_compiling() else _swapping:
            own = dict(self.layer.circuit.named_parameters())
            if not own or (self.count == 1 and not weights):
                return module().expand(self.count, -1)
            given = own | dict(weights or {})
            batch = torch.broadcast_shapes(
                *[given[name].shape[: given[name].dim() - own[name].dim()] for name in own]
            )
            if weights:
                for name, weight in own.items():
                    one_copy = weight.shape[1:] if self.count > 1 else weight.shape
                    expanded = given[name].expand(batch + weight.shape)
                    given[name] = expanded.reshape(prod(batch) * self.count, *one_copy)
            each = torch.vmap(lambda one: functional_call(module, one, ()), randomness="different")
            named = {prefix + name: weight for name, weight in given.items()}
            return each(named).unflatten(0, (*batch, self.count))


@functools.lru_cache(maxsize=64)
def _ansatz_gates(width: int, n_wires: int, depth: int, axes: str, entangler: str) -> GateList:
    """The gates of a `HardwareEfficientAnsatz` on a device of `width` wires."""
    # On the meta device its weights take no random numbers.
    with outside_transforms(), torch.no_grad():
        with torch.device("meta"):
            ansatz = HardwareEfficientAnsatz(n_wires, depth, axes=axes, entangler=entangler)
        ansatz.weight = nn.Parameter(torch.zeros(ansatz.weight.shape, device="cpu"))
        return recording.split(QuantumLayer(ansatz, width).tape())[0]


@portable.register(ANSATZ_OPERATOR)
def _build_ansatz(layout: Any) -> portable.Function:
    return _ansatz_gates(*layout).probs


class _Angles(nn.Module):
    """Recording as a module, so that `functional_call` can give it other weights."""

    def __init__(self, layer: QuantumLayer) -> None:
        super().__init__()
        self.layer = layer

    def forward(self) -> Tensor:
        self.gates, angles = recording.split(self.layer.tape())
        return angles
