"""The Fashion-MNIST study of Huang et al., beside its published figures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from qtorch.baselines.selection import Array, Selection, Tuned
from qtorch.data.components import FashionComponents
from qtorch.kernels.diagnostics import effective_dimension
from qtorch.kernels.embeddings import SCALE, named_embedding
from qtorch.kernels.geometry import ClassicalKernels, Closest
from qtorch.kernels.labels import labels_attaining, reference_gram
from qtorch.kernels.spectrum import Spectrum
from qtorch.studies.kernels.fashion_report import CONTROL, Contest, Results
from qtorch.studies.kernels.states import Embedded, embed
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.kernels import contest

QUICK_WIDTH = 3
QUICK_ROWS = 40
CONTROL_FREQUENCY = 2.0  # the deviation of the random features' phases


class FashionStudy(Study):
    """Three kinds of labels, learned by classical models and by fidelity and projected kernels.

    "clothes" is dress against shirt; "quantum" and "engineered" label images of all ten classes.
    """

    def __init__(
        self,
        widths: Sequence[int] = (8, 12),
        embeddings: Sequence[str] = ("E1", "E2", "E3"),
        scale: float = SCALE,
        folds: int = 4,
        grid: str = "default",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self.widths = widths
        self.embeddings = embeddings
        self.scale = scale
        self.folds = folds
        self.grid = grid
        self.seed = seed

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        if not isinstance(data, FashionComponents):
            raise ValueError("this study needs data=dress_shirt; for other data, run pqk_audit")
        if max(self.widths) > data.n_components:
            raise ValueError(
                f"the data have {data.n_components} columns, fewer than the width "
                f"{max(self.widths)}; raise data.n_components"
            )
        max_rows = QUICK_ROWS if quick else None
        grid = "quick" if quick else self.grid
        clothes, y, n_train = contest.labelled_rows(data, test, max_rows)
        mixed, _, _ = contest.labelled_rows(data.of_all_classes(), test, max_rows)
        results = Results()
        for width in tqdm([QUICK_WIDTH] if quick else self.widths, "widths", disable=None):
            trial = _Width(self, results, width, n_train, grid)
            trial.clothes(clothes[:, :width], y)
            trial.made_labels(mixed[:, :width])
        return results.findings()


class _Width:
    """The study at one number of principal components."""

    def __init__(
        self, study: FashionStudy, results: Results, width: int, n_train: int, grid: str
    ) -> None:
        self.study = study
        self.results = results
        self.width = width
        self.n_train = n_train
        self.grid = grid

    def clothes(self, x: Array, y: Array) -> None:
        """Record the contest on the real labels, for each embedding."""
        selection = self._selection(y)
        classical = contest.classical_models(selection, x, self.grid)
        rivals = ClassicalKernels(x)
        for name in self.study.embeddings:
            points = self._embed(name, x)
            self._measure("clothes", name, rivals, points)
            found = Contest(selection, classical, self._quantum(selection, points))
            self.results.contests["clothes", self.width, name] = found

    def made_labels(self, x: Array) -> None:
        """Record the contests on labels that a circuit computes, and on engineered ones."""
        rivals = ClassicalKernels(x)
        for name in self.study.embeddings:
            points = self._embed(name, x, torch.Generator().manual_seed(self.study.seed))
            self._contest("quantum", name, x, np.asarray(points.labels), points)
            self._engineer(rivals, name, x, points)
        self._engineer(rivals, CONTROL, x, Embedded(_random_features(x, self.study.seed)))

    def _engineer(self, rivals: ClassicalKernels, name: str, x: Array, points: Embedded) -> None:
        """Record a contest on the labels that favour the projected kernel most."""
        y = labels_attaining(self._measure("mixed", name, rivals, points), seed=self.study.seed)
        self._contest("engineered", name, x, y, points)

    def _measure(
        self, images: str, name: str, rivals: ClassicalKernels, points: Embedded
    ) -> Closest:
        """Record the effective dimension d and the geometric difference g of both kernels.

        Returns the classical kernel that is closest to the projected one.
        """
        grams = {
            "fidelity": points.fidelity,
            "projected": reference_gram(points.features, self.width),
        }
        closest = {}
        found = self.results.geometry[images]
        for kernel, gram in grams.items():
            if gram is not None:
                spectrum = Spectrum(gram)
                closest[kernel] = rivals.closest(spectrum)
                found[f"d {kernel}", self.width, name] = effective_dimension(spectrum)
                found[f"g {kernel}", self.width, name] = closest[kernel].g
        return closest["projected"]

    def _contest(self, labels: str, name: str, x: Array, y: Array, points: Embedded) -> None:
        selection = self._selection(y)
        classical = contest.classical_models(selection, x, self.grid)
        found = Contest(selection, classical, self._quantum(selection, points))
        self.results.contests[labels, self.width, name] = found

    def _selection(self, y: Array) -> Selection:
        return Selection(y, self.n_train, self.study.folds, self.study.seed)

    def _embed(self, name: str, x: Array, generator: torch.Generator | None = None) -> Embedded:
        circuit = named_embedding(name, self.width, self.study.scale)
        points = embed(circuit, x, self.study.device, generator)
        if points.fidelity is None:
            self.results.too_large.add(circuit.n_wires)
        return points

    def _quantum(self, selection: Selection, points: Embedded) -> dict[str, Tuned]:
        tuned = [contest.tune_gaussian(selection, "projected", points.features, self.width)]
        if (gram := points.fidelity) is not None:
            tuned.append(selection.tune_kernel("fidelity", lambda: gram, {}))
        return {kernel.name: kernel for kernel in tuned}


def _random_features(x: Array, seed: int) -> Array:
    """cos(W x + b), as many as E1 and E2 have features: a map with nothing quantum in it."""
    rng = np.random.default_rng(seed)
    width = x.shape[1]
    weights = rng.normal(scale=CONTROL_FREQUENCY / width**0.5, size=(width, 3 * width))
    return np.cos(x @ weights + rng.uniform(0, 2 * np.pi, 3 * width))
