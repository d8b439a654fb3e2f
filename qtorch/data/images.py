"""Image classification data sets."""

import gzip
import zlib

import torch
from sklearn.datasets import load_digits
from torch import Tensor

from qtorch.data.downloads import data_root, fetch
from qtorch.data.splits import Splits, Tensors, split_rows
from qtorch.support.files import write_atomically


def _standardised(splits: dict[str, tuple[Tensor, Tensor]]) -> dict[str, Tensors]:
    """Images (rows, 1, height, width), scaled by the training pixels' mean and deviation."""
    deviation, mean = torch.std_mean(splits["train"][0].float())
    return {
        name: (images[:, None].float().sub(mean).div_(deviation), labels)
        for name, (images, labels) in splits.items()
    }


class Digits(Splits):
    """scikit-learn's 1,797 handwritten digits of 8 x 8 pixels (E. Alpaydin and C. Kaynak).

    The split is 65% training, 15% validation and 20% test, the same for every `seed`.

    Args:
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    classes = tuple("0123456789")

    def load(self) -> dict[str, Tensors]:
        digits = load_digits()
        images, labels = torch.from_numpy(digits.images), torch.from_numpy(digits.target).long()
        rows = split_rows(len(labels), 0.15, 0.2, 0, labels)
        return _standardised({name: (images[r], labels[r]) for name, r in rows.items()})


class FashionMNIST(Splits):
    """Zalando Research's 70,000 images of clothes, as standardised tensors `(1, 28, 28)`.

    The last 5,000 of the training images validate. The files are downloaded once.

    Args:
        batch_size: the samples of a training batch, counted over all processes.
        seed: sets the order of the samples in each epoch.
    """

    classes = tuple(
        "T-shirt,trouser,pullover,dress,coat,sandal,shirt,sneaker,bag,ankle boot".split(",")
    )

    def load(self) -> dict[str, Tensors]:
        (images, labels), test = read_fashion_mnist(train=True), read_fashion_mnist(train=False)
        train, val = ((images[rows], labels[rows]) for rows in (slice(-5000), slice(-5000, None)))
        return _standardised({"train": train, "val": val, "test": test})


def read_fashion_mnist(train: bool) -> tuple[Tensor, Tensor]:
    """uint8 images (rows, 28, 28) and labels, from torchvision's layout under `QTORCH_DATA`."""
    from torchvision.datasets import FashionMNIST as Source

    folder = data_root() / "FashionMNIST" / "raw"
    damaged = f"the Fashion-MNIST files in {folder} are damaged; delete them to download them again"
    for name, md5 in Source.resources:
        unpacked = folder / name.removesuffix(".gz")
        if not unpacked.exists():
            try:
                archive = fetch(Source.mirrors[0] + name, folder / name, f"md5:{md5}")
            except FileNotFoundError as error:
                names = ", ".join(name for name, _ in Source.resources)
                raise FileNotFoundError(f"{error} The data set is these files: {names}.") from error
            try:
                write_atomically(unpacked, gzip.decompress(archive.read_bytes()))
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise ValueError(damaged) from error
    try:
        source = Source(data_root(), train=train)
    except (RuntimeError, AssertionError, ValueError, KeyError) as error:
        raise ValueError(damaged) from error
    per_class = 6000 if train else 1000
    if (
        source.data.shape != (10 * per_class, 28, 28)
        or source.targets.bincount().tolist() != [per_class] * 10
    ):
        raise ValueError(damaged)
    return source.data, source.targets
