"""scikit-learn estimators. Scalers, components and the bandwidth are frozen by `fit`.

They simulate exactly, in float64 and in eval mode, so no row influences another's prediction.
"""

import copy
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from qtorch.circuits import parts
from qtorch.kernels.embeddings import SCALE, named_embedding
from qtorch.kernels.features import Pairs, ProjectedFeatures
from qtorch.kernels.gaussian import Matrix
from qtorch.kernels.inputs import Reduction
from qtorch.kernels.modules import FidelityKernel, ProjectedKernel, QuantumKernel, require_gram

DEFAULT_WIDTH = 12
BLOCK_ENTRIES = 1 << 24  # of kernel values, or of states, held at once while predicting


class _Embedded(BaseEstimator):
    """The options that all estimators share.

    Args:
        embedding: "E1", "E2", "E3", or a circuit with `forward(qdev, x)`, which is copied.
        width: the number of inputs to the circuit; wider tables are reduced by PCA. By default
            all columns up to 12, or for a circuit its `n_features`, else all columns.
        n_wires: for a circuit without that attribute.
        scale: multiplies the standardised inputs; it is the embedding's bandwidth. A circuit's
            own scale comes on top.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        device: where circuits run.
    """

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        width: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
    ) -> None:
        self.embedding, self.width, self.n_wires = embedding, width, n_wires
        self.scale, self.pairs, self.device = scale, pairs, device

    def _fit_circuit(self, x: Matrix) -> nn.Module:
        usual: Any = min(x.shape[1], DEFAULT_WIDTH)
        if isinstance(self.embedding, nn.Module):
            usual = getattr(self.embedding, "n_features", x.shape[1])
        self.reduction_ = Reduction(usual if self.width is None else self.width).fit(x)
        if isinstance(self.embedding, nn.Module):
            return copy.deepcopy(self.embedding)
        return named_embedding(self.embedding, self.reduction_.width, scale=1.0)

    def _frozen(self, module: Any) -> Any:
        return module.to(self.device, torch.float64).eval().requires_grad_(False)

    def _angles(self, x: Matrix) -> Matrix:
        return self.scale * self.reduction_.transform(x)

    def _checked(self, x: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return validate_data(self, x, dtype=np.float64, reset=False)


class ProjectedTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Embedded):
    """Replace each row by its `ProjectedFeatures`."""

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        circuit = self._fit_circuit(validate_data(self, X, dtype=np.float64))
        self.features_ = self._frozen(ProjectedFeatures(circuit, self.n_wires, pairs=self.pairs))
        self._n_features_out = self.features_.out_features
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        angles = self._angles(self._checked(X))
        return self.features_.transform(angles, progress=False).numpy(force=True)


class _Kernelised(_Embedded):
    """Adds `kernel`, "projected" or "fidelity", and `gamma` in units of 1 / (width Var)."""

    kernel: str
    gamma: float

    def _fit_kernel(self, x: Matrix, rows: Any = slice(None)) -> Matrix:
        """Keep the given rows as the points to compare with, and return their Gram matrix."""
        parts.check_choice("kernel", self.kernel, ("projected", "fidelity"))
        circuit, kept = self._fit_circuit(x), x[rows]
        require_gram(len(kept), len(kept), torch.float64, torch.device(self.device))
        self.kernel_: QuantumKernel = self._frozen(
            FidelityKernel(circuit, self.n_wires)
            if self.kernel == "fidelity"
            else ProjectedKernel(circuit, self.n_wires, pairs=self.pairs)
        )
        self.points_ = self._embed(kept)
        if isinstance(self.kernel_, ProjectedKernel):
            self.kernel_.calibrate(self.points_, self.reduction_.width, self.gamma)
        return self.kernel_.gram(self.points_).numpy(force=True)

    def _embed(self, x: Matrix) -> Tensor:
        return self.kernel_.transform(self._angles(x), progress=False)

    def _map(self, function: Callable[[Matrix], NDArray[Any]], x: Matrix) -> NDArray[Any]:
        """`function` of each row's kernel values against the kept points."""
        blocks = gen_batches(len(x), max(1, BLOCK_ENTRIES // max(self.points_.shape)))
        grams = (self.kernel_.gram(self._embed(x[rows]), self.points_) for rows in blocks)
        return np.concatenate([function(gram.numpy(force=True)) for gram in grams])


class QuantumNystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Kernelised):
    """Features whose dot products approximate the kernel, from `n_components` training rows.

    Time and memory are linear in the number of rows; follow it with a linear model.
    """

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        n_components: int = 500,
        random_state: Any = 0,
        width: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
    ) -> None:
        super().__init__(
            embedding, width=width, n_wires=n_wires, scale=scale, pairs=pairs, device=device
        )
        self.kernel, self.gamma = kernel, gamma
        self.n_components, self.random_state = n_components, random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        parts.check_positive(n_components=self.n_components)
        x = validate_data(self, X, dtype=np.float64)
        rows = check_random_state(self.random_state).permutation(len(x))[: self.n_components]
        values, vectors = np.linalg.eigh(self._fit_kernel(x, rows))
        kept = values > 1e-10 * values[-1]
        self.normalization_ = (vectors[:, kept] / np.sqrt(values[kept])) @ vectors[:, kept].T
        self._n_features_out = len(rows)
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        return self._map(lambda gram: gram @ self.normalization_, self._checked(X))


class QuantumKernelClassifier(ClassifierMixin, _Kernelised):
    """A support vector machine with penalty `C` on a quantum kernel. Memory is O(rows**2)."""

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        C: float = 1.0,
        width: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
    ) -> None:
        super().__init__(
            embedding, width=width, n_wires=n_wires, scale=scale, pairs=pairs, device=device
        )
        self.kernel, self.gamma, self.C = kernel, gamma, C

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        if len(classes := np.unique(labels)) < 2:
            raise ValueError(f"y has one class, {classes[0]}; a classifier needs at least two")
        self.machine_ = SVC(kernel="precomputed", C=self.C).fit(self._fit_kernel(x), labels)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Matrix:
        x = self._checked(X)
        return self._map(self.machine_.decision_function, x)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        x = self._checked(X)
        return self._map(self.machine_.predict, x)


class QuantumKernelRegressor(RegressorMixin, _Kernelised):
    """Ridge regression, mean(y) + k(x)^T (K + alpha)**-1 (y - mean(y)). Memory is O(rows**2)."""

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        alpha: float = 0.1,
        width: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
    ) -> None:
        super().__init__(
            embedding, width=width, n_wires=n_wires, scale=scale, pairs=pairs, device=device
        )
        self.kernel, self.gamma, self.alpha = kernel, gamma, alpha

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        x, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        self.intercept_ = targets.mean(dtype=np.float64)
        self.ridge_ = KernelRidge(alpha=self.alpha, kernel="precomputed")
        self.ridge_.fit(self._fit_kernel(x), targets - self.intercept_)
        return self

    def predict(self, X: ArrayLike) -> Matrix:
        x = self._checked(X)
        return self._map(self.ridge_.predict, x) + self.intercept_
