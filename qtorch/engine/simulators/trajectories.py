"""Pauli noise as an average over runs with random errors."""

import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate, count
from math import pi

import torch
from torch import Tensor

from qtorch.engine.compile.channels import Channel, Fault
from qtorch.engine.compile.gates import Gate, controlled
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.program import Program, Step, order_of
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.interface import Inputs, Settings
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.support import memory, portable
from qtorch.support.constants import on_device, take_columns
from qtorch.support.paulis import PauliString

DEFAULT_COUNT = 64
CHUNK_BYTES = 1 << 28
_COMMUTES = ((1, 1, 1, 1), (1, 1, -1, -1), (1, -1, 1, -1), (1, -1, -1, 1))  # among I, X, Y, Z


class Trajectories:
    """Pauli errors are RX and RZ by 0 or pi, so all trajectories are samples of one circuit.

    The mean is exact, and the variance of an expectation is at most 1 / trajectories.
    """

    def __init__(self, noise: Channels, generator: torch.Generator | None) -> None:
        self.noise = noise
        self.generator = generator

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        return self._average(_with_errors(program, inputs), self._faults(program), inputs, settings)

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        faults, noisy = self._faults(program), _with_errors(program, inputs)
        for basis in bases:
            yield self._average(noisy.measured_in(basis), faults, inputs, settings)

    def _faults(self, program: Program) -> list[Fault]:
        if found := obstacle(program, self.noise):
            raise ValueError(f"trajectories cannot do {found}; use method='exact'")
        return [step for step in program.steps if isinstance(step, Fault)]

    def _average(
        self, noisy: Program, faults: list[Fault], inputs: Inputs, settings: Settings
    ) -> Tensor:
        if torch.is_grad_enabled():  # those behind shots and shifts are not differentiated
            portable.refuse_second_draw("trajectories")
        rows = inputs.rows
        n_trajectories = self.noise.trajectories or DEFAULT_COUNT
        sample_bytes = 64 * sum(map(_width, faults)) + 1
        if noisy.readout == "probs":
            sample_bytes += memory.state_bytes(noisy.n_wires, settings.dtype)
        chunk = max(1, CHUNK_BYTES // (rows * sample_bytes))
        total = inputs.shared.new_zeros(())
        for start in range(0, n_trajectories, chunk):
            size = min(chunk, n_trajectories - start)
            repeated = inputs.repeated(size)
            errors = self._draw(rows * size, faults, inputs.shared).to(repeated.per_sample)
            repeated = repeated._replace(per_sample=torch.cat([repeated.per_sample, errors], dim=1))
            outputs = STATE_VECTOR.run(noisy, repeated, settings)
            total = total + outputs.unflatten(0, (rows, size)).sum(1)
        return total / n_trajectories

    def _draw(self, rows: int, faults: list[Fault], like: Tensor) -> Tensor:
        """(rows, 2 * w): for each wire of each fault, whether it has an X, then whether a Z."""
        matrices = self.noise.transfer_matrices([fault.source for fault in faults], like)
        device = self.generator.device if self.generator else like.device
        firsts = list(accumulate((2 * _width(fault) for fault in faults), initial=0))
        errors, columns = [], []
        for width in sorted(set(map(_width, faults))):
            places = [k for k, fault in enumerate(faults) if _width(fault) == width]
            factors = torch.stack([matrices[faults[k].source] for k in places]).diagonal(0, 1, 2)
            signs = on_device(_COMMUTES, like.dtype, like.device) / 4
            chances = factors @ functools.reduce(torch.kron, [signs] * width)
            edges = chances.cumsum(1)[:, :-1].contiguous().to(device)
            shape = len(places), rows
            uniform = torch.rand(shape, generator=self.generator, dtype=like.dtype, device=device)
            strings = torch.searchsorted(edges, uniform, right=True, out_int32=True).T
            letters = torch.stack([strings >> 2 * k & 3 for k in reversed(range(width))], dim=-1)
            has_x, has_z = (letters == 1) | (letters == 2), letters >= 2
            errors.append(torch.stack([has_x, has_z], dim=-1).flatten(1))
            columns += [firsts[k] + column for k in places for column in range(2 * width)]
        return take_columns(torch.cat(errors, dim=1), order_of(columns))


def obstacle(program: Program, noise: Channels) -> str | None:
    """What keeps trajectories from simulating the program, if anything."""
    if any(isinstance(step, Channel) for step in program.steps):
        return "a channel in the circuit"
    faults = [step for step in program.steps if isinstance(step, Fault)]
    for source in dict.fromkeys(fault.source for fault in faults):
        if found := noise.obstacle_to_pauli(source):
            return found
        if noise.is_trained(source):
            return "trainable probabilities"
    return None


def _width(fault: Fault) -> int:
    return len(fault.wires) - fault.n_bits


def _with_errors(program: Program, inputs: Inputs) -> Program:
    """The errors take their angles from per-sample columns that follow those of `inputs`.

    Under a bit's control they also change its phase, which nothing can see.
    """
    columns = count(inputs.per_sample.shape[1])
    steps: list[Step] = []
    for step in program.steps:
        if not isinstance(step, Fault):
            steps.append(step)
            continue
        bits = step.wires[: step.n_bits]
        for wire in step.wires[step.n_bits :]:
            for name in ("rx", "rz"):
                error = Gate(name, (wire,), (Angle(next(columns), pi),))
                steps.append(controlled(error, bits, [1] * len(bits)))
    return program.with_steps(tuple(steps), program.readout)
