"""Record a circuit as shadows need it: in eval mode, and as a single state."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from qtorch.engine import Tape, independent_states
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


def single_states(tape: Tape) -> Iterator[tuple[list[int], Tensor]]:
    """As the engine's `independent_states`, for a circuit that prepares just one state."""
    if tape.batch != 1:
        raise ValueError(
            f"the circuit prepares a batch of {tape.batch} states; a shadow records just one"
        )
    return ((wires, states[0]) for wires, states in independent_states(tape))
