"""Narrow the bonds of a state, which here is a list of sites (rows, left, 2, right)."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.simulators.mps.building import padded, product
from qtorch.engine.simulators.mps.sweeps import closed, opened

NOISE = 64  # machine epsilons, below which a weight is a rounding error
TIE = 1e-4  # weights that differ by a smaller share count as equal

Sites = list[Tensor]


class Cuts(NamedTuple):
    """For each row, what was dropped, as shares of the squared norm."""

    log_kept: Tensor
    largest_dropped: Tensor  # at any one bond

    @staticmethod
    def none(like: Tensor) -> "Cuts":
        zero = torch.zeros(1, dtype=like.dtype.to_real(), device=like.device)
        return Cuts(zero, zero)

    @staticmethod
    def joined(parts: Iterable["Cuts"]) -> "Cuts":
        logs, dropped = (
            torch.stack(torch.broadcast_tensors(*own)) for own in zip(*parts, strict=True)
        )
        return Cuts(logs.sum(0), dropped.amax(0))


def applied(operators: Sites, sites: Sites | None) -> Sites:
    """The state after a stage. The first stage has no state before it."""
    if sites is not None:
        pairs = zip(operators, sites, strict=True)
        operators = [product(operator, site.unsqueeze(-2)) for operator, site in pairs]
    return [operator.squeeze(-2) for operator in operators]


def stacked(sites: Sites) -> Tensor:
    """(wires, rows, bond, 2, bond)."""
    bond = max(site.shape[-1] for site in sites)
    return torch.stack(torch.broadcast_tensors(*[padded(site, bond) for site in sites]))


def within_dimension(sites: Sites) -> Sites:
    """The same state, in which no bond is more than twice as wide as a neighbour.

    A site that widens its bond by more becomes an identity, and hands its matrix on. That loses
    nothing and decomposes nothing, so it has derivatives of any order.
    """
    for _ in range(2):
        sites = list(sites)
        for wire in range(len(sites) - 1):
            site = sites[wire]
            if site.shape[-1] > 2 * site.shape[-3]:
                sites[wire] = _identity(site)
                sites[wire + 1] = opened(site.flatten(-3, -2), sites[wire + 1])
        sites = _mirrored(sites)
    return sites


def _identity(site: Tensor) -> Tensor:
    left = site.shape[-3]
    return torch.eye(2 * left, dtype=site.dtype, device=site.device).view(1, left, 2, 2 * left)


def _mirrored(sites: Sites) -> Sites:
    return [site.transpose(-3, -1) for site in reversed(sites)]


def truncated(sites: Sites, max_bond: int, only_signal: bool = False) -> tuple[Sites, Cuts]:
    """Keep at each bond the `max_bond` leading eigenvectors of the reduced state to its left.

    The norm stays as it was. The first derivative is that of the result, except between weights
    that tie, where the result jumps: there the choice of vectors is held fixed. With `only_signal`,
    vectors that hold only rounding errors go too.
    """
    sites = within_dimension(sites)
    cuts = [Cuts.none(sites[0])]
    if max(site.shape[-1] for site in sites) <= max_bond and not only_signal:
        return sites, cuts[0]
    closings, norm = _closings(sites)
    carried = torch.ones_like(norm)
    result = []
    for site, closing in zip(sites[:-1], closings[:-1], strict=True):
        block = opened(carried, site)
        size = min(max_bond, site.shape[-1])
        if 2 * block.shape[-3] <= size and not only_signal:
            result.append(_identity(block))
            carried = block.flatten(-3, -2)
            continue
        density = opened(carried, closing).flatten(-3, -2) @ block.flatten(-3, -2).mH
        basis, cut = _leading(density, size, only_signal)
        cuts.append(cut)
        result.append(basis.unflatten(-2, (-1, 2)))
        carried = closed(block, result[-1]) * (-0.5 * cut.log_kept).exp()[:, None, None]
    last = opened(carried, sites[-1])
    tiny = torch.finfo(norm.dtype).tiny
    scale = (norm.real.clamp(min=tiny) / closed(last, last).real.clamp(min=tiny)).sqrt()
    return [*result, last * scale[..., None]], Cuts.joined(cuts)


def _closings(sites: Sites) -> tuple[Sites, Tensor]:
    """A R for each wire, and the squared norm (rows, 1, 1)."""
    environment = sites[-1].new_ones(1, 1, 1)
    halves = []
    for site in _mirrored(sites):
        halves.append(opened(environment, site))
        environment = closed(halves[-1], site)
    return _mirrored(halves), environment


def _leading(density: Tensor, size: int, only_signal: bool) -> tuple[Tensor, Cuts]:
    """The leading eigenvectors as columns, (rows, d, size).

    Only their span matters, so their derivative is taken towards the dropped vectors alone. Equal
    or zero weights among the kept ones then do no harm, as they would in that of `eigh`.
    """
    weights, vectors = torch.linalg.eigh(density.detach().nan_to_num(0, 0, 0))
    weights = weights.clamp(min=0)
    total = weights.sum(-1, keepdim=True).clamp(min=torch.finfo(weights.dtype).tiny ** 0.5)
    shares = weights / total
    noise = NOISE * torch.finfo(shares.dtype).eps
    if only_signal:
        size = min(size, max(1, int((shares > noise).sum(-1).max())))
    sizes = [max(0, shares.shape[-1] - size), min(size, shares.shape[-1])]
    dropped, kept = shares.split(sizes, -1)
    others, basis = vectors.split(sizes, -1)
    if density.requires_grad:
        gaps = kept[:, None, :] - dropped[:, :, None]
        factors = (
            (gaps * total[..., None]).reciprocal().where(gaps > TIE * kept[:, None] + noise, 0)
        )
        change = density - density.detach()
        basis = basis + others @ (factors * (others.mH @ change @ basis))
    largest = dropped[:, -1] if sizes[0] else torch.zeros_like(kept[:, 0])
    return basis, Cuts((-dropped.sum(-1)).log1p(), largest)
