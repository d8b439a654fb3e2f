"""Pauli strings and weighted sums of them."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import isfinite
from numbers import Complex

import torch
from torch import Tensor

from qtorch.support.constants import on_device

PauliString = tuple[tuple[int, str], ...]  # (wire, "X" | "Y" | "Z"), by wire; identities omitted
Observable = str | Mapping[str, float]
ROUNDING = 1e-12  # the largest imaginary part that a weight of size 1 or less may have
MATRICES: dict[str, list[list[complex]]] = {
    "I": [[1, 0], [0, 1]],
    "X": [[0, 1], [1, 0]],
    "Y": [[0, -1j], [1j, 0]],
    "Z": [[1, 0], [0, -1]],
}


def parse_string(text: str, n_wires: int) -> PauliString:
    """Read a string such as "ZIX", whose first letter acts on wire 0."""
    if not isinstance(text, str) or set(text.upper()) - set("IXYZ"):
        raise ValueError(f"Pauli string {text!r} may hold only the letters I, X, Y and Z")
    if len(text) != n_wires:
        raise ValueError(
            f"Pauli string {text!r} has {len(text)} letters but there are {n_wires} wires; "
            "give one letter per wire, with I where nothing is measured"
        )
    return tuple((wire, letter) for wire, letter in enumerate(text.upper()) if letter != "I")


_parse_once = functools.lru_cache(maxsize=1 << 14)(parse_string)


def spell(letters: Mapping[int, str], n_wires: int) -> str:
    """The string with these letters on these wires, and I elsewhere."""
    return "".join(letters.get(wire, "I") for wire in range(n_wires))


def strings_on(wires: Sequence[int], n_wires: int) -> Iterator[str]:
    """The 3**k strings that act on just these k wires, from X..X to Z..Z."""
    for letters in product("XYZ", repeat=len(wires)):
        yield spell(dict(zip(wires, letters, strict=True)), n_wires)


def _real_weight(text: str, weight: object) -> float:
    """Qiskit and OpenFermion hold real weights as complex numbers, up to rounding."""
    if isinstance(weight, float) and isfinite(weight):
        return float(weight)
    if isinstance(weight, Complex):
        value = complex(weight)
        if isfinite(value.real) and abs(value.imag) <= ROUNDING * max(1.0, abs(value.real)):
            return value.real
    raise ValueError(
        f"the weight of {text!r} must be a finite real number, got {weight!r}; "
        "for trainable weights, measure the strings and weight the outputs"
    )


def strings_of(observable: Observable) -> dict[str, float]:
    """The observable as upper-case strings and their weights."""
    weights: dict[str, float] = {}
    for text, weight in [(observable, 1.0)] if isinstance(observable, str) else observable.items():
        weights[text.upper()] = weights.get(text.upper(), 0.0) + _real_weight(text, weight)
    return weights


def norm_bound(observable: Observable) -> float:
    """The sum of the absolute weights, which no expectation exceeds."""
    return sum(map(abs, strings_of(observable).values()))


def count_wires(observables: Sequence[Observable]) -> int:
    """The length of the first Pauli string."""
    _check_list(observables)
    first = observables[0]
    text = first if isinstance(first, str) else next(iter(first), None)
    if not isinstance(text, str) or not text:
        raise ValueError(f"{first!r} must hold a Pauli string such as 'ZIX'")
    return len(text)


def _check_list(observables: Sequence[Observable]) -> None:
    wanted = "give a list of Pauli strings ('ZIX') and sums ({'ZZI': 0.5, 'IXX': -1.0})"
    if isinstance(observables, str) or not isinstance(observables, Sequence) or not observables:
        raise ValueError(f"{wanted}, got {observables!r}")
    for observable in observables:
        if not isinstance(observable, (str, Mapping)):
            raise ValueError(f"{wanted}, got the entry {observable!r}")


class PauliSums:
    """Observables as distinct strings and the real weights that add them up."""

    def __init__(self, observables: Sequence[Observable], n_wires: int | None = None) -> None:
        _check_list(observables)
        self.n_wires = n_wires = count_wires(observables) if n_wires is None else n_wires
        columns: dict[PauliString, int] = {}
        entries: list[tuple[int, int, float]] = []  # string, observable, weight
        self.n_observables = len(observables)
        for index, observable in enumerate(observables):
            terms = {observable: 1.0} if isinstance(observable, str) else observable
            if not terms:
                raise ValueError(f"observable {index} is an empty sum; give it a Pauli string")
            for text, weight in terms.items():
                column = columns.setdefault(_parse_once(text, n_wires), len(columns))
                entries.append((column, index, _real_weight(text, weight)))
        self.strings, self._tables = tuple(columns), tuple(zip(*entries, strict=True))
        self._is_identity = entries == [(k, k, 1.0) for k in range(self.n_observables)]

    def combine(self, expectations: Tensor, absolute: bool = False) -> Tensor:
        """Map the strings' expectations (batch, strings) to (batch, observables).

        `absolute` drops the weights' signs, which is how error bounds add up.
        """
        if self._is_identity:
            return expectations
        strings, owners, weights = (
            on_device(table, dtype, expectations.device)
            for table, dtype in zip(
                self._tables, (torch.int64, torch.int64, expectations.dtype), strict=True
            )
        )
        terms = expectations.index_select(1, strings) * (weights.abs() if absolute else weights)
        return terms.new_zeros(terms.shape[0], self.n_observables).index_add(1, owners, terms)
