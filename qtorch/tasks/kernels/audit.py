"""Can a quantum kernel help on this table?"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from qtorch.baselines.ranges import Range
from qtorch.baselines.selection import RIDGES, Array, Selection, Tuned
from qtorch.kernels import diagnostics
from qtorch.kernels.embeddings import EMBEDDINGS, named_embedding
from qtorch.kernels.gaussian import gaussian_family
from qtorch.kernels.geometry import ClassicalKernels
from qtorch.kernels.inputs import Reduction
from qtorch.kernels.spectrum import Spectrum
from qtorch.kernels.streaming import PROGRESS_DELAY
from qtorch.support.checks import check_choice
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest, references
from qtorch.tasks.kernels.verdict import Candidate, Fit, Outcome, error_metrics

WIDTHS = (4, 8, 12)
QUICK_ROWS = 60


class Audit(Study):
    """Tune quantum kernels and classical models on the same folds, and compare the two winners.

    Args:
        embeddings: the names of the embeddings to try, from "E1", "E2" and "E3". E1 alone is
            classical, and is refused.
        widths: inputs per circuit. By default 4, 8 and 12, but no more than there are columns.
        scales: the input scales to try, which are the embeddings' bandwidths. They are extended if
            an edge wins, like every other range.
        folds: the number of folds of the cross-validation that tunes every model.
        max_rows: the most training rows, and the most test rows; the cost is cubic in it.
        grid: "default" or "full", for the classical suite.
        seed: picks the rows and the folds.
        reference: "trivial" scores only the constant guess, on the same rows.
    """

    def __init__(
        self,
        embeddings: Sequence[str] = ("E1", "E2", "E3"),
        widths: Sequence[int] | None = None,
        scales: Sequence[float] = (0.1, 0.3),
        folds: int = 4,
        max_rows: int = 1000,
        grid: str = "default",
        seed: int = 0,
        reference: str | None = None,
    ) -> None:
        super().__init__()
        for name in embeddings:
            check_choice("embedding", name, EMBEDDINGS)
        if not set(embeddings) - {"E1"} or not scales or (widths is not None and not widths):
            raise ValueError(
                "the audit needs a width, a scale and one of the embeddings E2 and E3; "
                "E1 alone is classical"
            )
        self.embeddings = embeddings
        self.widths = widths
        self.scales = scales
        self.folds = folds
        self.max_rows = max_rows
        self.grid = grid
        self.seed = seed
        self.reference = references.checked(reference, "trivial")

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        max_rows = min(self.max_rows, QUICK_ROWS) if quick else self.max_rows
        x, y, n_train = contest.labelled_rows(data, test, max_rows, self.seed)
        if self.reference:
            selection = Selection(y, n_train, self.folds, self.seed)
            return Findings(error_metrics(selection, selection.constant()))
        findings = self.examine(x, y, n_train, quick).findings()
        if (available := sum(len(data.splits[name][0]) for name in ("train", "val"))) > n_train:
            findings.notes.append(
                f"All models saw {n_train} of the {available} training rows, drawn at random; "
                "model.max_rows raises that."
            )
        return findings

    def examine(self, x: Array, y: Array, n_train: int, quick: bool = False) -> Outcome:
        """Run the audit on arrays, without a data module.

        Args:
            x: the inputs, `(rows, columns)`.
            y: the targets, `(rows,)`.
            n_train: how many of the first rows train. The others test.
            quick: whether to try fewer widths and classical models.
        """
        selection = Selection(y, n_train, self.folds, self.seed)
        if not np.ptp(x[:n_train], axis=0).any():
            raise ValueError("every column but the target is constant; there is nothing to embed")
        usual = WIDTHS[:1] if quick else WIDTHS
        widths = self.widths or sorted({min(width, x.shape[1]) for width in usual})
        inputs = {n: Reduction(n).fit(x[:n_train]).transform(x) for n in [*widths, x.shape[1]]}
        classical = contest.classical_models(
            selection, inputs[x.shape[1]], "quick" if quick else self.grid
        )
        candidates = []
        for width in tqdm(widths, "widths", delay=PROGRESS_DELAY, disable=None):
            if width < x.shape[1]:  # or what PCA gains would be credited to the circuit
                families = contest.classical_kernels(selection, f", width {width}")
                classical += [tune(inputs[width]) for tune in families]
            candidates += self._at_width(selection, inputs[width])
        return Outcome(selection, [selection.constant(), *classical], candidates)

    def _at_width(self, selection: Selection, x: Array) -> list[Candidate]:
        width = x.shape[1]
        n_train = len(selection.train)
        rivals = ClassicalKernels(x[:n_train])
        labels = _unit_labels(selection)
        classical = min(_tightest(spectrum, labels) for spectrum in rivals.spectra.values())
        candidates = []
        for name in self.embeddings:
            for kind in (self._projected, self._fidelity):
                tuned, gram = kind(selection, name, x)
                spectrum = Spectrum(gram[:n_train, :n_train])
                candidates.append(
                    Candidate(
                        tuned,
                        embedding=name,
                        width=width,
                        g=rivals.closest(spectrum).g,
                        d=diagnostics.effective_dimension(spectrum),
                        fit=_tightest(spectrum, labels),
                        classical_fit=classical,
                    )
                )
        return candidates

    def _projected(self, selection: Selection, name: str, x: Array) -> tuple[Tuned, Array]:
        width = x.shape[1]

        @cache
        def family(scale: float) -> Callable[[float], Array]:
            rows = contest.projected_features(named_embedding(name, width, scale), x, self.device)
            return gaussian_family(rows, width, len(selection.train))

        tuned = selection.tune_kernel(
            f"projected {name}, width {width}",
            lambda scale, gamma: family(scale)(gamma),
            {"scale": Range.geometric(self.scales, contest.SCALE_STEP), "gamma": contest.GAMMAS},
        )
        return tuned, family(tuned.settings["scale"])(tuned.settings["gamma"])

    def _fidelity(self, selection: Selection, name: str, x: Array) -> tuple[Tuned, Array]:
        width = x.shape[1]

        @cache
        def gram(scale: float) -> Array:
            return contest.fidelity_gram(named_embedding(name, width, scale), x, self.device)

        ranges = {"scale": Range.geometric(self.scales, contest.SCALE_STEP)}
        tuned = selection.tune_kernel(f"fidelity {name}, width {width}", gram, ranges)
        return tuned, gram(tuned.settings["scale"])


def _unit_labels(selection: Selection) -> Array:
    """The training targets, centred and with squares that sum to N, so that s compares with N."""
    targets = selection.targets[selection.train]
    targets = targets - targets.mean(0)
    return targets * np.sqrt(len(targets)) / np.linalg.norm(targets)


def _tightest(spectrum: Spectrum, labels: Array) -> Fit:
    """Noisy labels have a huge s without a ridge, so take the one with the least error bound."""
    bound, ridge = min((diagnostics.error_bound(spectrum, labels, r), r) for r in RIDGES)
    return Fit(bound, diagnostics.model_complexity(spectrum, labels, ridge))
