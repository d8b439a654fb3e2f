"""Classification and regression with any network."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, distributed, nn

from qtorch.data.names import class_names, target_names
from qtorch.support.constants import on_device
from qtorch.tasks.class_metrics import f1_and_auroc
from qtorch.tasks.findings import Findings
from qtorch.tasks.prediction_plots import draw_confusion, draw_scatter
from qtorch.tasks.training import Task

Batch = tuple[Tensor, Tensor]
DEVICES_WITH_FLOAT64 = ("cpu", "cuda")  # Apple's GPUs have none
MAX_PLOTTED_TARGETS = 4


class _Standardised(NamedTuple):
    """A batch whose real targets are in units of `target_scale` from `target_mean`."""

    x: Tensor
    y: Tensor


class Supervised(Task):
    """Train `net` on (x, y) batches.

    Integer targets are classes: `net` gives logits, for several targets one after another. The
    metrics are `nll` and `acc`, and outside training also the macro averages `f1` and `auroc`.
    Real targets are predicted as `target_mean + target_scale * net(x)`, where the two may have a
    number for each target, and the metrics are `rmse` and `mse`. `loss` is the NLL, or the squared
    error in units of `target_scale`.

    The mean may dwarf the rest, so it is added in float64. For a device without float64, targets
    are standardised and predictions are finished on the host.

    Args:
        net: a module that maps a batch of inputs to logits, or to standardised real targets.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
        target_mean: what is added to the scaled output, for real targets. It may have a number for
            each target.
        target_scale: what the output is multiplied by, likewise.
    """

    def __init__(
        self,
        net: nn.Module,
        lr: float = 1e-2,
        weight_decay: float = 0.0,
        target_mean: float | Sequence[float] = 0.0,
        target_scale: float | Sequence[float] = 1.0,
    ) -> None:
        super().__init__(lr, weight_decay)
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.net = net
        self.target_mean = target_mean
        self.target_scale = target_scale
        self._classified: dict[tuple[str, int | None], list[Batch]] = defaultdict(list)

    def forward(self, x: Tensor) -> Tensor:
        return self._in_target_units(self._standard_output(self._cast(x)))

    def _standard_output(self, x: Tensor) -> Tensor:
        return self.net(x)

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
        return _like(output, self.target_mean) + _like(output, self.target_scale) * output

    def _standardised(self, y: Tensor) -> Tensor:
        return (y - _like(y, self.target_mean)) / _like(y, self.target_scale)

    def _standard_batch(self, batch: Batch) -> _Standardised:
        if isinstance(batch, _Standardised):
            return batch
        return _Standardised(self._cast(batch[0]), self._standardised(batch[1]).float())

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
            return self._standard_batch((x, rest[0]))
        return self._cast(x), *rest

    def scores(self, output: Tensor, y: Tensor) -> dict[str, Tensor]:
        """Each metric for each sample."""
        if y.is_floating_point():
            squares = _squared_errors(output, y)
            loss = squares / _like(squares, self.target_scale) ** 2
            return {"loss": _by_sample(loss), "mse": _by_sample(squares)}
        logits = class_logits(output, y).to(torch.promote_types(output.dtype, torch.float32))
        nll = _by_sample(nn.functional.cross_entropy(logits, y, reduction="none"))
        return {"loss": nll, "nll": nll, "acc": _by_sample(logits.argmax(1) == y)}

    def _errors(self, standard_squares: Tensor) -> dict[str, Tensor]:
        squares = standard_squares * _like(standard_squares, self.target_scale) ** 2
        return {"loss": _by_sample(standard_squares), "mse": _by_sample(squares)}

    def _step(self, stage: str, batch: Batch) -> Tensor:
        if isinstance(batch, _Standardised):
            scores = self._errors(_squared_errors(self._standard_output(batch.x), batch.y))
        else:
            output, y = self(batch[0]), batch[1]
            scores = self.scores(output, y)
            if stage != "train" and output.dim() == 2 and not y.is_floating_point():
                self._classified[stage, self._loader].append((output.detach(), y))
        self.tally(stage, **scores)
        return scores["loss"].mean()

    def whole_split_metrics(self, stage: str, loader: int | None) -> dict[str, float]:
        batches = [
            (output.cpu(), y.cpu()) for output, y in self._classified.pop((stage, loader), ())
        ]
        if self.trainer.world_size > 1:
            shares: list[Any] = [None] * self.trainer.world_size
            distributed.all_gather_object(shares, batches)
            batches = [batch for share in shares for batch in share]
        if not batches:
            return {}
        return self._class_metrics(*map(torch.cat, zip(*batches, strict=True)))

    def _class_metrics(self, output: Tensor, y: Tensor) -> dict[str, float]:
        y = y.reshape(len(y), -1)
        return f1_and_auroc(class_logits(output, y), y)

    def predict_step(
        self, batch: Tensor | Batch, batch_idx: int = 0, dataloader_idx: int = 0
    ) -> Tensor:
        x = batch if isinstance(batch, Tensor) else batch[0]
        if self._is_scaled and x.device.type not in DEVICES_WITH_FLOAT64:
            return self._in_target_units(self._standard_output(self._cast(x)).cpu())
        return self(x)

    def findings(self, data: Any) -> Findings:
        outputs = []
        targets = []
        for x, y in data.test_dataloader():
            outputs.append(self.predict_step(self._cast(x).to(self.device)).cpu())
            targets.append(y)
        return self._findings_from(torch.cat(outputs), torch.cat(targets), data)

    def _findings_from(self, output: Tensor, y: Tensor, data: Any) -> Findings:
        groups = getattr(data, "test_groups", None)
        scores = {f"test/{name}": each for name, each in self.scores(output, y).items()}
        findings = Findings(scores={name: _by_group(each, groups) for name, each in scores.items()})
        names = getattr(data, "targets", ())
        if len(names) < 2:
            findings.figures["Test predictions"] = _plot_predictions(output, y, data, 0)
            return findings
        outputs = output.unflatten(1, (len(names), -1)).unbind(1)
        for k, (name, own, target) in enumerate(zip(names, outputs, y.T, strict=True)):
            if y.is_floating_point():
                findings.metrics[f"test/{name}/rmse"] = (
                    _squared_errors(own, target).mean().item() ** 0.5
                )
            else:
                findings.metrics[f"test/{name}/acc"] = (
                    (own.argmax(1) == target).float().mean().item()
                )
            if k < MAX_PLOTTED_TARGETS:
                figure = _plot_predictions(own, target, data, k)
                findings.figures[f"Test predictions of {name}"] = figure
        return findings


def class_logits(output: Tensor, y: Tensor) -> Tensor:
    """With the classes on axis 1, and y's axes of targets after it, as cross_entropy takes them."""
    return output.unflatten(1, (y.shape[1], -1)).mT if output.dim() == y.dim() == 2 else output


def _like(tensor: Tensor, numbers: float | Sequence[float]) -> Any:
    if isinstance(numbers, Sequence):
        return on_device(tuple(numbers), tensor.dtype, tensor.device)
    return numbers


def _squared_errors(output: Tensor, y: Tensor) -> Tensor:
    """In at least float32: in float16, the square of 256 would overflow."""
    return (output.reshape(y.shape) - y.to(torch.promote_types(y.dtype, torch.float32))).square()


def _by_sample(scores: Tensor) -> Tensor:
    """Each sample's mean over its targets."""
    if scores.dim() == 1:
        return scores
    return (scores if scores.is_floating_point() else scores.float()).flatten(1).mean(1)


def _by_group(scores: Tensor, groups: Tensor | None) -> np.ndarray:
    """Independent scores with the same mean. One patient's rows are not independent."""
    if groups is None:
        return scores.float().numpy()
    sums = groups.unique(return_inverse=True)[1].bincount(scores.double())
    return (sums * len(sums) / len(scores)).float().numpy()


def _plot_predictions(output: Tensor, y: Tensor, data: Any, place: int) -> Figure:
    """Of the data's target at this place. A class that has no name is called by its label."""
    target = dict(enumerate(target_names(data))).get(place, "")
    if y.is_floating_point():
        return draw_scatter(output, y, target)
    chosen = class_logits(output, y).argmax(1)
    classes = dict(enumerate(class_names(data))).get(place, [])
    n_classes = 1 + int(max(chosen.max(), y.max()))
    unnamed = map(str, range(len(classes), n_classes))
    return draw_confusion(chosen, y, [*classes, *unnamed], target)
