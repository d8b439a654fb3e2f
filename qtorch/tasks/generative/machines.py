"""The quantum machines, as models of bit strings for `Generative`."""

import warnings
from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any

import torch
from torch import Tensor

from qtorch import born
from qtorch.baselines.generative.interface import BitModel, smoothed_mean
from qtorch.boltzmann import BinaryData, NotConvergedWarning, QuantumBoltzmannMachine
from qtorch.born.iqp.circuit import count_gates
from qtorch.born.iqp.exact import ALWAYS_ONE_GROUP
from qtorch.support.checks import check_choice, check_positive

Bandwidths = float | Sequence[float] | None


def as_spins(bits: Tensor) -> Tensor:
    return 1 - 2 * bits


class _OfSpins(BitModel):
    """A machine over ±1 vectors, which trains by likelihood or by `born.mmd`."""

    machine: born.Posterior | born.IQPBornMachine

    def __init__(self, n_wires: int, loss: str, sigma: Bandwidths, **estimator: int | None) -> None:
        super().__init__(n_wires)
        check_choice("loss", loss, ("nll", "mmd"))
        self.judged_by = loss
        self._mmd_options: dict[str, Any] = {"sigma": sigma, **estimator}

    def loss(self, bits: Tensor) -> Tensor:
        if self.judged_by == "nll":
            return super().loss(bits)
        return born.mmd(self.machine, as_spins(bits), unbiased=len(bits) > 1, **self._mmd_options)

    def log_prob(self, bits: Tensor) -> Tensor:
        return self.machine.log_prob(as_spins(bits))

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return (1 - self.machine.sample(count, generator)) / 2


class BornModel(_OfSpins):
    """A `BornMachine` with one wire for each bit.

    A `HardwareEfficientAnsatz` starts as independent bits with the data's frequencies.

    Args:
        machine: the machine, with any circuit.
        loss: "nll" or "mmd".
        sigma: the bandwidths of `born.mmd`.
        draws: its number of samples, for a matrix product state.
    """

    def __init__(
        self, machine: born.Posterior, loss: str = "nll", sigma: Bandwidths = None, draws: int = 256
    ) -> None:
        super().__init__(machine.size, loss, sigma, draws=draws)
        self.machine = machine

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        circuit = getattr(self.machine, "circuit", None)
        if isinstance(circuit, born.HardwareEfficientAnsatz):
            last_rotations = circuit.weight[..., -1, :, 0]
            turn = as_spins(smoothed_mean(bits)).acos() - torch.pi / 2  # from the uniform start
            last_rotations += turn.view_as(last_rotations)


class IQPModel(_OfSpins):
    """An `IQPBornMachine` with one wire for each bit.

    Args:
        n_wires: the number of bits.
        order: it has a gate on each set of up to this many wires, if `max_gates` allows.
        max_gates: otherwise it has a gate on each wire, and the rest on the most correlated pairs.
        loss: "mmd", or "nll" if the machine is narrow enough to be sampled.
        spread: of the first angles, as in `IQPBornMachine.start_from`.
        sigma: the bandwidths of `born.mmd`.
        masks: its number of masks, above 14 wires.
        draws: its number of z.
    """

    machine: born.IQPBornMachine

    def __init__(
        self,
        n_wires: int,
        order: int = 2,
        max_gates: int = 100_000,
        loss: str = "mmd",
        spread: float = 0.5,
        sigma: Bandwidths = None,
        masks: int = 512,
        draws: int = 256,
    ) -> None:
        masks_if_wide = masks if n_wires > ALWAYS_ONE_GROUP else None
        super().__init__(n_wires, loss, sigma, masks=masks_if_wide, draws=draws)
        check_positive(order=order, max_gates=max_gates)
        self.spread = spread
        self._picks_pairs = order > 1 and count_gates(n_wires, order) > max_gates
        pairs = islice(combinations(range(n_wires), 2), max(0, max_gates - n_wires))
        gates = [*combinations(range(n_wires), 1), *pairs] if self._picks_pairs else order
        self.machine = born.IQPBornMachine(n_wires, gates)

    @property
    def can_sample(self) -> bool:  # type: ignore[override]
        return self.machine.can_sample

    has_likelihood = can_sample  # type: ignore[assignment]

    @torch.no_grad()
    def start(self, bits: Tensor) -> None:
        if self._picks_pairs and len(paired := self.machine.circuit.gates[self.n_wires :]):
            pairs = torch.triu_indices(self.n_wires, self.n_wires, 1, device=bits.device)
            strengths = bits.T.corrcoef().nan_to_num().abs()[pairs[0], pairs[1]]
            paired.copy_(pairs.T[strengths.topk(len(paired)).indices.sort().values])
        self.machine.start_from(as_spins(bits), self.spread)


class BoltzmannModel(BitModel):
    """A `QuantumBoltzmannMachine`, fitted by relative entropy with L-BFGS.

    Args:
        n_wires: the number of bits. Each step diagonalises a matrix of 2**n_wires rows.
        terms: as for the machine.
        l2: the penalty on its couplings.
        max_steps: the most steps of the fit.
    """

    takes_steps = False

    def __init__(
        self,
        n_wires: int,
        terms: Sequence[str] = ("fully_connected",),
        l2: float = 1e-4,
        max_steps: int = 100,
    ) -> None:
        super().__init__(n_wires)
        self.machine = QuantumBoltzmannMachine(terms, n_wires, "exact", real=True)
        self.l2, self.max_steps = l2, max_steps

    def start(self, bits: Tensor) -> None:
        with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
            self.machine.fit(BinaryData(bits), tolerance=1e-4, l2=self.l2, max_steps=self.max_steps)

    def log_prob(self, bits: Tensor) -> Tensor:
        return self.machine.log_prob(bits)

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        return self.machine.sample(count, generator).to(self.machine.theta.dtype)
