"""A program's steps as real matrices that act on the expectations of Pauli strings."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.channels import DEPHASE, KRAUS, RESET, Channel, Fault, NoiseSite
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.operations import Wires
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.faults import Channels, Source
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.maps.network import Network
from qtorch.engine.simulators.maps.tables import Catalogue
from qtorch.engine.simulators.statevector import dense
from qtorch.support.constants import Constant, on_device
from qtorch.support.host import may_inspect
from qtorch.support.paulis import MATRICES
from qtorch.support.torch_private import outside_transforms

MAX_GATE_WIRES = 3  # a wider gate gets no matrix of 16**k entries
MAX_KRAUS_WIRES = 5
_FIXED = {
    RESET: ((1, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (1, 0, 0, 0)),
    DEPHASE: ((1, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 1)),
}
Rows = tuple[tuple[int, ...], ...]


class Stage(NamedTuple):
    """Steps that run as one network."""

    network: Network
    catalogue: Catalogue
    sample_floats: int  # in the matrices that each sample has for itself
    bits: Wires = ()  # it acts only where these wires, which hold measured bits, are all 1

    def tables(self, inputs: Inputs, noise: Channels | None) -> list[Tensor]:
        return [
            kind.table(tuple(members), inputs, *[noise] * isinstance(kind, _Faults))
            for kind, members in self.catalogue.kinds.items()
        ]


class WideGate(NamedTuple):
    """A gate that the state vector's kernels apply to both sides of the density matrix."""

    gate: Gate | DenseGate
    places: tuple[int, ...]  # that of a dense gate's matrix among the inputs'


@functools.lru_cache(maxsize=128)
def stages(
    program: Program, per_sample: tuple[bool, ...], letters: tuple[tuple[int, ...], ...]
) -> list[Stage | WideGate]:
    """The whole program. `per_sample` says which of the inputs' matrices have a row per sample.

    The first stage starts from nothing if the program starts from |0...0>. The last one leaves on
    each wire only the 1, 2 or 4 Paulis that `letters` lists, as numbers within IXYZ.
    """
    found: list[Stage | WideGate] = []
    catalogue = Catalogue(_of_unitaries)

    def close_stage(bits: Wires = (), read: Sequence[int] | None = None) -> None:
        nonlocal catalogue
        if catalogue.maps:
            from_zero = program.from_zero and not found
            network = Network(program.n_wires, catalogue.maps, False, from_zero, read)
            found.append(Stage(network, catalogue, _sample_floats(catalogue), bits))
        catalogue = Catalogue(_of_unitaries)

    for wire in range(program.n_wires if program.from_zero else 0):
        catalogue.add((wire,), _Fixed(), _FIXED[RESET])
    place = 0
    for step in program.steps:
        if isinstance(step, Fault):
            bits, wires = step.wires[: step.n_bits], step.wires[step.n_bits :]
            if stands_alone := bool(bits) or len(wires) > MAX_GATE_WIRES:
                close_stage()
            catalogue.add(wires, _Faults(len(wires)), step.source)
            if stands_alone:
                close_stage(bits)
        elif isinstance(step, Channel) and step.name == KRAUS:
            if stands_alone := len(step.wires) > MAX_GATE_WIRES:  # it is too wide for the kernel
                close_stage()
            catalogue.add(step.wires, _Kraus(len(step.wires), per_sample[place]), place)
            if stands_alone:
                close_stage()
            place += 1
        elif isinstance(step, Channel):
            for wire in step.wires:
                catalogue.add((wire,), _Fixed(), _FIXED[step.name])
        elif isinstance(step, Gate | DenseGate):
            is_dense = isinstance(step, DenseGate)
            if len(step.wires) > MAX_GATE_WIRES:
                close_stage()
                found.append(WideGate(step, (place,) * is_dense))
            elif isinstance(step, DenseGate):
                catalogue.add_dense(step, place, per_sample[place])
            elif step.wires:
                catalogue.add_named(step)
            place += is_dense
        elif not isinstance(step, NoiseSite):
            raise ValueError(f"a density matrix cannot run the step {step.name}")
    for wire, own in enumerate(letters):
        rows = tuple(tuple(int(letter == column) for column in range(4)) for letter in own)
        catalogue.add((wire,), _Fixed(), rows + ((0, 0, 0, 0),) * (4 - len(own)))
    close_stage(read=list(map(len, letters)))
    return found


def _sample_floats(catalogue: Catalogue) -> int:
    per_sample = [getattr(kind, "per_sample", False) for kind in catalogue.kinds]
    sizes = {(table, index): 16 ** len(wires) for wires, table, index in catalogue.maps}
    return sum(size for (table, _), size in sizes.items() if per_sample[table])


@dataclass(frozen=True)
class _Fixed:
    def table(self, members: tuple[Rows, ...], inputs: Inputs) -> Tensor:
        return on_device((members,), inputs.shared.dtype, inputs.shared.device)


@dataclass(frozen=True)
class _Faults:
    width: int

    def table(self, members: tuple[Source, ...], inputs: Inputs, noise: Channels) -> Tensor:
        if noise.tensors:
            return _of_faults(members, noise, inputs.shared)
        return _of_fixed_faults(members, noise).like(inputs.shared)


@dataclass(frozen=True)
class _Kraus:
    width: int
    per_sample: bool

    def table(self, members: tuple[int, ...], inputs: Inputs) -> Tensor:
        return torch.stack([_of_kraus(inputs.matrices[place], self.width) for place in members], 1)


def _of_faults(sources: tuple[Source, ...], noise: Channels, like: Tensor) -> Tensor:
    matrices = noise.transfer_matrices(sources, like)
    return torch.stack([matrices[source] for source in sources])[None]


@functools.lru_cache(maxsize=128)
def _of_fixed_faults(sources: tuple[Source, ...], noise: Channels) -> Constant:
    with outside_transforms():
        return Constant(
            _of_faults(sources, noise, torch.empty(0, dtype=torch.float64, device="cpu"))
        )


def paulis(like: Tensor) -> Tensor:
    """I, X, Y and Z: (4, 2, 2)."""
    entries = tuple(entry for matrix in MATRICES.values() for row in matrix for entry in row)
    return on_device(entries, like.dtype, like.device).view(4, 2, 2)


def _of_unitaries(unitaries: Tensor) -> Tensor:
    outer = unitaries[:, :, None, :, None] * unitaries.conj()[:, None, :, None, :]
    return _in_pauli_basis(outer.flatten(3).flatten(1, 2))


def _of_kraus(stacked: Tensor, width: int) -> Tensor:
    """From the operators one above the other, (rows, m * 2**k, 2**k)."""
    if width > MAX_KRAUS_WIRES:
        raise ValueError(f"a Kraus channel may act on at most {MAX_KRAUS_WIRES} wires, got {width}")
    size = stacked.shape[-1]
    operators = stacked.unflatten(1, (-1, size))
    on_entries = torch.einsum("rmac,rmbd->rabcd", operators, operators.conj())
    transfer = _in_pauli_basis(on_entries.reshape(-1, size**2, size**2))
    identity = torch.eye(size, dtype=stacked.dtype, device=stacked.device)
    excess = (stacked.mH @ stacked - identity).detach().abs().amax((1, 2), keepdim=True)
    is_complete = excess <= dense.UNITARITY_TOLERANCE
    if may_inspect(excess) and not is_complete.all():
        raise ValueError(
            "a Kraus channel loses or gains probability: the sum of K^H K over its operators "
            f"must be the identity, but is off by {excess.max():.3g}"
        )
    return transfer.where(is_complete, torch.nan)


def _in_pauli_basis(on_entries: Tensor) -> Tensor:
    """R[i, j] = tr(P_i E(P_j)) / 2**k, for a map E of a density matrix's entries."""
    basis = single = paulis(on_entries)
    while len(basis) < on_entries.shape[-1]:
        basis = torch.kron(basis, single)
    flat = basis.flatten(1)
    return (flat.conj() @ on_entries @ flat.T).real / basis.shape[-1]
