"""`PauliPropagation`: what it accepts, and the plans that it keeps."""

import functools
from collections.abc import Hashable, MutableMapping
from contextlib import suppress
from math import inf
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from qtorch.engine.compile.channels import NoiseSite
from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Wires
from qtorch.engine.compile.program import Program
from qtorch.engine.simulators import rates
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.propagation import adjoint, cpu, plain
from qtorch.engine.simulators.propagation.angles import AngleTable, filled_in, pattern_of
from qtorch.engine.simulators.propagation.plan import Plan, pruned
from qtorch.engine.simulators.propagation.walk import Limits, NoiseAfter, Walk
from qtorch.support import memory
from qtorch.support.constants import take_columns
from qtorch.support.numba.compiling import Array
from qtorch.support.numba.lanes import LANES
from qtorch.support.paulis import PauliString
from qtorch.support.torch_private import outside_transforms

PLANS_PER_PROGRAM = 4  # a sweep over cutoffs or noise rates keeps only the latest
CPU = torch.device("cpu")


class PauliPropagation(NamedTuple):
    """Pauli outputs of named gates from |0...0>, with fixed Pauli noise after each gate.

    After each gate, strings on more than `max_weight` wires are dropped. A sample costs time in
    proportion to `n_steps`, whatever the number of wires.
    """

    max_weight: int | None = None
    noise: Channels | None = None

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        plan, table = self.plan(program, settings.memory_budget)
        angles = table.evaluate(inputs.per_sample, inputs.shared)
        most_bytes = (len(angles) + LANES) * plain.bytes_per_row(plan, angles.dtype, True)
        is_small = settings.memory_budget is None and most_bytes <= memory.SMALL
        budget = memory.SMALL if is_small else _budget(settings.memory_budget, angles.device)
        output = adjoint.run(plan, angles, settings.fused, budget)
        if plan.n_outputs < len(program.readout):
            output = take_columns(output, output_slots(program))
        return output.expand(inputs.rows, -1)

    def truncation_error(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        """(rows,): the share of the observables' squared Pauli coefficients that was dropped.

        It takes sweeps of its own on the CPU. That includes the steps that only meet zeros, as
        the partners that they drop need not be zero.
        """
        if self.max_weight is None or self.max_weight >= program.n_wires:
            return inputs.shared.new_zeros(inputs.rows)
        plan, table = self.plan(program, settings.memory_budget, prunes=False)
        angles = table.evaluate(inputs.per_sample, inputs.shared).detach().cpu()
        dropped = cpu.dropped_weight(plan, angles, _budget(settings.memory_budget, CPU))
        return dropped.to(settings.device).expand(inputs.rows)

    def n_steps(self, program: Program, settings: Settings) -> int:
        return self.plan(program, settings.memory_budget)[0].n_steps

    def plan(
        self, program: Program, budget: int | None, prunes: bool = True, n_visits: float = inf
    ) -> tuple[Plan, AngleTable]:
        """It is built on first use, and lives as long as a program with the same pattern."""
        noise = _gate_noise(self.noise)
        options = self.max_weight, noise, prunes
        kept = _by_program.get(program, {})
        if options in kept:
            return kept[options]
        gates, given = pattern_of(_checked_gates(program))
        outputs = self._checked_outputs(program)
        key = program.n_wires, gates, outputs, options
        if (plan := _by_pattern.get(key)) is None:
            limits = Limits(_budget(budget, CPU), n_visits)
            noise_after = None if noise is None else _noise_after(noise)
            walk = Walk(program.n_wires, gates, outputs, self.max_weight, noise_after, limits)
            plan = _by_pattern[key] = (
                pruned(walk, len(outputs))
                if prunes
                else Plan(walk.runs, walk.first_values, len(outputs))
            )
        found = plan, AngleTable([filled_in(angle, given) for angle in plan.angles])
        _by_program[program] = dict([*kept.items(), (options, found)][-PLANS_PER_PROGRAM:])
        return found

    def _checked_outputs(self, program: Program) -> tuple[PauliString, ...]:
        if isinstance(program.readout, str):
            is_state = program.readout == "state"
            asked = "a 'state'" if is_state else "'probs' or 'samples' of many wires"
            raise ValueError(
                f"simulator='pauli' gives expectations of Pauli strings, not {asked}; "
                "measure 'z', 'bloch' or a list of strings, or use another simulator"
            )
        heaviest = max(map(len, program.readout))
        if self.max_weight is not None and heaviest > self.max_weight:
            raise ValueError(
                f"max_weight={self.max_weight} would drop an observable itself, which acts on "
                f"{heaviest} wires; raise max_weight to at least that"
            )
        return tuple(dict.fromkeys(program.readout))


_by_program: MutableMapping[Program, dict[Hashable, tuple[Plan, AngleTable]]] = WeakKeyDictionary()
_by_pattern: MutableMapping[Hashable, Plan] = WeakValueDictionary()


def exact_steps(
    program: Program, limit: int, noise: Channels | None = None, budget: int | None = None
) -> int | None:
    """The steps without a cutoff, or None if there is no such plan within `limit` visits
    and `budget` bytes.

    A visit of a string by a gate takes some tens of nanoseconds. The plan is kept for `run`.
    """
    with suppress(ValueError, MemoryError):
        return PauliPropagation(None, noise).plan(program, budget, n_visits=limit)[0].n_steps
    return None


def output_slots(program: Program) -> list[int]:
    """Where a plan leaves each string of the readout."""
    slots: dict[Hashable, int] = {}
    return [slots.setdefault(string, len(slots)) for string in program.readout]


def _budget(given: int | None, device: torch.device) -> int:
    if given is not None:
        return given
    half = memory.available(device) // 2
    return min(half, memory.CPU_CHUNK) if device.type == "cpu" else half


def _checked_gates(program: Program) -> list[Gate]:
    if not program.from_zero:
        raise ValueError(
            "simulator='pauli' starts from |0...0>, but the circuit sets or reads the state, as "
            "amplitude encoding does; encode by angles, or use simulator='statevector'"
        )
    gates = []
    for step in program.steps:
        if isinstance(step, NoiseSite):
            raise ValueError(
                "simulator='pauli' takes no noise in a circuit that measures or resets as it runs; "
                "use simulator='auto'"
            )
        if not isinstance(step, Gate):
            name = getattr(step, "name", None) or "a gate given as a matrix"
            raise ValueError(
                f"simulator='pauli' runs named gates only, but the circuit has {name} "
                f"({type(step).__name__}) on wires {list(step.wires)}; use simulator='auto'"
            )
        gates.append(step)
    return gates


def _gate_noise(noise: Channels | None) -> Channels | None:
    """The noise as plain numbers, or None if none follows a gate."""
    if noise is None or not noise.acts_on_gates:
        return None
    if any(isinstance(value, Tensor) for rate in noise.on_gates for value in rates.leaves(rate)):
        raise ValueError(
            "simulator='pauli' builds the gates' noise rates into its steps, so it cannot train "
            "them; give numbers in place of nn.Parameter, or use simulator='auto'"
        )
    return noise._replace(readout=0.0, before_readout=0.0)


def _noise_after(noise: Channels) -> NoiseAfter:
    @functools.cache
    def after(gate: Gate) -> list[tuple[Wires, Array]]:
        try:
            with outside_transforms():
                found = noise.pauli_noise(gate, torch.empty(0, dtype=torch.float64, device=CPU))
                return [(wires, np.array(factors.tolist())) for wires, factors in found]
        except ValueError as error:
            raise ValueError(f"simulator='pauli' cannot take this noise: {error}") from error

    return lambda gate: after(gate._replace(angles=()))
