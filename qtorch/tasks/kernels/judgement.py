"""Whether a quantum model has earned the word "better" against its classical rival."""

from collections.abc import Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

from qtorch.baselines.selection import Selection, Tuned, best
from qtorch.tasks.kernels.contest import gain
from qtorch.tasks.statistics import ALPHA, Estimate, holm, p_value

MIN_GAIN = 0.04  # of the constant guess's error; less is not worth a quantum computer
UNSEEN_ROWS = 3  # two classifiers that agree on n rows may still differ on a share of 3 / n

Answer = Literal["better", "not better", "inconclusive"]


class Judgement(NamedTuple):
    """The answer for the two models that cross-validation picked, and why."""

    answer: Answer
    reason: str
    ours: Tuned
    rival: Tuned
    gap: Estimate
    p_value: float  # of no difference, after Holm's correction

    def __str__(self) -> str:
        return (
            f"{self.answer}, since {self.reason}. The gain of {self.ours.name} over "
            f"{self.rival.name} is {self.gap} on {len(self.ours.test_errors)} test rows (paired "
            "95% interval)."
        )

    def row(self) -> dict[str, Any]:
        return {
            "model": self.ours.name,
            "against": self.rival.name,
            "gain": str(self.gap),
            "verdict": self.answer,
            "reason": self.reason,
        }

    def metrics(self) -> dict[str, float]:
        return {
            "test/gain": self.gap.mean,
            "test/gain_margin": self.gap.margin,
            "test/p_value": self.p_value,
            "test/inconclusive": float(self.answer == "inconclusive"),
        }


def judge(
    selection: Selection,
    quantum: Sequence[Tuned],
    classical: Sequence[Tuned],
    pairs: Sequence[tuple[Tuned, Tuned]] = (),
) -> Judgement:
    """Compare the best of each side on the test rows.

    "better" takes a gain that matters, is seen in cross-validation too, and survives Holm's
    correction over `pairs`: by default each quantum model with the rival, or a single one with each
    classical model.

    "not better" takes an interval that excludes every gain that matters. Neither is said if the
    side that loses by it might do better beyond the edge of a range.
    """
    ours = best(quantum)
    rival = best(classical)
    gap = gain(ours, rival)
    if not pairs:
        rivals = [rival] if len(quantum) > 1 else classical
        pairs = list(product(quantum, rivals))
    chosen = next(k for k, (q, c) in enumerate(pairs) if q is ours and c is rival)
    p = holm([p_value(c.test_errors - q.test_errors) for q, c in pairs])[chosen]
    least = MIN_GAIN * selection.constant().test_error
    matters = f"a gain that matters ({least:.2g} or more)"
    unseen = UNSEEN_ROWS / len(selection.test) if selection.classifies else 0.0

    answer: Answer = "inconclusive"
    if gap.mean + max(gap.margin, unseen) <= least:
        if ours.edges:
            reason = _at_edge(ours)
        else:
            answer, reason = "not better", f"the interval excludes {matters}"
    elif gap.mean + gap.margin <= least:
        reason = f"the test rows are too few to exclude {matters}"
    elif gap.mean <= gap.margin:
        reason = f"the interval holds both no gain and {matters}"
    elif p >= ALPHA:
        reason = f"the lead fails Holm's correction for {len(pairs)} comparisons (p = {p:.2g})"
    elif gap.mean <= least:
        reason = f"the interval holds both a slight gain and {matters}"
    elif ours.validation_error >= rival.validation_error:
        reason = "the lead on the test rows is absent in cross-validation"
    elif rival.edges:
        reason = _at_edge(rival)
    else:
        answer, reason = "better", f"the lead matters, and p = {p:.2g} after Holm's correction"
    return Judgement(answer, reason, ours, rival, gap, p)


def _at_edge(tuned: Tuned) -> str:
    settings = " and ".join(f"{key}={tuned.settings[key]}" for key in tuned.edges)
    return f"{tuned.name} is best with {settings}, at the edge of its range"
