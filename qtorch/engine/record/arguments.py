"""Check the wires and angles that a circuit gives to a gate."""

import functools
import operator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES
from qtorch.engine.compile.operations import Wires
from qtorch.engine.record.layout import Source


class Entry(NamedTuple):
    """A named gate. Its angles are the tape's next tensor, or without `source` its next floats."""

    name: str
    wires: Wires
    inverse: bool
    source: Source | None


def as_wires(name: str, wires: Any) -> Wires:
    try:
        if type(wires) is not list:
            wires = (wires,) if isinstance(wires, (int, np.integer)) else wires
            wires = wires.reshape(-1).tolist() if isinstance(wires, Tensor) else wires
        return tuple(map(operator.index, wires))
    except TypeError:
        raise TypeError(
            f"{name} takes wires as an integer or a list of integers, got {wires!r}"
        ) from None


def check_wires(name: str, wires: Wires, expected: int | None, n_wires: int) -> Wires:
    if expected not in (None, len(wires)) or not (wires or name == "globalphase"):
        raise ValueError(f"{name} acts on {expected or 'some'} wire(s), got {list(wires)}")
    if len(set(wires)) < len(wires):
        raise ValueError(f"{name} needs distinct wires, got {list(wires)}")
    for wire in wires:
        if not 0 <= wire < n_wires:
            raise ValueError(
                f"{name} got wire {wire}, but the wires are 0 to {n_wires - 1}; "
                "change the wire or raise n_wires"
            )
    return wires


@functools.lru_cache(maxsize=1 << 14)
def checked_entry(
    name: str,
    wires: Wires,
    inverse: bool,
    n_wires: int,
    shape: tuple[int, ...] | None = None,
    dtype: torch.dtype | None = None,
) -> Entry:
    """A gate whose angles, if it has any, are a tensor of this shape and dtype."""
    expected, n_angles, _ = GATES[name]
    check_wires(name, wires, expected, n_wires)
    if not n_angles:
        if shape is not None and 0 not in shape:
            raise ValueError(f"{name} takes no angles, but got params; leave them out")
        return Entry(name, wires, inverse, None)
    if shape is None or dtype is None:
        raise ValueError(f"{name} takes {n_angles} angle(s); pass them as params=")
    if dtype.is_complex:
        raise TypeError(f"{name} takes real angles, got {dtype}")
    shape = tuple(shape)
    if len(shape) <= 2 and prod(shape) == n_angles and shape[-1:] in ((), (n_angles,)):
        return Entry(name, wires, inverse, Source(shape, False))
    if shape and shape[1:] in ((n_angles,), () if n_angles == 1 else None):
        return Entry(name, wires, inverse, Source(shape[1:], True))
    raise ValueError(
        f"{name} takes {n_angles} angle(s), with shape ({n_angles},) or (batch, {n_angles}), "
        f"got {shape}"
    )
