"""Exact noise. A density matrix is held as the expectations of all 4**n Pauli strings.

In that basis gates and channels are real matrices, so a gate fuses with its noise and with the
one-wire gates before it. Nothing is inverted: a deep circuit is recomputed from checkpoints.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from math import isqrt
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Wires, evaluate_angles
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.noise import Channels
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.matrices import gate_matrices
from qtorch.support import memory
from qtorch.support.constants import on_device, take_columns
from qtorch.support.paulis import MATRICES, PauliString
from qtorch.support.torch_private import under_transform

MAX_WIRES = 13
MAX_GATE_WIRES = 5
CHUNK_BYTES = 1 << 26
Map = tuple[Wires, Tensor]  # a transfer matrix (rows or 1, 4**k, 4**k) on k wires


class DensityMatrix:
    """A sample costs O(gates * 4**n) time and O(sqrt(gates) * 4**n) memory."""

    def __init__(self, noise: Channels) -> None:
        self.noise = noise

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if isinstance(program.readout, str):
            return next(self.probabilities(program, inputs, settings, [()]))
        indices = [_index_of(string, program.n_wires) for string in program.readout]
        return _expectations(program, inputs, settings, self.noise, indices)

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        """The Hadamard transform of the expectations of all sub-strings of the basis."""
        n_wires = program.n_wires
        _check_width(n_wires)
        indices = []
        for basis in bases:
            own = [0]
            for wire in reversed(range(n_wires)):
                bit = _index_of(((wire, dict(basis).get(wire, "Z")),), n_wires)
                own += [index + bit for index in own]
            indices += own
        expectations = _expectations(program, inputs, settings, self.noise, indices)
        for values in expectations.split(1 << n_wires, dim=1):
            transform = on_device(((0.5, 0.5), (0.5, -0.5)), values.dtype, values.device)
            probabilities = per_wire(transform, values)
            yield probabilities - probabilities.detach().clamp(max=0)  # rounding may go below zero


def per_wire(matrix: Tensor, values: Tensor) -> Tensor:
    """Apply a 2x2 matrix to each bit of the index of `values`, (rows, 2**n)."""
    for _ in range(values.shape[1].bit_length() - 1):
        values = (values.unflatten(1, (2, -1)).mT @ matrix.T).flatten(1)
    return values


def _expectations(
    program: Program, inputs: Inputs, settings: Settings, noise: Channels, indices: list[int]
) -> Tensor:
    """(rows, len(indices)). Index sum_w p_w 4**(n - 1 - w) has the Pauli IXYZ[p_w] on wire w."""
    n_wires, rows = program.n_wires, inputs.rows
    _check_width(n_wires)
    memory.require_states(4, 2 * n_wires - 1, settings.dtype, settings.device)
    maps = _fuse(
        _transfer_matrices(program, inputs, settings), noise.transfer_matrix(inputs.shared)
    )
    sample_bytes = settings.dtype.itemsize << 2 * n_wires
    recompute = rows * sample_bytes * len(maps) > memory.SMALL and not under_transform()
    call = functools.partial(checkpoint, use_reentrant=False) if recompute else _call

    def run_chunk(chunk: slice) -> Tensor:
        def part(tensor: Tensor) -> Tensor:
            return tensor if tensor.shape[0] == 1 else tensor[chunk]

        initial = None if inputs.initial is None else part(inputs.initial)
        state, stride = _initial(initial, n_wires, inputs.shared), isqrt(len(maps)) + 1
        for start in range(0, len(maps), stride):
            state = call(_evolve, state, [(w, part(m)) for w, m in maps[start : start + stride]])
        return take_columns(state.flatten(1), indices).expand(len(range(rows)[chunk]), -1)

    size = max(1, CHUNK_BYTES // sample_bytes)
    if rows <= size:
        return run_chunk(slice(None))
    return torch.cat(
        [call(run_chunk, slice(start, start + size)) for start in range(0, rows, size)]
    )


def _check_width(n_wires: int) -> None:
    if n_wires > MAX_WIRES:
        raise ValueError(
            f"exact noise takes 4**n numbers, so it stops at {MAX_WIRES} interacting wires, "
            f"got {n_wires}; for an estimate, use method='trajectories', which takes fixed "
            "depolarizing and dephasing only"
        )


def _index_of(string: PauliString, n_wires: int) -> int:
    return sum("IXYZ".index(letter) << 2 * (n_wires - 1 - wire) for wire, letter in string)


def _call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)


def _transfer_matrices(program: Program, inputs: Inputs, settings: Settings) -> list[Map]:
    """One per step. Gates of a kind are computed together."""
    kinds: dict[tuple[str, int, bool, bool], list[int]] = defaultdict(list)
    found: dict[int, Tensor] = {}
    matrices = iter(inputs.matrices)
    for place, step in enumerate(program.steps):
        width = len(step.wires)
        if width > MAX_GATE_WIRES:
            raise ValueError(
                f"exact noise takes gates on at most {MAX_GATE_WIRES} wires, got one on "
                f"{list(step.wires)}; decompose it, or use method='trajectories'"
            )
        if not isinstance(step, Gate):
            found[place] = _from_unitaries(dense.full_matrix(step, next(matrices)))
        elif width:
            kinds[step.name, width, step.inverse, any(a.per_sample for a in step.angles)].append(
                place
            )
    for (name, width, inverse, per_sample), places in kinds.items():
        rows = inputs.per_sample if per_sample else inputs.per_sample[:1]
        # Re-uploading repeats a gate with the same angles, and fixed gates have none.
        angles = {place: program.steps[place].angles for place in places}  # type: ignore[union-attr]
        distinct = list(dict.fromkeys(angles.values()))
        values = evaluate_angles([a for group in distinct for a in group], rows, inputs.shared)
        values = values.reshape(len(rows) * len(distinct), len(distinct[0]))
        stacked = _from_unitaries(gate_matrices(name, width, inverse, values, settings.fused))
        by_angles = dict(
            zip(distinct, stacked.unflatten(0, (len(rows), -1)).unbind(1), strict=True)
        )
        found |= {place: by_angles[own] for place, own in angles.items()}
    return [(program.steps[place].wires, found[place]) for place in sorted(found)]


def _paulis(like: Tensor) -> Tensor:
    """I, X, Y and Z: (4, 2, 2)."""
    entries = tuple(entry for matrix in MATRICES.values() for row in matrix for entry in row)
    return on_device(entries, like.dtype, like.device).view(4, 2, 2)


def _from_unitaries(unitaries: Tensor) -> Tensor:
    """R[i, j] = tr(P_i U P_j U^H) / 2**k."""
    size = unitaries.shape[-1]
    basis = single = _paulis(unitaries)
    while basis.shape[-1] < size:
        basis = torch.kron(basis, single)
    flat = basis.flatten(1)
    return (flat.conj() @ _kron([unitaries, unitaries.conj()]) @ flat.T).real / size


def _kron(factors: Sequence[Tensor]) -> Tensor:
    """The Kronecker product of each row's matrices."""
    product = factors[0]
    for factor in factors[1:]:
        outer = product[:, :, None, :, None] * factor[:, None, :, None, :]
        product = outer.flatten(3).flatten(1, 2)
    return product


def _fuse(maps: list[Map], channel: Tensor) -> list[Map]:
    """Each wire's noise and one-wire gates wait, and join the next wider gate on that wire."""
    identity = torch.eye(4, dtype=channel.dtype, device=channel.device)[None]
    waiting: dict[int, Tensor] = {}
    fused: list[Map] = []
    for wires, matrix in maps:
        matrix = matrix @ _kron([waiting.get(wire, identity) for wire in wires])
        if len(wires) == 1:
            waiting[wires[0]] = channel @ matrix
        else:
            fused.append((wires, matrix))
            waiting.update(dict.fromkeys(wires, channel[None]))
    rest = list(waiting)
    pairs = [tuple(rest[start : start + 2]) for start in range(0, len(rest), 2)]
    return fused + [(wires, _kron([waiting[wire] for wire in wires])) for wires in pairs]


def _evolve(state: Tensor, maps: list[Map]) -> Tensor:
    """`state` is (rows, 4, ..., 4), with whatever strides the last step left."""
    for wires, matrix in maps:
        axes = [wire + 1 for wire in wires]
        # Keeping the other axes in their stored order makes the copy as regular as it can be.
        others = sorted(set(range(1, state.dim())) - set(axes), key=state.stride, reverse=True)
        order = [0, *axes, *others]
        moved = state.permute(order).reshape(state.shape[0], matrix.shape[-1], -1)
        rows = max(len(matrix), len(moved))
        result = torch.bmm(matrix.expand(rows, -1, -1), moved.expand(rows, -1, -1))
        state = result.view(rows, *state.shape[1:]).movedim(list(range(state.dim())), order)
    return state


def _initial(pure: Tensor | None, n_wires: int, like: Tensor) -> Tensor:
    if pure is None:
        zero = on_device((1, 0, 0, 1), like.dtype, like.device)
        return functools.reduce(torch.kron, [zero] * n_wires).view(1, *[4] * n_wires)
    rho = (pure.conj()[:, :, None] * pure[:, None, :]).view(-1, *[2] * (2 * n_wires))
    by_wire = [axis for wire in range(1, n_wires + 1) for axis in (wire, wire + n_wires)]
    state = rho.permute(0, *by_wire).reshape(-1, *[4] * n_wires)
    paulis = _paulis(pure).view(1, 4, 4)
    return _evolve(state, [((wire,), paulis) for wire in range(n_wires)]).real
