"""The forms that a dynamic program can take. Each is worked out on first use, and kept."""

import functools
from math import inf, prod

import torch
from torch import Tensor

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import KRAUS
from qtorch.engine.compile.deferral import Deferral, Matrix
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.dynamic import costs, walk
from qtorch.engine.simulators.interface import Inputs
from qtorch.support import memory
from qtorch.support.constants import on_device

MAX_EXTRA_WIRES = 24  # beyond this many more than a density matrix has, deferring is not costed


class Deferred:
    """An ordinary program that stands for a dynamic one, and the ways from and to its tensors."""

    def __init__(self, plan: "Plan", reuse: bool, noisy: bool) -> None:
        original = self._original = plan.program
        orders = [plan.actions]
        if reuse:  # early logic frees the wires of measured bits, but holds those of its results
            orders.append(events.schedule(original.steps, original.readout, early=False))
        forms = (Deferral(original.n_wires, own, original.readout, reuse, noisy) for own in orders)
        found = min(forms, key=lambda form: form.n_wires)
        self.program = Program(found.n_wires, tuple(found.steps), found.readout, original.from_zero)
        self.projectors = found.projectors
        self._matrices = found.matrices
        self._n_hidden = found.n_wires - original.n_wires

    def inputs(self, inputs: Inputs) -> Inputs:
        state = inputs.initial
        if state is not None and self._n_hidden:
            memory.require_states(len(state), self.program.n_wires, state.dtype, state.device)
            padding = 0, (1 << self._n_hidden) - 1
            state = torch.nn.functional.pad(state[..., None], padding).flatten(1)
        matrices = [_matrix(recipe, inputs) for recipe in self._matrices]
        return inputs._replace(matrices=matrices, initial=state)

    def trace(self, outputs: Tensor) -> Tensor:
        """After projectors, the probability (rows,) of all post-selections together."""
        return outputs.sum(1) if self.program.readout == "probs" else outputs[:, -1]

    def finish(self, outputs: Tensor) -> Tensor:
        """The dynamic program's outputs from this one's."""
        if self.projectors:
            outputs = outputs / self.trace(outputs)[:, None]
        readout = self._original.readout
        if isinstance(readout, str):
            return outputs.unflatten(1, (-1, 1 << self._n_hidden)).sum(-1)
        outputs = outputs[:, : len(readout)] if self.projectors else outputs
        if not self._original.reads_bits:
            return outputs
        is_bit = tuple(events.output_name(string) is not None for string in readout)
        return torch.where(
            on_device(is_bit, torch.bool, outputs.device), (1 - outputs) / 2, outputs
        )


def _matrix(recipe: Matrix, inputs: Inputs) -> Tensor:
    if recipe.value is None:
        assert recipe.source is not None
        return inputs.matrices[recipe.source]
    entries = ((0, 0), (0, 1)) if recipe.value else ((1, 0), (0, 0))
    projector = on_device(entries, inputs.shared.dtype.to_complex(), inputs.shared.device)[None]
    if recipe.source is None:
        return projector
    stacked = inputs.matrices[recipe.source]
    size = stacked.shape[-1]
    operators = stacked.unflatten(1, (-1, size)).contiguous()
    identity = torch.eye(size, dtype=stacked.dtype, device=stacked.device)
    skipped = torch.kron(projector.flip(1, 2), identity).expand(len(stacked), -1, -1)
    return torch.cat([torch.kron(projector, operators).flatten(1, 2), skipped], dim=1)


class Plan:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.actions = events.schedule(program.steps, program.readout)
        self.postselects = events.has_event(program.steps, events.POSTSELECT)
        self.channels = [
            (action.matrix, action.step.wires)
            for action in self.actions
            if action.matrix is not None and isinstance(action.step, events.Event)
        ]
        splits = [
            s for s in program.steps if isinstance(s, events.Event) and s.name in events.MIXING
        ]
        self.n_splits = len(splits)
        self.n_histories = prod(split.size or 2 for split in splits)
        self._deferred: dict[tuple[bool, bool], Deferred] = {}

    def deferred(self, reuse: bool = False, noisy: bool = False) -> Deferred:
        if (reuse, noisy) not in self._deferred:
            self._deferred[reuse, noisy] = Deferred(self, reuse, noisy)
        return self._deferred[reuse, noisy]

    @functools.cached_property
    def stages(self) -> list[walk.Stage]:
        return walk.stages_of(self.program.n_wires, self.actions)

    @functools.cached_property
    def branching_cost(self) -> costs.Cost:
        return costs.of_branches(self.program.n_wires, self.stages)

    @functools.cached_property
    def deferred_cost(self) -> costs.Cost:
        """Impossible with a channel or a post-selection, which branches do better."""
        is_long = self.n_splits > 2 * self.program.n_wires + MAX_EXTRA_WIRES
        if self.channels or self.postselects or (is_long and self.branching_cost.work < inf):
            return costs.IMPOSSIBLE
        return costs.of_program(self.deferred().program)

    @property
    def obstacle_to_deferring(self) -> str | None:
        """What a simulator that knows only gates cannot do."""
        if self.channels:
            return f"a Kraus channel (qdev.{KRAUS})"
        return "a post-selection" if self.postselects else None


plan_of = functools.lru_cache(maxsize=128)(Plan)
