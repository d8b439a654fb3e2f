"""Follow a dynamic circuit with one branch for each value of the bits that are still to be read.

A measurement splits every branch. Branches merge again as soon as their bits no longer differ, so
their number does not grow with the length of the circuit. What a branch holds is left to a `Form`.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple, Protocol, TypeVar

from qtorch.engine.compile import events
from qtorch.engine.compile.channels import KRAUS, MEASURE, RESET
from qtorch.engine.compile.events import Action, Event
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.program import Program

State = TypeVar("State")


class Stretch:
    """Gates that follow each other under one condition."""

    def __init__(self, n_wires: int, steps: tuple[Any, ...], matrices: list[int]) -> None:
        self.n_wires = n_wires
        self.steps = steps
        self.matrices = matrices  # the places of its own among the inputs'
        gates = [step for step in self.steps if isinstance(step, Gate)]
        self.per_sample = any(angle.per_sample for gate in gates for angle in gate.angles)

    @functools.cached_property
    def on_vectors(self) -> Program:
        return Program(self.n_wires, self.steps, "state", False)

    @functools.cached_property
    def on_matrices(self) -> Program:
        """A matrix is a state of twice as many wires, of which the first number its rows."""
        return Program(2 * self.n_wires, self.steps, "state", False)


class Stage(NamedTuple):
    step: Stretch | Event
    condition: int | None
    matrix: int | None
    live: frozenset[int]
    clears: bool = False  # whether a measurement also resets its wire


class Key(NamedTuple):
    """What tells a branch from the others."""

    ones: frozenset[int]  # the live bits that are 1
    output: str | None = None  # a copy that holds the runs in which this output is 1


class Form(Protocol[State]):
    """What branches hold. States are not normalised: a state's weight is its probability."""

    def evolve(self, states: list[State], stretch: Stretch) -> list[State]: ...

    def measure(self, state: State, wire: int, clears: bool) -> Sequence[State | None]:
        """The parts with outcome 0 and 1; None for one that is empty."""

    def apply_kraus(self, state: State, event: Event, matrix: int) -> State: ...

    def merge(self, states: list[State]) -> State: ...

    def select(self, before: list[State], kept: dict[Key, State]) -> dict[Key, State]:
        """A post-selection has left `kept`. They may be scaled, all by one factor."""


def stages_of(n_wires: int, actions: Sequence[Action]) -> list[Stage]:
    stages = []
    clearing = _resets_after_measurements(actions)
    merged = set(clearing.values())
    places = (place for place in range(len(actions)) if place not in merged)

    def kind(place: int) -> tuple[str, int | None]:
        step, condition, *_ = actions[place]
        return ("event", place) if isinstance(step, Event) else ("gates", condition)

    for _, group in groupby(places, kind):
        own = list(group)
        step, condition, matrix, live = actions[own[-1]]
        if isinstance(step, Event):
            stages.append(Stage(step, condition, matrix, live, own[0] in clearing))
        else:
            steps = tuple(actions[place].step for place in own)
            matrices = [k for place in own if (k := actions[place].matrix) is not None]
            stretch = Stretch(n_wires, steps, matrices)
            stages.append(Stage(stretch, condition, None, live))
    return stages


def _resets_after_measurements(actions: Sequence[Action]) -> dict[int, int]:
    """The place of each measurement whose wire is next reset, with the place of that reset."""
    found = {}
    measured: dict[int, int] = {}  # by wire
    for place, (step, condition, *_) in enumerate(actions):
        name = step.name if isinstance(step, Event) else None
        for wire in step.wires:
            earlier = measured.pop(wire, None)
            if name == RESET and earlier is not None and actions[earlier].condition == condition:
                found[earlier] = place
        if name == MEASURE:
            measured[step.wires[0]] = place
    return found


def walk(stages: Sequence[Stage], start: State, form: Form[State]) -> dict[str | None, State]:
    """The state of all runs at the end, under None, and that of each output's runs."""
    branches = {Key(frozenset()): start}
    for stage in stages:
        branches = _merged(_after(stage, branches, form), stage.live, form)
    return {
        key.output: state for key, state in _merged(branches.items(), frozenset(), form).items()
    }


def _merged(
    branches: Iterable[tuple[Key, State]], live: frozenset[int], form: Form[State]
) -> dict[Key, State]:
    groups: dict[Key, list[State]] = defaultdict(list)
    for key, state in branches:
        groups[Key(key.ones & live, key.output)].append(state)
    return {key: form.merge(states) if states[1:] else states[0] for key, states in groups.items()}


def _after(
    stage: Stage, branches: dict[Key, State], form: Form[State]
) -> Iterator[tuple[Key, State]]:
    step = stage.step
    active = {}
    for key, state in branches.items():
        if stage.condition is None or stage.condition in key.ones:
            active[key] = state
        else:
            yield key, state
    if isinstance(step, Stretch):
        yield from zip(active, form.evolve(list(active.values()), step), strict=True)
    elif step.name == events.POSTSELECT:
        before = [state for key, state in active.items() if key.output is None]
        kept = {key: state for key, state in active.items() if step.bits[0] in key.ones}
        yield from form.select(before, kept).items()
    else:
        for key, state in active.items():
            yield from _after_event(stage, step, key, state, form)


def _after_event(
    stage: Stage, event: Event, key: Key, state: State, form: Form[State]
) -> Iterator[tuple[Key, State]]:
    with_bit = key._replace(ones=key.ones.union(event.bits[:1]))
    if event.name in (MEASURE, RESET):
        parts = form.measure(state, event.wires[0], stage.clears or event.name == RESET)
        outcomes = zip((key, with_bit), parts, strict=True)
        yield from ((own, part) for own, part in outcomes if part is not None)
    elif event.name == KRAUS:
        assert stage.matrix is not None
        yield key, form.apply_kraus(state, event, stage.matrix)
    elif event.name == events.OUTPUT:
        yield key, state
        if key.output is None and event.bits[0] in key.ones:
            yield key._replace(output=event.label), state
    else:
        is_one = events.evaluate(event.name, [bit in key.ones for bit in event.operands])
        yield with_bit if is_one else key, state
