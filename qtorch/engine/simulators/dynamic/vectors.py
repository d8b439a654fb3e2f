"""What events do to rows of amplitudes, (..., 2**n)."""

import torch
from torch import Tensor

from qtorch.engine.compile.events import Event
from qtorch.engine.compile.gates import DenseGate
from qtorch.engine.simulators.statevector import dense


def project(states: Tensor, wires: tuple[int, ...], clears: bool) -> tuple[Tensor, Tensor]:
    """The parts in which the wires are all 0 and all 1. `clears` sets the second's to 0 too."""
    size = states.shape[-1]
    bits = sum(size >> wire + 1 for wire in wires)
    values = torch.arange(size, device=states.device) & bits
    zeros, ones = (states * (values == value).to(states.dtype) for value in (0, bits))
    return zeros, ones.roll(-bits, -1) if clears else ones


def kraus_operators(event: Event, stacked: Tensor) -> Tensor:
    """(rows, m * 2**k, 2**k) -> (rows, m, 2**k, 2**k)."""
    return stacked.unflatten(1, (event.size, -1))


def kraus_parts(states: Tensor, event: Event, stacked: Tensor) -> list[Tensor]:
    """K_j times the states (rows, 2**n), for each j."""
    n_wires = states.shape[-1].bit_length() - 1
    operators = kraus_operators(event, stacked).unbind(1)
    return [dense.apply(DenseGate(event.wires), matrix, states, n_wires) for matrix in operators]


def squared_norms(states: Tensor) -> Tensor:
    return (states.real.square() + states.imag.square()).sum(-1)
