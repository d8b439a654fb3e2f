"""Outputs from exact amplitudes, where their Pauli strings would be too many."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.outputs.action import PauliAction
from qtorch.engine.outputs.kinds import OnWires, Probabilities, ReducedDensity, Variance
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.simulators.statevector.plain import probabilities
from qtorch.support import memory
from qtorch.support.observables import Hermitian, terms_of
from qtorch.support.paulis import centred


class FromStates:
    """A sample costs O(2**n) for each term of a sum, and O(2**(n + k)) for a matrix on k wires."""

    def __init__(self, entries: Sequence[Any], n_wires: int) -> None:
        self._parts = [
            (
                entry if isinstance(entry, OnWires) else _operator(entry, n_wires),
                _is_variance(entry),
            )
            for entry in entries
        ]

    def finish(self, states: Tensor, settings: Settings) -> Tensor:
        """(batch, 2**n) -> (batch, outputs)."""
        outputs = [_read(part, is_variance, states, settings) for part, is_variance in self._parts]
        return torch.cat(outputs, dim=1)


def by_wires(table: Tensor, wires: Sequence[int]) -> Tensor:
    """(batch, 2**n) -> (batch, 2**k, 2**(n - k)), with these wires' bits as the middle index."""
    n_wires = table.shape[1].bit_length() - 1
    others = [wire for wire in range(n_wires) if wire not in wires]
    moved = table.unflatten(1, (2,) * n_wires).permute(0, *[1 + w for w in (*wires, *others)])
    return moved.reshape(table.shape[0], 1 << len(wires), 1 << len(others))


def _is_variance(entry: Any) -> bool:
    return isinstance(entry, Variance)


def _operator(entry: Any, n_wires: int) -> Hermitian | PauliAction:
    observable = entry.observable if _is_variance(entry) else entry
    if isinstance(observable, Hermitian):
        return observable
    terms = terms_of(observable, n_wires)
    return PauliAction(centred(terms) if _is_variance(entry) else terms, n_wires)


def _read(part: Any, is_variance: bool, states: Tensor, settings: Settings) -> Tensor:
    if isinstance(part, Probabilities):
        return by_wires(probabilities(states), part.wires).sum(2)
    if isinstance(part, ReducedDensity):
        return _reduced_density(states, part.wires)
    if isinstance(part, Hermitian):
        split = by_wires(states, part.wires)
        states, images = split.flatten(1), (part.constant.like(split) @ split).flatten(1)
    else:
        images = part.apply(states, settings.fused)
    mean = (states.real * images.real + states.imag * images.imag).sum(1, keepdim=True)
    # As a squared norm, the variance stays accurate near an eigenstate.
    return probabilities(images - mean * states).sum(1, keepdim=True) if is_variance else mean


def _reduced_density(states: Tensor, wires: Sequence[int]) -> Tensor:
    if not torch.compiler.is_compiling():
        memory.require_bytes(
            len(states) * states.element_size() << 2 * len(wires),
            states.device,
            f"{len(states)} density matrices of {len(wires)} wires",
            "name fewer wires, or use a smaller batch",
        )
    split = by_wires(states, wires)
    return (split @ split.mH).flatten(1)
