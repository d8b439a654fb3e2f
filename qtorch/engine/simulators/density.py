"""Mixed states, exactly. A density matrix is held as the expectations of all 4**n Pauli strings.

In that basis gates and channels are real matrices, so a gate fuses with its noise and with the
one-wire gates before it. Nothing is inverted: a deep circuit is recomputed from checkpoints.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from math import isqrt
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.compile.measurement import MixedStateError
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.simulators import transfer
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.engine.simulators.transfer import Map, Operation, WideGate
from qtorch.support import memory
from qtorch.support.constants import on_device, take_columns
from qtorch.support.paulis import PauliString
from qtorch.support.torch_private import under_transform

MAX_WIRES = 13
CHUNK_BYTES = 1 << 26
WIDE_GATE_STATES = 12  # the real copies of the state that a wide gate keeps for the way back
_WHERE_ONE = ((0.5, 0, 0, -0.5), (0, 0, 0, 0), (0, 0, 0, 0), (-0.5, 0, 0, 0.5))  # |1><1| rho |1><1|


class DensityMatrix:
    """A sample costs O(gates * 4**n) time and O(sqrt(gates) * 4**n) memory.

    `noise` gives the channels of the program's faults, if it has any.
    """

    def __init__(self, noise: Channels | None = None) -> None:
        self.noise = noise

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if program.readout == "state":
            raise MixedStateError(
                "after a channel the state is mixed; read 'probs' or expectations instead"
            )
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
            probabilities = per_wire([transform] * n_wires, values)
            yield probabilities - probabilities.detach().clamp(max=0)  # rounding may go below zero


def per_wire(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
    """Apply one 2x2 matrix to each bit of the index of `values`, (rows, 2**n)."""
    for matrix in matrices:
        values = (values.unflatten(1, (2, -1)).mT @ matrix.T).flatten(1)
    return values


def _expectations(
    program: Program, inputs: Inputs, settings: Settings, noise: Channels | None, indices: list[int]
) -> Tensor:
    """(rows, len(indices)). Index sum_w p_w 4**(n - 1 - w) has the Pauli IXYZ[p_w] on wire w."""
    n_wires, rows = program.n_wires, inputs.rows
    _check_width(n_wires)
    operations = transfer.operations(program, inputs, settings, noise)
    copies = [WIDE_GATE_STATES if isinstance(own, WideGate) else 1 for own in operations]
    memory.require_states(max([4, *copies]), 2 * n_wires - 1, settings.dtype, settings.device)
    sample_bytes = settings.dtype.itemsize << 2 * n_wires
    recompute = rows * sample_bytes * sum(copies) > memory.SMALL and not under_transform()
    call = functools.partial(checkpoint, use_reentrant=False) if recompute else _call

    def run_chunk(chunk: slice) -> Tensor:
        def part(tensor: Tensor) -> Tensor:
            return tensor if tensor.shape[0] == 1 else tensor[chunk]

        def evolve(state: Tensor, stretch: list[Operation]) -> Tensor:
            for own in stretch:
                if isinstance(own, Map):
                    state = _apply_map(state, own._replace(matrix=part(own.matrix)))
                else:
                    matrices = list(map(part, own.matrices))
                    tensors = Inputs(part(inputs.per_sample), inputs.shared, matrices, None)
                    state = _apply_wide_gate(state, own, tensors, settings)
            return state

        initial = None if inputs.initial is None else part(inputs.initial)
        state, stride = _initial(initial, n_wires, inputs.shared), isqrt(len(operations)) + 1
        for start in range(0, len(operations), stride):
            state = call(evolve, state, operations[start : start + stride])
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
            f"exact noise and channels take 4**n numbers, so the simulation stops at {MAX_WIRES} "
            f"interacting wires, got {n_wires}; for an estimate under fixed Pauli noise, such as "
            "depolarizing and dephasing, use method='trajectories' or the layer's max_weight="
        )


def _index_of(string: PauliString, n_wires: int) -> int:
    return sum("IXYZ".index(letter) << 2 * (n_wires - 1 - wire) for wire, letter in string)


def _call(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)


def _apply_map(state: Tensor, operation: Map) -> Tensor:
    wires, matrix, n_bits = operation
    if not n_bits:
        return _multiply(state, wires, matrix)
    projector = on_device(_WHERE_ONE, state.dtype, state.device)
    chosen = _on_each(state, wires[:n_bits], projector)
    return state - chosen + _multiply(chosen, wires[n_bits:], matrix)


def _apply_wide_gate(state: Tensor, wide: WideGate, inputs: Inputs, settings: Settings) -> Tensor:
    """On the gate's wires the state becomes Hermitian matrices A, and U A U^H is U (U A)^H."""
    width, n_wires = len(wide.wires), state.dim() - 1
    own = tuple(range(width))
    axes, front = [wire + 1 for wire in wide.wires], [place + 1 for place in own]
    state = state.movedim(axes, front).to(state.dtype.to_complex())
    paulis = transfer.paulis(state).view(4, 4)
    by_wire = _on_each(state, own, paulis.T / 2).reshape(len(state), *[2] * (2 * width), -1)
    row_bits = [2 * place + 1 for place in own]
    matrices = by_wire.movedim(row_bits, front).flatten(1)
    program = compile_program(2 * n_wires, (wide.gate._replace(wires=own),), "state", False)
    half = STATE_VECTOR.run(program, inputs._replace(initial=matrices), settings)
    half = half.reshape(len(half), 1 << width, 1 << width, -1).transpose(1, 2).conj().flatten(1)
    matrices = STATE_VECTOR.run(program, inputs._replace(initial=half.resolve_conj()), settings)
    by_wire = matrices.reshape(len(half), *[2] * (2 * width), -1).movedim(front, row_bits)
    state = _on_each(by_wire.reshape(len(half), *[4] * n_wires), own, paulis.conj())
    return state.real.movedim(front, axes)


def _on_each(state: Tensor, wires: Sequence[int], matrix: Tensor) -> Tensor:
    for wire in wires:
        state = _multiply(state, (wire,), matrix[None])
    return state


def _multiply(state: Tensor, wires: Sequence[int], matrix: Tensor) -> Tensor:
    """`state` is (rows, 4, ..., 4), with whatever strides the last step left."""
    axes = [wire + 1 for wire in wires]
    # Keeping the other axes in their stored order makes the copy as regular as it can be.
    others = sorted(set(range(1, state.dim())) - set(axes), key=state.stride, reverse=True)
    order = [0, *axes, *others]
    moved = state.permute(order).reshape(state.shape[0], matrix.shape[-1], -1)
    rows = max(len(matrix), len(moved))
    result = torch.bmm(matrix.expand(rows, -1, -1), moved.expand(rows, -1, -1))
    return result.view(rows, *state.shape[1:]).movedim(list(range(state.dim())), order)


def _initial(pure: Tensor | None, n_wires: int, like: Tensor) -> Tensor:
    if pure is None:
        zero = on_device((1, 0, 0, 1), like.dtype, like.device)
        return functools.reduce(torch.kron, [zero] * n_wires).view(1, *[4] * n_wires)
    rho = (pure.conj()[:, :, None] * pure[:, None, :]).view(-1, *[2] * (2 * n_wires))
    by_wire = [axis for wire in range(1, n_wires + 1) for axis in (wire, wire + n_wires)]
    state = rho.permute(0, *by_wire).reshape(-1, *[4] * n_wires)
    return _on_each(state, range(n_wires), transfer.paulis(pure).view(4, 4)).real
