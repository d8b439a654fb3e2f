"""The outputs that are not the expectation of an observable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from qtorch.support.observables import Observable, distinct_wires


@dataclass(frozen=True)
class Variance:
    """<H**2> - <H>**2 for an observable H: one output, alone or in a `measure` list.

    From an exact state it costs about three expectations of H. With shots, noise or a mixed state
    it reads the Pauli strings of H**2, of which T terms give at most T (T + 1) / 2. Where readings
    are random, the circuit runs twice and the output is the unbiased estimate
    (<H**2>_1 + <H**2>_2) / 2 - <H>_1 <H>_2, which can fall below zero.

    Args:
        observable: H, in any form that `measure` takes.
    """

    observable: Observable


@dataclass(frozen=True)
class OnWires:
    wires: Any = None  # a tuple, or None for all of them

    def __init__(self, wires: int | Iterable[int] | None = None) -> None:
        object.__setattr__(self, "wires", None if wires is None else distinct_wires(wires))


class Probabilities(OnWires):
    """The 2**k probabilities of the outcomes on k wires, alone or in a `measure` list.

    With shots they are the frequencies. On a few wires they cost as much as 2**k Pauli strings, so
    the circuit may be of any width.

    Args:
        wires: the first is the most significant bit of an outcome. By default all, in order.
    """


class ReducedDensity(OnWires):
    """The complex density matrix (2**k, 2**k) of k wires, with all others traced out.

    It is read from the state, or from 4**k Pauli strings. With shots it is their linear inversion,
    which is unbiased but may have negative eigenvalues.

    Args:
        wires: the first is the most significant bit of an index. By default all, in order.
    """


class Samples(OnWires):
    """The bits that each shot gives on k wires: (shots, k) of 0 and 1, in the layer's dtype.

    The layer needs `shots`. Samples have no gradient.

    Args:
        wires: one for each column. By default all, in order.
    """
