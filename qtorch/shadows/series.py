"""A real Fourier series in several variables, and its fit by ridge regression."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qtorch.shadows.weighting import check_input
from qtorch.support.host import to_double
from qtorch.support.precision import full_precision

MAX_SYSTEM = 1 << 14  # unknowns or samples, whichever are fewer, of a least-squares fit
ENTRIES_AT_ONCE = 1 << 24


class FourierSeries(nn.Module):
    """f(x) = sum of c_w exp(-i w . x) over the frequencies w = u + v: (..., d) -> (..., *outputs).

    It is stored as the real sum of weight[u, :, v] cas(u . x) cas(v . x), with cas = cos + sin. A
    grid of G frequencies thus takes about 2 sqrt(G) cosines and one matrix product per sample.

    Args:
        first: the frequencies u, (U, d), ordered so that reversing them negates them.
        second: the frequencies v, (V, d), likewise; a single row of zeros for a plain list.
        output_shape: the shape of one sample's output.
    """

    first: Tensor
    second: Tensor

    def __init__(self, first: Tensor, second: Tensor, output_shape: Sequence[int]) -> None:
        super().__init__()
        self.output_shape = tuple(output_shape)
        self.register_buffer("first", first)
        self.register_buffer("second", second)
        self.weight = nn.Parameter(
            first.new_zeros(len(first), math.prod(output_shape), len(second))
        )

    @property
    def frequencies(self) -> Tensor:
        """(U * V, d)."""
        return (self.first[:, None] + self.second).flatten(0, 1)

    @property
    def coefficients(self) -> Tensor:
        """The complex c_w, (U * V, *outputs), in the order of `frequencies`."""
        weight = self.weight.mT
        halves = weight.flip(0) + weight.flip(1), weight - weight.flip(0, 1)
        return torch.complex(*halves).reshape(-1, *self.output_shape) / 2

    def forward(self, x: Tensor) -> Tensor:
        x = check_input(x, self.first.shape[1], self.weight.dtype)
        with full_precision(x.device):
            partial = (_cas(x, self.first) @ self.weight.flatten(1)).unflatten(
                -1, self.weight.shape[1:]
            )
            output = (partial * _cas(x, self.second).unsqueeze(-2)).sum(-1)
        return output.reshape(x.shape[:-1] + self.output_shape)

    @torch.no_grad()
    def fit(self, x: Tensor, y: Tensor, ridge: float, decay: float = 0.0) -> None:
        """Minimise the mean squared error + ridge * sum of |c_w|**2 / p_w, around the mean of y.

        The prior p_w sums to 1 and falls as exp(-decay * (|u|_1 + |v|_1)). For N samples and G
        frequencies the cost is O(N G min(N, G)), or O(N**2 sqrt(G) + N**3 + N G) for a large grid.

        Args:
            x: the inputs, `(N, d)`.
            y: the targets, `(N, *output_shape)`.
            ridge: the positive weight of the penalty.
            decay: how strongly the prior favours low frequencies. With 0 it treats all alike.
        """
        if not (0 < ridge < math.inf and 0 <= decay < math.inf):
            raise ValueError(f"ridge must be positive and decay at least 0, got {ridge}, {decay}")
        size = len(self.first) * len(self.second)
        frequencies = to_double(self.first), to_double(self.second)
        device = frequencies[0].device
        x = x.to(device) if isinstance(x, Tensor) else x
        x = check_input(x, self.first.shape[1], torch.float64).flatten(0, -2)
        check_system(len(x), size)
        y = y.to(device).double().reshape(len(x), -1)
        if not (x.isfinite().all() and y.isfinite().all()):
            raise ValueError("the inputs or targets hold NaN or infinity; drop those rows")
        mean = y.mean(0)
        roots = [(-decay * w.abs().sum(1)).softmax(0).sqrt() for w in frequencies]
        left, right = (_cas(x, w) * root for w, root in zip(frequencies, roots, strict=True))
        solve = _primal if size <= len(x) else _dual
        weight = solve(left, right, y - mean, ridge * len(x)) * roots[0][:, None, None] * roots[1]
        weight[len(self.first) // 2, :, len(self.second) // 2] += mean
        self.weight.copy_(weight.to(self.weight.dtype))

    def extra_repr(self) -> str:
        size = len(self.first) * len(self.second)
        return f"{self.first.shape[1]} -> {self.output_shape}, frequencies={size:,}"


def check_system(n_samples: int, n_frequencies: int) -> None:
    if not 0 < min(n_samples, n_frequencies) <= MAX_SYSTEM:
        raise ValueError(
            f"cannot fit {n_frequencies:,} frequencies to {n_samples:,} samples; the smaller "
            f"number must be from 1 to {MAX_SYSTEM:,}: change n_frequencies or the samples"
        )


def _cas(x: Tensor, frequencies: Tensor) -> Tensor:
    return math.sqrt(2) * (x @ frequencies.T - math.pi / 4).cos()


def _primal(left: Tensor, right: Tensor, y: Tensor, penalty: float) -> Tensor:
    size = left.shape[1] * right.shape[1]
    gram, moments = y.new_zeros(size, size), y.new_zeros(size, y.shape[1])
    for a, b, targets in zip(
        *(t.split(ENTRIES_AT_ONCE // size) for t in (left, right, y)), strict=True
    ):
        features = (a[:, :, None] * b[:, None]).flatten(1)
        gram.addmm_(features.T, features)
        moments.addmm_(features.T, targets)
    return _solve(gram, moments, penalty).reshape(left.shape[1], right.shape[1], -1).mT


def _dual(left: Tensor, right: Tensor, y: Tensor, penalty: float) -> Tensor:
    duals = _solve((left @ left.T).mul_(right @ right.T), y, penalty)
    return torch.stack([(left.T * column) @ right for column in duals.T], 1)


def _solve(gram: Tensor, targets: Tensor, penalty: float) -> Tensor:
    gram.diagonal().add_(penalty)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise ValueError("the fit is numerically singular; raise ridge")
    return torch.cholesky_solve(targets, factor)
