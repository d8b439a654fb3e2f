"""Pauli noise as an average over runs with random errors."""

from collections.abc import Iterator, Sequence
from itertools import count
from math import pi

import torch
from torch import Tensor

from qtorch.engine.compile.gates import Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import Program, Step
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.noise import Channels
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support import memory, portable
from qtorch.support.paulis import PauliString

DEFAULT_COUNT = 64
CHUNK_BYTES = 1 << 28


class Trajectories:
    """Pauli errors are RX and RZ by 0 or pi, so all trajectories are samples of one circuit.

    The mean is exact, and the variance of an expectation is at most 1 / trajectories.
    """

    def __init__(self, noise: Channels, generator: torch.Generator | None) -> None:
        if not noise.is_fixed_pauli:
            raise ValueError(
                "trajectories can do neither amplitude_damping nor trainable probabilities; "
                "use method='exact'"
            )
        self.noise = noise
        self.generator = generator

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        noisy = _with_errors(program, inputs)
        return self._average(noisy, _count_sites(program), inputs, settings)

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        noisy = _with_errors(program, inputs)
        for basis in bases:
            yield self._average(noisy.measured_in(basis), _count_sites(program), inputs, settings)

    def _average(self, noisy: Program, n_sites: int, inputs: Inputs, settings: Settings) -> Tensor:
        if torch.is_grad_enabled():  # those behind shots and shifts are not differentiated
            portable.refuse_second_draw("trajectories")
        rows = inputs.rows
        n_trajectories = self.noise.trajectories or DEFAULT_COUNT
        sample_bytes = 32 * n_sites + 1
        if noisy.readout == "probs":
            sample_bytes += memory.state_bytes(noisy.n_wires, settings.dtype)
        chunk = max(1, CHUNK_BYTES // (rows * sample_bytes))
        total = inputs.shared.new_zeros(())
        for start in range(0, n_trajectories, chunk):
            size = min(chunk, n_trajectories - start)
            repeated = inputs.repeated(size)
            errors = self._draw(rows * size, n_sites, settings.device).to(repeated.per_sample)
            repeated = repeated._replace(per_sample=torch.cat([repeated.per_sample, errors], dim=1))
            outputs = STATE_VECTOR.run(noisy, repeated, settings)
            total = total + outputs.unflatten(0, (rows, size)).sum(1)
        return total / n_trajectories

    def _draw(self, rows: int, n_sites: int, device: torch.device) -> Tensor:
        """(rows, 2 * sites): whether each site has an X, then whether it has a Z."""
        device = self.generator.device if self.generator else device
        first, second = torch.rand(2, rows, n_sites, generator=self.generator, device=device)
        quarter = self.noise.depolarizing / 4  # each of X, Y and Z
        has_z = (first >= quarter) & (first < 3 * quarter)
        errors = first < 2 * quarter, has_z ^ (second < self.noise.dephasing)
        return torch.stack(errors, dim=-1).flatten(1)


def _count_sites(program: Program) -> int:
    """An error can follow each gate on each of its wires."""
    return sum(len(step.wires) for step in program.steps)


def _with_errors(program: Program, inputs: Inputs) -> Program:
    """The errors take their angles from per-sample columns that follow those of `inputs`."""
    columns = count(inputs.per_sample.shape[1])
    steps: list[Step] = []
    for step in program.steps:
        steps.append(step)
        for wire in step.wires:
            steps += [Gate(name, (wire,), (Angle(next(columns), pi),)) for name in ("rx", "rz")]
    return program.with_steps(tuple(steps), program.readout)
