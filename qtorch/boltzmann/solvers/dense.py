"""The density matrix and its derivatives, which stay finite where eigenvalues coincide."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.boltzmann.solvers import squaring
from qtorch.boltzmann.terms import PauliTerms, require_matrices
from qtorch.support.torch_private import under_transform

METRIC_CHUNK = 1 << 22  # matrix elements of all terms that are held at once


def divided_differences(exponents: Tensor) -> Tensor:
    """c_ab = (exp(e_a) - exp(e_b)) / (e_a - e_b), and its limit: (..., k) -> (..., k, k)."""
    rows, columns = exponents[..., :, None], exponents[..., None, :]
    gaps = (rows - columns).abs_().clamp_min_(1e-100).neg_()
    return torch.maximum(rows, columns).exp_().mul_(gaps.expm1().div_(gaps))


class Spectrum(NamedTuple):
    log_partition: Tensor
    log_weights: Tensor  # the logarithms of rho's eigenvalues
    vectors: Tensor  # real if H is

    @classmethod
    def of(cls, terms: PauliTerms, theta: Tensor) -> "Spectrum":
        real = terms.is_real(theta)
        require_matrices(6, terms.n_wires, real, theta)
        energies, vectors = torch.linalg.eigh(terms.matrix(theta.detach(), real))
        log_partition = energies.logsumexp(0)
        return cls(log_partition, energies - log_partition, vectors)

    def density(self) -> Tensor:
        return (self.vectors * self.log_weights.exp()) @ self.vectors.mH

    def pull_back(self, cotangent: Tensor) -> Tensor:
        """From rho's cotangent G to H's: V (c * V^H G V) V^H - Tr(rho G) rho."""
        vectors = self.vectors
        if cotangent.is_complex() and not vectors.is_complex():
            return torch.complex(self.pull_back(cotangent.real), self.pull_back(cotangent.imag))
        inner = vectors.mH @ cotangent @ vectors * divided_differences(self.log_weights)
        inner = inner - inner.diagonal().sum() * self.log_weights.exp().diag()
        return vectors @ inner @ vectors.mH


def density(terms: PauliTerms, theta: Tensor) -> Tensor:
    """rho, differentiable. It is a real tensor unless a string has an odd number of Ys."""
    if under_transform():
        return squaring.density(terms, theta)
    return _Density.apply(theta, terms)


class _Density(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, theta: Tensor, terms: PauliTerms) -> Tensor:
        spectrum, ctx.terms = Spectrum.of(terms, theta), terms
        ctx.save_for_backward(theta, *spectrum)
        rho = spectrum.density()
        return rho.to(torch.complex128) if terms.imaginary.any() else rho

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor, None]:
        theta, *spectrum = ctx.saved_tensors
        if torch.is_grad_enabled():
            rho = squaring.density(ctx.terms, theta)
            return torch.autograd.grad(rho, theta, cotangent, create_graph=True)[0], None
        return ctx.terms.read(Spectrum(*spectrum).pull_back(cotangent)), None


def metric(terms: PauliTerms, theta: Tensor) -> Tensor:
    """F_ij = Re sum_ab c_ab T_i[a, b] conj(T_j[a, b]) - <H_i> <H_j>, with T_i = V^H H_i V.

    The T_i are made a few rows at a time, and only on and above the diagonal.
    """
    spectrum = Spectrum.of(terms, theta)
    vectors, count = spectrum.vectors, len(terms.strings)
    size, real = len(vectors), not vectors.is_complex()
    places, values = terms.entries(theta, real)
    roots = divided_differences(spectrum.log_weights)
    roots = (roots.triu() + roots.triu(1)).sqrt_()
    step = max(1, min(size // 4, METRIC_CHUNK // (count * size)))
    total = roots.new_zeros(count, count)
    for first in range(0, size, step):
        applied = vectors[:, first : first + step][places % size] * values[..., None]
        rows = applied.mH @ vectors[:, first:] * roots[first : first + step, first:]
        flat = (rows if real else torch.view_as_real(rows)).flatten(1)
        total.addmm_(flat, flat.T)
    if real:  # symmetric and antisymmetric matrices are orthogonal, but not their upper halves
        total *= total.new_tensor(terms.imaginary[:, None] == terms.imaginary)
    means = terms.read(spectrum.density())
    return terms.gather(terms.gather(total).T) - means.outer(means)
