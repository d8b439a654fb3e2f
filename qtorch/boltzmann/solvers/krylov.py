"""exp(H / 2) v for a block of vectors, by the Lanczos recurrence.

The basis is not reorthogonalised. That makes copies of Ritz values but leaves the exponential
accurate, and it lets a basis that is too large to keep be made a second time instead.
"""

from collections.abc import Iterator
from itertools import islice
from math import log

import torch
from torch import Tensor
from torch.linalg import vecdot

from qtorch.boltzmann.solvers.blocks import WIDTH, BlockOperator
from qtorch.boltzmann.solvers.dense import divided_differences
from qtorch.support import memory
from qtorch.support.host import to_double

KEPT_BYTES = 4 << 30  # of the basis, and never more than a third of the free memory
RESERVED_BLOCKS = 14  # the most that are alive at once, and room for a share of the basis
BLOCKS_PER_PASS = 3
BREAKDOWN = 1e-12
FAINT_OVERLAP = 1e-8  # eigenvectors are off by 1e-16, so a smaller one has few digits left


class Krylov:
    """Runs until every column's relative residual is below `tolerance`.

    exp(H / 2) v = exp(log_norms) * `unit_vectors()`, column by column.
    """

    def __init__(
        self, hamiltonian: BlockOperator, start: Tensor, tolerance: float, max_steps: int
    ) -> None:
        self.hamiltonian, self.tolerance = hamiltonian, tolerance
        norms = vecdot(start, start, dim=0).sqrt()
        self._first = start * _reciprocal(norms)
        self._kept: list[Tensor] = []
        budget = min(KEPT_BYTES, memory.available(start.device) // 3)
        alphas, betas = [], []
        for steps, (vector, alpha, beta) in enumerate(self._iterate(), start=1):
            alphas.append(alpha)
            betas.append(beta)
            self._kept = [*self._kept, vector] if steps * vector.nbytes <= budget else []
            if steps < max_steps and steps % (2 + steps // 16):
                continue
            self._exponentiate(torch.stack(alphas, 1), torch.stack(betas, 1)[:, :-1])
            residual = float((beta.cpu() * self._coordinates[:, -1].abs()).max())
            if residual <= tolerance:
                break
            if steps >= max_steps:
                raise ValueError(
                    f"Lanczos reached a residual of {residual:.1e}, not {tolerance:g}, in "
                    f"{max_steps} steps; raise max_steps, or keep the couplings smaller"
                )
        self.steps = steps
        log_norms = to_double(norms).log()
        self.log_norms = self._log_growth.to(log_norms.device) + log_norms

    def _iterate(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        vector, following = self._first, torch.zeros_like(self._first)
        products = torch.empty_like(vector)
        while True:
            self.hamiltonian.multiply(vector, following)
            alpha = torch.mul(vector, following, out=products).sum(0)
            following.addcmul_(vector, -alpha)
            beta = torch.square(following, out=products).sum(0).sqrt()
            yield vector, alpha, beta
            vector, following = following.mul_(_reciprocal(beta)), vector * beta

    def _exponentiate(self, alphas: Tensor, betas: Tensor) -> None:
        """The unit vector along expm(T / 2) e_1, for each column's tridiagonal T."""
        tridiagonal = (alphas.diag_embed() + betas.diag_embed(-1)).cpu().double()
        self._energies, self._ritz = torch.linalg.eigh(tridiagonal)
        overlaps = self._ritz[:, 0]
        logs = self._energies / 2 + overlaps.abs().log()
        self._log_growth = (2 * logs).logsumexp(1) / 2
        amplitudes = overlaps.sign() * (logs - self._log_growth[:, None]).exp()
        self._coordinates = (self._ritz @ amplitudes[..., None])[..., 0]

    def _combine(self, coordinates: Tensor) -> Tensor:
        """(columns, steps, k) -> k blocks of vectors."""
        coordinates = coordinates.permute(1, 2, 0).to(self._first.dtype)
        coordinates = coordinates.to(self._first.device).contiguous()
        blocks = self._first.new_zeros(coordinates.shape[1], *self._first.shape)
        basis = self._kept or (vector for vector, _, _ in islice(self._iterate(), self.steps))
        for vector, weights in zip(basis, coordinates, strict=True):
            blocks.addcmul_(vector, weights[:, None])
        return blocks

    def release(self) -> None:
        """Free the basis while a caller may still hold this object."""
        self._kept = []

    def unit_vectors(self) -> Tensor:
        return self._combine(self._coordinates[..., None])[0]

    def derivative(self, cutoff: float) -> Iterator[tuple[Tensor, Tensor]]:
        """Blocks w and weights l with d log(v^T exp(H) v) = sum of l * w^T dH w, per column.

        In the Ritz basis the derivative is the matrix c_ab u_a u_b, where u is v's overlaps and c
        are divided differences. Its rank is low: weights below `cutoff` are left out.
        """
        overlaps = self._ritz[:, 0]
        exponents = (self._energies - 2 * self._log_growth[:, None]).clamp_max(600)
        matrix = divided_differences(exponents) * overlaps[:, :, None] * overlaps[:, None]
        weights, vectors = torch.linalg.eigh(matrix)
        large = (weights.abs() > cutoff).any(0)
        for chosen in large.nonzero()[:, 0].split(BLOCKS_PER_PASS):
            blocks = self._combine(self._ritz @ vectors[..., chosen])
            yield from zip(blocks, weights[:, chosen].T.to(blocks), strict=True)


class RareStringKrylov(Krylov):
    """For basis states, whose overlap with the dominant eigenvectors may be far below rounding.

    `is_faint` marks those columns. Their `log_norms` are right, but `derivative` is not.
    """

    def _exponentiate(self, alphas: Tensor, betas: Tensor) -> None:
        # Steps after a breakdown must not pose as the dominant direction.
        is_live = (betas > BREAKDOWN).cumprod(1).bool()
        betas = betas * is_live
        alphas = torch.cat([alphas[:, :1], alphas[:, 1:].where(is_live, alphas[:, :1])], 1)
        super()._exponentiate(alphas, betas)
        top = self._energies[:, -1]
        self.is_faint = self._log_growth - top / 2 < log(FAINT_OVERLAP)
        if not self.is_faint.any():
            return
        # No entry off the diagonal is negative, so the series keeps each entry's own accuracy.
        shifted = (alphas.cpu() - top[:, None]).diag_embed()
        shifted += betas.cpu().diag_embed(1) + betas.cpu().diag_embed(-1)
        columns = torch.linalg.matrix_exp(shifted[self.is_faint] / 2)[..., 0]
        largest = columns.amax(1, keepdim=True)
        norms = largest * (columns / largest).norm(dim=1, keepdim=True)
        self._coordinates[self.is_faint] = columns / norms
        self._log_growth[self.is_faint] = top[self.is_faint] / 2 + norms[:, 0].log()


def require_blocks(hamiltonian: BlockOperator, dtype: torch.dtype, device: torch.device) -> None:
    memory.require_bytes(
        RESERVED_BLOCKS * WIDTH * dtype.itemsize << hamiltonian.n_bits,
        device,
        f"Lanczos on {hamiltonian.n_bits - hamiltonian.lifted} wires",
        "use fewer wires, or a real Hamiltonian, which needs half as much as a complex one",
    )


def _reciprocal(norms: Tensor) -> Tensor:
    """A column that has run out of directions stays zero."""
    return torch.where(norms > BREAKDOWN, 1 / norms, 0)
