"""Unitaries that depend on a token or on real features: free ones, and those of a circuit.

Each gives `columns(x, count)`, the first columns of U(x) as (rows, 2**n_wires, count).
Those for real features also give `evolve(x, psi)`: psi after each step of x (batch, time, d).
"""

import inspect
import threading
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from qtorch.circuits.parts import Device
from qtorch.engine import opaque
from qtorch.layer import QuantumLayer
from qtorch.sequence.limits import require_numbers

MAX_TABULATED = 8  # up to this dimension, all steps' matrices in one call beat a call per step
_swapping = threading.RLock()  # `functional_call` puts other weights into a module while it runs


def exp_unitary(generator: Tensor) -> Tensor:
    """Any unitary from D * D real numbers: their two halves make an anti-Hermitian matrix."""
    return torch.matrix_exp(torch.complex(generator - generator.mT, generator + generator.mT))


def _generators(count: int, n_wires: int) -> nn.Parameter:
    require_numbers(64 * count << 2 * n_wires, f"unitaries on {n_wires} wires", "use fewer qubits")
    return nn.Parameter(torch.randn(count, 1 << n_wires, 1 << n_wires) * 2 ** (-n_wires / 2 - 1))


class FreeTable(nn.Module):
    """An unconstrained unitary for each token."""

    def __init__(self, n_tokens: int, n_wires: int) -> None:
        super().__init__()
        self.generator = _generators(n_tokens, n_wires)

    def columns(self, x: None, count: int) -> Tensor:
        return exp_unitary(self.generator)[..., :count]


class FreePhases(nn.Module):
    """U(x) = V diag(exp(i (W x + b))) V', with unconstrained unitaries V and V'."""

    def __init__(self, input_size: int, n_wires: int) -> None:
        super().__init__()
        self.generator = _generators(2, n_wires)
        self.angles = nn.Linear(input_size, 1 << n_wires)

    def _phases(self, x: Tensor) -> Tensor:
        angles = self.angles(x)
        return torch.complex(angles.cos(), angles.sin())

    def columns(self, x: Tensor, count: int) -> Tensor:
        before, after = exp_unitary(self.generator)
        return ((self._phases(x)[:, None] * before.mT[:count]) @ after.mT).mT

    def evolve(self, x: Tensor, psi: Tensor) -> Tensor:
        before, after = exp_unitary(self.generator).mT
        between = after @ before
        states: list[Tensor] = []
        for phases in self._phases(x).unbind(1):
            states.append((states[-1] @ between if states else psi @ before) * phases)
        return torch.stack(states, 1) @ after


class _FromState(nn.Module):
    """Run a circuit from the state that ends each row of x, as real and imaginary parts."""

    def __init__(self, circuit: nn.Module, n_wires: int) -> None:
        super().__init__()
        self.inner, self.dim = circuit, 1 << n_wires

    def forward(self, qdev: Device, x: Tensor) -> None:
        n_features = x.shape[1] - 2 * self.dim
        qdev.set_states(torch.complex(x[:, n_features : -self.dim], x[:, -self.dim :]))
        self.inner(qdev, *([x[:, :n_features]] if n_features else []))


class _Evolution(nn.Module):
    """Rows of angles and a state -> the new states. Angles are the circuit's input if it takes
    one, and otherwise are added to its weights."""

    def __init__(
        self, circuit: nn.Module, n_wires: int, n_features: int | None, options: dict[str, Any]
    ) -> None:
        super().__init__()
        if not isinstance(circuit, nn.Module):
            raise TypeError(f"circuit must be an nn.Module, got {type(circuit).__name__}")
        if (own := getattr(circuit, "n_wires", None)) not in (None, n_wires):
            raise ValueError(
                f"the circuit has {own} wires but the cell has {n_wires}, counting its ancillas"
            )
        self.layer = QuantumLayer(_FromState(circuit, n_wires), n_wires, "state", **options)
        self.dim = 1 << n_wires
        self.takes_input = len(inspect.signature(circuit.forward).parameters) > 1
        self.sizes = {n: p.numel() for n, p in self.layer.named_parameters() if p.requires_grad}
        if self.takes_input:
            self.n_angles = n_features or getattr(circuit, "n_features", n_wires)
        elif self.sizes:
            self.n_angles = sum(self.sizes.values())
        else:
            raise ValueError("the circuit has neither an input nor weights for the input to move")
        self._handle = opaque.register(self)

    def forward(self, x: Tensor) -> Tensor:
        if torch.compiler.is_compiling():
            dtype = torch.complex128 if x.dtype == torch.float64 else torch.complex64
            return opaque.call(self, self._handle, x, [x.shape[0], self.dim], dtype)
        if self.takes_input:
            return self.layer(x)
        *shifts, states = x.split([*self.sizes.values(), 2 * self.dim], 1)
        with _swapping:
            own = dict(self.layer.named_parameters())
            weights = {
                name: own[name] + shift.reshape(len(x), *own[name].shape)
                for name, shift in zip(self.sizes, shifts, strict=True)
            }
            return torch.vmap(lambda w, s: functional_call(self.layer, w, (s,)))(weights, states)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._handle = opaque.register(self)


class CircuitUnitary(nn.Module):
    """A circuit whose angles are an affine map of the features, or each token's own."""

    def __init__(
        self,
        input_size: int,
        n_wires: int,
        tokens: bool,
        circuit: nn.Module,
        n_features: int | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        self.evolution, self.dim = _Evolution(circuit, n_wires, n_features, options), 1 << n_wires
        self.angles = (nn.Embedding if tokens else nn.Linear)(input_size, self.evolution.n_angles)

    def columns(self, x: Tensor | None, count: int) -> Tensor:
        angles = self.angles.weight if x is None else self.angles(x)
        basis = torch.eye(count, 2 * self.dim, dtype=angles.dtype, device=angles.device)
        parts = angles[:, None].expand(-1, count, -1), basis.expand(angles.shape[0], -1, -1)
        rows = torch.cat(parts, -1).flatten(0, 1)
        return self.evolution(rows).reshape(angles.shape[0], count, self.dim).mT

    def evolve(self, x: Tensor, psi: Tensor) -> Tensor:
        states = []
        if self.dim <= MAX_TABULATED:
            matrices = self.columns(x.flatten(0, 1), self.dim).mT.unflatten(0, x.shape[:2])
            for matrix in matrices.unbind(1):
                states.append(psi := (psi[:, :, None] * matrix).sum(1))
        else:
            for angles in self.angles(x).unbind(1):
                states.append(psi := self.evolution(torch.cat([angles, psi.real, psi.imag], 1)))
        return torch.stack(states, 1)
