"""log |e0 A_0[b_0] ... A_(n-1)[b_(n-1)] e0|² and its gradient, in O(count n χ²)."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.born.parities import may_leave_torch
from qtorch.born.spins import log_floor
from qtorch.support import higher_order

MIN_STRINGS = 32  # fewer would leave the lanes empty
MAX_BOND = 16  # above it, torch's matrix products are faster
STRINGS_AT_ONCE = 256


def log_probs(sites: Tensor, bits: Tensor, plain: Callable[[Tensor], Tensor]) -> Tensor:
    """`plain(sites)`, by kernels where there is one state and many strings.

    Args:
        sites: (wires, rows, χ, 2, χ).
        bits: booleans (..., wires).
        plain: gives the log-probabilities (...) in torch, with the floor for each wire of an
            impossible string.
    """
    suits = sites.shape[1] == 1 and sites.shape[2] <= MAX_BOND and sites.real.dtype.itemsize >= 4
    if not (suits and bits.shape[:-1].numel() >= MIN_STRINGS and may_leave_torch(sites)):
        return plain(sites)
    if bits.shape[-1] != len(sites):
        raise ValueError(f"the state has {len(sites)} wires, but the bits are {tuple(bits.shape)}")
    return _LogProbs.apply(sites, bits, plain)


class _LogProbs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, sites: Tensor, bits: Tensor, plain: Any) -> Tensor:
        ctx.save_for_backward(sites, bits)
        ctx.plain = plain
        logs = []
        for sweep in _sweeps(sites, bits):
            squares = torch.from_numpy(np.square(sweep.amplitudes, dtype=np.float64).sum(0))
            found = squares.log() + 2 * torch.from_numpy(sweep.norms).log().sum(0)
            logs.append(found.masked_fill(squares == 0, len(sites) * log_floor(sites.real.dtype)))
        return torch.cat(logs).to(sites.real.dtype).view(bits.shape[:-1])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        from qtorch.born.likelihood.kernels import sweep_left

        sites, bits = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            found = higher_order.gradients(
                lambda own: [ctx.plain(*own).to(cotangent.dtype)], [sites], [cotangent]
            )
            return *found, None, None
        bond = sites.shape[2]
        total = np.zeros_like(_as_real(sites))
        weights = cotangent.flatten().split(STRINGS_AT_ONCE)
        for sweep, weight in zip(_sweeps(sites, bits), weights, strict=True):
            squares = np.square(sweep.amplitudes, dtype=np.float64).sum(0)
            squares[squares < np.finfo(total.dtype).tiny] = np.inf  # as in `safe_log`
            rights = np.zeros((2, *sweep.lefts.shape[1:]), total.dtype)
            rights[0, ::bond] = 2 * weight.numpy(force=True) * sweep.amplitudes / squares
            sweep_left(sweep.sites, sweep.bits, sweep.lefts, sweep.norms, rights, total)
        gradient = torch.from_numpy(total)
        if sites.is_complex():
            (rr, ri), (ir, ii) = (half.split(bond, 3) for half in gradient.split(bond, 1))
            gradient = torch.complex(rr + ii, ri - ir)
        return gradient[:, None], None, None


class _Sweep(NamedTuple):
    """The arrays of `sweep_right` for some of the strings."""

    sites: np.ndarray
    bits: np.ndarray
    lefts: np.ndarray
    norms: np.ndarray
    amplitudes: np.ndarray  # rescaled: the real parts, and the imaginary ones if there are any


def _as_real(sites: Tensor) -> np.ndarray:
    """A complex matrix acts on rows (real, imaginary) as a real one of twice the size."""
    own = sites.detach()[:, 0].resolve_conj()
    if own.is_complex():
        top, bottom = torch.cat([own.real, own.imag], 3), torch.cat([-own.imag, own.real], 3)
        own = torch.cat([top, bottom], 1)
    return own.contiguous().numpy()


def _sweeps(sites: Tensor, bits: Tensor) -> Iterator[_Sweep]:
    from qtorch.born.likelihood.kernels import sweep_right  # loads Numba

    real = _as_real(sites)
    for part in bits.flatten(0, -2).split(STRINGS_AT_ONCE):
        strings = np.ascontiguousarray(part.numpy().T)
        lefts = np.zeros((len(real) + 1, real.shape[1], len(part)), real.dtype)
        lefts[0, 0] = 1
        norms = np.zeros(strings.shape, real.dtype)
        sweep_right(real, strings, lefts, norms)
        yield _Sweep(real, strings, lefts, norms, lefts[-1, :: sites.shape[2]])
