"""Classification and regression with any network."""

from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from qtorch.tasks.findings import Findings
from qtorch.tasks.training import Task

Batch = tuple[Tensor, Tensor]
DEVICES_WITH_FLOAT64 = ("cpu", "cuda")  # Apple's GPUs have none


class _Standardised(NamedTuple):
    """A batch whose real targets are in units of `target_scale` from `target_mean`."""

    x: Tensor
    y: Tensor


class Supervised(Task):
    """Train `net` on (x, y) batches.

    Integer targets are classes: `net` gives logits, and the metrics are `nll` and `acc`.
    Real targets are predicted as `target_mean + target_scale * net(x)`, and the metrics are `rmse`
    and `mse`. `loss` is the NLL, or the squared error in units of `target_scale`.

    The mean may dwarf the rest, so it is added in float64. For a device without float64, targets
    are standardised and predictions are finished on the host.
    """

    def __init__(
        self,
        net: nn.Module,
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        target_mean: float = 0.0,
        target_scale: float = 1.0,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.net = net
        self.target_mean = target_mean
        self.target_scale = target_scale

    def forward(self, x: Tensor) -> Tensor:
        return self._in_target_units(self.net(self._cast(x)))

    def _cast(self, x: Tensor) -> Tensor:
        return x.to(self.dtype) if x.is_floating_point() else x

    @property
    def _is_scaled(self) -> bool:
        return (self.target_mean, self.target_scale) != (0.0, 1.0)

    def _in_target_units(self, output: Tensor) -> Tensor:
        if not self._is_scaled:
            return output
        if output.device.type in DEVICES_WITH_FLOAT64:
            output = output.double()
        return self.target_mean + self.target_scale * output

    def setup(self, stage: str) -> None:
        # Beside a data module, Lightning warns of this hook, so it is set only where it is needed.
        vars(self).pop("on_before_batch_transfer", None)
        if self.trainer.strategy.root_device.type not in DEVICES_WITH_FLOAT64:
            vars(self)["on_before_batch_transfer"] = self._without_float64

    def _without_float64(self, batch: Any, dataloader_idx: int) -> Any:
        """Prepare a batch on the host for a device that has no float64."""
        batch = type(self).on_before_batch_transfer(self, batch, dataloader_idx)  # a subclass's
        if isinstance(batch, Tensor):
            return self._cast(batch)
        x, *rest = batch
        if rest and rest[0].is_floating_point():
            y = (rest[0] - self.target_mean) / self.target_scale
            return _Standardised(self._cast(x), y.float())
        return self._cast(x), *rest

    def scores(self, output: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Each metric for each sample."""
        if y.is_floating_point():
            error = _squared_error(output, y)
            return {"loss": error / self.target_scale**2, "mse": error}
        logits = output.to(torch.promote_types(output.dtype, torch.float32))
        nll = nn.functional.cross_entropy(logits, y, reduction="none")
        return {"loss": nll, "nll": nll, "acc": output.argmax(1) == y}

    def _step(self, stage: str, batch: Batch) -> Tensor:
        if isinstance(batch, _Standardised):
            error = _squared_error(self.net(batch.x), batch.y)
            scores = {"loss": error, "mse": error * self.target_scale**2}
        else:
            scores = self.scores(self(batch[0]), batch[1])
        self.tally(stage, **scores)
        return scores["loss"].mean()

    def predict_step(
        self, batch: Tensor | Batch, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        x = batch if isinstance(batch, Tensor) else batch[0]
        if self._is_scaled and x.device.type not in DEVICES_WITH_FLOAT64:
            return self._in_target_units(self.net(self._cast(x)).cpu())
        return self(x)

    def findings(self, data: Any) -> Findings:
        outputs = []
        targets = []
        for x, y in data.test_dataloader():
            outputs.append(self.predict_step(self._cast(x).to(self.device)).cpu())
            targets.append(y)
        output = torch.cat(outputs)
        y = torch.cat(targets)
        scores = self.scores(output, y)
        return Findings(
            scores={f"test/{name}": values.float().numpy() for name, values in scores.items()},
            figures={"Test predictions": _plot_predictions(output, y)},
        )


def _squared_error(output: Tensor, y: Tensor) -> Tensor:
    """Each sample's mean over its targets. In float16, the square of 256 would overflow."""
    difference = output.reshape(y.shape) - y.to(torch.promote_types(y.dtype, torch.float32))
    return difference.square().reshape(len(y), -1).mean(1)


def _plot_predictions(output: Tensor, y: Tensor) -> Figure:
    figure = Figure(figsize=(4, 3.4), layout="constrained")
    axes = figure.subplots()
    if y.is_floating_point():
        axes.scatter(y.flatten().numpy(), output.flatten().double().numpy(), s=8, alpha=0.6)
        axes.axline((float(y.mean()),) * 2, slope=1, color="grey", linewidth=1)
    else:
        n_classes = output.shape[1]
        counts = torch.bincount(y * n_classes + output.argmax(1), minlength=n_classes**2)
        image = axes.imshow(
            counts.view(n_classes, -1).T.numpy(), cmap="Blues", vmin=0, origin="lower"
        )
        figure.colorbar(image, label="samples")
        axes.locator_params(integer=True)
    axes.set(xlabel="true", ylabel="predicted")
    return figure
