"""Pauli strings and sums as bit masks: no term is ever stored as a matrix."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from qtorch.circuits.parts import check_positive
from qtorch.engine.frame import Frame
from qtorch.engine.paulis import Observable, PauliSums, count_wires, spell, strings_of

Array = NDArray[Any]
MAX_WIRES = 62  # masks are int64


def check_wires(n_wires: int) -> None:
    check_positive(n_wires=n_wires)
    if n_wires > MAX_WIRES:
        raise ValueError(f"n_wires must be at most {MAX_WIRES}, got {n_wires}")


def sign_table(masks: Array, n_bits: int) -> Array:
    """(-1)**popcount(mask & a) for all addresses a: (masks, 2**n_bits) in float64."""
    return 1.0 - 2.0 * (np.bitwise_count(masks[:, None] & np.arange(1 << n_bits)) & 1)


class Signs:
    """The sign table of some masks, kept as two factors of about 2**(n_bits / 2) columns each."""

    def __init__(self, masks: Array, n_bits: int, like: Tensor) -> None:
        low_bits = n_bits // 2
        self.high = like.new_tensor(sign_table(masks >> low_bits, n_bits - low_bits))
        self.low = like.new_tensor(sign_table(masks, low_bits))

    def combine(self, weights: Tensor) -> Tensor:
        """weights @ table: (masks,) -> (2**n_bits,)."""
        return ((self.high.T * weights) @ self.low).flatten()

    def correlate(self, values: Tensor) -> Tensor:
        """table @ values: (2**n_bits,) -> (masks,)."""
        return (self.high @ values.reshape(self.high.shape[1], -1) * self.low).sum(1)


class PauliTerms:
    """Observables H_i, each a weighted sum of the distinct Pauli `strings`.

    String k acts as (P v)[a] = factors[k] * i**imaginary[k] * (-1)**popcount(a & signs[k])
    * v[a ^ flips[k]], with wire 0 as the most significant bit of a.
    """

    def __init__(self, observables: Sequence[Observable], n_wires: int | None = None) -> None:
        self.n_wires = count_wires(observables) if n_wires is None else n_wires
        check_wires(self.n_wires)
        parsed, frame = PauliSums(observables, self.n_wires).strings, Frame(self.n_wires)
        self.observables = tuple(
            term.upper() if isinstance(term, str) else strings_of(term) for term in observables
        )
        self.strings = tuple(spell(dict(string), self.n_wires) for string in parsed)
        masks = np.array([frame.term(string) for string in parsed], dtype=np.int64).T.copy()
        self.flips, self.imaginary, self.signs, self.factors = masks
        self.mixing: Array | None = None  # (strings, terms), unless the terms are the strings
        if self.observables != self.strings:
            rows = {text: row for row, text in enumerate(self.strings)}
            self.mixing = np.zeros((len(self.strings), len(self)))
            for column, observable in enumerate(self.observables):
                for text, weight in strings_of(observable).items():
                    self.mixing[rows[text], column] = weight

    def __len__(self) -> int:
        return len(self.observables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_entries"}

    @property
    def is_diagonal(self) -> bool:
        return not self.flips.any()

    @cached_property
    def key(self) -> str:
        return repr(self.observables)

    @cached_property
    def unmixed(self) -> "PauliTerms":
        """The strings as terms of their own."""
        return self if self.mixing is None else PauliTerms(self.strings)

    def spread(self, theta: Tensor) -> Tensor:
        """The weight of each string in sum_i theta_i H_i: (..., terms) -> (..., strings)."""
        return theta if self.mixing is None else theta @ theta.new_tensor(self.mixing.T)

    def gather(self, values: Tensor) -> Tensor:
        """Expectations of the terms from those of the strings: (..., strings) -> (..., terms)."""
        return values if self.mixing is None else values @ values.new_tensor(self.mixing)

    def gather_errors(self, errors: Tensor) -> Tensor:
        """Like `gather`, for independent standard errors."""
        if self.mixing is None:
            return errors
        return (errors.square() @ errors.new_tensor(self.mixing**2)).sqrt()

    def weights(self, theta: Tensor) -> Array:
        """`spread` as a float64 array."""
        weights = self.spread(theta.detach().double()).numpy(force=True)
        if not np.isfinite(weights).all():
            raise ValueError("theta holds NaN or infinity; restart training with smaller steps")
        return weights

    def is_real(self, theta: Tensor) -> bool:
        """Whether H(theta) is a real matrix, that is, no string with an odd number of Ys is on."""
        return not (self.weights(theta) * self.imaginary).any()

    @cached_property
    def _entries(self) -> tuple[Array, Array]:
        rows = np.arange(1 << self.n_wires)
        values = self.factors[:, None] * sign_table(self.signs, self.n_wires)
        return rows << self.n_wires | rows ^ self.flips[:, None], values

    def entries(self, device: torch.device, real: bool) -> tuple[Tensor, Tensor]:
        """The flat places and the values of each string's entries, both (strings, 2**n).

        If `real`, the values of imaginary strings lack their factor i.
        """
        places, values = (torch.as_tensor(array, device=device) for array in self._entries)
        if not real:
            values = values * torch.as_tensor(1j**self.imaginary, device=device)[:, None]
        return places, values

    def matrix(self, theta: Tensor, real: bool = False) -> Tensor:
        """sum_i theta_i H_i, (2**n, 2**n), in double precision. Pass `real` only if it is."""
        places, values = self.entries(theta.device, real)
        values = (values * self.spread(theta.double())[:, None]).flatten()
        flat = values.new_zeros(1 << 2 * self.n_wires).index_add(0, places.flatten(), values)
        return flat.reshape(1 << self.n_wires, -1)

    def read(self, matrix: Tensor) -> Tensor:
        """Re Tr(matrix H_i), (terms,), from 2**n entries per string."""
        places, values = self.entries(matrix.device, real=not matrix.is_complex())
        traces = (matrix.reshape(-1)[places] * values.conj()).sum(1)
        if matrix.is_complex():
            return self.gather(traces.real)
        return self.gather(traces * traces.new_tensor(1 - self.imaginary))
