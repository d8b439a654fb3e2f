"""What shadows need from a circuit's gate list: angles and independent states."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.engine import GATES, Entry, Tape, independent_groups
from qtorch.layer import QuantumLayer


@contextmanager
def frozen(module: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards every submodule is in the mode it had."""
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def record(circuit: nn.Module, n_wires: int, x: Tensor | None = None) -> Tape:
    """The gates that the circuit applies in eval mode."""
    with frozen(circuit):
        return QuantumLayer(circuit, n_wires).tape(x)


def with_arguments(tape: Tape) -> Iterator[tuple[Any, str | None, Any]]:
    """Each entry, the name of the tape's list that holds its argument, and that argument."""
    streams = {name: iter(getattr(tape, name)) for name in ("tensors", "numbers", "matrices")}
    for entry in tape.entries:
        if not isinstance(entry, Entry):
            yield entry, "matrices", next(streams["matrices"])
        elif GATES[entry.name].n_angles:
            name = "tensors" if entry.source else "numbers"
            yield entry, name, next(streams[name])
        else:
            yield entry, None, None


def independent_states(tape: Tape) -> Iterator[tuple[list[int], Tensor]]:
    """Groups of wires that never interact, each with its state.

    Wires that hold what resets threw away come last in the state and are not listed.
    """
    if tape.batch != 1:
        raise ValueError(
            f"the circuit prepares a batch of {tape.batch} states; a shadow records just one"
        )
    if tape.start is not None:
        yield list(range(tape.n_wires)), tape.run("state")[0]
        return
    everywhere = [((wire, "Z"),) for wire in range(tape.n_wires)]
    for group in independent_groups(tape.entries, everywhere):  # type: ignore[arg-type]
        part = Tape(len(group), 1, tape.settings)
        for entry, name, argument in with_arguments(tape):
            if entry.wires and entry.wires[0] in group:
                part.entries.append(entry._replace(wires=tuple(map(group.index, entry.wires))))
                if name:
                    getattr(part, name).append(argument)
        yield [wire for wire in group if wire < tape.n_wires], part.run("state")[0]
