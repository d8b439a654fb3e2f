"""Products of linear maps that a key picks at each step, rescaled as they go.

Every token model is one: a key stands for an input and an outcome, and the weight that a step takes
out of the state is that outcome's probability. States are rows of real numbers. A key of -1 is
padding and has weight 1.

Every weight that the dtype can hold counts as it is, unless it is zero to within rounding:

- its terms have cancelled to less than their rounding error, as when a projective cell is asked
  the same question twice and given two answers, or
- it is a trace below half of an entry of its matrix, which no density matrix has.

Such an outcome is impossible. Its step has no gradient and leaves the state as it was. It scores
the bound that it missed, which `signed_scan` marks by a minus sign.

Rounding can still leave an impossible outcome a tiny weight, and a run of those multiplies
gradients without end. So at a rare step the kernels limit the cotangent to `gradient_limit`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.sequence.distributions import draw
from qtorch.sequence.limits import require_numbers
from qtorch.sequence.scans import fused

LANES = 8
RARE = 2.0**-12  # rounding alone gives no larger weight
NOISE_RATIO = 2.0  # no entry of a state is this many times its trace
MAX_LIFTED = 16  # larger density matrices multiply faster than their superoperators do
STEP_OVERHEAD = 64  # a step in plain torch costs as much as this many more sequences in it
Branching = Callable[[Tensor, Tensor], Tensor]


def floor_of(dtype: torch.dtype) -> float:
    """The probability that an impossible outcome scores."""
    return torch.finfo(dtype).tiny


def rounding_of(dtype: torch.dtype, squared: bool) -> float:
    """The weight that rounding may leave, relative to that of the same terms without signs."""
    eps = torch.finfo(dtype).eps
    return (32 * eps) ** 2 if squared else 8 * eps


def gradient_limit(floor: float) -> float:
    """A million cotangents of this size still have a finite sum."""
    return 2.0**-18 / floor


class Chain(ABC):
    step_size: int  # real numbers that a step of one sequence takes in plain torch

    @abstractmethod
    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        """Apply the maps of keys (batch,) to states (batch, size), without rescaling."""

    @abstractmethod
    def weight(self, state: Tensor) -> Tensor: ...

    def rescale(self, state: Tensor, weight: Tensor) -> Tensor:
        return state / weight[:, None]

    def noise(self, keys: Tensor, state: Tensor, moved: Tensor) -> Tensor:
        """The weight up to which the result of `advance` counts as zero."""
        return moved.abs().amax(-1) / NOISE_RATIO

    def scan(self, keys: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The log-weights of keys (batch, time), and the final states."""
        weights, state = self.signed_scan(keys, state)
        return weights.abs().log(), state

    def signed_scan(self, keys: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """The weights, negative for impossible outcomes, and the final states."""
        held = keys.shape[1] if torch.is_grad_enabled() else 1
        require_numbers(self.step_size * keys.shape[0] * held, state, "the steps of the sequences")
        weights = []
        for key in keys.unbind(1):
            moved = self.advance(key.clamp(min=0), state)
            weight = self.weight(moved)
            noise = self.noise(key.clamp(min=0), state.detach(), moved.detach())
            noise = noise.clamp(floor_of(state.dtype), RARE)
            skipped = (key < 0) | (weight <= noise)
            moved = self.rescale(moved, weight.masked_fill(skipped, 1))
            state = torch.where(skipped[:, None], state, moved)
            weights.append(torch.where(skipped, -noise, weight).masked_fill(key < 0, 1))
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
            drawn, moved = self.choose(branches, self.weight(branches), generator)
            state = torch.where(padding, state, moved)
            outcomes.append(drawn)
        return torch.stack(outcomes, 1), state


class Vectors(Chain):
    """state <- state @ table[key]. The weight is state @ trace, or else the squared norm."""

    def __init__(self, table: Tensor, trace: Tensor | None = None) -> None:
        self.table = table
        self.trace = trace
        self.step_size = table.shape[1] ** 2

    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        return (state[:, None] @ self.table.index_select(0, keys)).squeeze(1)

    def weight(self, state: Tensor) -> Tensor:
        return state.square().sum(-1) if self.trace is None else state @ self.trace

    def rescale(self, state: Tensor, weight: Tensor) -> Tensor:
        return super().rescale(state, weight.sqrt() if self.trace is None else weight)

    def noise(self, keys: Tensor, state: Tensor, moved: Tensor) -> Tensor:
        matrices = self.table.detach().index_select(0, keys)
        unsigned = (state.abs()[:, None] @ matrices.abs()).squeeze(1)
        rounding = rounding_of(state.dtype, squared=self.trace is None)
        if self.trace is None:
            return rounding * unsigned.square().sum(-1)
        cancelled = rounding * (unsigned @ self.trace.detach().abs())
        return torch.maximum(cancelled, super().noise(keys, state, moved))

    def signed_scan(self, keys: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        trace = self.table.new_empty(0) if self.trace is None else self.trace
        return fused.run("chain", [keys, trace, self.table, state], floor_of(state.dtype))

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
    n_keys, dim, _ = operators.shape
    images = torch.view_as_real(torch.stack([operators, 1j * operators], 1))  # of e_k and of i e_k
    return Vectors(images.permute(0, 1, 3, 4, 2).reshape(n_keys, 2 * dim, 2 * dim))


class Densities(Chain):
    """state <- channel(keys, state): a linear map of the states that `from_hermitian` gives."""

    def __init__(
        self,
        channel: Callable[[Tensor, Tensor], Tensor],
        n_keys: int,
        dim: int,
        dtype: torch.dtype,
        n_operators: int = 1,
    ) -> None:
        self.channel = channel
        self.n_keys = n_keys
        self.dim = dim
        self.dtype = dtype
        self.step_size = (4 + 8 * n_operators) * dim**2

    def advance(self, keys: Tensor, state: Tensor) -> Tensor:
        return self.channel(keys, state)

    def weight(self, state: Tensor) -> Tensor:
        return state[..., :: self.dim + 1].sum(-1)

    def lifted(self, keys: Tensor) -> Chain:
        """The channels as matrices for the fused scan, if that pays for keys (batch, time)."""
        size, (batch, steps) = self.dim**2, keys.shape
        if torch.compiler.is_exporting():  # the graph must serve every batch size
            batch = 1
        if self.dim > MAX_LIFTED or self.n_keys * size > steps * (batch + STEP_OVERHEAD):
            return self
        basis = torch.eye(size, dtype=self.dtype, device=keys.device)
        every_key = torch.arange(self.n_keys, device=keys.device).repeat_interleave(size)
        table = self.advance(every_key, basis.repeat(self.n_keys, 1)).unflatten(0, (-1, size))
        return Vectors(table, self.weight(basis))


def from_hermitian(matrix: Tensor) -> Tensor:
    """The real part is symmetric and the imaginary part antisymmetric, so their sum keeps both."""
    return (matrix.real + matrix.imag).flatten(-2)


def to_hermitian(state: Tensor, dim: int) -> Tensor:
    half = state.unflatten(-1, (dim, dim)) / 2
    return torch.complex(half + half.mT, half - half.mT)


def _plain(inputs: list[Tensor], floor: float) -> tuple[Tensor, Tensor]:
    keys, trace, table, state = inputs
    return Chain.signed_scan(Vectors(table, trace if len(trace) else None), keys, state)


def _shapes(inputs: list[Tensor], keep: bool) -> tuple[Any, Any]:
    """The history holds the state before each step and after the last, padded to whole vectors."""
    (batch, steps), size = inputs[0].shape, inputs[-1].shape[1]
    return (batch, steps), (batch, steps + 1 if keep else 2, size + -size % LANES)


def check_shapes(inputs: list[Tensor]) -> None:
    """The last guard before the kernels, which see to the keys' values themselves."""
    keys, trace, table, state = inputs
    size = state.shape[1]
    if (
        table.shape[1:] != (size, size)
        or not len(table)
        or len(trace) not in (0, size)
        or len(keys) != len(state)
    ):
        raise ValueError("the keys or the state do not match the table of operators")


fused.SCANS["chain"] = fused.Scan(_plain, _shapes, 2, {"cpu": "chain_cpu", "cuda": "chain_gpu"})
