"""Take a tape apart, for methods that run its gates in ways of their own."""

import functools
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from qtorch.engine.compile.cones import independent_groups
from qtorch.engine.compile.gates import DenseGate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import Program, compile_program
from qtorch.engine.record.arguments import Entry
from qtorch.engine.record.tape import Tape, to_steps
from qtorch.engine.simulators.dynamic.plan import plan_of
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR


def program_and_angles(tape: Tape) -> tuple[Program, Tensor] | None:
    """A program that reads "probs", and the angles (p,) of a tape that has no batch.

    Each use of an angle has a per-sample column of its own, in the order of the gates, so the
    program also runs on shifted or batched angles. Tapes with equal gates share one program. None
    if the tape has a matrix, an event such as a reset, or an initial state.
    """
    named = tuple(entry for entry in tape.entries if isinstance(entry, Entry))
    if len(named) < len(tape.entries) or tape.start is not None:
        return None
    dtype = tape.settings.dtype
    device = tape.settings.device
    pieces = [tensor.reshape(-1).to(device, dtype) for tensor in tape.tensors]
    angles = torch.cat([torch.empty(0, dtype=dtype, device=device), *pieces])
    return _program(tape.n_wires, named, tuple(tape.numbers)), angles


@functools.lru_cache(maxsize=16)
def _program(n_wires: int, entries: tuple[Entry, ...], numbers: tuple[float, ...]) -> Program:
    columns = (Angle(column, 1.0) for column in count())
    constants = (Angle(offset=number) for number in numbers)
    return Program(n_wires, to_steps(entries, columns, constants), "probs", True)


def independent_states(tape: Tape) -> Iterator[tuple[list[int], Tensor]]:
    """Groups of wires that never interact, each with its states (batch, 2**wires).

    Wires that hold what resets and measurements took away come last in a state, and are not listed.
    """
    call = tape.prepare("state")
    program, inputs = call.program, call.simulator_inputs()
    if program.is_dynamic:
        plan = plan_of(program)
        if obstacle := plan.obstacle_to_deferring:
            raise ValueError(
                f"this needs the circuit's state vectors, so it cannot take {obstacle}"
            )
        program, inputs = plan.deferred().program, plan.deferred().inputs(inputs)
    if not program.from_zero:
        yield list(range(tape.n_wires)), STATE_VECTOR.run(program, inputs, tape.settings)
        return
    everywhere = [((wire, "Z"),) for wire in range(tape.n_wires)]
    for group in independent_groups(program.steps, everywhere):  # type: ignore[arg-type]
        if own := [wire for wire in group if wire < tape.n_wires]:
            yield own, STATE_VECTOR.run(*_on_wires(program, inputs, group), tape.settings)


def _on_wires(program: Program, inputs: Inputs, wires: list[int]) -> tuple[Program, Inputs]:
    """The gates on these wires, which are numbered afresh."""
    steps, kept = [], []
    matrices = iter(inputs.matrices)
    for step in program.steps:
        matrix = [next(matrices)] if isinstance(step, DenseGate) else []
        if step.wires and step.wires[0] in wires:
            steps.append(step._replace(wires=tuple(map(wires.index, step.wires))))
            kept += matrix
    return compile_program(len(wires), tuple(steps), "state", True), inputs._replace(matrices=kept)
