"""Trajectories: each run draws its outcomes, and runs with equal ones share a state vector."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.events import Event
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.simulators.dynamic import checks, exact, vectors
from qtorch.engine.simulators.dynamic.walk import Key, Stretch
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support.paulis import PauliString


class Paths(NamedTuple):
    owners: Tensor  # (paths,): the sample that each belongs to
    counts: Tensor  # (paths,): how many of its runs took it
    states: Tensor  # (paths, 2**n), of squared length `counts`


class Sampled:
    """A `Form` with `count` runs for each sample.

    A drawn state is scaled by a constant, not normalised. So the gradient of its length carries
    that of the outcome's probability, and gradients are unbiased like the values.
    """

    def __init__(
        self,
        n_wires: int,
        inputs: Inputs,
        settings: Settings,
        count: int,
        generator: torch.Generator | None,
    ) -> None:
        self.n_wires = n_wires
        self.inputs = inputs
        self.settings = settings
        self.count = count
        self.generator = generator

    def start(self) -> Paths:
        states = exact.initial_states(self.n_wires, self.inputs, self.settings)
        owners = torch.arange(len(states), device=states.device)
        counts = torch.full_like(owners, self.count, dtype=self.settings.dtype)
        return Paths(owners, counts, states * self.count**0.5)

    def nothing(self) -> Paths:
        owners, counts, states = self.start()
        return Paths(owners, 0 * counts, 0 * states)

    def evolve(self, states: list[Paths], stretch: Stretch) -> list[Paths]:
        if not states:
            return []
        paths = self.merge(states)
        matrices = [self.inputs.matrices[place] for place in stretch.matrices]
        inputs = self.inputs._replace(matrices=matrices, initial=None).select(paths.owners)
        inputs = inputs._replace(initial=paths.states)
        evolved = STATE_VECTOR.run(stretch.on_vectors, inputs, self.settings)
        parts = evolved.split([len(own.owners) for own in states])
        return [own._replace(states=part) for own, part in zip(states, parts, strict=True)]

    def measure(self, state: Paths, wire: int, clears: bool) -> Sequence[Paths | None]:
        return self._draw(state, vectors.project(state.states, (wire,), clears))

    def apply_kraus(self, state: Paths, event: Event, matrix: int) -> Paths:
        stacked = self.inputs.matrices[matrix]
        stacked = stacked if len(stacked) == 1 else stacked[state.owners]
        drawn = self._draw(state, vectors.kraus_parts(state.states, event, stacked))
        return self.merge([paths for paths in drawn if paths is not None])

    def _draw(self, paths: Paths, parts: Sequence[Tensor]) -> list[Paths | None]:
        """Share each path's runs among the parts of its state, by binomial draws."""
        weights = torch.stack([vectors.squared_norms(part.detach()) for part in parts])
        chances = (weights / weights.flip(0).cumsum(0).flip(0)).nan_to_num(1)
        device = self.generator.device if self.generator else weights.device
        left = paths.counts
        drawn: list[Paths | None] = []
        for part, weight, chance in zip(parts, weights, chances, strict=True):
            counts = torch.binomial(left.to(device), chance.to(device), self.generator).to(left)
            left = left - counts
            taken = counts.nonzero()[:, 0]
            states = part[taken] * (counts / weight)[taken, None].sqrt()
            drawn.append(Paths(paths.owners[taken], counts[taken], states) if len(taken) else None)
        return drawn

    def merge(self, states: list[Paths]) -> Paths:
        return Paths(*map(torch.cat, zip(*states, strict=True))) if states[1:] else states[0]

    def select(self, before: list[Paths], kept: dict[Key, Paths]) -> dict[Key, Paths]:
        return kept

    def weight(self, state: Paths) -> Tensor:
        return self._by_sample(state, vectors.squared_norms(state.states))

    def expectations(self, state: Paths, strings: tuple[PauliString, ...]) -> Tensor:
        return self._read(compile_program(self.n_wires, (), strings, False), state)

    def probabilities(self, state: Paths, basis: PauliString) -> Tensor:
        return self._read(
            compile_program(self.n_wires, (), "probs", False).measured_in(basis), state
        )

    def _read(self, program: Program, paths: Paths) -> Tensor:
        return self._by_sample(paths, exact.read(program, paths.states, self.settings))

    def _by_sample(self, paths: Paths, values: Tensor) -> Tensor:
        totals = values.new_zeros(self.inputs.rows, *values.shape[1:])
        return totals.index_add(0, paths.owners, values)


class TooManyPaths(Exception):
    pass


class Pruned(Sampled):
    """Exact: it follows every outcome that can occur, and so suits those that are certain.

    Such are resets of ancillas that were uncomputed. An outcome of probability zero still has
    second derivatives, so this serves only where nothing is trained.
    """

    def __init__(self, n_wires: int, inputs: Inputs, settings: Settings, max_paths: int) -> None:
        super().__init__(n_wires, inputs, settings, 1, None)
        self.spare = max_paths - inputs.rows

    def _draw(self, paths: Paths, parts: Sequence[Tensor]) -> list[Paths | None]:
        weights = torch.stack([vectors.squared_norms(part) for part in parts])
        occurs = ~checks.is_impossible(weights, weights.sum(0), is_squared=True)
        self.spare -= int(occurs.sum()) - len(paths.owners)
        if self.spare < 0:
            raise TooManyPaths
        return [
            Paths(paths.owners[own], paths.counts[own], part[own]) if own.any() else None
            for own, part in zip(occurs, parts, strict=True)
        ]
