"""Classify measurement records: the shadow kernel against models of local expectations."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from qtorch.baselines.selection import Array, Selection, Settings, Tuned, best
from qtorch.data.records.labelled import LabelledRecords
from qtorch.shadows import ClassicalShadow, shadow_overlaps
from qtorch.shadows.counting import LETTERS, count
from qtorch.support.paulis import PauliString
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest
from qtorch.tasks.statistics import ABSOLUTE_TOLERANCE, verdict

QUICK_RECORDS = 40
QUICK_SNAPSHOTS = 20
Grams = Iterator[tuple[Settings, Array]]


class RecordClassification(Study):
    """Tune each model on the same folds of `LabelledRecords`, and score it on the test records.

    The rivals are a linear and an RBF kernel on the estimates of Pauli strings of one and two
    wires. They read each string's estimate, or its average over all places along the chain.

    Args:
        gammas: to try in the shadow kernel.
        reaches: the largest distances between two wires for the rivals to try. 0 takes no pairs.
        bandwidths: to try as the shadow kernel's tau and as the RBF kernel's factor, in units of
            one over the training records' mean squared distance.
        seed: draws the folds.
    """

    def __init__(
        self,
        gammas: Sequence[float] = (0.1, 0.25, 0.5, 1, 2, 4, 8),
        reaches: Sequence[int] = (0, 1, 2, 4, 8, 16, 64),
        bandwidths: Sequence[float] = (0.01, 0.03, 0.1, 0.3, 1, 3, 10),
        seed: int = 0,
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

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        if not isinstance(data, LabelledRecords):
            raise ValueError("this study needs measurement records; use data=shadow_records")
        numbers, y, n_train = contest.labelled_rows(data, test, QUICK_RECORDS if quick else None)
        records = [data.record(int(number)) for number in numbers[:, 0]]
        if quick:
            records = [record[:QUICK_SNAPSHOTS] for record in records]
        selection = Selection(y, n_train, seed=self.seed)
        ours = selection.tune_kernel("shadow kernel", self._shadow_grams(records, n_train))
        rivals = list(self._rivals(records, selection))
        rival = best(rivals)
        models = [ours, *rivals, selection.constant()]
        findings = Findings(
            metrics={"val/acc": 1 - ours.validation_error},
            tables={"Error rates": contest.score_rows(models, rival)},
        )
        if test:
            gain = contest.gain(ours, rival)
            findings.scores["test/acc"] = 1 - ours.test_errors
            findings.metrics |= {
                "test/acc": 1 - ours.test_error,
                "test/rival_acc": 1 - rival.test_error,
                "test/constant_acc": 1 - models[-1].test_error,
            }
            findings.notes.append(
                f"The shadow kernel against the rival that won cross-validation ({rival.name}): "
                f"{verdict(gain, 'max', ABSOLUTE_TOLERANCE)}. Its gain in accuracy on "
                f"{len(ours.test_errors)} test records is {gain} (paired 95% interval)."
            )
        return findings

    def _shadow_grams(self, records: Sequence[ClassicalShadow], n_train: int) -> Grams:
        overlaps = shadow_overlaps(records, gammas=self.gammas).numpy()
        for gamma, inner in zip(self.gammas, overlaps, strict=True):
            yield from self._gaussians({"gamma": gamma}, inner, n_train)

    def _rivals(self, records: Sequence[ClassicalShadow], selection: Selection) -> Iterator[Tuned]:
        n_train = len(selection.train)
        for suffix, is_averaged in (("", False), (", averaged", True)):
            linear = list(_linear_grams(records, self.reaches, is_averaged))
            yield selection.tune_kernel(f"linear{suffix}", linear)
            gaussians = (found for pair in linear for found in self._gaussians(*pair, n_train))
            yield selection.tune_kernel(f"RBF{suffix}", gaussians)

    def _gaussians(self, settings: Settings, inner: Array, n_train: int) -> Grams:
        """exp(tau * inner) for each bandwidth, normalised to a diagonal of ones."""
        distances = (inner.diagonal()[:, None] + inner.diagonal() - 2 * inner).clip(0)
        distances /= distances[:n_train, :n_train].mean() or 1.0
        for bandwidth in self.bandwidths:
            # Subnormal entries would slow the factorisations down.
            gram = np.exp(-(bandwidth * distances).clip(max=60))
            yield settings | {"bandwidth": bandwidth}, gram


def _linear_grams(
    records: Sequence[ClassicalShadow], reaches: Sequence[int], is_averaged: bool
) -> Grams:
    """The inner products of the records' `local_expectations`, up to each reach."""
    widest = records[0].n_wires - 1
    wanted = {min(reach, widest) for reach in reaches}
    gram = np.zeros((len(records), len(records)))
    for distance in range(max(wanted) + 1):
        features = local_expectations(records, distance, is_averaged)
        gram = gram + features @ features.T
        if distance in wanted:
            yield {"reach": distance}, gram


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
