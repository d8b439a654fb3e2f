"""`ExactFlip`: an explicit model as a flipped one on one more wire."""

import math
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.layer import QuantumLayer
from qtorch.shadows import bounds
from qtorch.support.arguments import declared_wires, wires_of
from qtorch.support.checks import check_positive
from qtorch.support.constants import Constant
from qtorch.support.drawing import draw_seed
from qtorch.support.observables import as_matrix, is_observable
from qtorch.support.paulis import MATRICES, Observable, strings_of
from qtorch.support.precision import full_precision

MAX_WIRES = 12  # the observable is diagonalised as a dense matrix
_PAULI_Z = Constant(MATRICES["Z"])


class ExactFlip(nn.Module):
    """f(x) = Tr[rho(x) U^dagger O U] with state and observable exchanged: (..., d) -> (..., 1).

    Split U^dagger O U = O+ - O- by the sign of its eigenvalues, and let |O|_1 be the sum of their
    absolute values. With the extra wire first, f(x) = Tr[rho' O'(x)] for

        rho' = (|0><0| (x) O+  +  |1><1| (x) O-) / |O|_1,        O'(x) = |O|_1 Z (x) rho(x).

    The price is |O|_1**2 times the shots: 4**n for a Pauli string, 1 for a rank-one projector.
    O'(x) still holds rho(x), so this is a shadow model only where rho(x) is easy classically.
    A call costs O(4**n * (gates + rank + batch)).

    Args:
        encoding: a circuit with `forward(qdev, x)` that prepares rho(x).
        ansatz: a circuit with `forward(qdev)` that applies U.
        n_wires: n, which is at most 12; by default the larger of the circuits' own `n_wires`.
        observable: O, which is required: any observable, or a Hermitian matrix (2**n, 2**n).
        **layer_options: those of `QuantumLayer`, for both circuits.
    """

    def __init__(
        self,
        encoding: nn.Module,
        ansatz: nn.Module,
        n_wires: int | None = None,
        observable: Observable | None = None,
        **layer_options: Any,
    ) -> None:
        super().__init__()
        if observable is None:
            raise TypeError("give O, as in ExactFlip(encoding, ansatz, observable='ZI')")
        if n_wires is None:
            n_wires = wires_of(ansatz, declared_wires(encoding, ansatz))
        self.encoding = QuantumLayer(encoding, n_wires, "state", **layer_options)
        self.ansatz = QuantumLayer(ansatz, n_wires, "state", **layer_options)
        if n_wires > MAX_WIRES:
            raise ValueError(f"an exact flip takes at most {MAX_WIRES} wires, got {n_wires}")
        values, vectors = torch.linalg.eigh(_as_matrix(observable, n_wires))
        kept = values.abs() > 1e-13 * values.abs().max()
        if not kept.any():
            raise ValueError("the observable is zero, so there is no state to prepare")
        # Not buffers, which `.float()` would round for good.
        self._values = Constant(values[kept])
        self._vectors = Constant(vectors[:, kept])
        self.trace_norm = float(values[kept].abs().sum())

    def ensemble(self) -> tuple[Tensor, Tensor, Tensor]:
        """rho' as a mixture: chances (rank,), extra wire's bits (rank,), states (rank, 2**n)."""
        unitary = self.ansatz.unitary()
        values = self._values.like(unitary.real)
        states = (unitary.mH @ self._vectors.like(unitary)).T
        return values.abs() / self.trace_norm, (values < 0).long(), states

    def state(self) -> Tensor:
        """rho' as a density matrix (2**(n + 1), 2**(n + 1))."""
        chances, bits, states = self.ensemble()
        blocks = [(states.T * chances * (bits == bit)) @ states.conj() for bit in (0, 1)]
        return torch.block_diag(*blocks)

    def observable(self, x: Tensor) -> Tensor:
        """O'(x) as matrices (..., 2**(n + 1), 2**(n + 1))."""
        encoded = self.encoding(x)
        density = self.trace_norm * encoded[..., :, None] * encoded[..., None, :].conj()
        return torch.kron(_PAULI_Z.like(density), density.contiguous())

    def forward(self, x: Tensor) -> Tensor:
        positive, negative = self._outcome_chances(x)
        return self.trace_norm * (positive - negative)

    def estimate(self, x: Tensor, shots: int, generator: torch.Generator | None = None) -> Tensor:
        """The mean of `shots` measurements of O'(x) on rho', each |O|_1, -|O|_1 or 0.

        Args:
            x: the inputs, `(..., d)`.
            shots: the number of measurements for each input.
            generator: the source of the random numbers; by default torch's.
        """
        check_positive(shots=shots)
        with torch.no_grad():
            positive, negative = self._outcome_chances(x)
        # Counts need float64, so they are drawn on the CPU.
        if generator is not None and generator.device.type != "cpu":
            generator = torch.Generator().manual_seed(draw_seed(generator))
        up = positive.cpu().double()
        hit = up + negative.cpu().double()
        hits = torch.binomial(torch.full_like(hit, shots), hit.clamp(max=1), generator)
        ups = torch.binomial(hits, (up / hit).nan_to_num(), generator)
        means = self.trace_norm * (2 * ups - hits) / shots
        return means.to(positive.dtype).to(positive.device)

    def shots_needed(self, error: float, confidence: float = bounds.CONFIDENCE) -> int:
        """2 |O|_1**2 ln(2 / (1 - confidence)) / error**2 for one input, by Hoeffding's bound."""
        bounds.check_error(error)
        return math.ceil(2 * self.trace_norm**2 * bounds.log_odds(1, confidence) / error**2)

    def _outcome_chances(self, x: Tensor) -> tuple[Tensor, Tensor]:
        encoded = self.encoding(x)
        with full_precision(encoded.device):
            chances, bits, states = self.ensemble()
            overlaps = encoded.to(states.dtype) @ states.mH
            joint = chances * (overlaps.real.square() + overlaps.imag.square())
        return (joint * (1 - bits)).sum(-1, True), (joint * bits).sum(-1, True)


def _as_matrix(observable: Observable, n_wires: int) -> Tensor:
    if not is_observable(observable):  # nested lists
        observable = torch.as_tensor(observable, dtype=torch.complex128)
    given = as_matrix(observable, n_wires)
    if given is not None and given.wires == tuple(range(n_wires)):
        return given.matrix
    factors = {name: torch.tensor(m, dtype=torch.complex128) for name, m in MATRICES.items()}
    return sum(  # type: ignore[return-value]
        weight * reduce(torch.kron, map(factors.__getitem__, text))
        for text, weight in strings_of(observable, n_wires).items()
    )
