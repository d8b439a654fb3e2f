"""Many copies of one circuit, each with its own weights, as one batch on the engine."""

import copy
import functools
import threading
from collections.abc import Callable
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
from qtorch.engine.program import Settings
from qtorch.layer import QuantumLayer

_swapping = threading.RLock()  # `functional_call` changes the module while it runs
_known_gates: WeakKeyDictionary[nn.Module, tuple[Any, GateList]] = WeakKeyDictionary()


class Copies(QuantumLayer):
    """Outcome probabilities (..., copies, 2**n_wires).

    For more than one, the layer holds a copy of the circuit whose weights have a leading axis.
    """

    def __init__(
        self, circuit: nn.Module, n_wires: int, copies: int, jitter: float, **layer_options: Any
    ) -> None:
        super().__init__(circuit, n_wires, "probs", **layer_options)
        self.copies = copies
        if copies > 1:
            self.circuit = copy.deepcopy(circuit)
            for weight in self.circuit.parameters():
                weight.data = weight.data.expand(copies, *weight.shape).clone()
                if weight.requires_grad:
                    weight.data += jitter * torch.randn_like(weight)

    def forward(  # type: ignore[override]
        self, weights: Weights | None = None, *, one: Callable[[], Tensor] | None = None
    ) -> Tensor:
        if one is not None:  # called back by `_each`, with one copy's weights swapped in
            return one()
        if torch.compiler.is_compiling() and not weights:
            shape = [self.copies, 1 << self.n_wires]
            return opaque.call(self, self._handle, None, shape, self.settings().dtype)
        is_default = (self.backend, self.gradient, self.memory_budget) == ("auto", "adjoint", None)
        if self._is_ansatz() and is_default and not self._device_model():  # spares `vmap`'s cost
            gates, angles = self.record(weights)
            return gates.probs(angles)
        return self._each(super().forward, weights)

    def settings(self) -> Settings:
        return self._settings(*self.placement(None))

    def record(self, weights: Weights | None = None) -> tuple[GateList, Tensor]:
        """The gates, and their angles (..., copies, p)."""
        if self._is_ansatz():
            ansatz: Any = self.circuit
            shape = ansatz.n_wires, ansatz.depth, ansatz.axes, ansatz.entangler
            if _known_gates.get(self, [None])[0] != shape:
                _known_gates[self] = shape, self._record_one()[0]
            angles = (weights or {}).get("circuit.weight", ansatz.weight).flatten(-3)
            return _known_gates[self][1], angles if self.copies > 1 else angles.unsqueeze(-2)
        found: list[Any] = []

        def angles_of_one() -> Tensor:
            found[:] = self._record_one()
            return found[1]

        angles = self._each(angles_of_one, weights)
        return found[0], angles

    def _record_one(self) -> tuple[GateList, Tensor]:
        return recording.split(self.tape())

    def _is_ansatz(self) -> bool:
        """Then the gates are known, and the angles are the weights in their own order."""
        return type(self.circuit) in (HardwareEfficientAnsatz, MeanFieldAnsatz)

    def _each(self, one: Callable[[], Tensor], weights: Weights | None) -> Tensor:
        """Evaluate `one() -> (d,)` for every copy and every batch member: (..., copies, d)."""
        with _swapping:
            own = dict(self.named_parameters())
            if not own or (self.copies == 1 and not weights):
                return one().expand(self.copies, -1)
            given = own | dict(weights or {})
            batch = torch.broadcast_shapes(
                *{given[name].shape[: given[name].dim() - own[name].dim()] for name in own}
            )
            rows = batch.numel() * self.copies
            for name, weight in own.items() if weights else ():
                single = weight.shape[self.copies > 1 :]
                given[name] = given[name].expand(batch + weight.shape).reshape(rows, *single)
            call = functools.partial(functional_call, self, args=(), kwargs={"one": one})
            return torch.vmap(call, randomness="different")(given).unflatten(
                0, (*batch, self.copies)
            )
