"""Take a tape apart, for methods that run its gates in ways of their own."""

import functools
from collections.abc import Iterator
from itertools import count

import torch
from torch import Tensor

from qtorch.engine.compile.cones import independent_groups
from qtorch.engine.compile.gates import GATES
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import Program
from qtorch.engine.record.arguments import Entry
from qtorch.engine.record.tape import Tape, to_steps


def program_and_angles(tape: Tape) -> tuple[Program, Tensor] | None:
    """A program that reads "probs", and the angles (p,) of a tape that has no batch.

    Each use of an angle has a per-sample column of its own, in the order of the gates, so the
    program also runs on shifted or batched angles. Tapes with equal gates share one program. None
    if the tape has a matrix, a reset or an initial state.
    """
    named = tuple(entry for entry in tape.entries if isinstance(entry, Entry))
    if len(named) < len(tape.entries) or tape.start is not None or tape.n_discarded:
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

    Wires that hold what resets threw away come last in a state, and are not listed.
    """
    if tape.start is not None:
        yield list(range(tape.n_wires)), tape.run("state")
        return
    everywhere = [((wire, "Z"),) for wire in range(tape.n_wires)]
    for group in independent_groups(tape.entries, everywhere):  # type: ignore[arg-type]
        yield [wire for wire in group if wire < tape.n_wires], _on_wires(tape, group).run("state")


def _on_wires(tape: Tape, wires: list[int]) -> Tape:
    """The gates on these wires, which are numbered afresh."""
    part = Tape(len(wires), tape.batch, tape.settings)
    tensors = iter(tape.tensors)
    numbers = iter(tape.numbers)
    matrices = iter(tape.matrices)
    for entry in tape.entries:
        is_kept = bool(entry.wires) and entry.wires[0] in wires
        if is_kept:
            part.entries.append(entry._replace(wires=tuple(map(wires.index, entry.wires))))
        if not isinstance(entry, Entry):
            matrix = next(matrices)
            part.matrices += [matrix] if is_kept else []
        elif entry.source:
            angles = next(tensors)
            part.tensors += [angles] if is_kept else []
        else:
            own = [next(numbers) for _ in range(GATES[entry.name].n_angles)]
            part.numbers += own if is_kept else []
    return part
