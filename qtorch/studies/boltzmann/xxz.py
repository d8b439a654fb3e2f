"""Learn the Gibbs state of an XXZ chain with noisy gradients, and hold it against the theorem."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch

from qtorch.boltzmann import (
    GibbsState,
    NotConvergedWarning,
    QuantumBoltzmannMachine,
    presets,
    sgd_bound,
)
from qtorch.tasks.findings import Curve, Findings, Study


class XXZStudy(Study):
    """Pre-train, run SGD with shot noise to `epsilon`, then finish on exact moments by L-BFGS.

    The target is exp(H) / Z for H = `presets.xxz(n_wires, j, delta, h)`. Nothing is held out, as
    the target is known in full: `val/solves` and `test/solves` are the same figure. They count
    the Gibbs states that were computed until SGD stopped, which is the cost on a quantum computer.

    Args:
        pretraining: a family of simpler models to start from, as for the machine's `pretrain`.
        epsilon: the largest error of a term's expectation at which SGD stops.
        shots: for each term and step, in the model and in the target.
        step_size: by default the one for which `sgd_bound` holds.
    """

    def __init__(
        self,
        n_wires: int = 8,
        terms: Sequence[str] = ("fully_connected",),
        pretraining: str | None = None,
        *,
        j: float = -0.5,
        delta: float = -0.7,
        h: float = -0.8,
        real: bool = True,
        epsilon: float = 0.1,
        shots: int = 4000,
        step_size: float | None = None,
        max_steps: int = 50_000,
        solver: str = "auto",
    ) -> None:
        super().__init__()
        self.machine = QuantumBoltzmannMachine(terms, n_wires, solver, real=real).double()
        self.hamiltonian = presets.xxz(n_wires, j, delta, h)
        self.pretraining = pretraining
        self.epsilon = epsilon
        self.shots = shots
        self.step_size = step_size
        self.max_steps = max_steps

    @torch.no_grad()
    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        machine = self.machine
        target = GibbsState(self.hamiltonian, -1, machine.solver, self.device)
        prepared = machine.pretrain(target, self.pretraining) if self.pretraining else None
        with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
            noisy = machine.fit(
                target,
                "sgd",
                tolerance=self.epsilon,
                max_steps=min(self.max_steps, 10) if quick else self.max_steps,
                shots=self.shots,
                target_shots=self.shots,
                step_size=self.step_size,
            )
        exact = machine.fit(target)
        precision = self.shots**-0.5
        gap = max(0.0, noisy.cross_entropies[0] - exact.cross_entropies[-1])
        bound = sgd_bound(len(machine.terms), self.epsilon, precision, precision, gap=gap)
        learnt = machine.couplings()
        truth = self.hamiltonian
        coupling_errors = [abs(learnt.get(term, 0) - truth.get(term, 0)) for term in learnt | truth]
        entropies = [max(0.0, value - target.entropy) for value in noisy.cross_entropies]
        before = prepared.solves[-1] if prepared else 0
        figures = {
            "solves": before + len(entropies),
            "sgd_steps": noisy.steps,
            "bound": bound.iterations,
            "start_entropy": entropies[0],
            "final_entropy": entropies[-1],
            "moment_error": noisy.moment_error,
            "coupling_error": max(coupling_errors),
        }
        solves = [before + step + 1 for step in range(len(entropies))]
        if prepared:
            entropies = [max(0.0, c - target.entropy) for c in prepared.cross_entropies] + entropies
            solves = prepared.solves + solves
        outcome = "reached" if noisy.converged else "stopped before it reached"
        return Findings(
            metrics={"val/solves": figures["solves"]}
            | {f"test/{name}": value for name, value in figures.items() if test},
            curves={"Relative entropy": _curve(solves, entropies)},
            notes=[
                f"SGD {outcome} moment error {self.epsilon:g} after {noisy.steps:,} steps of size "
                f"{self.step_size or bound.step_size:.2g}; with its own step size the theorem "
                f"allows {bound.iterations:,}. Pre-training solved {before} Gibbs states.",
                f"{exact.steps} L-BFGS steps on exact moments then recover the couplings to "
                f"{figures['coupling_error']:.1e}. The model contains the target, so this tests "
                "the optimiser, not the model.",
            ],
        )


def _curve(solves: list[int], entropies: list[float]) -> Curve:
    """On a grid that is the same for all seeds, so that their curves can be averaged."""
    grid = {round(10 ** (power / 40)) for power in range(400)}
    kept = [place for place, count in enumerate(solves) if count in grid]
    x = [solves[place] for place in kept]
    y = [entropies[place] for place in kept]
    return Curve("iterations, pre-training included", "relative entropy", x, {"": y}, log_x=True)
