"""A plain function as a circuit. It lies outside the engine, so that traces watch its code."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from qtorch.engine import takes_input

Circuit = nn.Module | Callable[..., Any]


class FunctionCircuit(nn.Module):
    """`function(qdev, x)` or `function(qdev)`. Weights that it reads stay with their owner."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.takes_input = takes_input(SimpleNamespace(forward=function))  # type: ignore[arg-type]
        self.n_wires = getattr(function, "n_wires", None)

    def forward(self, qdev: Any, x: Tensor | None = None) -> Any:
        return self.function(qdev) if x is None else self.function(qdev, x)

    def extra_repr(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)


def as_circuit(circuit: Circuit) -> nn.Module:
    """A module as it is, and a function `(qdev, x)` or `(qdev)` inside one."""
    if isinstance(circuit, nn.Module):
        return circuit
    if isinstance(circuit, type) or not callable(circuit):
        got = (
            f"the class {circuit.__name__}" if isinstance(circuit, type) else type(circuit).__name__
        )
        raise TypeError(
            f"circuit must be an nn.Module with forward(qdev, x), or such a function, got {got}"
        )
    if type(circuit).__module__.startswith("pennylane."):
        raise TypeError("a QNode is no circuit; convert it with qtorch.circuits.from_pennylane")
    return FunctionCircuit(circuit)
