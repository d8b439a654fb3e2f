"""The predictor that ignores its input, which any supervised model has to beat."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.baselines.constant import Constant
from qtorch.data.splits import Splits
from qtorch.tasks.supervised import Supervised
from qtorch.tasks.training import Task


class Counted(Task):
    """A task whose weights are set in `setup`. The trainer stops after a step that moves none."""

    needs_float32_weights = True

    def training_data(self) -> Any:
        data = getattr(self.trainer, "datamodule", None)
        if data is None:
            raise ValueError(f"{type(self).__name__} counts a data module's rows; pass datamodule=")
        return data

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.0)  # Lightning counts an optimiser's steps

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        self.trainer.should_stop = True
        with self.diverting_tallies():  # one batch does not stand for the training split
            return super().training_step(batch, batch_idx)


class Trivial(Counted, Supervised):
    """Predict the training targets' class frequencies, or their mean, whatever the input.

    Fitting reads the data module's training targets once.

    Args:
        n_outputs: the number of real targets, or of the classes of all targets together.
        target_mean, target_scale: as for `Supervised`.
        unused: what an experiment sets for all of its models, such as a learning rate.
    """

    net: Constant

    def __init__(
        self,
        n_outputs: int,
        target_mean: float | Sequence[float] = 0.0,
        target_scale: float | Sequence[float] = 1.0,
        **unused: Any,
    ) -> None:
        super().__init__(Constant(n_outputs), 0.0, 0.0, target_mean, target_scale)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit":
            return
        data = self.training_data()
        if isinstance(data, Splits):
            y = data.splits["train"][1]
        else:
            y = torch.cat([batch[1] for batch in data.train_dataloader()])
        y = self._standardised(y.double()) if y.is_floating_point() else y
        self.net.fit(y.reshape(len(y), -1))
