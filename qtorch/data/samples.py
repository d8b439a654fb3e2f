"""Small tables that need no download: scikit-learn's own, made-up ones, and an engineered one."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import datasets

from qtorch.data.splits import Tensors, split_rows
from qtorch.data.table import Table
from qtorch.kernels.embeddings import HeisenbergEmbedding
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.labels import engineered_labels, reference_gram

Sample = tuple[np.ndarray, np.ndarray]  # rows in random order; integer labels are classes
Maker = Callable[[int, int], Sample]  # (the most rows, seed)
SAMPLE_ROWS = 1000


def _bundled(load: Any, n_rows: int, seed: int, relabel: Any = np.asarray) -> Sample:
    x, y = load(return_X_y=True)
    rows = np.random.default_rng(seed).permutation(len(y))[:n_rows]
    return x[rows], relabel(y[rows])


def _generated(make: Any, n_rows: int, seed: int, **options: Any) -> Sample:
    return make(n_samples=n_rows, random_state=seed, **options)


def _ruled(rule: Callable[[np.ndarray], np.ndarray], width: int, n_rows: int, seed: int) -> Sample:
    x = np.random.default_rng(seed).normal(size=(n_rows, width + 1))
    return x[:, :width], (rule(x) > 0).astype(np.int64)  # the last column is hidden noise


def engineered(n_rows: int, seed: int, width: int = 8) -> Sample:
    """Gaussian inputs, with labels engineered for the projected kernel of E3."""
    x = np.random.default_rng(seed).normal(size=(n_rows, width)).astype(np.float32)
    features = ProjectedFeatures(HeisenbergEmbedding(width)).transform(x)
    gram = reference_gram(features, width)
    return x.astype(np.float64), engineered_labels(x, gram, generator=np.random.default_rng(seed))


_clusters = partial(_generated, datasets.make_classification, n_features=10)
CLASSICAL: dict[str, Maker] = {
    "breast_cancer": partial(_bundled, datasets.load_breast_cancer),
    "wine": partial(_bundled, datasets.load_wine),
    "iris": partial(_bundled, datasets.load_iris),
    "diabetes": partial(_bundled, datasets.load_diabetes),
    "digits": partial(_bundled, datasets.load_digits),
    "odd_digits": partial(_bundled, datasets.load_digits, relabel=lambda y: y % 2),
    "moons": partial(_generated, datasets.make_moons, noise=0.25),
    "circles": partial(_generated, datasets.make_circles, noise=0.15, factor=0.6),
    "blobs": partial(_generated, datasets.make_blobs, n_features=6, centers=4, cluster_std=6),
    "clusters": partial(_clusters, n_informative=6, n_clusters_per_class=4),
    "imbalanced": partial(_clusters, n_informative=4, weights=[0.85], flip_y=0.05),
    "shells": partial(_generated, datasets.make_gaussian_quantiles, n_features=6, n_classes=3),
    "hastie": partial(_ruled, lambda x: np.square(x[:, :10]).sum(1) - 9.34, 10),
    "parity": partial(_ruled, lambda x: x[:, :3].prod(1), 6),
    "stripes": partial(_ruled, lambda x: np.sin(2 * x[:, 0] + x[:, 1]) + 0.3 * x[:, -1], 4),
    "coin": partial(_ruled, lambda x: x[:, -1], 8),
    "linear": partial(_generated, datasets.make_regression, n_features=8, noise=30),
    "friedman1": partial(_generated, datasets.make_friedman1, n_features=8, noise=1),
    "friedman2": partial(_generated, datasets.make_friedman2, noise=125),
    "friedman3": partial(_generated, datasets.make_friedman3, noise=0.1),
}
SAMPLES: dict[str, Maker] = CLASSICAL | {"engineered": engineered}


class TableOrSample(Table):
    """A `Table`, or without a `path` the entry `sample` of `SAMPLES`, left unscaled."""

    def __init__(
        self,
        path: str | Path | None = None,
        target: str | None = None,
        sample: str = "breast_cancer",
        **options: Any,
    ) -> None:
        if (path is None) != (target is None):
            raise ValueError("give both data.path=FILE and data.target=COLUMN, or neither")
        if sample not in SAMPLES:
            raise ValueError(f"sample must be one of {', '.join(SAMPLES)}, got {sample!r}")
        super().__init__(path or "", str(target), **options)
        self.sample = sample if path is None else None

    def input_files(self) -> list[Path]:
        return [] if self.sample else super().input_files()

    def load(self) -> dict[str, Tensors]:
        if self.sample is None:
            return super().load()
        x, y = map(torch.from_numpy, SAMPLES[self.sample](SAMPLE_ROWS, self.split_seed))
        classes = None if y.is_floating_point() else y
        rows = split_rows(len(y), *self.fractions, self.split_seed, classes)
        return {name: (x[r].float(), y[r]) for name, r in rows.items()}
