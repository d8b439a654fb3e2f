"""Turn an audit's tuned models into a verdict and a report."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from qtorch.baselines.selection import Selection, Tuned, best
from qtorch.kernels.diagnostics import SMALL_G, is_small_g
from qtorch.tasks.findings import Findings
from qtorch.tasks.kernels import contest
from qtorch.tasks.kernels.judgement import Judgement, judge
from qtorch.tasks.statistics import Estimate

VERDICTS = {"better": "possible", "inconclusive": "inconclusive", "not better": "no"}
LEARNED = 0.5  # a model has learned if its error is at most this share of the constant guess's


class Fit(NamedTuple):
    """The error bound and the model complexity of labels with unit variance."""

    bound: float
    s: float


@dataclass
class Candidate:
    """A tuned quantum kernel, with its diagnostics on the training rows."""

    tuned: Tuned
    embedding: str
    width: int
    g: float
    d: float
    fit: Fit
    classical_fit: Fit  # of the best linear or RBF kernel on the same inputs


def error_metrics(selection: Selection, tuned: Tuned) -> dict[str, float]:
    """One model's error rate or mean absolute error."""
    error = "error" if selection.classifies else "mae"
    tested = {f"test/{error}": tuned.test_error} if len(selection.test) else {}
    return {f"val/{error}": tuned.validation_error} | tested


class Outcome:
    """One quantum and one classical model, both picked by cross-validation, meet on the test rows.

    E1 is a product state with a closed form, so its kernels compete on the classical side.
    `classical` starts with the constant guess.
    """

    def __init__(
        self, selection: Selection, classical: list[Tuned], candidates: list[Candidate]
    ) -> None:
        self.selection = selection
        self.candidates = candidates
        self.classical = classical + [c.tuned for c in candidates if c.embedding == "E1"]
        self.quantum = [c for c in candidates if c.embedding != "E1"]
        self.guess = classical[0]
        self.rival = best(self.classical)
        self.champion = min(self.quantum, key=lambda c: c.tuned.validation_error)

    @property
    def gap(self) -> Estimate:
        return contest.gain(self.champion.tuned, self.rival)

    @cached_property
    def judgement(self) -> Judgement:
        return judge(self.selection, [c.tuned for c in self.quantum], self.classical)

    @property
    def verdict(self) -> str:
        """One of "possible", "inconclusive" and "no"."""
        return VERDICTS[self.judgement.answer]

    @property
    def possible(self) -> bool:
        return self.verdict == "possible"

    def findings(self) -> Findings:
        ours = self.champion.tuned
        error = "error" if self.selection.classifies else "mae"
        metrics = {
            f"val/quantum_{error}": ours.validation_error,
            f"val/classical_{error}": self.rival.validation_error,
            "val/gain": self.rival.validation_error - ours.validation_error,
            "g": self.champion.g,
            "d": self.champion.d,
            "s": self.champion.fit.s,
        }
        metrics |= error_metrics(self.selection, best([self.rival, ours]))
        findings = Findings(metrics, notes=[self._geometry()])
        quantum = [candidate.tuned for candidate in self.quantum]
        findings.tables = {
            f"Tuned kernels, N = {len(self.selection.train)} training rows": self._geometry_rows(),
            "Quantum kernels": contest.score_rows(quantum, self.rival),
            "Classical models": contest.score_rows(self.classical, self.rival),
        }
        if len(self.selection.test):
            metrics |= {
                f"test/quantum_{error}": ours.test_error,
                f"test/classical_{error}": self.rival.test_error,
                f"test/constant_{error}": self.guess.test_error,
                **self.judgement.metrics(),
                "test/possible": float(self.possible),
            }
            findings.notes = [*self._verdict(), *findings.notes]
            findings.figures = {"Gain over the best classical model, and room for it": self._plot()}
        return findings

    def _verdict(self) -> list[str]:
        ours = self.champion.tuned
        rival = self.rival
        gap = self.gap
        if self.possible:
            answer = (
                "possible. A quantum kernel beat the best classical model on rows that neither had "
                "seen. That is a lead over these models, not proof of an advantage: the circuit "
                "was itself simulated classically, and without shot noise."
            )
        elif self.verdict == "inconclusive":
            answer = f"inconclusive, since {self.judgement.reason}."
        elif gap.mean > gap.margin:
            answer = "no. The quantum lead is too slight to matter."
        elif rival.test_error <= LEARNED * self.guess.test_error:
            answer = "no. A classical model learns these data; no quantum kernel is clearly better."
        else:
            answer = (
                "no. No quantum kernel is clearly better, though the best classical model also "
                "leaves more than half the error of a constant guess."
            )
        measure = "error rate" if self.selection.classifies else "mean absolute error"
        return [
            f"Verdict: {answer}",
            f"The {measure} on {len(self.selection.test)} test rows is {ours.test_error:.3g} for "
            f"the best quantum kernel ({ours.name}), {rival.test_error:.3g} for the best classical "
            f"model ({rival.name}) and {self.guess.test_error:.3g} for a constant guess. The "
            f"quantum gain is {gap} (paired 95% interval), with p = {self.judgement.p_value:.2g} "
            f"after Holm's correction for {len(self.quantum)} kernels. Both were picked by "
            f"cross-validation on the same {len(self.selection.train)} other rows. E1 has a closed "
            "form, so it counts as classical.",
        ]

    def _geometry(self) -> str:
        n_train = len(self.selection.train)
        g = self.champion.g
        meaning = (
            "that is small: a classical kernel does about as well as this one on any labels"
            if is_small_g(g, n_train)
            else "that leaves room for labels which favour this kernel, but does not show them"
        )
        return (
            f"The best quantum kernel has the geometric difference g = {g:.3g}. Against "
            f"sqrt(N) = {sqrt(n_train):.3g}, {meaning}."
        )

    def _geometry_rows(self) -> list[dict[str, Any]]:
        n_train = len(self.selection.train)
        return [
            {
                "kernel": c.tuned.name,
                "g": c.g,
                "g / sqrt(N)": c.g / sqrt(n_train),
                "d": c.d,
                "s": c.fit.s,
                "error bound": c.fit.bound,
                "classical s": c.classical_fit.s,
                "classical bound": c.classical_fit.bound,
                "room for an advantage": "no" if is_small_g(c.g, n_train) else "yes",
            }
            for c in self.candidates
        ]

    def _plot(self) -> Figure:
        figure = Figure(figsize=(8.5, 1 + 0.2 * len(self.quantum)), layout="constrained")
        gains, room = figure.subplots(1, 2, sharey=True)
        for row, candidate in enumerate(self.quantum):
            gap = contest.gain(candidate.tuned, self.rival)
            colour = "C1" if candidate is self.champion else "C0"
            gains.errorbar(gap.mean, row, xerr=gap.margin, fmt="o", color=colour)
            room.barh(row, candidate.g / sqrt(len(self.selection.train)), color=colour)
        gains.axvline(0, color="grey", linewidth=1)
        gains.set_yticks(range(len(self.quantum)), [c.tuned.name for c in self.quantum])
        gains.set(xlabel="test gain (orange: picked by cross-validation)")
        gains.invert_yaxis()
        room.axvline(SMALL_G, color="grey", linewidth=1, linestyle="--")
        room.set(xlabel="g / sqrt(N) (small left of the line)")
        return figure
