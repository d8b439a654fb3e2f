"""Bring a table to the width of a circuit."""

from typing import Self

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from qtorch.kernels.gaussian import FLAT, Matrix
from qtorch.support.checks import check_positive


class Reduction:
    """Standardise the columns, and reduce more than `n_features` to their principal components.

    Components have unit variance, or are 0 where the training rows do not vary. Columns that
    already fit are not rotated, since an embedding treats each one differently.
    """

    def __init__(self, n_features: int) -> None:
        check_positive(n_features=n_features)
        self.n_features = n_features

    def fit(self, x: Matrix) -> Self:
        if x.shape[1] < self.n_features:
            raise ValueError(
                f"the data have {x.shape[1]} feature(s), fewer columns than the {self.n_features} "
                f"that the qubits encode; use n_features of at most {x.shape[1]}"
            )
        scaler = StandardScaler().fit(x)
        self.mean, self.deviation = scaler.mean_, scaler.scale_
        if x.shape[1] > self.n_features:
            self.projection = np.zeros((x.shape[1], self.n_features))
            if (scaled := scaler.transform(x)).any():
                pca = PCA(min(self.n_features, len(x)), random_state=0).fit(scaled)
                varies = np.flatnonzero(pca.explained_variance_ > FLAT * x.shape[1])
                deviations = np.sqrt(pca.explained_variance_[varies])
                self.projection[:, varies] = pca.components_[varies].T / deviations
        return self

    def transform(self, x: Matrix) -> Matrix:
        scaled = (x - self.mean) / self.deviation
        if x.shape[1] == self.n_features:
            return scaled
        # NumPy's BLAS would leave threads spinning on the cores that the circuit needs next.
        return (torch.from_numpy(scaled) @ torch.tensor(self.projection)).numpy()
