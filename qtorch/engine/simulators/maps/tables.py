"""The matrices of a network. All of a kind are computed together, as one table."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import product
from math import gcd, pi
from typing import Any

import torch
from torch import Tensor

from qtorch.engine.compile.gates import GATES, DenseGate, Gate
from qtorch.engine.compile.operations import Angle, Wires, evaluate_angles
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.maps.network import Map
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.matrices import frequencies, gate_matrices
from qtorch.support.constants import Constant
from qtorch.support.torch_private import outside_transforms

Form = Callable[[Tensor], Tensor]  # from gates (count, 2**k, 2**k) to real matrices


class Catalogue:
    """The maps of a network as they are added, and for each kind of matrix, the members in use."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.maps: list[Map] = []
        self.kinds: dict[Any, dict[Any, int]] = {}
        self._tables: dict[Hashable, int] = {}

    def add(self, wires: Wires, kind: Hashable, member: Hashable) -> None:
        """Equal members share a matrix, as do fixed gates, and those that upload an input again."""
        table = self._tables.setdefault(kind, len(self._tables))
        members = self.kinds.setdefault(kind, {})
        self.maps.append(Map(wires, table, members.setdefault(member, len(members))))

    def add_named(self, gate: Gate) -> None:
        per_sample = any(angle.per_sample for angle in gate.angles)
        kind = NamedGates(self.form, gate.name, len(gate.wires), gate.inverse, per_sample)
        self.add(gate.wires, kind, gate.angles)

    def add_dense(self, gate: DenseGate, place: int, per_sample: bool) -> None:
        """Its matrix is that number among the inputs'."""
        alike = gate._replace(wires=tuple(range(len(gate.wires))))
        self.add(gate.wires, DenseGates(self.form, alike, per_sample), place)


@dataclass(frozen=True)
class NamedGates:
    form: Form
    name: str
    width: int
    inverse: bool
    per_sample: bool

    def table(self, members: Sequence[tuple[Angle, ...]], inputs: Inputs) -> Tensor:
        rates, terms = _series(self.form, self.name, self.width, self.inverse)
        matrices = terms.like(inputs.shared)
        if not members[0]:
            return matrices[None, :1]
        rows = inputs.per_sample if self.per_sample else inputs.per_sample.new_empty(1, 0)
        angles = evaluate_angles([angle for own in members for angle in own], rows, inputs.shared)
        phases = (angles.reshape(-1, len(members[0]), 1) * rates.like(angles)).sum(1)
        entries = torch.cat([phases.cos(), phases.sin()], dim=1) @ matrices.flatten(1)
        return entries.view(len(rows), len(members), *matrices.shape[1:])


@dataclass(frozen=True)
class DenseGates:
    form: Form
    gate: DenseGate
    per_sample: bool

    def table(self, members: Sequence[int], inputs: Inputs) -> Tensor:
        given = torch.cat([inputs.matrices[place] for place in members])
        matrices = self.form(dense.full_matrix(self.gate, given))
        return matrices.unflatten(0, (len(members), -1)).transpose(0, 1)


@functools.lru_cache(maxsize=256)
def _series(form: Form, name: str, width: int, inverse: bool) -> tuple[Constant, Constant]:
    """A named gate's matrix in this form is sum_f cos(f . angles) A_f + sin(f . angles) B_f.

    Returns the frequencies (angles, m), and all A and then all B, (2m, size, size). They are the
    Fourier transform of the gate over a period of each angle.
    """
    n_angles = GATES[name].n_angles
    with outside_transforms():
        found = [_harmonics(frequencies(name, width, index)) for index in range(n_angles)]
        counts = [len(multiples) for _, multiples in found]
        grid = torch.tensor(
            list(product(*(multiples for _, multiples in found))), dtype=torch.float64, device="cpu"
        )
        lowest = grid.new_tensor([frequency for frequency, _ in found])
        angles = grid * (2 * pi / lowest / grid.new_tensor(counts))
        values = form(gate_matrices(name, width, inverse, angles, fused=False))
        spectrum = values.view(*counts, *values.shape[1:]).to(torch.complex128)
        for axis in range(n_angles):
            spectrum = torch.fft.fft(spectrum, dim=axis, norm="forward")
        parts = torch.view_as_real(spectrum.reshape(values.shape).conj_physical())
        parts = parts.where(parts.abs() > 1e-13, 0)
        # A real function has f and -f alike. The half that comes first stands for both.
        rank = grid @ grid.new_tensor([max(counts) ** axis for axis in range(n_angles)])
        used = (rank >= 0) & parts.flatten(1).any(1)
        parts = parts[used] * (1 + (rank[used] > 0))[:, None, None, None]
        return Constant((grid[used] * lowest).T), Constant(torch.cat(parts.unbind(-1)))


def _harmonics(halves: list[int]) -> tuple[float, list[int]]:
    """A frequency, and its multiples in the order of an FFT.

    They suffice for the entries of a gate with these `frequencies`, for their conjugates, and for
    the product of one with the conjugate of another.
    """
    spacing = gcd(*halves) or 1
    highest = (max(*halves, 0) - min(*halves, 0)) // spacing
    return spacing / 2, [*range(highest + 1), *range(-highest, 0)]
