"""The outputs that are not the expectation of an observable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from qtorch.support.observables import Observable, distinct_wires


@dataclass(frozen=True)
class Variance:
    """The variance `<H**2> - <H>**2` of an observable H, as an output of a `QuantumLayer`.

    It is one number for each sample, and stands alone or in a `measure` list.

    From an exact state it costs about three expectations of H. With shots, noise or a mixed state
    it reads the Pauli strings of `H**2`, of which T terms give at most T (T + 1) / 2. Where
    readings are random, the circuit runs twice, and the output is this unbiased estimate, which can
    fall below zero:

        (<H**2>_1 + <H**2>_2) / 2 - <H>_1 <H>_2

    Args:
        observable: H, in any form that `measure` takes.

    Examples:
        After RY(x), Z has the mean `cos x` and the variance `sin(x)**2`.

        >>> import torch
        >>> import qtorch
        >>> def circuit(qdev, x):
        ...     qdev.ry(0, x[:, 0])
        >>> layer = qtorch.QuantumLayer(circuit, 1, measure=["Z", qtorch.Variance("Z")])
        >>> layer(torch.tensor([torch.pi / 3]))
        tensor([0.5000, 0.7500])
    """

    observable: Observable


@dataclass(frozen=True)
class OnWires:
    wires: Any = None  # a tuple, or None for all of them

    def __init__(self, wires: int | Iterable[int] | None = None) -> None:
        object.__setattr__(self, "wires", None if wires is None else distinct_wires(wires))


class Probabilities(OnWires):
    """The probabilities of the outcomes on k wires, as an output of a `QuantumLayer`.

    They have the shape `(2**k,)` for each sample, and stand alone or in a `measure` list. With
    shots they are the frequencies. On a few wires they cost as much as `2**k` Pauli strings, so the
    circuit may be of any width.

    Args:
        wires: the wires to measure, of which the first is the most significant bit of an outcome.
            By default they are all wires, in order.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> def circuit(qdev):
        ...     qdev.ry(2, torch.pi / 3)
        >>> qtorch.QuantumLayer(circuit, 3, measure=qtorch.Probabilities([2]))()
        tensor([0.7500, 0.2500])
    """


class ReducedDensity(OnWires):
    """The density matrix of k wires, with all others traced out, as an output of a `QuantumLayer`.

    It is a complex matrix `(2**k, 2**k)` for each sample. It is read from the state, or at the cost
    of `4**k` Pauli strings. With shots it is their linear inversion, which is unbiased but may have
    negative eigenvalues.

    Args:
        wires: the wires to keep, of which the first is the most significant bit of an index. By
            default they are all wires, in order.

    Examples:
        Half of a Bell pair is maximally mixed.

        >>> import torch
        >>> import qtorch
        >>> def bell(qdev):
        ...     qdev.h(0)
        ...     qdev.cnot([0, 1])
        >>> rho = qtorch.QuantumLayer(bell, 2, measure=qtorch.ReducedDensity([0]))()
        >>> torch.linalg.eigvalsh(rho)
        tensor([0.5000, 0.5000])
    """


class Samples(OnWires):
    """The bits that each shot gives on k wires, as an output of a `QuantumLayer`.

    They have the shape `(shots, k)` for each sample, and are 0 and 1 in the layer's dtype. The
    layer needs `shots`, and the bits have no gradient. They cost as much as the
    `Probabilities` of the same wires, and then one draw for each shot.

    Args:
        wires: the wire of each column. By default they are all wires, in order.

    Examples:
        >>> import torch
        >>> import qtorch
        >>> def circuit(qdev):
        ...     qdev.x(2)
        >>> qtorch.QuantumLayer(circuit, 3, measure=qtorch.Samples([2, 0]), shots=2)()
        tensor([[1., 0.],
                [1., 0.]])
    """
