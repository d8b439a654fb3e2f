"""Unconstrained unitaries that depend on a token or on real features.

Like `CircuitUnitary`, each gives `columns(x, count)`: the first columns of U(x) for each row of x,
as (rows, 2**n_wires, count). The one for real features also gives `evolve(x, psi)`: psi after each
step of x (batch, time, d).
"""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine.memory import require_bytes
from qtorch.engine.transforms import under_transform


def exp_unitary(generator: Tensor) -> Tensor:
    """Any unitary from D * D real numbers: their two halves make an anti-Hermitian matrix."""
    exponent = torch.complex(generator - generator.mT, generator + generator.mT)
    if torch.compiler.is_compiling() or under_transform() or not exponent.is_cpu:
        return torch.matrix_exp(exponent)
    return _Exponential.apply(exponent)


class _Exponential(torch.autograd.Function):
    """`matrix_exp` of A = 2i V diag(h) V^H, whose backward is a quarter of torch's cost:

    dA = W ((V^H dU V) * sinc(h_j - h_k)) W'^H,  with W = V exp(-i h) and W' = V exp(i h).
    """

    @staticmethod
    def forward(ctx: Any, exponent: Tensor) -> Tensor:
        ctx.save_for_backward(exponent)
        return torch.matrix_exp(exponent)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor:
        (exponent,) = ctx.saved_tensors
        if torch.is_grad_enabled() or not exponent.sum().isfinite():  # eigh bears neither
            return torch.ops.aten.matrix_exp_backward(exponent, cotangent)
        halves, basis = torch.linalg.eigh(-0.5j * exponent)
        phases = torch.polar(torch.ones_like(halves), -halves)[..., None, :]
        overlaps = torch.sinc((halves[..., None] - halves[..., None, :]) / torch.pi)
        return (basis * phases) @ (basis.mH @ cotangent @ basis * overlaps) @ (basis.mH * phases.mT)


def _generators(count: int, n_wires: int) -> nn.Parameter:
    needed, device = 256 * count << 2 * n_wires, torch.get_default_device()
    require_bytes(needed, device, f"unitaries on {n_wires} wires", "use fewer qubits")
    return nn.Parameter(torch.randn(count, 1 << n_wires, 1 << n_wires) * 2 ** (-n_wires / 2 - 1))


class FreeTable(nn.Module):
    """An unconstrained unitary for each token."""

    def __init__(self, n_tokens: int, n_wires: int) -> None:
        super().__init__()
        self.generator = _generators(n_tokens, n_wires)

    def columns(self, x: Tensor, count: int) -> Tensor:
        return exp_unitary(self.generator.index_select(0, x))[..., :count]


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
        for phases in self._phases(x.transpose(0, 1)).unbind():
            states.append((states[-1] @ between if states else psi @ before) * phases)
        return torch.stack(states, 1) @ after
