"""Classify measurement records: the shadow kernel against models of local expectations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from qtorch.baselines.ranges import Range
from qtorch.baselines.selection import Array, Selection, Tuned, best
from qtorch.data.records.labelled import LabelledRecords
from qtorch.shadows import ClassicalShadow, shadow_overlaps
from qtorch.shadows.counting import LETTERS, count
from qtorch.shadows.similarity import MAX_GAMMA
from qtorch.support.paulis import PauliString
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest, references
from qtorch.tasks.kernels.judgement import judge

QUICK_RECORDS = 40
QUICK_SNAPSHOTS = 20


class RecordClassification(Study):
    """Tune each model on the same folds of `LabelledRecords`, and score it on the test records.

    The rivals are a linear and an RBF kernel on the estimates of Pauli strings of one and two
    wires. They read each string's estimate, or its average over all places along the chain.
    A range whose edge wins is extended.

    Args:
        gammas: to try in the shadow kernel.
        reaches: the largest distances between two wires for the rivals to try. 0 takes no pairs.
        bandwidths: to try as the shadow kernel's tau and as the RBF kernel's factor, in units of
            one over the training records' mean squared distance.
        seed: draws the folds.
        reference: "trivial" scores only the constant guess.
    """

    def __init__(
        self,
        gammas: Sequence[float] = (0.1, 0.25, 0.5, 1, 2, 4, 8),
        reaches: Sequence[int] = (0, 1, 2, 4, 8, 16, 64),
        bandwidths: Sequence[float] = (0.01, 0.03, 0.1, 0.3, 1, 3, 10),
        seed: int = 0,
        reference: str | None = None,
    ) -> None:
        super().__init__()
        if min(reaches, default=-1) < 0 or min(bandwidths, default=0) <= 0:
            raise ValueError(
                f"give reaches from 0 and positive bandwidths, got {reaches} and {bandwidths}"
            )
        self.gammas = gammas
        self.reaches = reaches
        self.bandwidths = bandwidths
        self.seed = seed
        self.reference = references.checked(reference, "trivial")

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        if not isinstance(data, LabelledRecords):
            raise ValueError("this study needs measurement records; use data=shadow_records")
        numbers, y, n_train = contest.labelled_rows(data, test, QUICK_RECORDS if quick else None)
        selection = Selection(y, n_train, seed=self.seed)
        if self.reference:
            return references.accuracy(selection.constant())
        records = [data.record(int(number)) for number in numbers[:, 0]]
        if quick:
            records = [record[:QUICK_SNAPSHOTS] for record in records]
        ours = self._shadow_kernel(records, selection)
        rivals = [
            tuned for pooled in (False, True) for tuned in self._rivals(records, selection, pooled)
        ]
        rival = best(rivals)
        guess = selection.constant()
        findings = references.accuracy(ours)
        findings.tables["Error rates"] = contest.score_rows([ours, *rivals, guess], rival)
        if test:
            judgement = judge(selection, [ours], rivals)
            findings.metrics |= {
                "test/rival_acc": 1 - rival.test_error,
                "test/constant_acc": 1 - guess.test_error,
            } | judgement.metrics()
            findings.tables["Verdict"] = [judgement.row()]
            findings.notes.append(
                f"The shadow kernel against the rival that won cross-validation: {judgement}"
            )
        return findings

    def _shadow_kernel(self, records: Sequence[ClassicalShadow], selection: Selection) -> Tuned:
        span = Range.geometric(self.gammas, factor=2)
        span = replace(span, after=[gamma for gamma in span.after if gamma <= MAX_GAMMA])
        gammas = [*span.before, *span.values, *span.after]  # many cost no more than one
        overlaps = dict(zip(gammas, shadow_overlaps(records, gammas=gammas).numpy(), strict=True))
        return selection.tune_kernel(
            "shadow kernel",
            lambda gamma, bandwidth: _gaussian(overlaps[gamma], bandwidth, len(selection.train)),
            {"gamma": span, "bandwidth": Range.geometric(self.bandwidths, factor=3)},
        )

    def _rivals(
        self, records: Sequence[ClassicalShadow], selection: Selection, is_averaged: bool
    ) -> Iterator[Tuned]:
        suffix = ", averaged" if is_averaged else ""
        widest = records[0].n_wires - 1
        reaches = sorted({min(reach, widest) for reach in self.reaches})
        span = Range(reaches, before=[0], after=[widest], limits=[0, widest])
        linear = _linear_grams(records, is_averaged)
        yield selection.tune_kernel(f"linear{suffix}", linear, {"reach": span})
        yield selection.tune_kernel(
            f"RBF{suffix}",
            lambda reach, bandwidth: _gaussian(linear(reach), bandwidth, len(selection.train)),
            {"reach": span, "bandwidth": Range.geometric(self.bandwidths, factor=3)},
        )


def _gaussian(inner: Array, bandwidth: float, n_train: int) -> Array:
    """exp(tau * inner), normalised to a diagonal of ones."""
    distances = (inner.diagonal()[:, None] + inner.diagonal() - 2 * inner).clip(0)
    distances /= distances[:n_train, :n_train].mean() or 1.0
    # Subnormal entries would slow the factorisations down.
    return np.exp(-(bandwidth * distances).clip(max=60))


def _linear_grams(records: Sequence[ClassicalShadow], is_averaged: bool) -> Callable[[int], Array]:
    """The inner products of the records' `local_expectations`, up to any reach."""
    grams = {-1: np.zeros((len(records), len(records)))}

    def gram_at(reach: int) -> Array:
        if reach not in grams:
            known = max(distance for distance in grams if distance < reach)
            distances = range(known + 1, reach + 1)
            parts = (local_expectations(records, distance, is_averaged) for distance in distances)
            grams[reach] = sum((features @ features.T for features in parts), grams[known])
        return grams[reach]

    return gram_at


def local_expectations(
    records: Sequence[ClassicalShadow], distance: int, is_averaged: bool
) -> Array:
    """Matched estimates (records, strings) on all pairs of wires so far apart, or 0 for singles.

    Strings are ordered by place, then by letters. Averaging pools the snapshots of all places.
    """
    offsets = (0, distance) if distance else (0,)
    n_places = records[0].n_wires - distance
    strings: list[PauliString] = [
        tuple((place + offset, letter) for offset, letter in zip(offsets, letters, strict=True))
        for place in range(n_places)
        for letters in product(LETTERS, repeat=len(offsets))
    ]
    counts = np.stack([count(record.bases, record.bits, strings)[:, 0] for record in records], 1)
    if is_averaged:
        counts = counts.reshape(2, len(records), n_places, -1).sum(2)
    matches, totals = counts
    return totals / np.maximum(matches, 1)
