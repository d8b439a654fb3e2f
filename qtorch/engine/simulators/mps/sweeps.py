"""Contract a state with itself from both ends, for sites A of shape (wires, rows, χ, 2, χ).

The left environment L of a wire is the contraction of all sites before it with their conjugates,
and R is that of all sites after it. Everything that is read from a state starts from L A and A R.
"""

from typing import Any

import torch
from torch import Tensor

from qtorch.support import higher_order
from qtorch.support.torch_private import under_transform

NARROW = 4  # up to this bond, multiplying matrices pairwise can beat a Python loop over the wires
FEW_ROWS = 4  # which it does on a CPU only for so few states


def from_both_ends(sites: Tensor, fused: bool = True) -> tuple[Tensor, Tensor]:
    """L A and A R for every wire, in O(wires χ³). Both have the shape of `sites`."""
    both = torch.cat([sites, mirrored(sites)], dim=1)  # so that one sweep serves
    if sites.shape[-1] <= NARROW and (sites.shape[1] <= FEW_ROWS or not sites.is_cpu):
        found = _pairwise(both)
    elif fused and not under_transform():
        found = _Sweep.apply(both)
    else:
        found = _wire_by_wire(both)
    left, right = found.chunk(2, dim=1)
    return left, mirrored(right)


def mirrored(sites: Tensor) -> Tensor:
    """The same state with its wires in reverse order."""
    return sites.flip(0).transpose(-3, -1)


def opened(environment: Tensor, site: Tensor) -> Tensor:
    """L A, for L (..., bra, ket) and A (..., ket, 2, right)."""
    return (environment @ site.flatten(-2)).unflatten(-1, (2, -1))


def closed(half: Tensor, site: Tensor) -> Tensor:
    """A† (L A), which is the next wire's L."""
    return site.flatten(-3, -2).mH @ half.flatten(-3, -2)


def _start(sites: Tensor) -> Tensor:
    unit = torch.eye(1, sites.shape[-1], dtype=sites.dtype, device=sites.device)
    return (unit.T @ unit).expand(sites.shape[1], -1, -1)


def _wire_by_wire(sites: Tensor) -> Tensor:
    environment, halves = _start(sites), []
    for site in sites.unbind():
        halves.append(opened(environment, site))
        environment = closed(halves[-1], site)
    return torch.stack(halves)


def _pairwise(sites: Tensor) -> Tensor:
    transfer = torch.einsum("...asb,...csd->...acbd", sites.conj(), sites)
    start = _start(sites).flatten(-2)[None, :, None]
    rows = _prefixes(start, transfer.flatten(-4, -3).flatten(-2))
    return opened(rows.squeeze(-2).unflatten(-1, (sites.shape[-1], -1)), sites)


def _prefixes(row: Tensor, matrices: Tensor) -> Tensor:
    """row M_0 ... M_{j-1} for each j < n, as (n, rows, 1, d), in log n rounds."""
    count = len(matrices)
    if count == 1:
        return row
    if count % 2:  # the last matrix is never applied, so any will do as padding
        matrices = torch.cat([matrices, matrices[:1]])
    first, second = matrices.unflatten(0, (-1, 2)).unbind(1)
    even = _prefixes(row, first @ second)
    return torch.stack([even, even @ first], 1).flatten(0, 1)[:count]


class _Sweep(torch.autograd.Function):
    """`_wire_by_wire` with two matrix products per wire each way, and no graph."""

    @staticmethod
    def forward(ctx: Any, sites: Tensor) -> Tensor:
        n_wires, rows, bond = sites.shape[:3]
        flat = sites.contiguous()
        halves = torch.empty_like(flat)
        environments = flat.new_empty(n_wires + 1, rows, bond, bond)
        environments[0] = _start(flat)
        each = environments.unbind()
        steps = zip(each, each[1:], *_wide_and_tall(flat, halves), strict=False)
        for before, after, wide_site, wide_half, tall_site, tall_half in steps:
            torch.bmm(before, wide_site, out=wide_half)
            torch.bmm(tall_site.mH, tall_half, out=after)
        ctx.save_for_backward(sites, environments)
        return halves

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> Tensor | None:
        """With G the gradient of the next L, that of this one is (cotangent + A G) A†.

        L is Hermitian, so only the Hermitian part of G counts. Then the gradient of A is
        L (cotangent + 2 A G).
        """
        sites, environments = ctx.saved_tensors
        if higher_order.is_needed(cotangent):
            plain = higher_order.gradients(lambda s: [_wire_by_wire(*s)], [sites], [cotangent])
            return plain[0]
        flat = sites.contiguous()
        totals = cotangent.clone(memory_format=torch.contiguous_format)
        doubled = torch.zeros_like(environments[0])  # 2 G
        steps = list(zip(*_wide_and_tall(flat, totals), strict=True))
        for wide_site, wide_total, tall_site, tall_total in reversed(steps):
            tall_total.baddbmm_(tall_site, doubled, alpha=0.5)
            gradient = torch.bmm(wide_total, wide_site.mH)
            doubled = gradient + gradient.mH
        return opened(environments[:-1], totals.mul_(2).sub_(cotangent))


def _wide_and_tall(*tensors: Tensor) -> list[tuple[Tensor, ...]]:
    """Each wire's views as matrices: (rows, χ, 2χ) of every tensor, and then (rows, 2χ, χ)."""
    wide = [tensor.flatten(-2).unbind() for tensor in tensors]
    return wide + [tensor.flatten(-3, -2).unbind() for tensor in tensors]
