"""Projected features of a circuit with one wire for each of a hundred or more components."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from torch import Tensor, nn
from tqdm.auto import tqdm

from qtorch.baselines.ranges import Range, Trial, search
from qtorch.baselines.selection import Array, Selection, Tuned, best, finish
from qtorch.baselines.suite import Family
from qtorch.kernels.embeddings import RotationEmbedding
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.gaussian import gaussian_family
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest, references
from qtorch.tasks.kernels.judgement import judge

QUICK_ROWS = 40
CHECKED_ROWS = 32  # on which the cutoff is checked
DECAY_STEPS = (0.25, 0.5, 1.0)  # beyond the largest decay, if it wins


class WideStudy(Study):
    """A projected kernel by Pauli propagation, against the classical models of `FashionStudy`.

    Whitened components count the last as much as the first, which hurts every kernel. So all
    models may multiply component j by j**-decay. The same rotations without entanglers have a
    closed form, and compete on the classical side.

    Args:
        circuit: with `forward(qdev, x)` and `n_wires`. It reads all columns of the data.
        max_weight: a cutoff, which the study checks against the next higher one. None is exact.
        scales: multiply the circuit's inputs, on top of its own scale.
    """

    def __init__(
        self,
        circuit: nn.Module,
        max_weight: int | None = None,
        scales: Sequence[float] = (0.3, 1.0, 3.0),
        decays: Sequence[float] = (0.0, 0.5),
        folds: int = 4,
        grid: str = "default",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.circuit = circuit
        self.max_weight = max_weight
        self.scales = scales
        self.decays = decays
        self.folds = folds
        self.grid = grid
        self.seed = seed

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        x, y, n_train = contest.labelled_rows(data, test, QUICK_ROWS if quick else None)
        selection = Selection(y, n_train, self.folds, self.seed)
        if not selection.classifies:
            raise ValueError("this study needs classes as labels; for numbers, run pqk_audit")
        features = self._features(self.max_weight)
        product = ProjectedFeatures(RotationEmbedding(x.shape[1])).to(self.device)
        quantum = self._tuned("projected kernel", features, selection, x)
        families = contest.classical_families(selection, "quick" if quick else self.grid)
        classical = [
            *(self._classical(tune, x) for tune in tqdm(families, "classical", disable=None)),
            self._tuned("projected kernel without entanglers", product, selection, x),
        ]
        findings = _compared(selection, quantum, classical)
        if self.max_weight is not None:
            chosen = quantum.settings["scale"] * _damped(
                x[:CHECKED_ROWS], quantum.settings["decay"]
            )
            _check_cutoff(features, self._features(self.max_weight + 1), chosen, findings)
        return findings

    def _features(self, max_weight: int | None) -> ProjectedFeatures:
        features = ProjectedFeatures(self.circuit, simulator="pauli", max_weight=max_weight)
        return features.to(self.device)

    def _decays(self) -> Range:
        decays = sorted(set(self.decays))
        further = [largest + step for largest in decays[-1:] for step in DECAY_STEPS]
        lower = [0.0] if min(decays, default=0) > 0 else []
        return Range(decays, before=lower, after=further, limits=[0])

    def _classical(self, tune: Family, x: Array) -> Tuned:
        """One family at its best decay."""
        tuned = cache(lambda decay: tune(_damped(x, decay)))

        def attempt(decay: float) -> Trial:
            found = tuned(decay)
            return Trial(
                found.settings, found.validation_error, lambda: found.test_errors, found.edges
            )

        winner = search({"decay": self._decays()}, attempt)
        return finish(tuned(winner.settings["decay"]).name, winner)

    def _tuned(
        self, name: str, features: ProjectedFeatures, selection: Selection, x: Array
    ) -> Tuned:
        @cache
        def centred(decay: float, scale: float) -> Tensor:
            rows = features.transform((scale * _damped(x, decay)).astype(np.float32), False).cpu()
            # Most features hardly vary, and their means would set the bandwidth.
            return rows - rows[selection.train].mean(0)

        @lru_cache(1)
        def family(decay: float, scale: float) -> Callable[[float], Array]:
            return gaussian_family(centred(decay, scale), x.shape[1], len(selection.train))

        scales = Range.geometric(self.scales, contest.SCALE_STEP)
        return selection.tune_kernel(
            name,
            lambda decay, scale, gamma: family(decay, scale)(gamma),
            {"decay": self._decays(), "scale": scales, "gamma": contest.GAMMAS},
        )


def _damped(x: Array, decay: float) -> Array:
    return x * np.arange(1.0, x.shape[1] + 1) ** -decay


def _check_cutoff(
    features: ProjectedFeatures, finer: ProjectedFeatures, x: Array, findings: Findings
) -> None:
    rows = x.astype(np.float32)
    change = (features.transform(rows) - finer.transform(rows)).abs().max().item()
    dropped = features.truncation_error or 0.0
    findings.metrics |= {"cutoff/dropped_weight": dropped, "cutoff/largest_change": change}
    findings.notes.append(
        f"On {len(x)} training rows, max_weight={features.layer.max_weight} drops at most "
        f"{dropped:.2g} of the observables' squared norm, and the next higher cutoff moves no "
        f"feature by more than {change:.2g}."
    )


def _compared(selection: Selection, quantum: Tuned, classical: list[Tuned]) -> Findings:
    """The rival is the classical model that cross-validation prefers."""
    rival = best(classical)
    findings = references.accuracy(quantum)
    models = [quantum, *classical, selection.constant()]
    findings.tables["Models"] = contest.score_rows(models, rival)
    findings.metrics["val/classical_acc"] = 1 - rival.validation_error
    if len(selection.test):
        judgement = judge(selection, [quantum], classical)
        findings.metrics |= {"test/classical_acc": 1 - rival.test_error} | judgement.metrics()
        findings.tables["Verdict"] = [judgement.row()]
        findings.notes.append(f"The projected kernel against the best classical model: {judgement}")
    return findings
