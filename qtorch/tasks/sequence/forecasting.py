"""Forecasters for a `Series`: trained by gradients, solved by ridge regression, or naive."""

from itertools import islice
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from torch import Tensor, nn

from qtorch.baselines.ridge import Moments, fit_ridge
from qtorch.data.series.continuation import continued
from qtorch.data.series.module import Series
from qtorch.data.series.windows import Batch
from qtorch.support.checks import check_positive
from qtorch.tasks.findings import Findings
from qtorch.tasks.sequence import forecast_report
from qtorch.tasks.training import Task


class Forecaster(Task):
    """What all forecasters share. `forward` maps a `Batch` to changes shaped like its y.

    `rmse`, `mse` and `mae` are in the targets' units, over all known targets and steps ahead.
    `mase` divides each error by its series' mean absolute change from step to step in training.
    `loss` is the squared error in the batch's `unit`s, in which all series and targets weigh alike.
    """

    needs_float32_weights = True  # true half precision would also round the batch's units
    _n_test_batches: int | None = None  # a quick run's findings cover no more than its test did

    def _step(self, stage: str, batch: Any) -> Tensor:
        batch = Batch(*batch)
        errors = ((self(batch) - batch.y) * batch.is_known).abs()
        scores = {
            "loss": errors.square(),
            "mse": (errors * batch.unit).square(),
            "mae": errors * batch.unit,
            "mase": errors * batch.mase_unit,
            "known": batch.is_known,
            "scaled": batch.is_known * (batch.mase_unit > 0),
        }
        self.tally(stage, **{name: own.detach().mean((1, 2)) for name, own in scores.items()})
        return scores["loss"].sum() / batch.is_known.sum().clamp(min=1)

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        metrics = {name: means[name] / means["known"] for name in ("loss", "mse", "mae")}
        if means["scaled"]:
            metrics["mase"] = means["mase"] / means["scaled"]
        return super().summarise(metrics)

    @torch.no_grad()
    def _changes(self, batch: Batch) -> Tensor:
        """The forecast on the host, for a batch that no trainer has moved."""
        return self(Batch(*map(self._moved, batch))).cpu()

    def _moved(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.dtype).to(self.device)

    def predict_rows(
        self, data: Series, path: str | Path | None = None, steps: int | None = None
    ) -> list[dict[str, Any]]:
        """The rows that follow each series of a file, as one dict each.

        Args:
            data: the data module that the model was trained on.
            path: the file; by default the one that was trained on.
            steps: how far to forecast; by default the horizon. Beyond that, the forecasts are fed
                back as inputs.
        """
        if not data.trained:
            data.setup()
        return continued(data, self._changes, None if path is None else Path(path), steps)

    def on_test_start(self) -> None:
        limit = self.trainer.limit_test_batches
        self._n_test_batches = limit if isinstance(limit, int) else None

    def findings(self, data: Series) -> Findings:
        batches = islice(data.test_dataloader(), self._n_test_batches)
        changes = torch.cat([self._changes(Batch(*batch)) for batch in batches])
        return forecast_report.describe(data, changes)


class _Patience(EarlyStopping):
    """Unlike Lightning's, it does not train on when a run that it had stopped is resumed."""

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        trainer.should_stop |= self.wait_count >= self.patience


class Forecast(Forecaster):
    """A linear head on `encoder` gives all steps of the horizon at once.

    The head starts at zero, where the forecast is the last value.

    Args:
        encoder: maps (batch, window, n_features) to (batch, `encoder.n_outputs`), as a
            `SequenceEncoder` does.
        n_outputs: the horizon times the number of targets.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
        patience: training ends after so many validations without a lower loss; None never.
    """

    def __init__(
        self,
        encoder: nn.Module,
        n_outputs: int,
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        patience: int | None = 20,
    ) -> None:
        super().__init__(lr, weight_decay)
        check_positive(n_outputs=n_outputs, patience=1 if patience is None else patience)
        self.encoder = encoder
        self.head = nn.Linear(encoder.n_outputs, n_outputs)  # type: ignore[arg-type]
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.patience = patience

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.encoder(batch.x)).view_as(batch.y)

    def configure_callbacks(self) -> list[Callback]:
        if self.patience is None or self.trainer.state.fn != "fit":
            return []
        return [_Patience("val/loss", patience=self.patience, check_finite=False)]


class _WithoutSteps(Forecaster):
    """Goes through a trainer for its checkpoints and metrics, but takes no step."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int:
        self.trainer.should_stop = True
        return -1  # Lightning's signal to end the epoch


class RidgeForecast(_WithoutSteps):
    """A linear readout by ridge regression, whose penalty is chosen on the validation part.

    It takes one pass over the data, and memory that does not grow with their length.

    Args:
        window: the steps of an input.
        n_features: the features of each step.
        n_outputs: the horizon times the number of targets.
        encoder: a frozen one, such as a reservoir. Without it, the readout sees the window itself,
            and this is a linear autoregression.
    """

    def __init__(
        self, window: int, n_features: int, n_outputs: int, encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.encoder = nn.Flatten() if encoder is None else encoder.requires_grad_(False)
        self.head = nn.Linear(getattr(encoder, "n_outputs", window * n_features), n_outputs)

    def forward(self, batch: Batch) -> Tensor:
        with torch.autocast(batch.x.device.type, enabled=False):  # large weights nearly cancel
            return self.head(self.encoder(batch.x)).view_as(batch.y)

    @torch.no_grad()
    def on_train_epoch_start(self) -> None:
        """Within the epoch, so that the fit counts as training time."""
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if not isinstance(data, Series):
            raise TypeError("a RidgeForecast reads two splits itself; pass fit() the Series whole")
        train, val = self._moments(data, "train"), self._moments(data, "val")
        weights = fit_ridge(train, val, len(data.layout.targets))
        self.head.weight.copy_(weights[:-1].T)
        self.head.bias.copy_(weights[-1])

    def _moments(self, data: Series, split: str) -> Moments:
        """Every process reads the whole split, so all of them find the same weights."""
        moments = Moments(self.head.in_features + 1, self.head.out_features)
        for origins in data.splits[split][0].split(4 * data.batch_size):
            batch = data.windows.batch(origins.numpy())
            features = self.encoder(self._moved(batch.x))
            with_one = nn.functional.pad(features, (0, 1), value=1.0)
            moments.add(with_one, batch.y.flatten(1), batch.is_known.flatten(1))
        return moments


class NaiveForecast(_WithoutSteps):
    """Repeat the last value.

    Args:
        seasonal: repeat the last season instead.
    """

    def __init__(self, seasonal: bool = False) -> None:
        super().__init__()
        self.seasonal = seasonal
        self.nothing = nn.Parameter(torch.empty(0))  # an optimiser and DDP refuse a model without

    def forward(self, batch: Batch) -> Tensor:
        return batch.seasonal if self.seasonal else torch.zeros_like(batch.y)
