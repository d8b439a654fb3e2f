"""The distribution of an exact matrix product state."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qtorch.born.spins import Spins, log_floor, safe_log, score_term
from qtorch.engine import probabilities
from qtorch.support.drawing import uniform

NARROW = 4  # up to this bond, multiplying matrices pairwise beats a Python loop over the wires
FEW_ENTRIES = 1 << 13  # likewise in `log_prob`, up to this many matrix entries on each wire


class MatrixProduct(Spins):
    """q(w) = |e0 A_0[w_0] ... A_{n-1}[w_{n-1}] e0|², for `sites` (..., n, 2, χ, χ) of norm one.

    Sweeps cost O(n χ³) and each sample O(n χ²). The sites must come from unitary gates: that
    bounds every environment by one, so none needs rescaling.
    """

    def __init__(self, sites: Tensor, like: Tensor) -> None:
        self.sites, self.bond = sites, sites.shape[-1]
        super().__init__(sites.shape[:-4], sites.shape[-4], like)

    @property
    def mean(self) -> Tensor:
        return (self._opened() * self._right()).sum((-2, -1)).real.to(self.like)

    def entropy(self, samples: int = 256, generator: torch.Generator | None = None) -> Tensor:
        """There is no closed form: value and gradient are unbiased estimates from samples."""
        log_prob = self.unchecked_log_prob(self.sample((samples,), generator))
        return -log_prob.detach().mean(0) - score_term(log_prob, log_prob)

    def _right(self) -> Tensor:
        """What lies to the right of each site, (..., n, χ, χ)."""
        return _environments(self.sites.flip(-4).mT).flip(-3)

    def _opened(self) -> Tensor:
        """The left environment carried through each site, with Z on that site."""
        return _through(_environments(self.sites), self.sites, -1)

    def _bands(self) -> Iterator[Tensor]:
        opened = self._opened()
        closed = _through(self._right(), self.sites.mT, -1)
        for distance in range(1, self.size):
            opened = opened[..., :-1, :, :]
            yield (opened * closed[..., distance:, :, :]).sum((-2, -1)).real.to(self.like)
            opened = _through(opened, self.sites[..., distance:, :, :, :])

    def _draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        from qtorch.born.mps_sampling import draw  # loads Numba

        sites = self.sites.detach().reshape(-1, *self.sites.shape[-4:]).cpu()
        sites = sites.to(torch.promote_types(sites.dtype, torch.float64))
        right = _environments(sites.flip(-4).mT).flip(-3)
        levels = uniform((count, len(sites), self.size), torch.float64, sites.device, generator)
        arrays = [tensor.contiguous().numpy(force=True) for tensor in (sites, right, levels)]
        draw(*arrays)
        return torch.from_numpy(arrays[-1]).to(self.like.dtype).to(self.like.device)

    def _log_prob(self, bits: Tensor) -> Tensor:
        is_small = bits.shape[:-1].numel() * self.bond**2 <= FEW_ENTRIES
        contract = _contract_pairwise if is_small else _contract_wire_by_wire
        amplitude, log_scale = contract(self.sites, bits)
        logs = log_scale + safe_log(_squared(amplitude))
        # A zero wipes out the other wires' factors, so it is given the floor for each wire.
        return logs.masked_fill(amplitude == 0, self.size * log_floor(logs.dtype)).to(self.like)


def _contract_wire_by_wire(sites: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
    """A rescaled amplitude a and a number s, such that the probability is |a|² exp(s)."""
    row = _first_unit(sites).expand(*bits.shape[:-1], -1)
    norms = []
    for site, bit in zip(sites.unbind(-4), bits.unbind(-1), strict=True):
        both = torch.einsum("...l,...slr->s...r", row, site)
        row, norm = _normalised(torch.where(bit[..., None], both[1], both[0]), (-1,))
        norms.append(norm)
    return row[..., 0], torch.stack(norms).sum(0)


def _squared(values: Tensor) -> Tensor:
    return probabilities(values) if values.is_complex() else values.square()


def _first_unit(sites: Tensor) -> Tensor:
    return torch.eye(1, sites.shape[-1], dtype=sites.dtype, device=sites.device)[0]


def _normalised(values: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The values over their norm, and the log of its square. The norm is a mere constant."""
    square = _squared(values.detach()).sum(dims)
    log_norm = square.where(square > 0, 1).log()
    return values * (-0.5 * log_norm).exp().view(*log_norm.shape, *[1] * len(dims)), log_norm


def _contract_pairwise(sites: Tensor, bits: Tensor) -> tuple[Tensor, Tensor | float]:
    """Like `_contract_wire_by_wire`, in log n rounds."""
    starts = 2 * torch.arange(sites.shape[:-3].numel(), device=bits.device)
    index = starts.view(sites.shape[:-3]) + bits
    matrices = sites.flatten(0, -3).index_select(0, index.flatten())
    matrices = matrices.view(*index.shape, *sites.shape[-2:])
    log_scale: Tensor | float = 0.0
    while (count := matrices.shape[-3]) > 1:
        paired, spare = (
            matrices.split([count & ~1, count & 1], -3) if count & 1 else (matrices, None)
        )
        first, second = paired.unflatten(-3, (-1, 2)).unbind(-3)
        matrices, log_norm = _normalised(first @ second, (-2, -1))
        log_scale = log_scale + log_norm.sum(-1)
        matrices = matrices if spare is None else torch.cat([matrices, spare], -3)
    return matrices[..., 0, 0, 0], log_scale


def _through(environment: Tensor, site: Tensor, sign: int = 1) -> Tensor:
    """Σ_s sign^s A_s^T E conj(A_s)."""
    zero, one = (site.mT @ environment.unsqueeze(-3) @ site.conj()).unbind(-3)
    return zero.add(one, alpha=sign)


def _environments(sites: Tensor) -> Tensor:
    """The contraction of all sites before each one, (..., n, χ, χ)."""
    unit = _first_unit(sites)
    start = unit.outer(unit).expand(*sites.shape[:-4], -1, -1)
    if sites.shape[-1] <= NARROW:
        transfer = torch.einsum("...sab,...scd->...acbd", sites, sites.conj())
        rows = _prefixes(
            start.flatten(-2)[..., None, None, :], transfer.flatten(-4, -3).flatten(-2)
        )
        return rows.squeeze(-2).unflatten(-1, sites.shape[-2:])
    found = [start]
    for site in sites.unbind(-4)[:-1]:
        found.append(_through(found[-1], site))
    return torch.stack(found, -3)


def _prefixes(row: Tensor, matrices: Tensor) -> Tensor:
    """row M_0 ... M_{j-1} for each j < n, as (..., n, 1, d), in log n rounds."""
    count = matrices.shape[-3]
    if count == 1:
        return row
    if count % 2:  # the last matrix is never applied, so any will do as padding
        matrices = torch.cat([matrices, matrices[..., :1, :, :]], -3)
    first, second = matrices.unflatten(-3, (-1, 2)).unbind(-3)
    even = _prefixes(row, first @ second)
    return torch.stack([even, even @ first], -3).flatten(-4, -3)[..., :count, :, :]
