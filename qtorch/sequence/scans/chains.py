"""Products of linear maps that a key picks at each step, rescaled as they go.

Every token model is one: a key stands for an input and an outcome, and the weight that a step takes
out of the state is that outcome's probability. States are rows of real numbers. A key of -1 is
padding and has weight 1. A weight at or below `floor` is rounding noise around an impossible
outcome: it counts as `floor`, has no gradient, and leaves the state as it was.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.sequence.distributions import draw
from qtorch.sequence.scans import fused

LANES = 8
MAX_LIFTED = 16  # larger density matrices multiply faster than their superoperators do
STEP_OVERHEAD = 64  # a step in plain torch costs as much as this many more sequences in it
Branching = Callable[[Tensor, Tensor], Tensor]


class Chain(ABC):
    floor: float

    @abstractmethod
    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        """Apply the maps of keys (batch,) to states (batch, size), without rescaling."""

    @abstractmethod
    def weight(self, state: Tensor) -> Tensor: ...

    def rescale(self, state: Tensor, weight: Tensor) -> Tensor:
        return state / weight[:, None]

    def scan(self, keys: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The weights of keys (batch, time), and the final states."""
        weights = []
        for key in keys.unbind(1):
            moved = self.advance(key.clamp(min=0), state)
            weight = self.weight(moved)
            skipped = (key < 0) | (weight <= self.floor)
            moved = self.rescale(moved, weight.masked_fill(skipped, 1))
            state = torch.where(skipped[:, None], state, moved)
            weights.append(weight.masked_fill(skipped, self.floor).masked_fill(key < 0, 1))
        return torch.stack(weights, 1), state

    def branching(self, n_outcomes: int) -> Branching:
        """For sampling: inputs (batch,) and states -> `advance` by each outcome, as (batch,
        n_outcomes, size). The key is input * n_outcomes + outcome."""

        def branch(inputs: Tensor, state: Tensor) -> Tensor:
            keys = inputs[:, None] * n_outcomes + torch.arange(n_outcomes, device=inputs.device)
            moved = self.advance(keys.flatten(), state.repeat_interleave(n_outcomes, 0))
            return moved.unflatten(0, keys.shape)

        return branch

    def choose(
        self, branches: Tensor, chances: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Draw a branch of each row by `chances`: its number, and its rescaled state."""
        drawn = draw(chances, generator)
        state = branches.take_along_dim(drawn[:, None, None], 1).squeeze(1)
        return drawn, self.rescale(state, self.weight(state))

    def sample(
        self, inputs: Tensor, n_outcomes: int, state: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Outcomes for inputs (batch, time), drawn by their weights, and the final states."""
        branch, outcomes = self.branching(n_outcomes), []
        for token, padding in zip(inputs.clamp(min=0).T, (inputs < 0).T[..., None], strict=True):
            branches = branch(token, state)
            chances = nn.functional.threshold(self.weight(branches), self.floor, 0)
            drawn, moved = self.choose(branches, chances, generator)
            state = torch.where(padding, state, moved)
            outcomes.append(drawn)
        return torch.stack(outcomes, 1), state


class Vectors(Chain):
    """state <- state @ table[key]. The weight is state @ trace, or else the squared norm."""

    def __init__(self, table: Tensor, trace: Tensor | None = None, floor: float = 0.0) -> None:
        self.table, self.trace = table, trace
        self.floor = floor or (8 * torch.finfo(table.dtype).eps) ** 2

    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        return (state[:, None] @ self.table.index_select(0, keys)).squeeze(1)

    def weight(self, state: Tensor) -> Tensor:
        return state.square().sum(-1) if self.trace is None else state @ self.trace

    def rescale(self, state: Tensor, weight: Tensor) -> Tensor:
        return super().rescale(state, weight.sqrt() if self.trace is None else weight)

    def scan(self, keys: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        trace = self.table.new_empty(0) if self.trace is None else self.trace
        return fused.run("chain", [keys, trace, self.table, state], self.floor)

    def branching(self, n_outcomes: int) -> Branching:
        """An embedding bag weighs a matrix's rows where they lie, with no copy for each state."""
        size = self.table.shape[1]
        rows = self.table.unflatten(0, (-1, n_outcomes)).transpose(1, 2).contiguous()
        rows = rows.view(-1, n_outcomes * size)
        numbers = torch.arange(len(rows), device=rows.device).view(-1, size)

        def branch(inputs: Tensor, state: Tensor) -> Tensor:
            moved = nn.functional.embedding_bag(
                numbers[inputs], rows, mode="sum", per_sample_weights=state
            )
            return moved.unflatten(1, (n_outcomes, size))

        return branch


def amplitudes(operators: Tensor) -> Vectors:
    """psi <- operators[key] @ psi, on states that hold the real parts, then the imaginary ones."""
    real, imaginary = operators.mT.real, operators.mT.imag
    rows = torch.cat([real, imaginary], -1), torch.cat([-imaginary, real], -1)
    return Vectors(torch.cat(rows, -2))


class Densities(Chain):
    """rho <- channel(keys, rho), which must be linear and keep matrices Hermitian."""

    def __init__(
        self, channel: Callable[[Tensor, Tensor], Tensor], n_keys: int, dim: int, dtype: torch.dtype
    ) -> None:
        self.channel, self.n_keys, self.dim, self.dtype = channel, n_keys, dim, dtype
        self.floor = 8 * torch.finfo(dtype).eps  # a trace is as noisy as the entries it sums

    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        return from_hermitian(self.channel(keys, to_hermitian(state, self.dim)))

    def weight(self, state: Tensor) -> Tensor:
        return state[..., :: self.dim + 1].sum(-1)

    def lifted(self, keys: Tensor) -> Chain:
        """The channels as matrices for the fused scan, if that pays for keys (batch, time)."""
        size, (batch, steps) = self.dim**2, keys.shape
        if self.dim > MAX_LIFTED or self.n_keys * size > steps * (batch + STEP_OVERHEAD):
            return self
        basis = torch.eye(size, dtype=self.dtype, device=keys.device)
        every_key = torch.arange(self.n_keys, device=keys.device).repeat_interleave(size)
        table = self.advance(every_key, basis.repeat(self.n_keys, 1)).unflatten(0, (-1, size))
        return Vectors(table, self.weight(basis), self.floor)


def from_hermitian(matrix: Tensor) -> Tensor:
    """The real part is symmetric and the imaginary part antisymmetric, so their sum keeps both."""
    return (matrix.real + matrix.imag).flatten(-2)


def to_hermitian(state: Tensor, dim: int) -> Tensor:
    half = state.unflatten(-1, (dim, dim)) / 2
    return torch.complex(half + half.mT, half - half.mT)


def _plain(inputs: list[Tensor], floor: float) -> tuple[Tensor, Tensor]:
    keys, trace, table, state = inputs
    return Chain.scan(Vectors(table, trace if len(trace) else None, floor), keys, state)


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """The history holds the state before each step and after the last, padded to whole vectors."""
    (batch, steps), size = inputs[0].shape, inputs[-1].shape[1]
    return (batch, steps), (batch, steps + 1 if keep else 2, size + -size % LANES)


def check_sizes(inputs: list[Tensor]) -> None:
    """The last guard before kernels that check no bounds."""
    keys, trace, table, state = inputs
    size = state.shape[1]
    if (
        table.shape[1:] != (size, size)
        or len(trace) not in (0, size)
        or len(keys) != len(state)
        or keys.max() >= len(table)
    ):
        raise ValueError("the keys or the state do not match the table of operators")


fused.SCANS["chain"] = fused.Scan(_plain, _shapes, 2, {"cpu": "chain_cpu", "cuda": "chain_gpu"})
