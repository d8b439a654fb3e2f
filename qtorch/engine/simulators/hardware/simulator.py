"""Run a program as a device would: with noise, shots, shift gradients or a Qiskit estimator."""

import uuid
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.engine.compile.program import Program
from qtorch.engine.simulators import density, faults, trajectories, wide
from qtorch.engine.simulators.faults import Channels
from qtorch.engine.simulators.hardware import sampling, shift
from qtorch.engine.simulators.hardware.groups import groups_of
from qtorch.engine.simulators.hardware.parts import (
    MAX_WIRES_SAMPLED_TOGETHER,
    Part,
    narrow_parts,
    whole_part,
)
from qtorch.engine.simulators.hardware.readout import Misreading
from qtorch.engine.simulators.interface import Inputs, Samplable, Settings, needs_gradient
from qtorch.engine.simulators.statevector.simulator import STATE_VECTOR
from qtorch.engine.simulators.trajectories import Trajectories
from qtorch.support.constants import take_columns
from qtorch.support.paulis import PauliString
from qtorch.support.torch_private import in_backward_pass, under_transform

MAX_WIRES_WHERE_EXACT_IS_CHEAPER = 10  # than trajectories
MEANS_AT_ONCE = 1 << 24


class Resources:
    """What a layer is lent and cannot write down: a generator, an estimator, a pass manager.

    A compiled graph finds them by a key that is never used again. Export refuses them.
    """

    def __init__(
        self,
        generator: torch.Generator | None = None,
        estimator: Any = None,
        pass_manager: Any = None,
    ) -> None:
        self.generator = generator
        self.estimator = estimator
        self.pass_manager = pass_manager
        self.key = None
        if generator is not None or estimator is not None:
            self.key = uuid.uuid4().hex
            _resources[self.key] = self

    @staticmethod
    def find(key: str | None) -> "Resources":
        found = Resources() if key is None else _resources.get(key)
        if found is None:
            raise RuntimeError("this graph uses a generator or an estimator that no longer exists")
        return found


_resources: weakref.WeakValueDictionary[str, Resources] = weakref.WeakValueDictionary()


class Hardware(NamedTuple):
    """A simulator that adds a device's imperfections to one of the others."""

    shots: int | None
    noise: Channels | None
    shifts: bool
    resources: Resources
    base: Samplable | None = (
        None  # runs whole programs, with any gate noise, in place of the others
    )

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if in_backward_pass() and self._cannot_be_repeated(program):
            raise RuntimeError(
                "torch.utils.checkpoint runs the layer again during backward, but restores neither "
                "its generator nor its estimator, so the draws would differ; keep the layer "
                "outside the checkpoint, or set generator=None and seed with torch.manual_seed"
            )
        if program.readout == "samples":
            assert self.shots is not None
            generator = self.resources.generator
            return wide.samples(program, inputs, settings, self.shots, self.noise, generator)
        if self.base is None and (base := self._wide_simulator(program, settings)) is not None:
            return self._replace(base=base).run(program, inputs, settings)
        if self.shifts and not under_transform() and self._trains(inputs):
            if self.noise is not None and any(p.requires_grad for p in self.noise.tensors):
                raise ValueError("gradient='shift' cannot train the noise; use gradient='adjoint'")
            return shift.run(self._evaluate, program, inputs, settings)
        return self._evaluate(program, inputs, settings)

    def _wide_simulator(self, program: Program, settings: Settings) -> wide.Wide | None:
        """The one that the user named, or an exact one where that is cheaper or the only way."""
        noise, is_named = self.noise, settings.choice is not None
        if self.resources.estimator is not None:
            return None
        if is_named or noise is None or not noise.acts_on_gates:
            return wide.simulator_for_device(program, settings, noise, self.shots)
        if noise.method == "trajectories" or noise.trajectories or noise.tensors:
            return None
        widest = max(part.program.n_wires for part in self._parts(program)[0])
        if widest <= density.MAX_WIRES:
            return None
        return wide.exact_propagation(program, noise, settings.memory_budget)

    def _cannot_be_repeated(self, program: Program) -> bool:
        """Whether a run draws from another source than torch's own generator."""
        if self.resources.key is None:
            return False
        if self.shots is not None:
            return True
        parts = self._parts(program)[0]
        return any(isinstance(self._simulator_for(part), Trajectories) for part in parts)

    def _trains(self, inputs: Inputs) -> bool:
        rates = () if self.noise is None else self.noise.tensors
        return under_transform() or inputs.trains or needs_gradient(*rates)

    def _evaluate(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        if self.resources.estimator is not None:
            from qtorch.engine.simulators.qiskit.estimator import Estimator

            estimator = Estimator(self.resources.estimator, self.resources.pass_manager, self.shots)
            return estimator.run(faults.place(program, None).program, inputs, settings)
        if self.shots is None and self.noise is None and self.base is None:
            whole = whole_part(program)
            return self._simulator_for(whole).run(whole.program, inputs, settings)
        if self.shots is not None and (addresses := sampling.marginal_addresses(program)):
            # Drawn part by part, these would not add up to frequencies.
            mean = self._replace(shots=None)._evaluate(program, inputs, settings)
            exact = mean.detach()
            drawn = sampling.from_marginal(exact, addresses, self.shots, self.resources.generator)
            return drawn + (mean - exact)
        parts, order = self._parts(program)
        outputs = [self._simulate(part, inputs, settings) for part in parts]
        return outputs[0] if len(parts) == 1 else take_columns(torch.cat(outputs, dim=1), order)

    def _parts(self, program: Program) -> tuple[list[Part], tuple[int, ...]]:
        if self.base is not None:
            return [Part(program, tuple(range(program.n_wires)))], ()
        outline = None if self.noise is None else self.noise.outline()
        return narrow_parts(program, outline, self.shots is not None)

    def _simulator_for(self, part: Part) -> Samplable:
        """Trajectories are an estimate, so they run only if the user has named them."""
        if self.base is not None:
            return self.base
        if not part.is_mixed:
            return STATE_VECTOR
        noise = self.noise
        if noise is not None and noise.method != "exact":
            is_wide = part.program.n_wires > MAX_WIRES_WHERE_EXACT_IS_CHEAPER
            may_choose = noise.trajectories and is_wide
            if noise.method == "trajectories" or (
                may_choose and not trajectories.obstacle(part.program, noise)
            ):
                return Trajectories(noise, self.resources.generator)
        return density.DensityMatrix(noise)

    def _simulate(self, part: Part, inputs: Inputs, settings: Settings) -> Tensor:
        """With shots, the values are sampled and the gradient is that of their mean."""
        if self.shots is None or not inputs.rows:
            return self._mean(part, inputs, settings)
        with torch.no_grad():
            sampled = self._sample(part, inputs, settings, self.shots).detach()
        if not self._trains(inputs):
            return sampled
        mean = self._mean(part, inputs, settings)
        return sampled + (mean - mean.detach())

    def _mean(self, part: Part, inputs: Inputs, settings: Settings) -> Tensor:
        simulator = self._simulator_for(part)
        if (misreading := self._misreading(part, inputs)) is None:
            return simulator.run(part.program, inputs, settings)
        return misreading.mean(simulator, part.program, inputs, settings)

    def _misreading(self, part: Part, inputs: Inputs) -> Misreading | None:
        noise = self.noise
        if noise is None or not noise.misreads:
            return None
        return Misreading(noise.confusion(part.labels, inputs.shared), noise.has_symmetric_readout)

    def _sample(self, part: Part, inputs: Inputs, settings: Settings, shots: int) -> Tensor:
        program, generator = part.program, self.resources.generator
        if isinstance(self.base, wide.Wide):
            return self._sample_each(self._mean(part, inputs, settings), shots)
        if isinstance(program.readout, str):
            table = next(self._tables(part, inputs, settings, [()]))
            return sampling.frequencies(table, shots, generator)
        if _is_sampled_apart(part):
            return self._sample_each(self._mean(part, inputs, settings), shots)
        groups = groups_of(program, self._has_cheap_means(part))
        estimates = []
        if groups.products is not None:
            products = part._replace(program=groups.products)
            size = max(1, MEANS_AT_ONCE // len(groups.products.readout))
            means = (self._mean(products, chunk, settings) for chunk in inputs.split(size))
            estimates.append(torch.cat([groups.from_products(m, shots, generator) for m in means]))
        if groups.bases:
            tables = self._tables(part, inputs, settings, groups.bases)
            estimates.append(groups.from_tables(tables, inputs.rows, shots, generator))
        return torch.cat(estimates, dim=1).index_select(1, groups.order.on(estimates[0].device))

    def _has_cheap_means(self, part: Part) -> bool:
        """Whether a string's exact mean, as it is read, takes at most one pass over the state."""
        noise = self.noise
        is_uneven = noise is not None and noise.misreads and not noise.has_symmetric_readout
        if is_uneven or self.base is not None:
            return False
        return not isinstance(self._simulator_for(part), Trajectories)

    def _tables(
        self, part: Part, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        """For each basis, the probabilities (rows, 2**n) of the outcomes as they are read."""
        tables = self._simulator_for(part).probabilities(part.program, inputs, settings, bases)
        misreading = self._misreading(part, inputs)
        return tables if misreading is None else map(misreading.probabilities, tables)

    def _sample_each(self, means: Tensor, shots: int) -> Tensor:
        """A string with shots of its own is a coin, so its mean is all that is needed."""
        chances = torch.stack([1 + means, 1 - means], dim=-1).flatten(0, 1) / 2
        plus, minus = sampling.frequencies(chances, shots, self.resources.generator).unbind(1)
        return (plus - minus).view_as(means)


def _is_sampled_apart(part: Part) -> bool:
    """A table of all outcomes is not worth it if no strings share it, or only they join wires."""
    if part.program.n_wires <= MAX_WIRES_SAMPLED_TOGETHER:
        return False
    return groups_of(part.program, False).are_single or (
        not part.is_mixed and max(part.program.widths) <= MAX_WIRES_SAMPLED_TOGETHER
    )
