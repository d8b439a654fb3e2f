"""How far the circuit solver's estimates lie from the exact ones."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import torch

from qtorch.boltzmann import CircuitSolver, QuantumBoltzmannMachine, presets
from qtorch.circuits import MeanField
from qtorch.support.checks import check_positive
from qtorch.tasks.findings import Findings, Study

HAMILTONIANS = ("XXZ", "cold XXZ", "random")
COLD = 3.0  # times the couplings of XXZ
RANDOM_SPREAD = 0.5  # the standard deviation of each coupling
QUICK_SOLVER = {"steps": 5, "n_samples": 100}


class CircuitBias(Study):
    """Estimate log Z and the "chain" terms with a circuit, and subtract the exact values.

    Args:
        sizes: the numbers of wires.
        repeats: independent runs on each Hamiltonian.
        solver: the arguments of `CircuitSolver`.
    """

    def __init__(
        self,
        sizes: Sequence[int] = (2, 4, 6, 8),
        repeats: int = 3,
        solver: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        check_positive(repeats=repeats, sizes=min(sizes, default=0))
        self.sizes = sizes
        self.repeats = repeats
        self.solver = solver or {}

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        options = self.solver | QUICK_SOLVER if quick else self.solver
        cases = product(HAMILTONIANS, self.sizes[:1] if quick else self.sizes)
        rows = [self._compare(name, n_wires, options) for name, n_wires in cases]
        worst = max(row["largest moment error"] for row in rows)
        return Findings(
            metrics={"val/error": worst, "test/error": worst},
            tables={"Circuit against exact solver": rows},
            notes=[
                f"Each figure is the mean of {self.repeats} runs, but that without entanglers is "
                "one run with rotations alone. The maximally mixed state is the trivial guess: all "
                "its moments are 0. A run's standard errors do not include its bias."
            ],
        )

    def _compare(self, name: str, n_wires: int, options: dict[str, Any]) -> dict[str, Any]:
        machine = _machine(name, n_wires).to(self.device)
        exact = machine.estimate()
        machine.solver = CircuitSolver(**options)
        runs = [machine.estimate() for _ in range(self.repeats)]
        log_z, moments, _, errors = map(torch.stack, zip(*runs, strict=True))
        shared = {key: options[key] for key in options if key not in ("circuit", "depth")}
        machine.solver = CircuitSolver(MeanField(n_wires), **shared)
        unentangled = machine.estimate().expectations
        gaps = (moments - exact.expectations).abs()
        return {
            "Hamiltonian": name,
            "wires": n_wires,
            "exact log Z": float(exact.log_partition),
            "bias of log Z": float(log_z.mean() - exact.log_partition),
            "mean moment error": float(gaps.mean()),
            "largest moment error": float(gaps.amax(1).mean()),
            "largest standard error": float(errors.amax(1).mean()),
            "largest without entanglers": float((unentangled - exact.expectations).abs().max()),
            "largest of the mixed state": float(exact.expectations.abs().max()),
        }


def _machine(name: str, n_wires: int) -> QuantumBoltzmannMachine:
    machine = QuantumBoltzmannMachine("chain", n_wires, "exact").double()
    xxz = presets.xxz(n_wires)
    theta = machine.theta.new_tensor([xxz.get(str(term), 0.0) for term in machine.terms])
    choices = (theta, COLD * theta, RANDOM_SPREAD * torch.randn_like(theta))
    machine.theta.data = choices[HAMILTONIANS.index(name)]
    return machine
