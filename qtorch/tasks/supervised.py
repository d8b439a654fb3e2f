"""Classification and regression with any network."""

from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from qtorch.tasks.findings import Findings
from qtorch.tasks.training import Task

Batch = tuple[Tensor, Tensor]


class Supervised(Task):
    """Train `net` on (x, y) batches.

    Integer targets are classes: `net` gives logits, and the metrics are `nll` and `acc`.
    Real targets are predicted as `target_mean + target_scale * net(x)`, and the metrics are `rmse`
    and `mse`. `loss` is the NLL, or the squared error in units of `target_scale`.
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
        self.net, self.target_mean, self.target_scale = net, target_mean, target_scale

    def forward(self, x: Tensor) -> Tensor:
        output = self.net(x.to(self.dtype) if x.is_floating_point() else x)
        if (self.target_mean, self.target_scale) == (0.0, 1.0):
            return output
        return self.target_mean + self.target_scale * output.double()  # the mean may dwarf the rest

    def scores(self, output: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Each metric for each sample."""
        if y.is_floating_point():
            error = (output.reshape(y.shape) - y).square().reshape(len(y), -1).mean(1)
            return {"loss": error / self.target_scale**2, "mse": error}
        nll = nn.functional.cross_entropy(output, y, reduction="none")
        return {"loss": nll, "nll": nll, "acc": output.argmax(1) == y}

    def _step(self, stage: str, batch: Batch) -> Tensor:
        scores = self.scores(self(batch[0]), batch[1])
        self.tally(stage, **scores)
        return scores["loss"].mean()

    def predict_step(self, batch: Tensor | Batch, batch_idx: int = 0) -> Tensor:
        return self(batch if isinstance(batch, Tensor) else batch[0])

    def findings(self, data: Any) -> Findings:
        pairs = [(self(x.to(self.device)).cpu(), y) for x, y in data.test_dataloader()]
        output, y = map(torch.cat, zip(*pairs, strict=True))
        scores = self.scores(output, y)
        return Findings(
            scores={f"test/{name}": values.float().numpy() for name, values in scores.items()},
            figures={"Test predictions": _plot_predictions(output, y)},
        )


def _plot_predictions(output: Tensor, y: Tensor) -> Figure:
    figure = Figure(figsize=(4, 3.4), layout="constrained")
    axes = figure.subplots()
    if y.is_floating_point():
        axes.scatter(y.flatten().numpy(), output.flatten().numpy(), s=8, alpha=0.6)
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
