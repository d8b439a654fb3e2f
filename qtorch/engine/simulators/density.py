"""Mixed states, exactly. A density matrix is held as the expectations of all 4**n Pauli strings.

In that basis gates and channels are real matrices, which transfer.py gathers into the networks of
`maps`. Nothing is inverted: a deep circuit is recomputed from checkpoints.
"""

import functools
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from qtorch.engine.compile.measurement import MixedStateError
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.simulators import transfer
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.maps import execution, plain
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.engine.simulators.transfer import Stage, WideGate
from qtorch.support import memory
from qtorch.support.constants import Constant, on_device
from qtorch.support.paulis import PauliString

MAX_WIRES = 13
CHUNK_BYTES = 1 << 26
WIDE_GATE_STATES = 12  # the real copies of the state that a wide gate keeps for the way back
_WHERE_ONE = ((0.5, 0, 0, -0.5), (0, 0, 0, 0), (0, 0, 0, 0), (-0.5, 0, 0, 0.5))  # |1><1| rho |1><1|


class _Selection(NamedTuple):
    """Pauli strings, as columns among all those that have only some letters on each wire."""

    letters: tuple[tuple[int, ...], ...]  # as for `transfer.stages`
    columns: Constant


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
        return _expectations(program, inputs, settings, self.noise, _strings_of(program))

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        """The Hadamard transform of the expectations of all sub-strings of the basis."""
        n_wires = program.n_wires
        _check_width(n_wires)
        selection = _substrings(tuple(bases), n_wires)
        expectations = _expectations(program, inputs, settings, self.noise, selection)
        for values in expectations.split(1 << n_wires, dim=1):
            transform = on_device(((0.5, 0.5), (0.5, -0.5)), values.dtype, values.device)
            probabilities = per_wire([transform] * n_wires, values)
            yield probabilities - probabilities.detach().clamp(max=0)  # rounding may go below zero


def per_wire(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
    """Apply one 2x2 matrix to each bit of the index of `values`, (rows, 2**n)."""
    for matrix in matrices:
        values = (values.unflatten(1, (2, -1)).mT @ matrix.T).flatten(1)
    return values


@functools.lru_cache(maxsize=128)
def _strings_of(program: Program) -> _Selection:
    _check_width(program.n_wires)
    assert not isinstance(program.readout, str)
    return _selection([_index_of(own, program.n_wires) for own in program.readout], program.n_wires)


@functools.lru_cache(maxsize=32)
def _substrings(bases: tuple[PauliString, ...], n_wires: int) -> _Selection:
    indices = []
    for basis in bases:
        own = [0]
        for wire in reversed(range(n_wires)):
            bit = _index_of(((wire, dict(basis).get(wire, "Z")),), n_wires)
            own += [index + bit for index in own]
        indices += own
    return _selection(indices, n_wires)


def _selection(indices: list[int], n_wires: int) -> _Selection:
    """Index sum_w p_w 4**(n - 1 - w) has the Pauli IXYZ[p_w] on wire w."""
    wanted = np.array(indices, np.int64)
    letters, columns = [], np.zeros_like(wanted)
    for wire in range(n_wires):
        own = wanted >> 2 * (n_wires - 1 - wire) & 3
        used = np.unique(own) if 0 < len(np.unique(own)) <= 2 else np.arange(4)
        letters.append(tuple(used.tolist()))
        columns = columns * len(used) + used.searchsorted(own)
    return _Selection(tuple(letters), Constant(columns))


def _expectations(
    program: Program,
    inputs: Inputs,
    settings: Settings,
    noise: Channels | None,
    selection: _Selection,
) -> Tensor:
    """(rows, strings)."""
    n_wires, rows = program.n_wires, inputs.rows
    per_sample = tuple([len(matrix) != 1 for matrix in inputs.matrices])
    stages = transfer.stages(program, per_sample, selection.letters)
    copies = list(map(_copies, stages))
    memory.require_states(max(4, *copies), 2 * n_wires - 1, settings.dtype, settings.device)
    sample_bytes = settings.dtype.itemsize << 2 * n_wires

    def run_chunk(own: Inputs) -> Tensor:
        def step(stage: Stage | WideGate, state: Tensor | None) -> Tensor:
            if isinstance(stage, Stage):
                return _apply_stage(state, stage, stage.tables(own, noise), settings)
            assert state is not None
            return _apply_wide_gate(state, stage, own, settings)

        state = None if own.initial is None else _of_pure_states(own.initial, n_wires)
        steps = [functools.partial(step, stage) for stage in stages]
        state = plain.in_stretches(steps, state, own.rows * sample_bytes * sum(copies))
        return state.index_select(1, selection.columns.on(state.device)).expand(own.rows, -1)

    is_one_kernel = len(stages) == 1 and execution.has_kernel(settings.device, settings.fused)
    if is_one_kernel and program.from_zero:  # it holds no whole state for each sample
        sample_bytes = settings.dtype.itemsize * prod(map(len, selection.letters))
    n_floats = sum(stage.sample_floats for stage in stages if isinstance(stage, Stage))
    table_bytes = settings.dtype.itemsize * n_floats
    size = max(1, CHUNK_BYTES // (sample_bytes + table_bytes))
    if rows <= size:
        return run_chunk(inputs)
    if plain.is_worth_recomputing(rows * (sample_bytes * sum(copies) + table_bytes)):
        run_chunk = functools.partial(checkpoint, run_chunk, use_reentrant=False)
    return torch.cat(list(map(run_chunk, inputs.split(size))))


def _copies(stage: Stage | WideGate) -> int:
    """At least so many states of each sample wait for the way back."""
    return WIDE_GATE_STATES if isinstance(stage, WideGate) else 4


def _check_width(n_wires: int) -> None:
    if n_wires > MAX_WIRES:
        raise ValueError(
            f"exact noise and channels take 4**n numbers, so the simulation stops at {MAX_WIRES} "
            f"interacting wires, got {n_wires}; for an estimate under fixed Pauli noise, such as "
            "depolarizing and dephasing, use method='trajectories' or the layer's max_weight="
        )


def _index_of(string: PauliString, n_wires: int) -> int:
    return sum("IXYZ".index(letter) << 2 * (n_wires - 1 - wire) for wire, letter in string)


def _apply_stage(
    state: Tensor | None, stage: Stage, tables: list[Tensor], settings: Settings
) -> Tensor:
    if not stage.bits:
        return execution.run(stage.network, tables, state, settings.fused)
    assert state is not None
    projector = on_device(_WHERE_ONE, state.dtype, state.device)
    chosen = _on_each(state.unflatten(1, stage.network.shape), stage.bits, projector).flatten(1)
    return state - chosen + execution.run(stage.network, tables, chosen, settings.fused)


def _apply_wide_gate(state: Tensor, wide: WideGate, inputs: Inputs, settings: Settings) -> Tensor:
    """On the gate's wires the state becomes Hermitian matrices A, and U A U^H is U (U A)^H."""
    width, n_wires = len(wide.gate.wires), state.shape[1].bit_length() // 2
    inputs = inputs._replace(matrices=[inputs.matrices[place] for place in wide.places])
    own = tuple(range(width))
    axes, front = [wire + 1 for wire in wide.gate.wires], [place + 1 for place in own]
    state = state.unflatten(1, [4] * n_wires).movedim(axes, front).to(state.dtype.to_complex())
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
    return state.real.movedim(front, axes).flatten(1)


def _on_each(state: Tensor, wires: Sequence[int], matrix: Tensor) -> Tensor:
    for wire in wires:
        state = plain.multiply(state, (wire,), matrix[None])
    return state


def _of_pure_states(pure: Tensor, n_wires: int) -> Tensor:
    rho = (pure.conj()[:, :, None] * pure[:, None, :]).view(-1, *[2] * (2 * n_wires))
    by_wire = [axis for wire in range(1, n_wires + 1) for axis in (wire, wire + n_wires)]
    state = rho.permute(0, *by_wire).reshape(-1, *[4] * n_wires)
    return _on_each(state, range(n_wires), transfer.paulis(pure).view(4, 4)).real.flatten(1)
