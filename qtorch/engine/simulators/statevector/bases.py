"""The probabilities of one state in many bases, as one batch of the kernels."""

import functools
from collections.abc import Iterator, Sequence
from math import pi

import numpy as np
from torch import Tensor

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.interface import Settings
from qtorch.engine.simulators.statevector import adjoint
from qtorch.support.constants import Constant
from qtorch.support.paulis import PauliString

FEW_BASES = 16  # are cheaper with a plan each, which the caches then still hold
CHUNK_AMPLITUDES = 1 << 20
_TO_Z_BASIS = {"X": (0.0, -pi / 2), "Y": (pi / 2, 0.0), "Z": (0.0, 0.0)}  # by RX, then RY


def probabilities(
    states: Tensor, bases: Sequence[PauliString], settings: Settings
) -> Iterator[Tensor]:
    """For each basis, (rows, 2**n) of the states (rows, 2**n). One plan serves all bases."""
    rows, size = states.shape
    n_wires = size.bit_length() - 1
    segment, options = _rotations(n_wires), (settings.fused, settings.memory_budget)
    angles = _angles(tuple(bases), n_wires).on(states.device, settings.dtype)
    for chunk in angles.split(max(1, CHUNK_AMPLITUDES // (rows * size))):
        copies = states.expand(len(chunk), -1, -1).flatten(0, 1)
        per_sample = chunk[:, None].expand(-1, rows, -1).flatten(0, 1)
        tables = adjoint.run(segment, per_sample, angles.new_empty(0), copies, *options)
        yield from tables.split(rows)


@functools.cache
def _rotations(n_wires: int) -> Segment:
    gates = [
        Gate(name, (wire,), (Angle(2 * wire + place, 1.0),))
        for wire in range(n_wires)
        for place, name in enumerate(("rx", "ry"))
    ]
    return Segment(n_wires, gates, "probs", from_zero=False)


@functools.lru_cache(maxsize=32)
def _angles(bases: tuple[PauliString, ...], n_wires: int) -> Constant:
    """(bases, 2 * n_wires)."""
    table = np.zeros((len(bases), n_wires, 2))
    for row, basis in zip(table, bases, strict=True):
        for wire, letter in basis:
            row[wire] = _TO_Z_BASIS[letter]
    return Constant(table.reshape(len(bases), -1))
