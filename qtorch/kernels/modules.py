"""Quantum kernels as differentiable modules. Each point is simulated once, never each pair."""

from math import inf, log
from typing import Any, Self

import torch
from torch import Tensor, nn

from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.gaussian import squared_distances, unit_gamma_of_expectations
from qtorch.kernels.overlaps import flat_sites, overlaps
from qtorch.kernels.streaming import (
    Rows,
    as_one_call,
    rows_for,
    rows_per_step,
    simulator_of,
    stream,
)
from qtorch.layer import QuantumLayer
from qtorch.support import memory, portable
from qtorch.support.precision import full_precision

GRAM_COPIES = 4  # matrices alive while a Gram matrix is computed
WIDEST_STATES = 32  # beyond so many wires, "auto" takes fidelities from matrix product states


class QuantumKernel(nn.Module):
    """`kernel(x, other)` maps (..., m, d) and (..., n, d) to (..., m, n); `other` defaults to x.

    For whole data sets, `kernel.gram(kernel.transform(x))` streams and keeps no gradients.
    """

    @property
    def truncation_error(self) -> float | None:
        """What `max_bond` or `max_weight` dropped in the last call; see `QuantumLayer`."""
        return self._layer().truncation_error

    def _layer(self) -> QuantumLayer:
        raise NotImplementedError

    def embed(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def transform(self, x: Rows, progress: bool = True) -> Tensor:
        """What `gram` needs to know of each row of x (rows, d)."""
        raise NotImplementedError

    def _compare(self, a: Tensor, b: Tensor) -> Tensor:
        raise NotImplementedError

    def gram(self, a: Tensor, b: Tensor | None = None) -> Tensor:
        """The kernel `(..., m, n)` between points that `embed` or `transform` has prepared.

        Args:
            a: the m points of the rows.
            b: the n points of the columns; by default those of the rows.
        """
        b = a if b is None else b
        if not torch.compiler.is_compiling():
            require_gram(a.shape[:-1].numel(), b.shape[-2], a.dtype, a.device)
        with full_precision(a.device):
            return self._compare(a, b)

    def forward(self, x: Tensor, other: Tensor | None = None) -> Tensor:
        """The kernel `(..., m, n)` between two sets of points. It is differentiable.

        Args:
            x: the points of the rows, `(..., m, d)`.
            other: the points of the columns, `(..., n, d)`; by default x.
        """
        for points in (x, x if other is None else other):
            if points.dim() < 2:
                raise ValueError(
                    f"a kernel takes points of shape (rows, features), got {tuple(points.shape)}"
                )
        if other is None:
            return self.gram(self.embed(x))
        return self.gram(*[self.embed(own) for own in as_one_call(self._layer(), (x, other))])


class ProjectedKernel(QuantumKernel):
    """The kernel `k(x, x') = exp(-gamma |phi(x) - phi(x')|**2)`, where phi is `ProjectedFeatures`.

    `kernel(x, other)` maps `(..., m, d)` and `(..., n, d)` to `(..., m, n)`, and `other` defaults
    to x. For a whole data set, `kernel.gram(kernel.transform(x))` streams and keeps no gradients.

    Each point is simulated once, and no state is kept.

    Args:
        circuit: the embedding, with `forward(qdev, x)`.
        n_wires: the number of qubits; by default the circuit's own `n_wires`.
        gamma: the first value of gamma. Its logarithm `log_gamma` is a parameter, which `calibrate`
            can set from data.
        **options: those of `ProjectedFeatures`, such as `pairs`, `simulator`, `max_bond` and
            `max_weight`.
    """

    def __init__(
        self, circuit: nn.Module, n_wires: int | None = None, gamma: float = 1.0, **options: Any
    ) -> None:
        super().__init__()
        self.features = ProjectedFeatures(circuit, n_wires, **options)
        require_positive(gamma=gamma)
        self.log_gamma = nn.Parameter(torch.tensor(log(gamma)))

    def _layer(self) -> QuantumLayer:
        return self.features.layer

    def embed(self, x: Tensor) -> Tensor:
        return self.features(x)

    def transform(self, x: Rows, progress: bool = True) -> Tensor:
        """The features of a whole data set, for `gram`. They have no gradients.

        Args:
            x: the rows `(rows, d)`, as a tensor or an array, which may be memory-mapped.
            progress: whether a progress bar appears after two seconds.
        """
        return self.features.transform(x, progress)

    def calibrate(self, features: Tensor, n_features: int, gamma: float = 1.0) -> Self:
        """Set the bandwidth to gamma / (n_features Var(features)), and return the kernel.

        Args:
            features: those of the training points, as `transform` gives them.
            n_features: the width of x, and not that of `features`.
            gamma: the bandwidth in those units.
        """
        require_positive(gamma=gamma)
        with torch.no_grad():
            self.log_gamma.fill_(log(gamma * unit_gamma_of_expectations(features, n_features)))
        return self

    def _compare(self, a: Tensor, b: Tensor) -> Tensor:
        root = (self.log_gamma / 2).exp()
        return squared_distances(root * a, root * b).neg_().exp_()


class FidelityKernel(QuantumKernel):
    """The kernel `k(x, x') = |<x|x'>|**2` between the states that a circuit prepares.

    `kernel(x, other)` maps `(..., m, d)` and `(..., n, d)` to `(..., m, n)`, and `other` defaults
    to x. For a whole data set, `kernel.gram(kernel.transform(x))` streams and keeps no gradients.

    It holds all states, and raises `MemoryError` if they do not fit. Beyond the simulation, m x n
    entries cost `O(m n 2**n_wires)`. With `simulator="mps"` or `max_bond`, and by default above 32
    wires, it holds matrix product states instead, and the entries cost `O(m n n_wires bond**3)`.
    States that `max_bond` cuts have no gradient.

    Args:
        circuit: the embedding, with `forward(qdev, x)`.
        n_wires: the number of qubits; by default the circuit's own `n_wires`.
        **options: those of `QuantumLayer`. Pauli propagation gives no states, and is refused.
    """

    def __init__(self, circuit: nn.Module, n_wires: int | None = None, **options: Any) -> None:
        super().__init__()
        self.layer = QuantumLayer(circuit, n_wires, "state", **options)
        if simulator_of(self.layer) == "pauli":
            raise ValueError(
                "fidelities need amplitudes, which simulator='pauli' and max_weight do not give; "
                "use the projected kernel, or simulator='mps'"
            )

    def _layer(self) -> QuantumLayer:
        return self.layer

    @property
    def _holds_sites(self) -> bool:
        simulator = simulator_of(self.layer)
        return simulator == "mps" or (simulator == "auto" and self.layer.n_wires > WIDEST_STATES)

    def embed(self, x: Tensor) -> Tensor:
        if self._holds_sites:
            return portable.whole_or_eager(flat_sites, self.layer, x)
        return self.layer(x)

    def transform(self, x: Rows, progress: bool = True) -> Tensor:
        """The states of a whole data set, for `gram`. They have no gradients.

        Args:
            x: the rows `(rows, d)`, as a tensor or an array, which may be memory-mapped.
            progress: whether a progress bar appears after two seconds.
        """
        dtype, device = self.layer.placement(rows_for(self.layer, x[:0]))
        n_bytes = memory.state_bytes(self.layer.n_wires, dtype)
        if self._holds_sites:
            n_bytes = stream(self.embed, self.layer, x[:1], False).nbytes
        held = len(x) + 2 * min(len(x), rows_per_step(self.layer))
        memory.require_bytes(
            held * n_bytes,
            device,
            f"the fidelity kernel holds the states of all {len(x)} points, which",
            "the projected kernel holds none"
            + ("" if self._holds_sites else ", and simulator='mps' suits shallow circuits"),
        )
        return stream(self.embed, self.layer, x, progress)

    def _compare(self, a: Tensor, b: Tensor) -> Tensor:
        inner = overlaps(a, b, self.layer.n_wires) if self._holds_sites else a @ b.mH
        return inner.real.square().addcmul(inner.imag, inner.imag)


def require_positive(**numbers: float) -> None:
    for name, number in numbers.items():
        if not 0 < number < inf:
            raise ValueError(f"{name} must be a positive number, got {number!r}")


def require_gram(rows: int, columns: int, dtype: torch.dtype, device: torch.device) -> None:
    memory.require_bytes(
        GRAM_COPIES * rows * columns * dtype.to_real().itemsize,
        device,
        f"a {rows} x {columns} Gram matrix",
        "use QuantumNystroem with a linear model",
    )
