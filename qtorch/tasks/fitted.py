"""A model that is fitted in one go, with the metrics, checkpoints and commands of any other."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.tasks.supervised import Supervised


class Fitted(Supervised):
    """Call `net.fit(train, val)` on the data module's splits, and score it in a single epoch.

    Each split is a pair of x and y (rows, targets). Real targets arrive standardised.

    Args:
        net: a module with the method `fit(train, val)`, such as `baselines.LinearModel` or
            `baselines.BoostedTrees`.
        target_mean: what is added to the scaled output, for real targets. It may have a number for
            each target.
        target_scale: what the output is multiplied by, likewise.
    """

    needs_float32_weights = True

    def __init__(
        self,
        net: nn.Module,
        target_mean: float | Sequence[float] = 0.0,
        target_scale: float | Sequence[float] = 1.0,
    ) -> None:
        super().__init__(net, 0.0, 0.0, target_mean, target_scale)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        data = getattr(self.trainer, "datamodule", None)
        if data is None or not hasattr(data, "splits"):
            raise ValueError("Fitted needs whole splits; pass a qtorch data module, such as Table")
        limit = self.trainer.limit_train_batches
        n_rows = limit * data.batch_size if isinstance(limit, int) else None
        train = self._for_fitting(*(tensor[:n_rows] for tensor in data.splits["train"]))
        self.net.fit(train, self._for_fitting(*data.splits["val"]))  # type: ignore[operator]

    def _for_fitting(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        y = self._standardised(y) if y.is_floating_point() else y
        return x, y.reshape(len(y), -1)

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.0)  # Lightning counts an optimiser's steps

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self.trainer.should_stop = True
