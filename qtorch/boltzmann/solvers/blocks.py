"""Pauli strings as real operators on blocks of vectors, (2**bits, WIDTH).

A complex problem is *lifted*: a further, lowest address bit tells real parts from imaginary ones.
Every Pauli string is then a real symmetric matrix, and every eigenvalue appears twice.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch.boltzmann.solvers import kernels
from qtorch.boltzmann.solvers.kernels import LANES, TILE, TILE_BITS, WIDTH
from qtorch.boltzmann.terms import Array, PauliTerms, Signs, sign_table
from qtorch.support.constants import Constant
from qtorch.support.host import to_double
from qtorch.support.numba import threads
from qtorch.support.numba.arrays import allocate

WORK_PER_THREAD = 1 << 14  # rows times flips below which a further thread does not pay


def has_kernels(device: torch.device) -> bool:
    return device.type == "cpu"


class BlockOperator:
    """The identity times `shift`, then the strings of `terms` times `weights`."""

    def __init__(
        self, terms: PauliTerms, lifted: bool, weights: Array | float = 1.0, shift: float = 0.0
    ) -> None:
        self.lifted = lifted
        self.n_bits = terms.n_wires + lifted
        flips = terms.flips
        signs = terms.signs
        odd = terms.imaginary
        if lifted:  # multiplying by i maps (re, im) to (-im, re)
            flips = 2 * flips + odd
            signs = 2 * signs + odd
        # Without the lift, an imaginary string has expectation 0 in every state there is.
        weights = np.append(shift, weights * terms.factors * (1 - (1 + lifted) * odd))
        flips = np.append(0, flips)
        signs = np.append(0, signs)
        self._count = len(weights)
        used = np.union1d(0, np.flatnonzero(weights))
        self._order = used[np.argsort(flips[used], kind="stable")]
        self.flips, starts = np.unique(flips[self._order], return_index=True)
        self._starts = np.append(starts, len(used))
        self._signs = signs[self._order]
        self._weights = weights[self._order]

    @classmethod
    def hamiltonian(cls, terms: PauliTerms, theta: Tensor) -> "BlockOperator":
        weights = terms.weights(theta)
        return cls(terms, bool((weights * terms.imaginary).any()), weights)

    @classmethod
    def readout(cls, observables: PauliTerms, lifted: bool) -> "BlockOperator":
        return cls(observables, lifted, shift=1.0)

    def multiply(self, x: Tensor, y: Tensor) -> None:
        """y <- H x - y, where H is the sum of all strings. x and y must not overlap."""
        if has_kernels(x.device):
            self._launch(x, y, 0)
            return
        y.neg_()
        weights = self._device_weights.like(x)
        for group, signs, flipped in self._groups(x):
            y.addcmul_(flipped, signs.combine(weights[group])[:, None])

    def read(self, x: Tensor, y: Tensor) -> Tensor:
        """<x|P|y> for the identity and each string, (1 + strings, LANES) in float64.

        For float32 vectors the result is on the CPU. Each vector of y must be a multiple of that
        of x. Column l adds up the vectors l, l + LANES, l + 2 LANES and so on.
        """
        if has_kernels(x.device):
            sums = torch.from_numpy(self._launch(x, y, len(self._order)).sum(0))
        else:
            parts = []
            for _, signs, flipped in self._groups(y):
                products = (x * flipped).unflatten(1, (-1, LANES)).sum(1)
                parts.append(torch.vmap(signs.correlate, 1, 1)(products))
            sums = to_double(torch.cat(parts))
            sums = sums * self._device_weights.like(sums)[:, None]
        return self._unsorted(sums)

    def trace_squared(
        self, coefficients: Array, entries: Array, flips: Array
    ) -> tuple[Tensor, Array]:
        """Tr(P A**2) for the identity and each string P, and A as blocks of columns; on the CPU.

        A = 2 sum_k c_k T_k(X) has at least 6 wires. `entries` and `flips` are those of 2 X.
        """
        size = 1 << self.n_bits
        shape = (size // WIDTH >> self.lifted, size, WIDTH)
        workers = min(threads.available(), shape[0])
        even, odd = allocate(dict.fromkeys(("even", "odd"), (shape, np.float64)))[0].values()
        scratch = np.empty((workers, LANES, TILE))
        sums = np.zeros((workers, len(self._order), LANES))
        job = kernels.Series(coefficients, entries, flips, even, odd, scratch, sums, workers)
        arguments = (job, self.tables(np.float64))
        kernels.series.launch(arguments, even.dtype, workers, n_rounds=len(coefficients) + 1)
        return self._unsorted(torch.from_numpy(sums.sum((0, 2)))), even

    def _unsorted(self, sums: Tensor) -> Tensor:
        found = sums.new_zeros(self._count, *sums.shape[1:])
        found[torch.as_tensor(self._order, device=sums.device)] = sums
        return found

    def tables(self, dtype: Any) -> kernels.Strings:
        signs = self._tile_signs.astype(dtype, copy=False)
        return kernels.Strings(self.flips, self._starts, self._signs, self._weights, signs)

    @cached_property
    def _tile_signs(self) -> Array:
        return sign_table(self._signs, TILE_BITS)

    @cached_property
    def _device_weights(self) -> Constant:
        return Constant(self._weights)

    @cached_property
    def _group_signs(self) -> list[tuple[slice, Signs]]:
        groups = map(slice, self._starts, self._starts[1:])
        return [(group, Signs(self._signs[group], self.n_bits)) for group in groups]

    def _launch(self, x: Tensor, y: Tensor, n_sums: int) -> Array:
        fits = x.shape == y.shape == (1 << self.n_bits, WIDTH) and x.dtype == y.dtype
        if not (fits and x.is_contiguous() and y.is_contiguous()):
            raise ValueError(f"blocks must be alike, contiguous and (2**{self.n_bits}, {WIDTH})")
        rows = min(TILE, 1 << self.n_bits)
        first = x.numpy()
        workers = max(1, min(threads.available(), len(x) * len(self.flips) // WORK_PER_THREAD))
        scratch = np.empty((workers, max(len(self.flips), LANES), TILE), first.dtype)
        job = kernels.Job(first, y.numpy(), scratch, np.zeros((workers, n_sums, LANES)), workers)
        kernels.run.launch((job, self.tables(first.dtype), rows), first.dtype, workers)
        return job.sums

    def _groups(self, x: Tensor) -> Iterator[tuple[slice, Signs, Tensor]]:
        """In plain torch: each flip's strings, their signs, and x with its rows flipped."""
        rows = torch.arange(1 << self.n_bits, device=x.device)
        for flip, (group, signs) in zip(self.flips, self._group_signs, strict=True):
            yield group, signs, x.index_select(0, rows ^ int(flip))
