"""Pauli strings and sums as bit masks: no term is ever stored as a matrix."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qtorch.engine import Frame
from qtorch.support import memory
from qtorch.support.checks import check_positive
from qtorch.support.constants import Constant
from qtorch.support.host import to_double, widest_dtype
from qtorch.support.paulis import Observable, PauliSums, as_list, count_wires, spell, strings_of

Array = NDArray[Any]
MAX_WIRES = 62  # masks are int64
MAX_DENSE_WIRES = 14


def check_wires(n_wires: int) -> None:
    check_positive(n_wires=n_wires)
    if n_wires > MAX_WIRES:
        raise ValueError(f"n_wires must be at most {MAX_WIRES}, got {n_wires}")


def spelled_out(observables: Sequence[Observable], n_wires: int) -> tuple[Observable, ...]:
    """Each as a string with a letter for every wire, or as a dict of such strings."""
    listed = as_list(observables)
    sums = [strings_of(observable, n_wires) for observable in listed]
    return tuple(
        next(iter(terms)) if [*terms.values()] == [1] and not isinstance(given, Mapping) else terms
        for given, terms in zip(listed, sums, strict=True)
    )


def is_plain(observables: Any) -> bool:
    """Whether this is a list of only strings, and dicts from strings to floats."""
    return isinstance(observables, list | tuple) and all(
        isinstance(term, str)
        or (type(term) is dict and all(isinstance(weight, float) for weight in term.values()))
        for term in observables
    )


def require_matrices(count: int, n_wires: int, real: bool, like: Tensor) -> None:
    """Refuse if so many dense matrices would not fit on the device of `like`."""
    if n_wires > MAX_DENSE_WIRES:
        raise ValueError(f"a dense matrix may have at most {MAX_DENSE_WIRES} wires, got {n_wires}")
    entry_bytes = widest_dtype(like).itemsize * (1 if real else 2)
    memory.require_bytes(
        count * entry_bytes * 4**n_wires,
        like.device,
        f"dense matrices of {n_wires} wires",
        "use fewer wires or solver='lanczos'",
    )


def sign_table(masks: Array, n_bits: int) -> Array:
    """(-1)**popcount(mask & a) for all addresses a: (masks, 2**n_bits) in float64."""
    return 1.0 - 2.0 * (np.bitwise_count(masks[:, None] & np.arange(1 << n_bits)) & 1)


class Signs:
    """The sign table of some masks, kept as two factors of about 2**(n_bits / 2) columns each."""

    def __init__(self, masks: Array, n_bits: int) -> None:
        low_bits = n_bits // 2
        self._high = Constant(sign_table(masks >> low_bits, n_bits - low_bits))
        self._low = Constant(sign_table(masks, low_bits))

    def combine(self, weights: Tensor) -> Tensor:
        """weights @ table: (masks,) -> (2**n_bits,)."""
        return ((self._high.like(weights).T * weights) @ self._low.like(weights)).flatten()

    def correlate(self, values: Tensor) -> Tensor:
        """table @ values: (2**n_bits,) -> (masks,)."""
        high = self._high.like(values)
        return (high @ values.reshape(high.shape[1], -1) * self._low.like(values)).sum(1)


class PauliTerms:
    """The terms H_i of a Hamiltonian, in the form that solvers and targets are given.

    Each term is a weighted sum of the distinct Pauli `strings`. With wire 0 as the most significant
    bit of a, string k acts on a vector v as

        (P v)[a] = factors[k] * i**imaginary[k] * (-1)**popcount(a & signs[k]) * v[a ^ flips[k]]

    Args:
        observables: the terms, in any form that a layer's `measure` takes.
        n_wires: the number of qubits, at most 62; by default the fewest that hold the terms.
    """

    def __init__(self, observables: Sequence[Observable], n_wires: int | None = None) -> None:
        self.n_wires = count_wires(observables) if n_wires is None else n_wires
        check_wires(self.n_wires)
        self.observables = spelled_out(observables, self.n_wires)
        parsed, frame = PauliSums(self.observables, self.n_wires).strings, Frame(self.n_wires)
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
        return {
            name: value for name, value in vars(self).items() if name not in ("_entries", "z_signs")
        }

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

    def or_other(self, observables: Sequence[Observable] | None) -> "PauliTerms":
        """These terms, or the given ones on as many wires, parsed once for a training loop."""
        if observables is None:
            return self
        return _terms_from_json(json.dumps(spelled_out(observables, self.n_wires)))

    @cached_property
    def z_signs(self) -> Signs:
        """The diagonal of each string that has only Zs."""
        return Signs(self.signs, self.n_wires)

    @cached_property
    def has_only_zs(self) -> Constant:
        return Constant(self.flips == 0)

    @cached_property
    def _mixing(self) -> Constant:
        return Constant(self.mixing)

    @cached_property
    def _is_real(self) -> Constant:
        return Constant(1 - self.imaginary)

    @cached_property
    def _phases(self) -> Constant:
        return Constant(1j**self.imaginary)

    def spread(self, theta: Tensor) -> Tensor:
        """The weight of each string in sum_i theta_i H_i: (..., terms) -> (..., strings)."""
        return theta if self.mixing is None else theta @ self._mixing.like(theta).T

    def gather(self, values: Tensor) -> Tensor:
        """Expectations of the terms from those of the strings: (..., strings) -> (..., terms)."""
        return values if self.mixing is None else values @ self._mixing.like(values)

    def gather_errors(self, errors: Tensor) -> Tensor:
        """Like `gather`, for independent standard errors."""
        if self.mixing is None:
            return errors
        return (errors.square() @ errors.new_tensor(self.mixing**2)).sqrt()

    def weights(self, theta: Tensor) -> Array:
        """`spread` as a float64 array."""
        weights = self.spread(to_double(theta.detach())).numpy(force=True)
        if not np.isfinite(weights).all():
            raise ValueError("theta holds NaN or infinity; restart training with smaller steps")
        return weights

    def is_real(self, theta: Tensor) -> bool:
        """Whether H(theta) is a real matrix, that is, no string with an odd number of Ys is on."""
        return not (self.weights(theta) * self.imaginary).any()

    @cached_property
    def _entries(self) -> tuple[Constant, Constant]:
        rows = np.arange(1 << self.n_wires)
        values = self.factors[:, None] * sign_table(self.signs, self.n_wires)
        return Constant(rows << self.n_wires | rows ^ self.flips[:, None]), Constant(values)

    def entries(self, like: Tensor, real: bool) -> tuple[Tensor, Tensor]:
        """The flat places and the values of each string's entries, both (strings, 2**n).

        If `real`, the values of imaginary strings lack their factor i.
        """
        dtype = widest_dtype(like)
        places = self._entries[0].on(like.device)
        values = self._entries[1].on(like.device, dtype)
        if not real:
            values = values * self._phases.on(like.device, dtype.to_complex())[:, None]
        return places, values

    def matrix(self, theta: Tensor, real: bool = False) -> Tensor:
        """sum_i theta_i H_i, (2**n, 2**n), in double precision on a CPU. Pass `real` if it is."""
        places, values = self.entries(theta, real)
        values = (values * self.spread(theta.to(widest_dtype(theta)))[:, None]).flatten()
        flat = values.new_zeros(1 << 2 * self.n_wires).index_add(0, places.flatten(), values)
        return flat.reshape(1 << self.n_wires, -1)

    def read(self, matrix: Tensor) -> Tensor:
        """Re Tr(matrix H_i), (terms,), from 2**n entries per string."""
        places, values = self.entries(matrix, real=not matrix.is_complex())
        traces = (matrix.reshape(-1)[places] * values.conj()).sum(1)
        if matrix.is_complex():
            return self.gather(traces.real)
        return self.gather(traces * self._is_real.like(traces))


@lru_cache(maxsize=16)
def _terms_from_json(text: str) -> PauliTerms:
    return PauliTerms(json.loads(text))
