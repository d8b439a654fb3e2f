"""Pauli strings and weighted sums of them."""

import functools
from collections.abc import Mapping, Sequence
from math import isfinite
from numbers import Real

import torch
from torch import Tensor

PauliString = tuple[tuple[int, str], ...]  # (wire, "X" | "Y" | "Z"), by wire; identities omitted
Observable = str | Mapping[str, float]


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


class PauliSums:
    """Observables as distinct strings and the real weights that add them up."""

    def __init__(self, observables: Sequence[Observable], n_wires: int) -> None:
        columns: dict[PauliString, int] = {}
        entries: list[tuple[int, int, float]] = []  # string, observable, weight
        self.n_observables = len(observables)
        for index, observable in enumerate(observables):
            terms = observable if isinstance(observable, Mapping) else {observable: 1.0}
            if not terms:
                raise ValueError(f"observable {index} is an empty sum; give it a Pauli string")
            for text, weight in terms.items():
                if not isinstance(weight, Real) or not isfinite(weight):
                    raise ValueError(
                        f"the weight of {text!r} must be a finite real number, got {weight!r}; "
                        "for trainable weights, measure the strings and weight the outputs"
                    )
                column = columns.setdefault(parse_string(text, n_wires), len(columns))
                entries.append((column, index, float(weight)))
        self.strings, self._entries = tuple(columns), tuple(entries)
        self._is_identity = entries == [(k, k, 1.0) for k in range(self.n_observables)]

    def combine(self, expectations: Tensor) -> Tensor:
        """Map the strings' expectations (batch, strings) to (batch, observables)."""
        if self._is_identity:
            return expectations
        strings, owners, weights = _tables(self._entries, expectations.dtype, expectations.device)
        terms = expectations.index_select(1, strings) * weights
        return terms.new_zeros(len(terms), self.n_observables).index_add(1, owners, terms)


@functools.lru_cache(maxsize=64)
def _tables(
    entries: tuple[tuple[int, int, float], ...], dtype: torch.dtype, device: torch.device
) -> list[Tensor]:
    """Kept on the device, so that a call copies nothing. They outlive any mode or transform."""
    columns = zip(zip(*entries, strict=True), (torch.int64, torch.int64, dtype), strict=True)
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return [torch.tensor(column, dtype=kind, device=device) for column, kind in columns]
