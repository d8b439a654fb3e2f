"""What a simulator is given, and what it must provide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from qtorch.engine.compile.program import Program
from qtorch.engine.simulators.choice import Choice
from qtorch.support.paulis import PauliString


class Simulator(Protocol):
    """Anything that gives a program's readout: exactly, with noise, or on a real device."""

    def run(self, program: Program, inputs: Inputs, settings: Settings) -> Tensor:
        """(rows, strings) expectations, or (rows, 2**n) probabilities or amplitudes."""


class Samplable(Simulator, Protocol):
    """A simulator from which `Hardware` can draw shots."""

    def probabilities(
        self, program: Program, inputs: Inputs, settings: Settings, bases: Sequence[PauliString]
    ) -> Iterator[Tensor]:
        """For each basis, (rows, 2**n) with its wires measured in X, Y or Z, and the rest in Z."""


class Settings(NamedTuple):
    dtype: torch.dtype  # float32 or float64
    device: torch.device
    fused: bool = True  # whether to use the kernels, or plain torch
    memory_budget: int | None = None
    simulator: Simulator | None = None  # None is an ideal device
    choice: Choice | None = None  # None leaves the engine to pick the cheapest exact simulator


class Inputs(NamedTuple):
    """The tensors of one run. Each has all rows or one."""

    per_sample: Tensor  # (rows, p)
    shared: Tensor  # (s,)
    matrices: Sequence[Tensor]  # one (rows, 2**k, 2**k) per dense gate
    initial: Tensor | None  # (rows, 2**n)

    @property
    def rows(self) -> int:
        tensors = (self.per_sample, *self.matrices, self.initial)
        return next((t.shape[0] for t in tensors if t is not None and t.shape[0] != 1), 1)

    @property
    def trains(self) -> bool:
        """Whether a run on these tensors builds a graph."""
        return needs_gradient(self.per_sample, self.shared, self.initial, *self.matrices)

    def split(self, size: int) -> Iterator[Inputs]:
        """Successive chunks of at most `size` rows."""
        return map(self.select, torch.arange(self.rows, device=self.shared.device).split(size))

    def select(self, rows: Tensor) -> Inputs:
        def pick(tensor: Tensor) -> Tensor:
            return tensor if tensor.shape[0] == 1 else tensor[rows]

        initial = None if self.initial is None else pick(self.initial)
        per_sample = pick(self.per_sample).expand(len(rows), -1)
        return Inputs(per_sample, self.shared, list(map(pick, self.matrices)), initial)

    def repeated(self, count: int) -> Inputs:
        """Each row `count` times in succession."""
        return self.select(torch.arange(self.rows * count, device=self.shared.device) // count)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
