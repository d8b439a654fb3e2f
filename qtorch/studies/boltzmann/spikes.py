"""Fit a Boltzmann machine to spike patterns and score it on held-out repeats."""

import warnings
from collections.abc import Sequence
from math import comb
from typing import Any

import torch
from torch import Tensor

from qtorch.boltzmann import BinaryData, NotConvergedWarning, QuantumBoltzmannMachine, presets
from qtorch.support.checks import check_choice
from qtorch.tasks.findings import Curve, Findings, Study

RIVALS = ("independent", "pairwise", "triples", "matched")


class SpikeStudy(Study):
    """Model which cells fire together, and score the NLL of a time bin's bits, in nats.

    Each split is (repeats, bins, cells), where a repeat is one showing of the stimulus.
    Validation scores a fit to the training repeats. The test scores a fit to both of those splits.
    The metric `progress` is the fall of the training loss, in nats, over the second half of the
    last optimiser's steps. It is 0 if that optimiser converged.

    Args:
        classical: replaces the quantum machine by one of Z products: up to "independent",
            "pairwise" or "triples", or "matched", the shortest ones until it has as many.
        likelihood_steps: of L-BFGS on the NLL itself, after the fit by relative entropy. For a
            classical machine the two are the same.
    """

    def __init__(
        self,
        n_wires: int,
        terms: Sequence[str] = ("fully_connected",),
        classical: str | None = None,
        *,
        l2: float = 1e-6,
        method: str = "lbfgs",
        tolerance: float | None = None,
        max_steps: int = 1000,
        likelihood_steps: int = 0,
        solver: str = "auto",
    ) -> None:
        super().__init__()
        if classical is not None:
            check_choice("classical", classical, RIVALS)
            counts = {"independent": n_wires}
            counts["pairwise"] = counts["independent"] + comb(n_wires, 2)
            counts["triples"] = counts["pairwise"] + comb(n_wires, 3)
            counts["matched"] = len(QuantumBoltzmannMachine(terms, n_wires, real=True).terms)
            terms = presets.classical(n_wires, min(counts[classical], 2**n_wires - 1))
            solver = "exact"
        self.machine = QuantumBoltzmannMachine(terms, n_wires, solver, real=True).double()
        self.l2 = l2
        self.method = method
        self.tolerance = tolerance
        self.max_steps = max_steps
        self.likelihood_steps = likelihood_steps

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        train = data.splits["train"][0]
        val = data.splits["val"][0]
        findings = self._fit(train, quick)
        findings.metrics["val/nll"] = float(self._nll(val).mean())
        if not test:
            return findings
        final = self._fit(torch.cat([train, val]), quick)
        # Neighbouring bins are correlated, so whole repeats are the test's samples.
        scores = self._nll(data.splits["test"][0]).numpy(force=True)
        final.scores["test/nll"] = scores
        final.metrics |= {"val/nll": findings.metrics["val/nll"], "test/nll": float(scores.mean())}
        return final

    def _fit(self, repeats: Tensor, quick: bool) -> Findings:
        machine = self.machine
        bits = repeats.flatten(0, 1)
        torch.nn.init.zeros_(machine.theta)
        with warnings.catch_warnings(action="ignore", category=NotConvergedWarning):
            fit = machine.fit(
                BinaryData(bits),
                self.method,
                tolerance=self.tolerance,
                max_steps=min(self.max_steps, 5) if quick else self.max_steps,
                l2=self.l2,
            )
        progress = 0.0 if fit.converged else _late_fall(fit.cross_entropies)
        if self.likelihood_steps:
            progress = self._maximise_likelihood(bits, 2 if quick else self.likelihood_steps)
        errors: dict[str, Sequence[float]] = {"": fit.moment_errors}
        outcome = "converged" if fit.converged else "was stopped short of its tolerance"
        return Findings(
            metrics={"train/nll": float(self._nll(repeats).mean()), "progress": progress},
            curves={
                "Moment error": Curve(
                    "step", "largest moment error", list(range(fit.steps + 1)), errors, log_y=True
                )
            },
            notes=[
                f"The fit by relative entropy {outcome} after {fit.steps} steps, with moment error "
                f"{fit.moment_error:.1e}."
            ],
        )

    def _maximise_likelihood(self, bits: Tensor, steps: int) -> float:
        """Returns the progress."""
        machine = self.machine
        patterns, counts = bits.to(self.device).unique(dim=0, return_counts=True)
        optimiser = torch.optim.LBFGS(
            [machine.theta], lr=1, max_iter=steps, line_search_fn="strong_wolfe"
        )
        losses: list[float] = []

        def closure() -> Tensor:
            optimiser.zero_grad()
            nll = -(machine(patterns) * counts).sum() / len(bits)
            loss = nll + self.l2 * machine.theta.square().sum() / 2
            loss.backward()
            losses.append(loss.item())
            return loss.detach()

        optimiser.step(closure)
        has_converged = len(losses) < steps  # each step evaluates the loss at least once
        return 0.0 if has_converged else _late_fall(losses)

    @torch.no_grad()
    def _nll(self, repeats: Tensor) -> Tensor:
        """Each repeat's mean over its bins."""
        return -self.machine.log_prob(repeats).mean(1)


def _late_fall(losses: list[float]) -> float:
    return min(losses[: (len(losses) + 1) // 2]) - min(losses)
