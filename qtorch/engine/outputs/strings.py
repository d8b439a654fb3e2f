"""Outputs from the expectations of Pauli strings, which every simulator and device can give."""

from collections.abc import Sequence
from itertools import accumulate, product
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.outputs.given import terms_with_bits
from qtorch.engine.outputs.kinds import OnWires, Probabilities, ReducedDensity, Samples, Variance
from qtorch.support.constants import Constant
from qtorch.support.observables import MATRICES, Terms, as_string, check_expansion
from qtorch.support.paulis import PauliSums, centred, square

ROUNDING = 1e-5  # a probability that is negative by less is zero
_TO_PROBABILITIES = Constant([[0.5, 0.5], [0.5, -0.5]])  # from (I, Z)
_TO_ENTRIES = Constant(torch.tensor(list(MATRICES.values()), device="cpu").flatten(1) / 2)


class FromStrings:
    """Each entry of `measure` is worked out from a few sums of strings."""

    def __init__(self, entries: Sequence[Any], n_wires: int) -> None:
        sums = [_sums_for(entry, n_wires) for entry in entries]
        self._sums = PauliSums.from_terms([terms for own in sums for terms in own], n_wires)
        self.readout = self._sums.strings
        ends = accumulate(map(len, sums))
        # The columns of the sums that are not outputs as they are.
        self._ranges = [
            (_kind(entry), end - len(own), end)
            for entry, own, end in zip(entries, sums, ends, strict=True)
            if isinstance(entry, OnWires | Variance)
        ]

    def finish(self, readings: Tensor, second_run: Tensor | None = None) -> Tensor:
        """(batch, strings) -> (batch, outputs). Only variances use a second, independent run."""
        values = self._sums.combine(readings)
        others = values if second_run is None else self._sums.combine(second_run)
        parts, done = [], 0
        for kind, first, end in self._ranges:
            own = values[:, first:end]
            if kind == "density":
                return _density(own)
            parts.append(values[:, done:first])
            parts.append(
                _variance(own, others[:, first:end]) if kind == "variance" else _probabilities(own)
            )
            done = end
        return torch.cat([*parts, values[:, done:]], dim=1) if parts else values


def _kind(entry: OnWires | Variance) -> str:
    if isinstance(entry, Probabilities | Samples):
        return "probabilities"
    return "variance" if isinstance(entry, Variance) else "density"


def _sums_for(entry: Any, n_wires: int) -> list[Terms]:
    if isinstance(entry, Variance):
        terms = centred(terms_with_bits(entry.observable, n_wires))
        return [terms, square(terms)]
    if not isinstance(entry, OnWires):
        return [terms_with_bits(entry, n_wires)]
    letters = "IXYZ" if isinstance(entry, ReducedDensity) else "IZ"
    check_expansion(entry, len(letters) ** len(entry.wires))
    words = product(letters, repeat=len(entry.wires))
    return [{as_string(zip(entry.wires, word, strict=True)): 1.0} for word in words]


def _variance(moments: Tensor, others: Tensor) -> Tensor:
    """The square of one estimate of the mean would be biased, and the product of two is not."""
    return (moments[:, 1:] + others[:, 1:]) / 2 - moments[:, :1] * others[:, :1]


def _probabilities(parities: Tensor) -> Tensor:
    found = _on_each_wire(_TO_PROBABILITIES.like(parities), parities)
    plain = found.detach()
    return found - torch.where((plain < 0) & (plain > -ROUNDING), plain, 0)


def _density(expectations: Tensor) -> Tensor:
    """rho = sum_P <P> P / 2**k."""
    k = (expectations.shape[1].bit_length() - 1) // 2
    values = torch.complex(expectations, torch.zeros_like(expectations))
    entries = _on_each_wire(_TO_ENTRIES.like(values), values).unflatten(1, (2,) * 2 * k)
    return entries.permute(0, *range(1, 2 * k, 2), *range(2, 2 * k + 1, 2)).flatten(1)


def _on_each_wire(matrix: Tensor, values: Tensor) -> Tensor:
    """values @ (matrix (x) ... (x) matrix), for a matrix of size 2 or 4."""
    size = matrix.shape[0]
    for _ in range((values.shape[1].bit_length() - 1) // (size // 2)):
        values = (values.unflatten(1, (size, -1)).mT @ matrix).flatten(1)
    return values
