"""The simulator that follows branches: exactly, or for trajectories."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile import events
from qtorch.engine.compile.program import Program, order_of
from qtorch.engine.simulators.dynamic import checks, costs
from qtorch.engine.simulators.dynamic.exact import Exact
from qtorch.engine.simulators.dynamic.paths import Pruned, Sampled, TooManyPaths
from qtorch.engine.simulators.dynamic.plan import Plan, plan_of
from qtorch.engine.simulators.dynamic.walk import walk
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.support import higher_order, memory, portable
from qtorch.support.constants import take_columns
from qtorch.support.drawing import draw_seed
from qtorch.support.paulis import PauliString
from qtorch.support.torch_private import under_transform

MAX_PRUNED_PATHS = 32
ADVICE = (
    "use fewer wires or measurements, or give the layer shots, so that it may draw trajectories"
)


class Branching(NamedTuple):
    """A batch that is too large runs in chunks, which the backward pass computes again."""

    trajectories: int | None = None  # for each sample; None is exact
    generator: torch.Generator | None = None

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        return self._outputs(program, inputs, settings, [()] if program.readout == "probs" else [])

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        tables = self._outputs(program, inputs, settings, bases)
        return iter(tables.split(1 << program.n_wires, dim=1))

    def _outputs(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Tensor:
        """The probabilities in each of the bases, or without any the program's readout."""
        plan = plan_of(program)
        if self.trajectories is None:
            totals = _exact_totals(plan, inputs, settings, bases)
        else:
            totals = self._sampled_totals(plan, inputs, settings, bases, self.trajectories)
        if self.trajectories is None and not plan.postselects:
            return totals
        return totals[:, :-1] / totals[:, -1:]

    def _sampled_totals(
        self,
        plan: Plan,
        inputs: Inputs,
        settings: Settings,
        bases: Sequence[PauliString],
        count: int,
    ) -> Tensor:
        if torch.is_grad_enabled():
            portable.refuse_second_draw("trajectories")
        n_wires = plan.program.n_wires
        per_run = _bytes(costs.of_trajectory(n_wires, plan.stages), inputs, settings, n_wires)
        n_paths = min(count, plan.n_histories)  # of one sample
        whole = inputs.rows * n_paths
        size = memory.chunk_size(whole, per_run, settings.device, settings.memory_budget)
        n_rows, n_runs = (size // n_paths, count) if size >= n_paths else (1, size)

        def draw(chosen: Inputs, runs: int) -> Tensor:
            seed = draw_seed(self.generator)

            def totals(own: Inputs) -> Tensor:
                generator = torch.Generator(settings.device).manual_seed(seed)
                return _totals(plan, Sampled(n_wires, own, settings, runs, generator), bases, True)

            return totals(chosen) if size == whole else _recomputed(totals, chosen)

        shares = [min(n_runs, count - done) for done in range(0, count, n_runs)]
        parts = [
            torch.stack([draw(chosen, runs) for runs in shares]).sum(0)
            for chosen in inputs.split(n_rows)
        ]
        totals = torch.cat(parts)
        checks.check_survivors(totals[:, -1], count)
        return totals


def _exact_totals(
    plan: Plan, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
) -> Tensor:
    n_wires, rows = plan.program.n_wires, inputs.rows

    def totals(own: Inputs) -> Tensor:
        return _totals(plan, Exact(n_wires, own, settings), bases, plan.postselects)

    if not (fits(plan.branching_cost, inputs, settings) or inputs.trains or under_transform()):
        with suppress(TooManyPaths):
            return _pruned_totals(plan, inputs, settings, bases)
    per_sample = _bytes(plan.branching_cost, inputs, settings, n_wires)
    if under_transform() or (settings.memory_budget is None and rows * per_sample <= memory.SMALL):
        return totals(inputs)
    size = memory.chunk_size(rows, per_sample, settings.device, settings.memory_budget)
    if size == rows:
        return totals(inputs)
    return torch.cat([_recomputed(totals, chosen) for chosen in inputs.split(size)])


def _pruned_totals(
    plan: Plan, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
) -> Tensor:
    n_wires = plan.program.n_wires
    per_path = _bytes(costs.of_trajectory(n_wires, plan.stages), inputs, settings, n_wires)
    n_paths = memory.chunk_size(MAX_PRUNED_PATHS, per_path, settings.device, settings.memory_budget)
    forms = (Pruned(n_wires, sample, settings, n_paths) for sample in inputs.split(1))
    totals = torch.cat([_totals(plan, form, bases, plan.postselects) for form in forms])
    if plan.postselects:  # what cannot occur has been dropped, and so left exactly zero
        checks.possible(totals[:, -1], torch.zeros_like(totals[:, -1]), True)
    return totals


def _totals(plan: Plan, form: Any, bases: Sequence[PauliString], with_weight: bool) -> Tensor:
    """Outputs that are not yet divided by the weight of all runs, which may follow as a column."""
    branches = walk(plan.stages, form.start(), form)
    whole = branches.get(None)
    if whole is None:  # a post-selection has left nothing
        whole = form.nothing()
    readout = plan.program.readout
    columns = [form.probabilities(whole, basis) for basis in bases]
    if not bases:
        assert not isinstance(readout, str)
        names = [events.output_name(string) for string in readout]
        strings = tuple(string for string, name in zip(readout, names, strict=True) if not name)
        columns = [form.expectations(whole, strings)] if strings else []
        for name in filter(None, names):
            runs = branches.get(name)
            columns.append((0 * form.weight(whole) if runs is None else form.weight(runs))[:, None])
        if strings and len(strings) < len(names):
            places = sorted(range(len(names)), key=lambda place: names[place] is not None)
            columns = [take_columns(torch.cat(columns, dim=1), order_of(places))]
    columns += [form.weight(whole)[:, None]] if with_weight else []
    return torch.cat(columns, dim=1) if columns[1:] else columns[0]


def fits(cost: costs.Cost, inputs: Inputs, settings: Settings) -> bool:
    """Whether there is memory for one sample."""
    n_bytes = cost.n_bytes(inputs.trains, settings.dtype)
    return n_bytes <= memory.SMALL or n_bytes <= memory.available(settings.device)


def _bytes(cost: costs.Cost, inputs: Inputs, settings: Settings, n_wires: int) -> int:
    """Those of one sample, which must fit."""
    n_bytes = cost.n_bytes(inputs.trains, settings.dtype)
    what = f"one sample of this dynamic circuit on {n_wires} wires"
    memory.require_bytes(n_bytes, settings.device, what, ADVICE)
    return n_bytes


def _recomputed(function: Any, inputs: Inputs) -> Tensor:
    def of_tensors(tensors: list[Any]) -> list[Tensor]:
        per_sample, shared, initial, *matrices = tensors
        return [function(Inputs(per_sample, shared, matrices, initial))]

    tensors = [inputs.per_sample, inputs.shared, inputs.initial, *inputs.matrices]
    return higher_order.recomputed(of_tensors, tensors)
