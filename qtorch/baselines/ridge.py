"""Ridge regression from sums, for data that come in batches."""

import torch
from torch import Tensor

PENALTIES = torch.logspace(-8, 3, 45, dtype=torch.float64)  # for each sample


class Moments:
    """The sums X^T X and X^T Y over batches, where any output may be unknown for any sample.

    They take O(n_features**2) memory, and as much again for each output that has gaps.
    """

    def __init__(self, n_features: int, n_outputs: int) -> None:
        self.gram = torch.zeros(n_features, n_features, dtype=torch.float64)
        self.cross = torch.zeros(n_features, n_outputs, dtype=torch.float64)
        self.unknown: dict[int, Tensor] = {}  # by output, the part of `gram` that does not count
        self.count = 0

    def add(self, x: Tensor, y: Tensor, is_known: Tensor) -> None:
        """x is (batch, n_features), and the others are (batch, n_outputs)."""
        x, y = x.cpu().double(), y.cpu().double()
        is_known = is_known.cpu().bool()
        self.gram += x.T @ x
        self.cross += x.T @ y.where(is_known, 0)
        self.count += len(x)
        for output in (~is_known).any(0).nonzero().flatten().tolist():
            rows = x[~is_known[:, output]]
            self.unknown[output] = self.unknown.get(output, 0) + rows.T @ rows

    def gram_of(self, output: int) -> Tensor:
        return self.gram - self.unknown.get(output, 0)


def fit_ridge(train: Moments, val: Moments, n_targets: int = 1) -> Tensor:
    """The weights (n_features, n_outputs) that minimise the mean squared error + p |w|^2.

    Output k belongs to target k % n_targets, and each target gets the p among `PENALTIES` with the
    least validation error. It costs O(n_features**3), and as much again for each output with gaps.
    """
    n_features, n_outputs = train.cross.shape
    paths = train.cross.new_zeros(len(PENALTIES), n_features, n_outputs)
    errors = train.cross.new_zeros(len(PENALTIES), n_outputs)
    gappy = sorted({*train.unknown, *val.unknown})
    whole = [output for output in range(n_outputs) if output not in gappy]
    for outputs in filter(None, [whole, *([output] for output in gappy)]):
        eigenvalues, basis = torch.linalg.eigh(train.gram_of(outputs[0]))
        shrunk = eigenvalues.clamp(min=0) + train.count * PENALTIES[:, None]
        path = basis @ (basis.T @ train.cross[:, outputs] / shrunk[..., None])
        residual = val.gram_of(outputs[0]) @ path - 2 * val.cross[:, outputs]
        paths[..., outputs] = path
        errors[:, outputs] = (path * residual).sum(1)  # less the sum of y**2, which p does not move
    best = errors.unflatten(1, (-1, n_targets)).sum(1).argmin(0).repeat(n_outputs // n_targets)
    return paths[best, :, torch.arange(n_outputs)].T
