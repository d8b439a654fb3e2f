"""Pure states that evolve unitarily, with the Bloch vector of each qubit after every step.

States are rows, so the matrices here are the transposes of the unitaries. A step is

    psi <- ((psi @ matrices[0]) * exp(i angles[t])) @ matrices[1]    if there are angles,
    psi <- psi @ matrices[sequence * steps + t]                      if not.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qtorch.sequence.recurrent import last_steps
from qtorch.sequence.scans import fused

LARGEST_FUSED = 64  # amplitudes of a state


class Inputs(NamedTuple):
    lengths: Tensor  # (batch,)
    matrices: Tensor  # (2 or batch * time, D, D, 2): complex numbers as pairs
    angles: Tensor  # (batch, time, D or 0)
    state: Tensor  # (batch, 2 * D): the real, then the imaginary parts, of any norm


def name_for(has_angles: bool) -> str:
    """Only the scan with angles has kernels for the CPU."""
    return "phases" if has_angles else "evolution"


def run(inputs: Inputs) -> tuple[Tensor, Tensor]:
    """Bloch vectors (batch, time, 3 * qubits), arbitrary past the lengths, and the final states."""
    return fused.run(name_for(inputs.angles.shape[2] > 0), list(inputs), 0.0)


def through_phases(psi: Tensor, before: Tensor, phases: Tensor, after: Tensor) -> Tensor:
    """The states (batch, time, D) after each step, for phases (time, batch, D)."""
    between = after @ before
    states: list[Tensor] = []
    for own in phases.unbind():
        states.append((states[-1] @ between if states else psi @ before) * own)
    return torch.stack(states, 1) @ after


def unit_state(state: Tensor) -> Tensor:
    """Complex unit vectors from rows of real, then imaginary parts."""
    return torch.complex(*nn.functional.normalize(state).chunk(2, 1))


def without_drift(states: Tensor, bloch: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
    """Rounding moves the norm a little at each step, so the results are divided by it."""
    norms = torch.view_as_real(states.detach()).flatten(2).norm(dim=2, keepdim=True)
    last = last_steps(states, lengths) / last_steps(norms, lengths)
    return bloch / norms.square(), torch.cat([last.real, last.imag], 1)


def _plain(inputs: list[Tensor], _: float) -> tuple[Tensor, Tensor]:
    lengths, pairs, angles, state = inputs
    matrices = torch.complex(*pairs.unbind(-1))
    psi = unit_state(state)
    if angles.shape[2]:
        phases = torch.complex(angles.cos(), angles.sin()).transpose(0, 1)
        states = through_phases(psi, matrices[0], phases, matrices[1])
    else:
        rows = [psi[:, None]]
        for own in matrices.unflatten(0, angles.shape[:2]).unbind(1):
            rows.append(rows[-1] @ own)
        states = torch.cat(rows[1:], 1)
    components = []
    for wire in range(_n_wires(state)):
        zero, one = states.unflatten(2, (1 << wire, 2, psi.shape[1] >> wire + 1)).unbind(3)
        coherence = 2 * (zero.conj() * one).sum((2, 3))
        imbalance = (zero.conj() * zero - one.conj() * one).sum((2, 3))
        components += [coherence.real, coherence.imag, imbalance.real]
    return without_drift(states, torch.stack(components, 2), lengths)


def _n_wires(state: Tensor) -> int:
    return int(state.shape[1]).bit_length() - 2


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """The history holds the state before each step and after the last."""
    given = Inputs(*inputs)
    batch, steps, _ = given.angles.shape
    history = (batch, steps + 1 if keep else 2, given.state.shape[1])
    return (batch, steps, 3 * _n_wires(given.state)), history


def check_shapes(given: Inputs) -> None:
    """The last guard before kernels that check no bounds."""
    batch, steps, n_angles = given.angles.shape
    dim = given.matrices.shape[1]
    if (
        dim.bit_count() != 1
        or n_angles not in (0, dim)
        or given.matrices.shape != (2 if n_angles else batch * steps, dim, dim, 2)
        or given.lengths.shape != (batch,)
        or given.state.shape != (batch, 2 * dim)
    ):
        raise ValueError("the weights, the input and the state do not match")


fused.SCANS["evolution"] = fused.Scan(
    _plain,
    _shapes,
    n_constants=1,
    kernels={"cuda": "evolution_gpu"},
    fits_card=lambda inputs: inputs[-1].shape[1] <= 2 * LARGEST_FUSED,
)
fused.SCANS["phases"] = fused.SCANS["evolution"]._replace(
    kernels={"cpu": "evolution_cpu", "cuda": "evolution_gpu"}
)
