"""What the kernels of a device provide, and how many samples they may take at once."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from qtorch.engine.compile.segment import Segment
from qtorch.engine.simulators.statevector import plain
from qtorch.support import memory


class Run(Protocol):
    """One batch on one device's kernels. `backward` may follow `forward`, and again if `keep`."""

    segment: Segment

    def forward(self, initial: Tensor | None) -> Tensor: ...
    def backward(
        self, cotangent: Tensor, keep: bool = False
    ) -> tuple[Tensor, Tensor, Tensor | None]: ...


class Runner(Protocol):
    """What makes a `Run`."""

    normalises: bool  # whether its kernels can scale initial states to unit length

    def __call__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> Run: ...


RunnerFor = Callable[[torch.device, int], Runner | None]  # given the number of wires


class PlainRun:
    """A `Run` in plain torch, for a card whose kernels work on a state but not on a wider one."""

    normalises = False

    def __init__(
        self, segment: Segment, per_sample: Tensor, shared: Tensor, trains: bool, normalise: bool
    ) -> None:
        self.segment = segment
        self.angles = per_sample, shared

    def forward(self, initial: Tensor | None) -> Tensor:
        self.initial = initial
        return plain.run(self.segment, *self.angles, initial)

    def backward(
        self, cotangent: Tensor, keep: bool = False
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        with torch.enable_grad():
            per_sample, shared = (angles.detach().requires_grad_() for angles in self.angles)
            initial = None if self.initial is None else self.initial.detach().requires_grad_()
            output = plain.run(self.segment, per_sample, shared, initial)
        leaves = [per_sample, shared] if initial is None else [per_sample, shared, initial]
        if not output.requires_grad:
            return torch.zeros_like(per_sample), torch.zeros_like(shared), None
        found = torch.autograd.grad(output, leaves, cotangent, materialize_grads=True)
        return found[0], found[1], None if initial is None else found[2]


def bytes_per_sample(segment: Segment, n_states: int, dtype: torch.dtype) -> int:
    tables = 32 * (len(segment.blocks) + len(segment.angles) - segment.n_shared)
    return n_states * memory.state_bytes(segment.n_wires, dtype) + tables


def chunk_size(
    segment: Segment, batch: int, trains: bool, like: Tensor, budget: int | None, spare: int = 0
) -> int:
    """The samples to run at once, if each needs `spare` states beside those of the kernels."""
    size = bytes_per_sample(segment, 1 + trains + spare, like.dtype)
    if budget is None and batch * size <= memory.SMALL:
        return batch
    n_states = (1 + _states_in_output(segment, batch)) * (1 + trains) + spare
    memory.require_states(n_states, segment.n_wires, like.dtype, like.device)
    return memory.chunk_size(batch, size, like.device, budget)


def _states_in_output(segment: Segment, batch: int) -> int:
    """The size of the whole batch's output, in states."""
    if segment.terms:
        return 0
    return batch if segment.readout == "state" else batch // 2
