"""Fashion-MNIST as a few principal components, as in studies of quantum kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.decomposition import PCA

from qtorch.data.images import read_fashion_mnist
from qtorch.data.splits import Splits, Tensors

PCA_ROWS = 5000


class FashionComponents(Splits):
    """A sample of Fashion-MNIST, with each image reduced to principal components of unit variance.

    Batches are x `(batch, n_components)` and the classes, renumbered from 0. The components come
    from the training images of the chosen classes.

    Args:
        classes: two or more of the numbers 0 to 9; by default dress and shirt.
        n_components: the number of components.
        n_train: the number of training rows.
        n_val: the number of validation rows.
        n_test: the number of test rows. They are the first of the test file, whatever the seed.
        batch_size: the samples of a training batch, counted over all processes.
        seed: draws the training and validation rows, and sets their order in each epoch.
    """

    def __init__(
        self,
        classes: Sequence[int] = (3, 6),
        n_components: int = 20,
        n_train: int = 450,
        n_val: int = 150,
        n_test: int = 200,
        batch_size: int = 64,
        seed: int = 0,
    ) -> None:
        super().__init__(batch_size, seed)
        if len(set(classes) & set(range(10))) != len(classes) or len(classes) < 2:
            raise ValueError(f"classes must be two or more of the numbers 0 to 9, got {classes}")
        self.classes, self.n_components = sorted(classes), n_components
        self.sizes = n_train, n_val, n_test

    def load(self) -> dict[str, Tensors]:
        n_train, n_val, n_test = self.sizes
        train, test = self._read(train=True), self._read(train=False)
        if min(self.sizes) < 1 or n_train + n_val > len(train[1]) or n_test > len(test[1]):
            raise ValueError(
                f"the splits cannot have {self.sizes} rows; these classes have {len(train[1])} "
                f"images to train and validate, and {len(test[1])} to test"
            )
        pca = PCA(self.n_components, whiten=True, random_state=0).fit(train[0][:PCA_ROWS] / 255)
        order = np.random.default_rng(self.seed).permutation(len(train[1]))
        chosen = {
            "train": (*train, order[:n_train]),
            "val": (*train, order[n_train : n_train + n_val]),
            "test": (*test, np.arange(n_test)),
        }
        return {
            name: (
                torch.from_numpy(pca.transform(x[rows] / 255)).float(),
                torch.from_numpy(y[rows]),
            )
            for name, (x, y, rows) in chosen.items()
        }

    def of_all_classes(self) -> "FashionComponents":
        """The same sizes, drawn from all ten classes."""
        data = FashionComponents(range(10), self.n_components, *self.sizes, seed=self.seed)
        data.setup()
        return data

    def _read(self, train: bool) -> tuple[np.ndarray, np.ndarray]:
        images, labels = (tensor.numpy() for tensor in read_fashion_mnist(train))
        kept = np.isin(labels, self.classes)
        return images[kept].reshape(kept.sum(), -1), np.searchsorted(self.classes, labels[kept])
