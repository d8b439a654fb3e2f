"""Unconstrained unitaries that depend on a token or on real features.

Like `CircuitUnitary`, each gives `columns(x, count)`: the first columns of U(x) for each row of x,
as (rows, 2**n_wires, count). The one for real features also gives `evolve(x, psi)`: psi after each
step of x (batch, time, d), and `steps(x)`: the matrices and angles of scans/evolution.py.
"""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.sequence.limits import require_numbers
from qtorch.sequence.scans import evolution, exponential
from qtorch.support.memory import require_bytes
from qtorch.support.torch_private import under_transform

# Real numbers that a training step holds at its peak, for each weight of a free unitary.
EXPONENTIAL_SIZE = 64


def exp_unitary(generator: Tensor) -> Tensor:
    """Any unitary from D * D real numbers: their two halves make an anti-Hermitian matrix."""
    require_numbers(EXPONENTIAL_SIZE * generator.numel(), generator, "the free unitaries")
    if not _suits_matrix_exp(generator):
        matrices = generator.reshape(-1, *generator.shape[-2:])
        return torch.complex(*exponential.run(matrices, unitary=True)).view(generator.shape)
    exponent = torch.complex(generator - generator.mT, generator + generator.mT)
    if torch.compiler.is_compiling() or under_transform():
        return torch.matrix_exp(exponent)
    return _Exponential.apply(exponent)


def exp_rotation(generator: Tensor) -> Tensor:
    """Any rotation from the antisymmetric half of a D x D matrix, or one for each in a batch."""
    if _suits_matrix_exp(generator):
        return torch.matrix_exp(generator - generator.mT)
    matrices = generator.reshape(-1, *generator.shape[-2:])
    return exponential.run(matrices, unitary=False)[0].view(generator.shape)


def _suits_matrix_exp(generator: Tensor) -> bool:
    """On other devices, `torch.matrix_exp` makes the host wait for the norms."""
    return generator.is_cpu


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
    needed = 4 * EXPONENTIAL_SIZE * count << 2 * n_wires
    what = f"unitaries on {n_wires} wires"
    require_bytes(needed, torch.get_default_device(), what, "use fewer qubits, or a circuit")
    return nn.Parameter(torch.randn(count, 1 << n_wires, 1 << n_wires) * 2 ** (-n_wires / 2 - 1))


class _Free(nn.Module):
    generator: nn.Parameter

    @property
    def dim(self) -> int:
        return self.generator.shape[1]


class FreeTable(_Free):
    """An unconstrained unitary for each token."""

    def __init__(self, n_tokens: int, n_wires: int) -> None:
        super().__init__()
        self.generator = _generators(n_tokens, n_wires)

    def columns(self, x: Tensor | None, count: int) -> Tensor:
        """Without x, for every token."""
        unitaries = exp_unitary(self.generator if x is None else self.generator.index_select(0, x))
        return unitaries if count == unitaries.shape[2] else unitaries[..., :count]


class FreePhases(_Free):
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
        return evolution.through_phases(psi, before, self._phases(x.transpose(0, 1)), after)

    def steps(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return exp_unitary(self.generator).mT, self.angles(x)
