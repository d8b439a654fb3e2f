"""A program's steps as real matrices that act on the expectations of Pauli strings."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.channels import DEPHASE, KRAUS, RESET, Channel, Fault, NoiseSite
from qtorch.engine.compile.gates import DenseGate, Gate
from qtorch.engine.compile.operations import Wires, evaluate_angles
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.matrices import gate_matrices
from qtorch.support.constants import on_device
from qtorch.support.host import may_inspect
from qtorch.support.paulis import MATRICES

MAX_GATE_WIRES = 3  # a wider gate gets no matrix of 16**k entries
MAX_KRAUS_WIRES = 5
_FIXED = {
    RESET: ((1, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (1, 0, 0, 0)),
    DEPHASE: ((1, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 1)),
}


class Map(NamedTuple):
    wires: Wires
    matrix: Tensor  # (rows or 1, 4**k, 4**k), on the wires that follow the bits
    n_bits: int = 0  # it acts only where the first wires, which hold measured bits, are all 1


class WideGate(NamedTuple):
    """A gate that the state vector's kernels apply to both sides of the density matrix."""

    wires: Wires
    gate: Gate | DenseGate
    matrices: list[Tensor]  # that of a dense gate


Operation = Map | WideGate


def operations(
    program: Program, inputs: Inputs, settings: Settings, noise: Channels | None
) -> list[Operation]:
    """The whole program, in as few operations as fusing neighbours allows."""
    steps = [step for step in program.steps if not isinstance(step, NoiseSite)]
    narrow = [s for s in steps if isinstance(s, Gate) and 0 < len(s.wires) <= MAX_GATE_WIRES]
    of_gates = _of_named_gates(narrow, inputs, settings)
    sources = [step.source for step in steps if isinstance(step, Fault)]
    of_faults = {} if noise is None else noise.transfer_matrices(sources, inputs.shared)
    of_faults = {source: matrix[None] for source, matrix in of_faults.items()}
    matrices = iter(inputs.matrices)
    found: list[Operation] = []
    for step in steps:
        if isinstance(step, Fault):
            found.append(Map(step.wires, of_faults[step.source], step.n_bits))
        elif isinstance(step, Channel) and step.name == KRAUS:
            found.append(Map(step.wires, _of_kraus(next(matrices), step.wires)))
        elif isinstance(step, Channel):
            fixed = on_device(_FIXED[step.name], settings.dtype, settings.device)
            found += [Map((wire,), fixed[None]) for wire in step.wires]
        elif not isinstance(step, Gate | DenseGate):
            raise ValueError(f"a density matrix cannot run the step {step.name}")
        elif len(step.wires) > MAX_GATE_WIRES:
            own = [next(matrices)] if isinstance(step, DenseGate) else []
            found.append(WideGate(step.wires, step, own))
        elif isinstance(step, DenseGate):
            found.append(Map(step.wires, _of_unitaries(dense.full_matrix(step, next(matrices)))))
        elif step.wires:
            found.append(Map(step.wires, of_gates[step]))
    return _fuse(found, inputs.shared)


def _of_named_gates(gates: list[Gate], inputs: Inputs, settings: Settings) -> dict[Gate, Tensor]:
    """Gates of a kind are computed together."""
    kinds: dict[tuple[str, int, bool, bool], list[Gate]] = defaultdict(list)
    for gate in gates:
        per_sample = any(angle.per_sample for angle in gate.angles)
        kinds[gate.name, len(gate.wires), gate.inverse, per_sample].append(gate)
    found: dict[Gate, Tensor] = {}
    for (name, width, inverse, per_sample), members in kinds.items():
        rows = inputs.per_sample if per_sample else inputs.per_sample[:1]
        # Re-uploading repeats a gate with the same angles, and fixed gates have none.
        distinct = list(dict.fromkeys(gate.angles for gate in members))
        values = evaluate_angles([a for group in distinct for a in group], rows, inputs.shared)
        values = values.reshape(len(rows) * len(distinct), len(distinct[0]))
        stacked = _of_unitaries(gate_matrices(name, width, inverse, values, settings.fused))
        by_angles = dict(
            zip(distinct, stacked.unflatten(0, (len(rows), -1)).unbind(1), strict=True)
        )
        found |= {gate: by_angles[gate.angles] for gate in members}
    return found


def paulis(like: Tensor) -> Tensor:
    """I, X, Y and Z: (4, 2, 2)."""
    entries = tuple(entry for matrix in MATRICES.values() for row in matrix for entry in row)
    return on_device(entries, like.dtype, like.device).view(4, 2, 2)


def _of_unitaries(unitaries: Tensor) -> Tensor:
    return _in_pauli_basis(_kron([unitaries, unitaries.conj()]))


def _of_kraus(stacked: Tensor, wires: Wires) -> Tensor:
    """From the operators one above the other, (rows, m * 2**k, 2**k)."""
    if len(wires) > MAX_KRAUS_WIRES:
        raise ValueError(
            f"a Kraus channel may act on at most {MAX_KRAUS_WIRES} wires, got {len(wires)}"
        )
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


def _kron(factors: Sequence[Tensor]) -> Tensor:
    """The Kronecker product of each row's matrices."""
    product = factors[0]
    for factor in factors[1:]:
        outer = product[:, :, None, :, None] * factor[:, None, :, None, :]
        product = outer.flatten(3).flatten(1, 2)
    return product


def _fuse(separate: list[Operation], like: Tensor) -> list[Operation]:
    """One-wire maps wait, and join the next wider one. Successive maps on the same wires merge."""
    identity = torch.eye(4, dtype=like.dtype, device=like.device)[None]
    waiting: dict[int, Tensor] = {}
    fused: list[Operation] = []
    last: dict[int, int] = {}  # for each wire, the place in `fused` of its latest operation

    def flush(wires: Sequence[int]) -> None:
        pending = [wire for wire in wires if wire in waiting]
        for start in range(0, len(pending), 2):
            pair = tuple(pending[start : start + 2])
            append(Map(pair, _kron([waiting.pop(wire) for wire in pair])))

    def append(operation: Operation) -> None:
        places = {last.get(wire) for wire in operation.wires}
        place = places.pop() if len(places) == 1 else None
        if place is not None and _can_merge(earlier := fused[place], operation):
            assert isinstance(earlier, Map)
            assert isinstance(operation, Map)
            fused[place] = Map(operation.wires, operation.matrix @ earlier.matrix)
        else:
            last.update(dict.fromkeys(operation.wires, len(fused)))
            fused.append(operation)

    for operation in separate:
        wires = operation.wires
        if isinstance(operation, WideGate) or operation.n_bits:
            flush(wires)
            append(operation)
            continue
        matrix = operation.matrix
        if not waiting.keys().isdisjoint(wires):
            matrix = matrix @ _kron([waiting.pop(wire, identity) for wire in wires])
        if len(wires) == 1:
            waiting[wires[0]] = matrix
        else:
            append(Map(wires, matrix))
    flush(list(waiting))
    return fused


def _can_merge(first: Operation, second: Operation) -> bool:
    are_plain = all(isinstance(own, Map) and not own.n_bits for own in (first, second))
    return are_plain and first.wires == second.wires
