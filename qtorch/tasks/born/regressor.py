"""Regression with binary weights."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from qtorch import born
from qtorch.tasks.born.classifier import training_rows
from qtorch.tasks.supervised import Batch, Supervised


class BayesianRegressor(Supervised):
    """Train a regressor with binary weights.

    The loss is a Gaussian negative log-likelihood plus `kl_weight * KL / N`. The noise of each
    target is trained too.

    Args:
        net: a module with Born layers that maps a batch of inputs to standardised targets.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
        kl_weight: the weight of the KL divergence of the binary weights from their prior.
        samples: the number of ±1 networks that a prediction averages.
        target_mean: what is added to the scaled output, for real targets. It may have a number for
            each target.
        target_scale: what the output is multiplied by, likewise.
        n_train: N, by default the size of the data module's training split.
    """

    def __init__(
        self,
        net: nn.Module,
        lr: float = 0.03,
        weight_decay: float = 0.0,
        kl_weight: float = 0.1,
        samples: int = 32,
        target_mean: float | Sequence[float] = 0.0,
        target_scale: float | Sequence[float] = 1.0,
        n_train: int | None = None,
    ) -> None:
        super().__init__(net, lr, weight_decay, target_mean, target_scale)
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.kl_weight = kl_weight
        self.samples = samples
        self.n_train = n_train
        self.log_variance = nn.Parameter(torch.zeros(torch.as_tensor(target_scale).shape))

    def on_fit_start(self) -> None:
        self.n_train = self.n_train or training_rows(self.trainer)

    def _standard_output(self, x: Tensor) -> Tensor:
        return born.predict(self.net, x, self.samples).mean

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        x, y = self._standard_batch(batch)
        with born.shared_circuits():
            squares = (self.net(x).reshape(y.shape) - y).square()
            kl = born.model_kl(self.net)
        self.tally("train", **self._errors(squares))
        nll = (squares / self.log_variance.exp() + self.log_variance).mean(0).sum() / 2
        return nll + self.kl_weight * kl / (self.n_train or 1)
