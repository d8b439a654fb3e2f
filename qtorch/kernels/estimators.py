"""scikit-learn estimators. Scalers, components and the bandwidth are frozen by `fit`.

They simulate exactly, in float64 and in eval mode, so no row influences another's prediction.
Matrix algebra is torch's, as NumPy's BLAS leaves threads spinning on the cores that circuits need.
"""

import copy
from collections.abc import Callable
from functools import lru_cache
from math import sqrt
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
from sklearn.svm import SVC
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor, nn

from qtorch.functions import as_circuit
from qtorch.kernels.embeddings import SCALE, named_embedding
from qtorch.kernels.features import Pairs
from qtorch.kernels.gaussian import Matrix, unit_gamma_of_expectations
from qtorch.kernels.inputs import Reduction
from qtorch.kernels.modules import (
    FidelityKernel,
    ProjectedKernel,
    QuantumKernel,
    require_gram,
    require_positive,
)
from qtorch.support.checks import check_choice, check_positive

DEFAULT_WIDTH = 12
N_PROBES = 8
GRAM_ENTRIES, STATE_ENTRIES = 1 << 20, 1 << 24  # held at once while predicting


def _frozen_kernel(
    kind: str, circuit: nn.Module, n_wires: int | None, pairs: Pairs, device: str, **options: Any
) -> QuantumKernel:
    kernel = (
        FidelityKernel(circuit, n_wires, **options)
        if kind == "fidelity"
        else ProjectedKernel(circuit, n_wires, pairs=pairs, **options)
    )
    return kernel.to(device, torch.float64).eval().requires_grad_(False)


def _hashable(pair: Any) -> Any:
    return tuple(pair) if np.iterable(pair) else pair


@lru_cache(maxsize=32)
def _named_kernel(
    kind: str, name: str, n_features: int, *options: Any, **choice: Any
) -> QuantumKernel:
    """Shared by all fits of a search, since tracing a circuit can cost more than running it."""
    return _frozen_kernel(kind, named_embedding(name, n_features, scale=1.0), *options, **choice)


class _Embedded(BaseEstimator):
    """The options that all estimators share. `ProjectedTransformer` describes them."""

    simulator: str = "auto"
    max_bond: int | None = None
    max_weight: int | None = None

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        n_features: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
        simulator: str = "auto",
        max_bond: int | None = None,
        max_weight: int | None = None,
    ) -> None:
        self.embedding = embedding
        self.n_features = n_features
        self.n_wires = n_wires
        self.scale = scale
        self.pairs = pairs
        self.device = device
        self.simulator = simulator
        self.max_bond = max_bond
        self.max_weight = max_weight

    def _fit_embedding(self, x: Matrix, kind: str) -> None:
        circuit = as_circuit(self.embedding) if callable(self.embedding) else None
        usual: Any = min(x.shape[1], DEFAULT_WIDTH)
        if circuit is not None:
            usual = getattr(circuit, "n_features", x.shape[1])
        n_features = usual if self.n_features is None else self.n_features
        self.reduction_ = Reduction(n_features).fit(x)
        pairs = self.pairs if isinstance(self.pairs, str) else tuple(map(_hashable, self.pairs))
        options = self.n_wires, pairs, self.device
        choice = {name: getattr(self, name) for name in ("simulator", "max_bond", "max_weight")}
        if circuit is None:
            self._kernel = _named_kernel(kind, self.embedding, n_features, *options, **choice)
            return
        self._kernel = _frozen_kernel(kind, copy.deepcopy(circuit), *options, **choice)
        if self.n_features is None and not hasattr(circuit, "n_features"):
            self._require_last_column(n_features)

    def _require_last_column(self, n_features: int) -> None:
        """A circuit that does not say how wide x is could silently drop columns."""
        probes = np.random.default_rng(0).normal(size=(2, N_PROBES, n_features))
        probes[1, :, :-1] = probes[0, :, :-1]
        rows = probes.reshape(-1, n_features)
        before, after = self._kernel.transform(rows, progress=False).chunk(2)
        if before.allclose(after, rtol=0, atol=1e-12):
            raise ValueError(
                f"{type(self.embedding).__name__} ignores the last of the table's {n_features} "
                "columns; pass n_features=, the number that it reads, and PCA will reduce the "
                "table to it"
            )

    def _embed(self, x: Matrix) -> Tensor:
        return self._kernel.transform(self.scale * self.reduction_.transform(x), progress=False)

    def _checked(self, x: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return validate_data(self, x, dtype=np.float64, reset=False)


class ProjectedTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Embedded):
    """A scikit-learn transformer that replaces each row by its `ProjectedFeatures`.

    It maps `(rows, columns)` to `(rows, 3 n_wires + 9 len(pairs))`, at one run of the circuit for
    each row.

    Args:
        embedding: "E1", "E2", "E3", or a circuit with `forward(qdev, x)`, which is copied.
        n_features: the number of inputs to the circuit. Wider tables are reduced to it by PCA. By
            default it is all columns up to 12. For a circuit it is the circuit's own `n_features`,
            or else all columns.
        n_wires: the width of a circuit that has no attribute of that name.
        scale: multiplies the standardised inputs, and so is the embedding's bandwidth. A circuit's
            own scale comes on top.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        device: where the circuits run.
        simulator: as in `QuantumLayer`, for circuits on many wires.
        max_bond: the cutoff of a matrix product state, as in `QuantumLayer`.
        max_weight: the cutoff of Pauli propagation, as in `QuantumLayer`.
    """

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn the scaling and the components of X `(rows, columns)`. y is ignored."""
        self._fit_embedding(validate_data(self, X, dtype=np.float64), "projected")
        self._n_features_out = self._kernel.features.out_features  # type: ignore[union-attr]
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """The projected features of each row of X `(rows, columns)`."""
        return self._embed(self._checked(X)).numpy(force=True)


class _Kernelised(_Embedded):
    """Adds `kernel`, "projected" or "fidelity", and `gamma` in units of 1 / (n_features Var)."""

    kernel: str
    gamma: float

    def _fit_kernel(self, x: Matrix, rows: Any = slice(None)) -> Tensor:
        """Keep the given rows as the points to compare with, and return their Gram matrix."""
        check_choice("kernel", self.kernel, ("projected", "fidelity"))
        require_positive(gamma=self.gamma)
        kept = x[rows]
        require_gram(len(kept), len(kept), torch.float64, torch.device(self.device))
        self._fit_embedding(x, self.kernel)
        points, self._stretch = self._embed(kept), 1.0
        if self.kernel == "projected":  # the module's own bandwidth stays 1
            unit = unit_gamma_of_expectations(points, self.reduction_.n_features)
            self._stretch = sqrt(self.gamma * unit)
        self._points = points.mul_(self._stretch)
        return self._kernel.gram(self._points)

    def _map(self, function: Callable[[Tensor], Any], x: Matrix) -> NDArray[Any]:
        """`function` of each row's kernel values against the kept points."""
        n_points, size = self._points.shape
        step, results = max(1, min(GRAM_ENTRIES // n_points, STATE_ENTRIES // size)), []
        for start in range(0, len(x), step):
            points = self._embed(x[start : start + step]).mul_(self._stretch)
            results.append(function(self._kernel.gram(points, self._points)))
        return np.concatenate(results)


class QuantumNystroem(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Kernelised):
    """A scikit-learn transformer to features whose dot products approximate a quantum kernel.

    It maps `(rows, columns)` to `(rows, n_components)`. Time and memory are linear in the number of
    rows. Follow it with a linear model.

    Args:
        embedding: "E1", "E2", "E3", or a circuit with `forward(qdev, x)`, which is copied.
        kernel: "projected" or "fidelity".
        gamma: the projected kernel's gamma, in units of 1 / (n_features Var), where Var is the
            variance of the training rows' projected features. The fidelity kernel ignores it.
        n_components: how many training rows each row is compared with. If there are fewer, all are
            used.
        random_state: picks those rows, as elsewhere in scikit-learn.
        n_features: the number of inputs to the circuit. Wider tables are reduced to it by PCA. By
            default it is all columns up to 12. For a circuit it is the circuit's own `n_features`,
            or else all columns.
        n_wires: the width of a circuit that has no attribute of that name.
        scale: multiplies the standardised inputs, and so is the embedding's bandwidth. A circuit's
            own scale comes on top.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        device: where the circuits run.
        simulator: as in `QuantumLayer`, for circuits on many wires.
        max_bond: the cutoff of a matrix product state, as in `QuantumLayer`.
        max_weight: the cutoff of Pauli propagation, as in `QuantumLayer`.
    """

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        n_components: int = 500,
        random_state: Any = 0,
        n_features: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
        simulator: str = "auto",
        max_bond: int | None = None,
        max_weight: int | None = None,
    ) -> None:
        super().__init__(
            embedding,
            n_features=n_features,
            n_wires=n_wires,
            scale=scale,
            pairs=pairs,
            device=device,
            simulator=simulator,
            max_bond=max_bond,
            max_weight=max_weight,
        )
        self.kernel = kernel
        self.gamma = gamma
        self.n_components = n_components
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Pick the rows of X `(rows, columns)` to compare with. y is ignored."""
        check_positive(n_components=self.n_components)
        x = validate_data(self, X, dtype=np.float64)
        rows = check_random_state(self.random_state).permutation(len(x))[: self.n_components]
        values, vectors = torch.linalg.eigh(self._fit_kernel(x, rows))
        kept = values > 1e-10 * values[-1]
        self._whitening = (vectors[:, kept] / values[kept].sqrt()) @ vectors[:, kept].T
        self._n_features_out = len(rows)
        return self

    def transform(self, X: ArrayLike) -> Matrix:
        """The features of each row of X `(rows, columns)`."""
        x = self._checked(X)
        return self._map(lambda gram: (gram @ self._whitening).numpy(force=True), x)


class QuantumKernelClassifier(ClassifierMixin, _Kernelised):
    """A scikit-learn classifier: a support vector machine on a quantum kernel.

    Each row is simulated once, and fitting takes `O(rows**2)` memory.

    Args:
        embedding: "E1", "E2", "E3", or a circuit with `forward(qdev, x)`, which is copied.
        kernel: "projected" or "fidelity".
        gamma: the projected kernel's gamma, in units of 1 / (n_features Var), where Var is the
            variance of the training rows' projected features. The fidelity kernel ignores it.
        C: the penalty on errors, as in scikit-learn's `SVC`. A smaller one regularises more.
        n_features: the number of inputs to the circuit. Wider tables are reduced to it by PCA. By
            default it is all columns up to 12. For a circuit it is the circuit's own `n_features`,
            or else all columns.
        n_wires: the width of a circuit that has no attribute of that name.
        scale: multiplies the standardised inputs, and so is the embedding's bandwidth. A circuit's
            own scale comes on top.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        device: where the circuits run.
        simulator: as in `QuantumLayer`, for circuits on many wires.
        max_bond: the cutoff of a matrix product state, as in `QuantumLayer`.
        max_weight: the cutoff of Pauli propagation, as in `QuantumLayer`.
    """

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        C: float = 1.0,
        n_features: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
        simulator: str = "auto",
        max_bond: int | None = None,
        max_weight: int | None = None,
    ) -> None:
        super().__init__(
            embedding,
            n_features=n_features,
            n_wires=n_wires,
            scale=scale,
            pairs=pairs,
            device=device,
            simulator=simulator,
            max_bond=max_bond,
            max_weight=max_weight,
        )
        self.kernel = kernel
        self.gamma = gamma
        self.C = C

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the rows of X `(rows, columns)` and their classes y `(rows,)`."""
        x, labels = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(labels)
        if len(classes := np.unique(labels)) < 2:
            raise ValueError(f"y has one class, {classes[0]}; a classifier needs at least two")
        gram = self._fit_kernel(x).numpy(force=True)
        self.machine_ = SVC(kernel="precomputed", C=self.C).fit(gram, labels)
        self.classes_ = classes
        return self

    def decision_function(self, X: ArrayLike) -> Matrix:
        """The scores of each row of X `(rows, columns)`, as scikit-learn's `SVC` gives them."""
        x = self._checked(X)
        return self._map(lambda gram: self.machine_.decision_function(gram.numpy(force=True)), x)

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The class of each row of X `(rows, columns)`."""
        x = self._checked(X)
        return self._map(lambda gram: self.machine_.predict(gram.numpy(force=True)), x)


class QuantumKernelRegressor(RegressorMixin, _Kernelised):
    """A scikit-learn regressor: ridge regression on a quantum kernel.

    It predicts `mean(y) + k(x)^T (K + alpha)**-1 (y - mean(y))`. Each row is simulated once, and
    fitting takes `O(rows**2)` memory.

    Args:
        embedding: "E1", "E2", "E3", or a circuit with `forward(qdev, x)`, which is copied.
        kernel: "projected" or "fidelity".
        gamma: the projected kernel's gamma, in units of 1 / (n_features Var), where Var is the
            variance of the training rows' projected features. The fidelity kernel ignores it.
        alpha: the positive ridge that is added to the diagonal of K.
        n_features: the number of inputs to the circuit. Wider tables are reduced to it by PCA. By
            default it is all columns up to 12. For a circuit it is the circuit's own `n_features`,
            or else all columns.
        n_wires: the width of a circuit that has no attribute of that name.
        scale: multiplies the standardised inputs, and so is the embedding's bandwidth. A circuit's
            own scale comes on top.
        pairs: adds two-qubit features, as in `ProjectedFeatures`.
        device: where the circuits run.
        simulator: as in `QuantumLayer`, for circuits on many wires.
        max_bond: the cutoff of a matrix product state, as in `QuantumLayer`.
        max_weight: the cutoff of Pauli propagation, as in `QuantumLayer`.
    """

    def __init__(
        self,
        embedding: str | nn.Module = "E3",
        *,
        kernel: str = "projected",
        gamma: float = 1.0,
        alpha: float = 0.1,
        n_features: int | None = None,
        n_wires: int | None = None,
        scale: float = SCALE,
        pairs: Pairs = (),
        device: str = "cpu",
        simulator: str = "auto",
        max_bond: int | None = None,
        max_weight: int | None = None,
    ) -> None:
        super().__init__(
            embedding,
            n_features=n_features,
            n_wires=n_wires,
            scale=scale,
            pairs=pairs,
            device=device,
            simulator=simulator,
            max_bond=max_bond,
            max_weight=max_weight,
        )
        self.kernel = kernel
        self.gamma = gamma
        self.alpha = alpha

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the rows of X `(rows, columns)` and their real targets y `(rows,)`."""
        x, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        require_positive(alpha=self.alpha)
        gram, self.intercept_ = self._fit_kernel(x), targets.mean(dtype=np.float64)
        gram.diagonal().add_(self.alpha)
        self._duals = torch.linalg.solve(gram, gram.new_tensor(targets - self.intercept_))
        return self

    def predict(self, X: ArrayLike) -> Matrix:
        """The prediction for each row of X `(rows, columns)`."""
        x = self._checked(X)
        return self._map(lambda gram: (gram @ self._duals).numpy(force=True), x) + self.intercept_
