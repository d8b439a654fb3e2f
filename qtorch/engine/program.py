"""A whole circuit with its readout, cut into the segments that are worth simulating."""

import functools
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.engine import adjoint, dense, memory
from qtorch.engine.dense import DenseGate
from qtorch.engine.gates import Gate
from qtorch.engine.paulis import PauliString
from qtorch.engine.segment import Readout, Segment

Step = Gate | DenseGate
PACKED_WIRES = 6  # independent groups are simulated together up to this width, to save calls


class Settings(NamedTuple):
    dtype: torch.dtype  # float32 or float64
    device: torch.device
    fused: bool = True
    memory_budget: int | None = None


class Inputs(NamedTuple):
    """The tensors of one run. Each has `batch` rows or one."""

    per_sample: Tensor  # (rows, p)
    shared: Tensor  # (s,)
    matrices: Sequence[Tensor]  # one (rows, 2**k, 2**k) per dense gate
    initial: Tensor | None  # (rows, 2**n)


class Program:
    """Runs steps and returns (rows, strings) expectations, or (rows, 2**n) 'probs' or 'state'."""

    def __init__(
        self, n_wires: int, steps: tuple[Step, ...], readout: Readout, from_zero: bool
    ) -> None:
        self.n_wires = n_wires
        self._chain: list[Segment | DenseGate] = []
        self._factors: list[tuple[Segment, list[int]]] = []
        gates = [step for step in steps if isinstance(step, Gate)]
        if isinstance(readout, str) or len(gates) < len(steps):
            self._chain = _chain(n_wires, steps, readout, from_zero)
        elif not from_zero:
            self._chain = [Segment(n_wires, _light_cone(gates, readout), readout, False)]
        else:
            self._factors = _factorise(_light_cone(gates, readout), readout)

    def run(self, inputs: Inputs, settings: Settings) -> Tensor:
        per_sample, shared, matrices, state = inputs
        options = settings.fused, settings.memory_budget
        if self._factors:
            product = None
            for segment, columns in self._factors:
                factor = adjoint.run(segment, per_sample, shared, None, *options)
                factor = factor[:, columns] if columns else factor
                product = factor if product is None else product * factor
            return product  # type: ignore[return-value]
        sizes = {t.shape[0] for t in (per_sample, *matrices, state) if t is not None} - {1}
        rows = sizes.pop() if sizes else 1
        if matrices:
            memory.require_states(4 * rows, self.n_wires, settings.dtype, settings.device)
        per_sample, remaining = per_sample.expand(rows, -1), iter(matrices)
        state = None if state is None else state.expand(rows, -1)
        for link in self._chain:
            if isinstance(link, Segment):
                state = adjoint.run(link, per_sample, shared, state, *options)
            else:
                state = dense.apply(link, next(remaining), state, self.n_wires)  # type: ignore[arg-type]
        return state  # type: ignore[return-value]


compile_program = functools.lru_cache(maxsize=128)(Program)


def _chain(
    n_wires: int, steps: Sequence[Step], readout: Readout, from_zero: bool
) -> list[Segment | DenseGate]:
    chain: list[Segment | DenseGate] = []
    gates: list[Gate] = []
    for step in steps:
        if isinstance(step, Gate):
            gates.append(step)
            continue
        if gates or from_zero:
            chain.append(Segment(n_wires, gates, "state", from_zero))
        chain.append(step)
        gates, from_zero = [], False
    return [*chain, Segment(n_wires, gates, readout, from_zero)]


def _light_cone(gates: list[Gate], strings: Sequence[PauliString]) -> list[Gate]:
    """The gates that can influence a measured wire."""
    live = {wire for string in strings for wire, _ in string}
    kept = []
    for gate in reversed(gates):
        if not live.isdisjoint(gate.wires):
            live.update(gate.wires)
            kept.append(gate)
    return kept[::-1]


def _factorise(
    gates: list[Gate], strings: Sequence[PauliString]
) -> list[tuple[Segment, list[int]]]:
    """One segment per group of wires, and which of its outputs each string takes as a factor.

    An empty list means that the outputs are already in the strings' order.
    """
    factors = []
    for group in _independent_groups(gates, strings):
        place = dict(zip(group, count()))
        own_gates = [
            gate._replace(wires=tuple(place[wire] for wire in gate.wires))
            for gate in gates
            if gate.wires[0] in place
        ]
        parts = [tuple((place[w], p) for w, p in string if w in place) for string in strings]
        column = dict(zip(dict.fromkeys(parts), count()))
        columns = [column[part] for part in parts] if len(column) < len(parts) else []
        factors.append((Segment(len(group), own_gates, tuple(column), True), columns))
    return factors


def _independent_groups(gates: list[Gate], strings: Sequence[PauliString]) -> list[list[int]]:
    component_of = {wire: frozenset([wire]) for string in strings for wire, _ in string}
    for wires in {gate.wires for gate in gates}:
        merged = frozenset(wires).union(*(component_of.get(wire, ()) for wire in wires))
        component_of.update(dict.fromkeys(merged, merged))
    groups: list[list[int]] = [[]]
    for component in sorted(map(sorted, set(component_of.values())), key=lambda c: (len(c), c)):
        if groups[-1] and len(groups[-1]) + len(component) > PACKED_WIRES:
            groups.append([])
        groups[-1] += component
    return [sorted(group) or [0] for group in groups]
