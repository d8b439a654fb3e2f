"""The phases whose cosines average to an IQP circuit's expectations.

For a mask a and a bit string z, φ(a, z) = 2 Σ θ_g χ_g(z) over the gates g that meet a on an odd
number of wires, with χ_g(z) = (-1)^(g·z). It is linear in θ.

The plain form is one dense product, O(masks gates draws). The sparse form first sums each wire's
gates into a field F_i(z). Then Σ_(i in a) F_i counts a gate once for each wire that it shares with
a, so only the few gates that share two or more need a correction.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qtorch.born.parities import may_leave_torch
from qtorch.support import higher_order, portable

OPERATOR = "born.iqp_phases"
THREADED_TERMS = 1 << 20


def phases(theta: Tensor, gates: Tensor, masks: Tensor, signs: Tensor) -> Tensor:
    """φ, (masks, draws).

    Args:
        theta: (gates,), in float32 or float64.
        gates: (gates, k) wires, padded with n.
        masks: (masks, n) booleans.
        signs: (n, draws), the (-1)^z in int8.
    """
    if torch.compiler.is_compiling():
        shape = (masks.shape[0], signs.shape[1])
        return portable.call(OPERATOR, None, [theta, gates, masks, signs], shape, theta.dtype)
    portable.refuse_jit_trace()
    form = _SparsePhases.apply if may_leave_torch(theta) else plain_phases
    return form(theta, gates, masks, signs)


@portable.register(OPERATOR)
def _build(_: Any) -> portable.Function:
    return phases


def plain_phases(theta: Tensor, gates: Tensor, masks: Tensor, signs: Tensor) -> Tensor:
    """`phases` on any device, with derivatives of any order."""
    masks = nn.functional.pad(masks.T, (0, 0, 0, 1))
    signs = nn.functional.pad(signs, (0, 0, 0, 1), value=1)
    first, *others = gates.unbind(1)
    is_odd, characters = masks.index_select(0, first), signs.index_select(0, first)
    for wires in others:
        is_odd = is_odd ^ masks.index_select(0, wires)
        characters = characters * signs.index_select(0, wires)
    return (is_odd.T * (2 * theta)) @ characters.to(theta.dtype)


class _SparsePhases(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, theta: Tensor, gates: Tensor, masks: Tensor, signs: Tensor) -> Tensor:
        ctx.save_for_backward(theta, gates, masks, signs)
        angles = theta.numpy(force=True)
        if (len(gates), masks.shape[1]) != (len(angles), len(signs)):
            raise ValueError("the angles, gates, masks and draws do not belong to one circuit")
        ctx.map = _SparseMap(gates.numpy(), masks.numpy(), signs.numpy())
        return torch.from_numpy(ctx.map.apply(angles))

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            found = higher_order.gradients(lambda own: [plain_phases(*own)], inputs, [cotangent])
            return tuple(found)
        return torch.from_numpy(ctx.map.adjoint(cotangent.numpy(force=True))), None, None, None


class _SparseMap:
    """θ -> φ. Its sums of characters are each wire's field, and then each mask's phases."""

    def __init__(self, gates: np.ndarray, masks: np.ndarray, signs: np.ndarray) -> None:
        from qtorch.born.iqp.kernels import lay_out  # loads Numba

        self.n_wires, self.draws = signs.shape
        if gates.min() < 0 or gates.max() > self.n_wires:
            raise ValueError(f"the gates must act on the wires 0 to {self.n_wires - 1}")
        self.gates = np.full((len(gates), max(2, gates.shape[1])), self.n_wires, np.int32)
        self.gates[:, : gates.shape[1]] = gates
        self.masks = masks.astype(bool, "C")
        self.signs = np.ones((self.n_wires + 1, self.draws), np.int8)
        self.signs[:-1] = signs
        self.starts, self.members, self.factors = lay_out(self.gates, self.masks)

    def apply(self, theta: np.ndarray) -> np.ndarray:
        from qtorch.born.iqp.kernels import add_up

        rows = np.empty((len(self.starts) - 1, self.draws), theta.dtype)
        self._launch(add_up, np.ascontiguousarray(theta), rows, n_rounds=2)
        return rows[self.n_wires :]

    def adjoint(self, cotangent: np.ndarray) -> np.ndarray:
        from qtorch.born.iqp.kernels import project

        rows = np.empty((len(self.starts) - 1, self.draws), cotangent.dtype)
        rows[self.n_wires :] = cotangent
        shares = np.empty(len(self.members), cotangent.dtype)
        self._launch(project, shares, rows, n_rounds=1)
        return np.bincount(self.members, shares, len(self.gates)).astype(cotangent.dtype)

    def _launch(self, kernel: Any, values: np.ndarray, rows: np.ndarray, n_rounds: int) -> None:
        from qtorch.born.iqp.kernels import Job
        from qtorch.support.numba import threads

        n_workers = threads.available() if len(self.members) * self.draws > THREADED_TERMS else 1
        layout = self.starts, self.members, self.factors
        scratch = np.empty((n_workers, self.draws), np.int8)
        job = Job(self.gates, self.masks, self.signs, *layout, values, rows, scratch)
        kernel.launch((job,), values.dtype, n_workers, n_rounds)
