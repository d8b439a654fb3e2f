"""Density matrices under Kraus operators that change at every step: rho <- sum of K rho K^H.

A density matrix is stored as the flat real matrix Re(rho) + Im(rho).
"""

from typing import Any

import torch
from torch import Tensor

from qtorch.sequence.scans import fused
from qtorch.sequence.scans.chains import from_hermitian, to_hermitian

LARGEST_FUSED = 32  # rows of a density matrix


def run(kraus: Tensor, state: Tensor) -> Tensor:
    """The states after each step, for complex operators (batch, time, j, D, D)."""
    return fused.run("channel", [torch.view_as_real(kraus), state], 0.0)[0]


def apply_kraus(operators: Tensor, rho: Tensor) -> Tensor:
    """The sum over j of K_j rho K_j^H, for operators (batch, j, D, D)."""
    left = (operators.flatten(1, 2) @ rho).reshape(operators.shape)
    return left.transpose(1, 2).flatten(2) @ operators.transpose(1, 2).flatten(2).mH


def _plain(inputs: list[Tensor], _: float) -> tuple[Tensor, Tensor]:
    pairs, state = inputs
    rho = to_hermitian(state, pairs.shape[3])
    steps = []
    for operators in torch.view_as_complex(pairs).unbind(1):
        rho = apply_kraus(operators, rho)
        steps.append(rho)
    states = from_hermitian(torch.stack(steps, 1))
    return states, states[:, -1]


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """The output is all the history that is needed."""
    pairs, state = inputs
    return (*pairs.shape[:2], state.shape[1]), (0,)


fused.SCANS["channel"] = fused.Scan(
    _plain,
    _shapes,
    n_constants=0,
    kernels={"cuda": "channel_gpu"},
    fits_card=lambda inputs: inputs[0].shape[3] <= LARGEST_FUSED,
)
