"""Evaluate a program as a device would: noise, shots, shift gradients or a Qiskit estimator."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.constants import on_device, take_columns
from qtorch.engine.hardware import density, sampling, shift
from qtorch.engine.hardware.noise import Channels
from qtorch.engine.hardware.simulators import Pure, per_wire, simulator_for
from qtorch.engine.paulis import PauliString
from qtorch.engine.program import Inputs, Program, Settings, compile_program
from qtorch.engine.transforms import under_transform

MAX_WIRES_SAMPLED_TOGETHER = 16


class Device(NamedTuple):
    shots: int | None
    noise: Channels | None
    shifts: bool
    generator: torch.Generator | None
    estimator: Any
    pass_manager: Any

    def __call__(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if self.shifts and not under_transform() and self._trains(inputs):
            if self.noise is not None and any(p.requires_grad for p in self.noise.tensors):
                raise ValueError("gradient='shift' cannot train the noise; use gradient='adjoint'")
            return shift.run(self._evaluate, program, inputs, settings)
        return self._evaluate(program, inputs, settings)

    def _trains(self, inputs: Inputs) -> bool:
        tensors = [inputs.per_sample, inputs.shared, *inputs.matrices, inputs.initial]
        tensors += [] if self.noise is None else self.noise.tensors
        needed = any(tensor is not None and tensor.requires_grad for tensor in tensors)
        return under_transform() or (needed and torch.is_grad_enabled())

    def _evaluate(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if self.estimator is not None:
            from qtorch.engine.qiskit import estimator

            return estimator.evaluate(
                self.estimator, self.pass_manager, self.shots, program, inputs
            )
        if self.shots is None and self.noise is None:
            return program.run(inputs, settings)
        parts, order = _narrow_parts(program, self.shots is not None, self._has_gate_noise)
        outputs = [self._simulate(part, inputs, settings) for part in parts]
        return outputs[0] if len(parts) == 1 else take_columns(torch.cat(outputs, dim=1), order)

    @property
    def _has_gate_noise(self) -> bool:
        return self.noise is not None and self.noise.acts_on_gates

    def _simulate(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        """With shots, the values are sampled and the gradient is that of their mean."""
        simulator = simulator_for(program, inputs, settings, self.noise, self.generator)
        if self.shots is None:
            return self._mean(simulator)
        with torch.no_grad():
            sampled = self._sample(simulator, self.shots).detach()
        if not self._trains(inputs):
            return sampled
        mean = self._mean(simulator)
        return sampled + (mean - mean.detach())

    def _mean(self, simulator: Pure) -> Tensor:
        values, readout = simulator.read(), simulator.program.readout
        if isinstance(readout, str):
            return self._misread(values)
        if self.noise is None:
            return values
        lengths = on_device(tuple(map(len, readout)), values.dtype, values.device)
        return values * (1 - 2 * self.noise.readout) ** lengths

    def _misread(self, probabilities: Tensor) -> Tensor:
        error = 0.0 if self.noise is None else self.noise.readout
        if not isinstance(error, Tensor) and not error:
            return probabilities
        stay = torch.eye(2, dtype=probabilities.dtype, device=probabilities.device)
        return per_wire((1 - error) * stay + error * (1 - stay), probabilities)

    def _sample(self, simulator: Pure, shots: int) -> Tensor:
        readout = simulator.program.readout
        groups = {(): []} if isinstance(readout, str) else sampling.measured_together(readout)
        is_wide = simulator.program.n_wires > MAX_WIRES_SAMPLED_TOGETHER
        if is_wide and all(len(members) == 1 for members in groups.values()):
            return self._sample_each(self._mean(simulator), shots)
        estimates = []
        for members, exact in zip(
            groups.values(), simulator.probabilities(list(groups)), strict=True
        ):
            seen = sampling.frequencies(self._misread(exact), shots, self.generator)
            if isinstance(readout, str):
                return seen
            estimates.append(_parities(seen, [readout[k] for k in members], simulator))
        places = [place for members in groups.values() for place in members]
        return take_columns(torch.cat(estimates, dim=1), _order_of(places))

    def _sample_each(self, means: Tensor, shots: int) -> Tensor:
        """A string with shots of its own is a coin, so its mean is all that is needed."""
        chances = torch.stack([1 + means, 1 - means], dim=-1).flatten(0, 1) / 2
        plus, minus = sampling.frequencies(chances, shots, self.generator).unbind(1)
        return (plus - minus).view_as(means)


def _order_of(places: Sequence[int]) -> list[int]:
    """The columns that put outputs, each meant for its place, in order."""
    return sorted(range(len(places)), key=places.__getitem__)


@functools.lru_cache(maxsize=128)
def _narrow_parts(program: Program, sampled: bool, noisy: bool) -> tuple[list[Program], list[int]]:
    """Programs that together give all outputs, and the order of those outputs.

    Parts that share no wire are independent. A wide, shallow part is cut further into overlapping
    windows. These have exact means, but draw their shots apart, so a part that is narrow enough
    to be sampled as a whole is left whole.
    """
    independent, order = program.independent_parts
    widest_whole = density.MAX_WIRES if noisy else MAX_WIRES_SAMPLED_TOGETHER
    parts: list[Program] = []
    places: list[int] = []
    for part in independent:
        windows, own_places = part.windows(noisy)
        if not windows or (sampled and part.n_wires <= widest_whole):
            windows = [part]
            own_places = list(range(len(part.readout)))
        parts += windows
        places += [len(places) + place for place in own_places]
    columns = _order_of(places)
    return parts, [columns[place] for place in order]


def _parities(frequencies: Tensor, strings: list[PauliString], simulator: Pure) -> Tensor:
    """Mean parities of outcomes are Z expectations in the state sqrt(frequencies)."""
    readout = tuple(tuple((wire, "Z") for wire, _ in string) for string in strings)
    state = frequencies.sqrt().to(frequencies.dtype.to_complex())
    inputs = Inputs(frequencies.new_empty(1, 0), frequencies.new_empty(0), [], state)
    return compile_program(simulator.program.n_wires, (), readout, False).run(
        inputs, simulator.settings
    )
