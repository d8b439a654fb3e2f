"""Decide what the differences between a model and its rivals show."""

from collections.abc import Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from qtorch.tasks.statistics import Estimate, holm, p_value, paired_difference, verdict

_SENTENCES = {
    "better": "{model} is better than {against}",
    "worse": "{model} is worse than {against}",
    "no measurable difference": "no measurable difference between {model} and {against}",
    "inconclusive": "{model} against {against} is inconclusive: {why}",
    "not finite": "{model} and {against} cannot be compared, as a value is not finite",
    "too few runs": "too few runs to compare {model} with {against}",
}


@dataclass
class Side:
    name: str
    doubts: list[str]  # reasons to think that the model could do better


@dataclass
class Match:
    """A model's scores minus a rival's, and the least difference between them that matters."""

    ours: Side
    rival: Side
    by_seed: list[float]
    by_sample: ArrayLike | None
    matters: float


def judge(matches: Sequence[Match], better: str) -> list[dict[str, object]]:
    """A row for each match. Holm's correction runs over the rivals of each model."""
    adjusted: dict[int, float] = {}
    for name in {match.ours.name for match in matches}:
        own = [k for k, m in enumerate(matches) if m.ours.name == name and len(m.by_seed) > 1]
        p_values = holm([p_value(matches[k].by_seed, matches[k].by_sample) for k in own])
        adjusted |= dict(zip(own, p_values, strict=True))
    return [_row(match, better, adjusted.get(k)) for k, match in enumerate(matches)]


def sentence(row: dict[str, object]) -> str:
    caveat = f", although {row['why']}" if row["verdict"] == "worse" and row["why"] else ""
    return _SENTENCES[str(row["verdict"])].format(**row) + caveat


def _row(match: Match, better: str, p: float | None) -> dict[str, object]:
    row: dict[str, object] = {"model": match.ours.name, "against": match.rival.name}
    if p is None:
        return row | {"difference": "", "p": "", "verdict": "too few runs", "why": ""}
    difference = paired_difference(match.by_seed, match.by_sample)
    outcome = verdict(difference, better, match.matters, p)
    why = _objection(outcome, difference, match)
    if why:
        outcome = "inconclusive"
    elif outcome == "worse" and match.ours.doubts:
        # The burden of proof is on our model, which had the rival's budget, so a loss stands.
        why = f"{match.ours.name} {' and '.join(match.ours.doubts)}"
    return row | {"difference": difference, "p": float(f"{p:.2g}"), "verdict": outcome, "why": why}


def _objection(outcome: str, difference: Estimate, match: Match) -> str:
    """Why the outcome does not stand, or nothing. A better winner would only lead by more."""
    if outcome == "inconclusive":
        if abs(difference.mean) > difference.margin:
            return "the difference does not survive the correction for the number of rivals"
        return "the interval is too wide to show a lead or a tie"
    if outcome == "better" and match.rival.doubts:
        return f"{match.rival.name} is behind, but {' and '.join(match.rival.doubts)}"
    if outcome == "no measurable difference":
        for side in (match.rival, match.ours):
            if side.doubts:
                return f"they are level, but {side.name} {' and '.join(side.doubts)}"
    return ""
