"""Three ways to a circuit's exact or averaged outcome: pure, by trajectories, by density matrix."""

from collections.abc import Iterator, Sequence
from math import pi

import torch
from torch import Tensor

from qtorch.engine import memory
from qtorch.engine.constants import on_device
from qtorch.engine.gates import Gate
from qtorch.engine.hardware import density
from qtorch.engine.hardware.noise import Channels
from qtorch.engine.operations import Angle
from qtorch.engine.paulis import PauliString
from qtorch.engine.program import Inputs, Program, Settings, Step, compile_program

MAX_WIRES_FOR_AUTO_EXACT = 10
TRAJECTORY_BYTES = 1 << 28
_TO_Z_BASIS = {"X": ("h",), "Y": ("sdg", "h"), "Z": ()}


def per_wire(matrix: Tensor, values: Tensor) -> Tensor:
    """Apply a 2x2 matrix to each bit of the index of `values`, (rows, 2**n)."""
    for _ in range(values.shape[1].bit_length() - 1):
        values = (values.unflatten(1, (2, -1)).mT @ matrix.T).flatten(1)
    return values


def _rotations(basis: PauliString) -> tuple[Gate, ...]:
    return tuple(Gate(name, (wire,)) for wire, letter in basis for name in _TO_Z_BASIS[letter])


class Pure:
    def __init__(self, program: Program, inputs: Inputs, settings: Settings) -> None:
        self.program, self.inputs, self.settings = program, inputs, settings

    def read(self) -> Tensor:
        """The program's own readout."""
        return self.program.run(self.inputs, self.settings)

    def probabilities(self, bases: Sequence[PauliString]) -> Iterator[Tensor]:
        """Outcome probabilities with the given wires measured in X, Y or Z, and all others in Z."""
        program, inputs = self.program, self.inputs
        if len(bases) > 1:
            state = program.with_steps(program.steps, "state").run(inputs, self.settings)
            program = compile_program(program.n_wires, (), "probs", False)
            inputs = inputs._replace(matrices=[], initial=state)
        for basis in bases:
            yield program.with_steps(program.steps + _rotations(basis), "probs").run(
                inputs, self.settings
            )


class Trajectories(Pure):
    """Pauli errors are RX and RZ by 0 or pi, so all trajectories are samples of one circuit."""

    def __init__(
        self,
        program: Program,
        inputs: Inputs,
        settings: Settings,
        noise: Channels,
        generator: torch.Generator | None,
    ) -> None:
        if not noise.is_fixed_pauli:
            raise ValueError(
                "trajectories can do neither amplitude_damping nor trainable probabilities; "
                f"use method='exact', which takes up to {density.MAX_WIRES} interacting wires"
            )
        super().__init__(program, inputs, settings)
        self.noise, self.generator = noise, generator
        steps: list[Step] = []
        column = first = inputs.per_sample.shape[1]
        for step in program.steps:
            steps.append(step)
            for wire in step.wires:
                errors = enumerate(("rx", "rz"), start=column)
                steps += [Gate(name, (wire,), (Angle(k, pi),)) for k, name in errors]
                column += 2
        self.steps, self.n_sites = tuple(steps), (column - first) // 2

    def read(self) -> Tensor:
        return self._average(self.program.with_steps(self.steps, self.program.readout))

    def probabilities(self, bases: Sequence[PauliString]) -> Iterator[Tensor]:
        for basis in bases:
            yield self._average(self.program.with_steps(self.steps + _rotations(basis), "probs"))

    def _average(self, program: Program) -> Tensor:
        rows, total = self.inputs.rows, self.noise.trajectories
        sample_bytes = 32 * self.n_sites + 1
        if program.readout == "probs":
            sample_bytes += memory.state_bytes(program.n_wires, self.settings.dtype)
        size = max(1, TRAJECTORY_BYTES // (rows * sample_bytes))
        sums = []
        for count in (min(size, total - start) for start in range(0, total, size)):
            inputs = self.inputs.repeated(count)
            errors = self._draw(rows * count).to(inputs.per_sample)
            inputs = inputs._replace(per_sample=torch.cat([inputs.per_sample, errors], dim=1))
            sums.append(program.run(inputs, self.settings).unflatten(0, (rows, count)).sum(1))
            sums = [sum(sums[1:], sums[0])]
        return sums[0] / total

    def _draw(self, rows: int) -> Tensor:
        """(rows, 2 * sites): whether each site has an X, then whether it has a Z."""
        device = self.generator.device if self.generator else self.settings.device
        first, second = torch.rand(2, rows, self.n_sites, generator=self.generator, device=device)
        quarter = self.noise.depolarizing / 4  # each of X, Y and Z
        has_z = (first >= quarter) & (first < 3 * quarter)
        errors = first < 2 * quarter, has_z ^ (second < self.noise.dephasing)
        return torch.stack(errors, dim=-1).flatten(1)


class Density(Pure):
    def __init__(
        self, program: Program, inputs: Inputs, settings: Settings, noise: Channels
    ) -> None:
        super().__init__(program, inputs, settings)
        self.noise = noise

    def read(self) -> Tensor:
        if isinstance(self.program.readout, str):
            return next(self.probabilities([()]))
        n_wires = self.program.n_wires
        return self._at([density.index_of(string, n_wires) for string in self.program.readout])

    def probabilities(self, bases: Sequence[PauliString]) -> Iterator[Tensor]:
        """The Hadamard transform of the expectations of all sub-strings of the basis."""
        n_wires, indices = self.program.n_wires, []
        density.check_width(n_wires)
        for basis in bases:
            own = [0]
            for wire in reversed(range(n_wires)):
                bit = density.index_of(((wire, dict(basis).get(wire, "Z")),), n_wires)
                own += [index + bit for index in own]
            indices += own
        for values in self._at(indices).split(1 << n_wires, dim=1):
            transform = on_device(((0.5, 0.5), (0.5, -0.5)), values.dtype, values.device)
            probabilities = per_wire(transform, values)
            yield probabilities - probabilities.detach().clamp(max=0)  # rounding may go below zero

    def _at(self, indices: list[int]) -> Tensor:
        return density.expectations(self.program, self.inputs, self.settings, self.noise, indices)


def simulator_for(
    program: Program,
    inputs: Inputs,
    settings: Settings,
    noise: Channels | None,
    generator: torch.Generator | None,
) -> Pure:
    if noise is None or not noise.acts_on_gates:
        return Pure(program, inputs, settings)
    fits = program.n_wires <= MAX_WIRES_FOR_AUTO_EXACT and all(
        len(step.wires) <= density.MAX_GATE_WIRES for step in program.steps
    )
    if noise.method == "exact" or (noise.method == "auto" and (fits or not noise.is_fixed_pauli)):
        return Density(program, inputs, settings, noise)
    return Trajectories(program, inputs, settings, noise, generator)
