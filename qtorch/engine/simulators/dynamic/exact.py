"""Exact branches, on the fused kernels.

A branch starts as a list of state vectors, one for each history of outcomes. When that list would
cost more than their density matrix, it becomes the matrix, which no later event enlarges.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.events import Event
from qtorch.engine.compile.frame import Frame
from qtorch.engine.compile.gates import DenseGate
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.simulators.dynamic import checks, vectors
from qtorch.engine.simulators.dynamic.walk import Key, Stretch
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector import dense
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support.constants import Constant
from qtorch.support.paulis import PauliString


def is_matrix_cheaper(n_vectors: int, n_wires: int) -> bool:
    """Gates act on a matrix from both sides, so it costs as much as 2 * 2**n vectors."""
    return n_vectors >= 2 << n_wires


class Exact:
    """A `Form` whose states are (vectors, rows, 2**n), or a density matrix (1, rows, 4**n)."""

    def __init__(self, n_wires: int, inputs: Inputs, settings: Settings) -> None:
        self.n_wires = n_wires
        self.size = 1 << n_wires
        self.rows = inputs.rows
        self.inputs = inputs
        self.settings = settings

    def start(self) -> Tensor:
        return initial_states(self.n_wires, self.inputs, self.settings)[None]

    def nothing(self) -> Tensor:
        return 0 * self.start()

    def _is_matrix(self, state: Tensor) -> bool:
        return state.shape[-1] > self.size

    def evolve(self, states: list[Tensor], stretch: Stretch) -> list[Tensor]:
        """All lists of vectors share one call of the kernels, and all matrices two."""
        evolved = list(states)
        for are_matrices in (False, True):
            places = [k for k, state in enumerate(states) if self._is_matrix(state) == are_matrices]
            if not places:
                continue
            chosen = [states[place] for place in places]
            joined = torch.cat(chosen) if len(chosen) > 1 else chosen[0]
            if are_matrices:  # U (U rho)^H, since rho is Hermitian
                half = self._run(stretch.on_matrices, stretch, joined)
                adjoint = half.unflatten(-1, (self.size, self.size)).mH.flatten(-2)
                joined = self._run(stretch.on_matrices, stretch, adjoint.resolve_conj())
            else:
                joined = self._run(stretch.on_vectors, stretch, joined)
            parts = joined.split([len(state) for state in chosen]) if chosen[1:] else [joined]
            for place, part in zip(places, parts, strict=True):
                evolved[place] = part
        return evolved

    def _run(self, program: Program, stretch: Stretch, states: Tensor) -> Tensor:
        count, inputs = len(states), self.inputs
        per_sample = inputs.per_sample if stretch.per_sample else inputs.shared.new_empty(1, 0)
        matrices = [_tiled(inputs.matrices[place], count) for place in stretch.matrices]
        own = Inputs(_tiled(per_sample, count), inputs.shared, matrices, states.flatten(0, 1))
        return STATE_VECTOR.run(program, own, self.settings).unflatten(0, (count, self.rows))

    def measure(self, state: Tensor, wire: int, clears: bool) -> Sequence[Tensor]:
        wires = (wire, wire + self.n_wires) if self._is_matrix(state) else (wire,)
        return vectors.project(state, wires, clears)

    def apply_kraus(self, state: Tensor, event: Event, matrix: int) -> Tensor:
        stacked = self.inputs.matrices[matrix]
        if not self._is_matrix(state):
            parts = vectors.kraus_parts(state.flatten(0, 1), event, _tiled(stacked, len(state)))
            return self.merge([part.view_as(state) for part in parts])
        operators = vectors.kraus_operators(event, stacked)
        channel = torch.einsum("rjab,rjcd->racbd", operators, operators.conj())
        gate = DenseGate((*event.wires, *(wire + self.n_wires for wire in event.wires)))
        return dense.apply(gate, channel.flatten(3).flatten(1, 2), state[0], 2 * self.n_wires)[None]

    def merge(self, states: list[Tensor]) -> Tensor:
        matrices = [state for state in states if self._is_matrix(state)]
        lists = [state for state in states if not self._is_matrix(state)]
        if lists:
            joined = torch.cat(lists)
            if not (matrices or is_matrix_cheaper(len(joined), self.n_wires)):
                return joined
            by_row = joined.transpose(0, 1)
            matrices.append((by_row.mT @ by_row.conj()).flatten(1)[None])
        return sum(matrices[1:], matrices[0])

    def select(self, before: list[Tensor], kept: dict[Key, Tensor]) -> dict[Key, Tensor]:
        """Scaling back to weight 1 keeps a long run of post-selections from underflowing."""
        runs = [state for key, state in kept.items() if key.output is None]
        with torch.no_grad():
            total = sum(map(self.weight, before), self.inputs.shared.new_zeros(self.rows))
            left = sum((self.weight(state) for state in runs), torch.zeros_like(total))
        is_squared = not any(map(self._is_matrix, before))
        left = checks.possible(left, total, is_squared).detach()[:, None]
        return {
            key: state / (left if self._is_matrix(state) else left.sqrt())
            for key, state in kept.items()
        }

    def weight(self, state: Tensor) -> Tensor:
        """(rows,)."""
        if self._is_matrix(state):
            return self._diagonal(state).sum(-1)
        return vectors.squared_norms(state).sum(0)

    def _diagonal(self, matrix: Tensor) -> Tensor:
        return matrix[0, :, :: self.size + 1].real

    def expectations(self, state: Tensor, strings: tuple[PauliString, ...]) -> Tensor:
        """(rows, strings)."""
        if not self._is_matrix(state):
            return self._read(compile_program(self.n_wires, (), strings, False), state)
        places, factors = _traces_with(strings, self.n_wires)
        entries = state[0].index_select(1, places.on(state.device)) * factors.like(state)
        return entries.real.unflatten(1, (len(strings), self.size)).sum(-1)

    def probabilities(self, state: Tensor, basis: PauliString) -> Tensor:
        """(rows, 2**n)."""
        program = compile_program(self.n_wires, (), "probs", False).measured_in(basis)
        if not self._is_matrix(state):
            return self._read(program, state)
        if program.steps:
            (state,) = self.evolve([state], _stretch_of(program))
        diagonal = self._diagonal(state)
        return diagonal - diagonal.detach().clamp(max=0)  # rounding may go below zero

    def _read(self, program: Program, state: Tensor) -> Tensor:
        values = read(program, state.flatten(0, 1), self.settings)
        return values.unflatten(0, (len(state), self.rows)).sum(0)


def initial_states(n_wires: int, inputs: Inputs, settings: Settings) -> Tensor:
    """(rows, 2**n)."""
    state = inputs.initial
    if state is None:
        state = torch.eye(
            1, 1 << n_wires, dtype=settings.dtype.to_complex(), device=settings.device
        )
    return state.expand(inputs.rows, -1)


def read(program: Program, states: Tensor, settings: Settings) -> Tensor:
    """Run a program that has no inputs but its states."""
    nothing = torch.empty(1, 0, dtype=settings.dtype, device=settings.device)
    return STATE_VECTOR.run(program, Inputs(nothing, nothing[0], [], states), settings)


@functools.lru_cache(maxsize=64)
def _stretch_of(program: Program) -> Stretch:
    return Stretch(program.n_wires, program.steps, [])


def _tiled(tensor: Tensor, count: int) -> Tensor:
    """All rows `count` times over. A single row stands for all anyway."""
    if count == 1 or len(tensor) == 1:
        return tensor
    return tensor.expand(count, *tensor.shape).flatten(0, 1)


@functools.lru_cache(maxsize=16)
def _traces_with(strings: tuple[PauliString, ...], n_wires: int) -> tuple[Constant, Constant]:
    """tr(P rho) = sum_a factor(a) rho[a ^ flip, a]: the places and factors, (strings * 2**n,)."""
    addresses = np.arange(1 << n_wires)
    places, factors = [], []
    for term in map(Frame(n_wires).term, strings):
        parities = sum((addresses & term.sign) >> bit & 1 for bit in range(n_wires))
        places.append((addresses ^ term.flip) << n_wires | addresses)
        factors.append(term.factor * 1j**term.imaginary * (-1.0) ** parities)
    return Constant(np.concatenate(places)), Constant(np.concatenate(factors))
