"""Cut a program into parts that are narrow enough to be sampled, or simulated with noise."""

import functools
from typing import NamedTuple

from qtorch.engine.compile.channels import Channel, Fault
from qtorch.engine.compile.program import Parts, Program
from qtorch.engine.simulators import density, faults

MAX_WIRES_SAMPLED_TOGETHER = 16


class Part(NamedTuple):
    program: Program  # with the noise written into it
    labels: tuple[int | None, ...]  # whose readout error each wire has, if it has one
    is_mixed: bool = False  # whether it has faults or channels


@functools.lru_cache(maxsize=128)
def whole_part(program: Program) -> Part:
    """The program uncut, and without noise."""
    program, labels = faults.place(program, None)
    return Part(program, labels, _is_mixed(program))


@functools.lru_cache(maxsize=128)
def narrow_parts(
    program: Program, outline: faults.Channels | None, sampled: bool
) -> tuple[list[Part], tuple[int, ...]]:
    """The parts, and the columns of their joined outputs in the program's order."""
    program, labels = faults.place(program, outline)
    if isinstance(program.readout, str):
        return [Part(program, labels, _is_mixed(program))], ()
    programs, order = _cut(program, sampled)
    originals = (
        program.readout[place] for place in sorted(range(len(order)), key=order.__getitem__)
    )
    parts = []
    for part in programs:
        own: dict[int, int | None] = {}
        for string in part.readout:  # parts hold whole strings, so these tell their wires' numbers
            pairs = zip(string, next(originals), strict=True)
            own |= {wire: labels[original] for (wire, _), (original, _) in pairs}  # type: ignore[misc]
        parts.append(Part(part, tuple(map(own.get, range(part.n_wires))), _is_mixed(part)))
    return parts, order


def _cut(program: Program, sampled: bool) -> Parts:
    """Parts that share no wire are independent. A wide, shallow part is cut further into windows.

    These have exact means, but draw their shots apart, so a part that is narrow enough to be
    sampled as a whole is left whole.
    """
    independent = program.independent_parts
    programs: list[Program] = []
    columns: list[int] = []  # of the outputs of `programs`, in the order of the independent parts
    for part in independent.programs:
        widest_whole = density.MAX_WIRES if _is_mixed(part) else MAX_WIRES_SAMPLED_TOGETHER
        windows = part.windows
        if not windows.programs or (sampled and part.n_wires <= widest_whole):
            windows = Parts([part], tuple(range(len(part.readout))))
        programs += windows.programs
        columns += [len(columns) + column for column in windows.order]
    order = independent.order or range(len(columns))
    return Parts(programs, tuple(columns[place] for place in order))


def _is_mixed(program: Program) -> bool:
    return any(isinstance(step, Channel | Fault) for step in program.steps)
