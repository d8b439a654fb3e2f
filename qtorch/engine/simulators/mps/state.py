"""What can be read from a batch of matrix product states."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qtorch.engine.simulators.mps.strings import reader_of
from qtorch.engine.simulators.mps.sweeps import closed, from_both_ends, opened
from qtorch.engine.simulators.statevector.plain import probabilities
from qtorch.support.drawing import uniform
from qtorch.support.paulis import PauliString

FEW_ENTRIES = 1 << 13  # on each wire, up to which amplitudes are contracted pairwise


class MatrixProductState:
    """The amplitudes e0 A_0[b_0] ... A_{n-1}[b_{n-1}] e0, for `sites` A (wires, rows, χ, 2, χ).

    Sweeps cost O(n χ³), and each sample or amplitude O(n χ²). The sites must come from gates: that
    keeps every environment near one, so none needs rescaling.
    """

    def __init__(self, sites: Tensor, fused: bool = True) -> None:
        self.sites = sites
        self.n_wires, self.rows, self.bond = sites.shape[:3]
        self._fused = fused

    def expectations(self, strings: tuple[PauliString, ...], normalise: bool = False) -> Tensor:
        """(rows, strings)."""
        return reader_of(self.n_wires, strings).read(self.sites, normalise, self._fused)

    def z_bands(self) -> Iterator[Tensor]:
        """<Z_j> as (rows, n), and then <Z_j Z_{j+d}> as (rows, n - d) for d = 1, 2, ..."""
        left, right = map(_with_z, from_both_ends(self.sites, self._fused))
        yield (_with_z(left) * right.conj()).sum((-3, -2, -1)).real.T
        for distance in range(1, self.n_wires):
            environments = closed(left[:-1], self.sites[distance - 1 : -1])
            left = opened(environments, self.sites[distance:])
            yield (left * right[distance:].conj()).sum((-3, -2, -1)).real.T

    def draw(self, count: int, generator: torch.Generator | None) -> Tensor:
        """Outcomes (count, rows, wires) in the Z basis, as float64 bits on the CPU."""
        from qtorch.engine.simulators.mps.cpu.sampling import draw  # loads Numba

        sites = self.sites.detach().cpu()
        sites = sites.to(torch.promote_types(sites.dtype, torch.float64))
        halves = [half.transpose(0, 1).flatten(-2) for half in (sites, from_both_ends(sites)[1])]
        levels = uniform((count, self.rows, self.n_wires), torch.float64, sites.device, generator)
        arrays = [tensor.contiguous().numpy(force=True) for tensor in (*halves, levels)]
        draw(*arrays)
        return torch.from_numpy(arrays[-1])

    def scaled_probabilities(self, bits: Tensor) -> tuple[Tensor, Tensor | float]:
        """For boolean bits (..., rows, wires), p and s such that the probability is p exp(s)."""
        is_small = bits.shape[:-1].numel() * self.bond**2 <= FEW_ENTRIES
        contract = _contract_pairwise if is_small else _contract_wire_by_wire
        amplitude, log_scale = contract(self.sites, bits)
        return _squared(amplitude), log_scale


def _with_z(half: Tensor) -> Tensor:
    zero, one = half.unbind(-2)
    return torch.stack([zero, -one], -2)


def _contract_wire_by_wire(sites: Tensor, bits: Tensor) -> tuple[Tensor, Tensor]:
    """A rescaled amplitude a and a number s, such that the probability is |a|² exp(s)."""
    row = torch.eye(1, sites.shape[-1], dtype=sites.dtype, device=sites.device)[0]
    row = row.expand(*bits.shape[:-1], -1)
    norms = []
    for site, bit in zip(sites.unbind(), bits.unbind(-1), strict=True):
        both = torch.einsum("...l,...lsr->s...r", row, site)
        row, norm = _normalised(torch.where(bit[..., None], both[1], both[0]), (-1,))
        norms.append(norm)
    return row[..., 0], torch.stack(norms).sum(0)


def _contract_pairwise(sites: Tensor, bits: Tensor) -> tuple[Tensor, Tensor | float]:
    """Like `_contract_wire_by_wire`, in log n rounds."""
    by_bit = sites.permute(1, 0, 3, 2, 4)
    starts = 2 * torch.arange(by_bit.shape[:2].numel(), device=bits.device)
    index = starts.view(by_bit.shape[:2]) + bits
    matrices = by_bit.flatten(0, 2).index_select(0, index.flatten())
    matrices = matrices.view(*index.shape, *by_bit.shape[-2:])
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


def _squared(values: Tensor) -> Tensor:
    return probabilities(values) if values.is_complex() else values.square()


def _normalised(values: Tensor, dims: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """The values over their norm, and the log of its square. The norm is a mere constant."""
    square = _squared(values.detach()).sum(dims)
    log_norm = square.where(square > 0, 1).log()
    return values * (-0.5 * log_norm).exp().view(*log_norm.shape, *[1] * len(dims)), log_norm
