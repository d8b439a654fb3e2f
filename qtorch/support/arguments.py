"""Arguments that every package reads in the same way."""

import operator
from collections.abc import Sequence
from typing import Any

from torch import nn

from qtorch.support.checks import check_positive

SampleShape = int | Sequence[int]


def as_shape(sample_shape: SampleShape) -> tuple[int, ...]:
    """The leading axes of a `sample`. A count n stands for the shape (n,)."""
    given: Any = sample_shape
    sizes = tuple(given) if isinstance(given, Sequence) else (given,)
    for size in sizes:
        if not hasattr(size, "__index__") or size < 0:
            raise ValueError(
                "sample takes a count such as 100 or a shape such as (10, 10), of integers "
                f"from 0; got {sample_shape!r}"
            )
    return sizes


def wires_of(circuit: nn.Module, n_wires: int | None) -> int:
    """`n_wires` if it is given, and otherwise the number that the circuit declares."""
    if n_wires is None:
        n_wires = declared_wires(circuit)
    if n_wires is None:
        raise ValueError(f"{type(circuit).__name__} has no attribute n_wires; pass n_wires=")
    check_positive(n_wires=n_wires)
    return operator.index(n_wires)


def declared_wires(*circuits: nn.Module) -> int | None:
    """The largest `n_wires` among the circuits that have one. A `Chain` has that of its parts."""
    counts = []
    for circuit in circuits:
        count = getattr(circuit, "n_wires", None)
        if count is None and isinstance(circuit, nn.ModuleList):
            count = declared_wires(*circuit)
        if count is not None:
            counts.append(count)
    return max(counts, default=None)
