"""Projected features of a circuit with one wire for each of a hundred or more components."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import nn
from tqdm.auto import tqdm

from qtorch.baselines.selection import Array, Selection, Settings, Tuned, best
from qtorch.kernels.embeddings import RotationEmbedding
from qtorch.kernels.features import ProjectedFeatures
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest

QUICK_ROWS = 40
CHECKED_ROWS = 32  # on which the cutoff is checked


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
        inputs = {decay: x * np.arange(1.0, x.shape[1] + 1) ** -decay for decay in self.decays}
        features = self._features(self.max_weight)
        product = ProjectedFeatures(RotationEmbedding(x.shape[1])).to(self.device)
        quantum = self._tuned("projected kernel", features, selection, inputs)
        classical = [
            *self._classical(selection, inputs, "quick" if quick else self.grid),
            self._tuned("projected kernel without entanglers", product, selection, inputs),
        ]
        findings = _compared(quantum, classical)
        if self.max_weight is not None:
            chosen = quantum.settings["scale"] * inputs[quantum.settings["decay"]][:CHECKED_ROWS]
            _check_cutoff(features, self._features(self.max_weight + 1), chosen, findings)
        return findings

    def _features(self, max_weight: int | None) -> ProjectedFeatures:
        features = ProjectedFeatures(self.circuit, simulator="pauli", max_weight=max_weight)
        return features.to(self.device)

    def _classical(
        self, selection: Selection, inputs: dict[float, Array], grid: str
    ) -> list[Tuned]:
        """Each family at its best decay."""
        found = []
        for decay, x in tqdm(inputs.items(), "classical models", disable=None):
            found.append(contest.classical_models(selection, x, grid))
            for tuned in found[-1]:
                tuned.settings = {"decay": decay} | tuned.settings
        return [best(family) for family in zip(*found, strict=True)]

    def _tuned(
        self,
        name: str,
        features: ProjectedFeatures,
        selection: Selection,
        inputs: dict[float, Array],
    ) -> Tuned:
        def grams() -> Iterator[tuple[Settings, Array]]:
            settings = [(decay, scale) for decay in inputs for scale in self.scales]
            for decay, scale in tqdm(settings, name, disable=None):
                rows = features.transform((scale * inputs[decay]).astype(np.float32), False).cpu()
                # Most features hardly vary, and their means would set the bandwidth.
                rows = rows - rows[selection.train].mean(0)
                width = inputs[decay].shape[1]
                yield from contest.gaussians(selection, rows, width, decay=decay, scale=scale)

        return selection.tune_kernel(name, grams())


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


def _compared(quantum: Tuned, classical: list[Tuned]) -> Findings:
    """The rival is the classical model that cross-validation prefers."""
    rival = best(classical)
    findings = Findings(tables={"Models": contest.score_rows([quantum, *classical], rival)})
    findings.metrics["val/acc"] = 1 - quantum.validation_error
    findings.metrics["val/classical_acc"] = 1 - rival.validation_error
    if len(quantum.test_errors):
        gain = contest.gain(quantum, rival)
        findings.metrics["test/acc"] = 1 - quantum.test_error
        findings.metrics["test/classical_acc"] = 1 - rival.test_error
        findings.metrics["test/gain"] = gain.mean
        findings.scores["test/acc"] = 1 - quantum.test_errors
        findings.notes.append(
            f"The projected kernel's gain in accuracy over the best classical model ({rival.name}) "
            f"is {gain} on {len(rival.test_errors)} test rows (paired 95% interval)."
        )
    return findings
