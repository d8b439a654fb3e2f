"""Made-up data in place of the public sets, so that every experiment runs without a download."""

import itertools
import zipfile
from pathlib import Path

import numpy as np
import torch
from scipy.io import savemat

from qtorch.data import retina
from qtorch.data.splits import Splits, Tensors

TABLE = "table.npz"  # for experiment=table, with the target y
NUMBERS = {"uno": "one", "dos": "two", "tres": "three", "cuatro": "four", "cinco": "five"}


def images(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """uint8 images (count, 28, 28) of noise, with a bright band at a height set by the label."""
    labels = (np.arange(count) % 10).astype(np.uint8)
    pixels = np.random.default_rng(seed).integers(128, size=(count, 28, 28), dtype=np.uint8)
    pixels[np.arange(28) // 3 == labels[:, None]] += 127
    return pixels, labels


class FewImages(Splits):
    """Few enough for Triton's interpreter."""

    def load(self) -> dict[str, Tensors]:
        pixels, labels = map(torch.from_numpy, images(10, seed=0))
        return dict.fromkeys(("train", "val", "test"), (pixels[:, None] / 255, labels.long()))


def write_data_sets(root: Path) -> None:
    """Fill a folder that can serve as `QTORCH_DATA`."""
    random = np.random.default_rng(0)
    for name in ("FashionMNIST/raw", "retina", "spect", "promoters", "spa-eng"):
        (root / name).mkdir(parents=True)

    for seed, (split, count) in enumerate([("train", 60_000), ("t10k", 10_000)]):
        for kind, array in zip(("images-idx3", "labels-idx1"), images(count, seed), strict=True):
            header = np.array([0x800 + array.ndim, *array.shape], dtype=">i4")
            path = root / "FashionMNIST" / "raw" / f"{split}-{kind}-ubyte"
            path.write_bytes(header.tobytes() + array.tobytes())

    spikes = (random.random((12, 160, 100)) < 0.2).astype(np.uint8)
    savemat(root / "retina" / retina.NAME, {"bint": spikes})

    for split in ("train", "test"):
        np.savetxt(root / "spect" / f"SPECT.{split}", random.random((80, 23)) < 0.3, "%d", ",")

    genes = ["".join(random.choice(list("acgt"), 57)) for _ in range(106)]
    lines = [f"{'+-'[k % 2]},G{k},\t\t{gene}" for k, gene in enumerate(genes)]
    (root / "promoters" / "promoters.data").write_text("\n".join(lines))

    np.savez(root / TABLE, x=random.normal(size=(200, 4)), y=np.arange(200) % 2)

    pairs = [
        f"{' '.join(NUMBERS[word] for word in words)}\t{' '.join(words)}"
        for words in itertools.product(NUMBERS, repeat=4)
    ]
    with zipfile.ZipFile(root / "spa-eng" / "spa-eng.zip", "w") as archive:
        archive.writestr("spa-eng/spa.txt", "\n".join(pairs))
