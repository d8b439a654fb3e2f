"""What the LightningModules share: steps, the optimiser, and means that count each sample once."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from qtorch.optim import SPSA

Tallies = dict[str, list[Tensor]]  # each metric's values for the samples of each batch
HALF_EPSILON = 2.0**-12  # Adam's, for float16 weights: the square of less is 0 in float16


class Task(LightningModule):
    """The base of the LightningModules: an optimiser with a cosine schedule, and exact means.

    Subclasses implement `_step`, or Lightning's steps. A step calls `tally`, and each epoch logs
    the means as `stage/name`. With several loaders, the names end in `/dataloader_idx_0` and so on,
    as Lightning's own do.

    Args:
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.

    Attributes:
        needs_float32_weights: the model has no half-precision form, so `train.py` runs "16-true"
            and "bf16-true" as mixed precision.
        optimizer: set it to an optimiser's class, or a `functools.partial` of one, to replace
            AdamW. It is given the weights (the task itself, if its first argument is `model`), `lr`
            and any `weight_decay`.
    """

    needs_float32_weights = False
    optimizer: Callable[..., Optimizer] | None = None

    def __init__(self, lr: float = 1e-2, weight_decay: float = 0.0) -> None:
        super().__init__()
        self.lr = lr
        self.weight_decay = weight_decay
        self._tallies: dict[tuple[str, int | None], Tallies] = {}  # by stage and loader
        self._loader: int | None = None  # the current one's number, if there are several

    def tally(self, stage: str, **per_sample: Tensor) -> None:
        """Count each sample's scores towards the epoch's means.

        Args:
            stage: "train", "val" or "test".
            **per_sample: for each metric's name, its value for each sample of the batch.
        """
        tallies = self._tallies.setdefault((stage, self._loader), defaultdict(list))
        for name, values in per_sample.items():
            tallies[name].append(values.detach())

    @contextmanager
    def diverting_tallies(self) -> Iterator[dict[str, Tensor]]:
        """Yield a dict that, after the block, holds what was tallied in it. No mean counts that."""
        kept = self._tallies
        self._tallies = {}
        diverted: dict[str, Tensor] = {}
        try:
            yield diverted
            for tallies in self._tallies.values():
                diverted |= {name: _joined(parts) for name, parts in tallies.items()}
        finally:
            self._tallies = kept

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Turn the tallied means into the metrics to log."""
        return means | ({"rmse": means["mse"] ** 0.5} if "mse" in means else {})

    def whole_split_metrics(self, stage: str, loader: int | None) -> dict[str, float]:
        """Metrics that are no mean over samples. Every process is asked, as an epoch ends."""
        return {}

    def _step(self, stage: str, batch: Any) -> Tensor:
        """Tally the batch's scores for "train", "val" or "test", and return its loss."""
        raise NotImplementedError

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step("train", batch)

    def validation_step(
        self, batch: Any, batch_idx: int, dataloader_idx: int | None = None
    ) -> None:
        self._evaluate("val", batch, dataloader_idx)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int | None = None) -> None:
        self._evaluate("test", batch, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Any:
        """Each sample's test scores by name, for a task that has no prediction of its own."""
        with self.diverting_tallies() as scores:
            self._step("test", batch)
        return scores

    def _evaluate(self, stage: str, batch: Any, loader: int | None) -> None:
        self._loader = loader
        try:
            self._step(stage, batch)
        finally:
            self._loader = None

    def _log_means(self, stage: str) -> None:
        for loader in [loader for own, loader in self._tallies if own == stage]:
            tallies = self._tallies.pop((stage, loader))
            means = {name: self._mean(_joined(parts)) for name, parts in tallies.items()}
            suffix = "" if loader is None else f"/dataloader_idx_{loader}"
            found = self.summarise(means) | self.whole_split_metrics(stage, loader)
            metrics = {f"{stage}/{name}{suffix}": value for name, value in found.items()}
            self.log_dict(
                metrics, prog_bar=stage == "val", sync_dist=True, add_dataloader_idx=False
            )

    def _mean(self, values: Tensor) -> float:
        """Over the samples of all processes, which need not have equally many."""
        sums = torch.stack(
            [values.float().sum(), torch.full((), len(values), device=values.device)]
        )
        total, count = self.trainer.strategy.reduce(sums, reduce_op="sum").tolist()
        return total / count

    def on_train_epoch_end(self) -> None:
        self._log_means("train")

    def on_validation_epoch_end(self) -> None:
        self._log_means("val")

    def on_test_epoch_end(self) -> None:
        self._log_means("test")

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if not any(isinstance(optimizer, SPSA) for optimizer in self.trainer.optimizers):
            super().backward(loss, *args, **kwargs)
        elif self.trainer.accumulate_grad_batches != 1:
            raise ValueError("SPSA has no gradients to accumulate; use a larger batch instead")

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = self._adamw(weights) if self.optimizer is None else self._chosen(weights)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < torch.inf:
            return optimizer
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]

    def _chosen(self, weights: list[Any]) -> Optimizer:
        assert self.optimizer is not None
        arguments = inspect.signature(self.optimizer).parameters
        options = {"lr": self.lr}
        if "weight_decay" in arguments:
            options["weight_decay"] = self.weight_decay
        elif self.weight_decay:
            raise ValueError("this optimiser has no weight_decay; set model.weight_decay=0")
        if set_twice := options.keys() & getattr(self.optimizer, "keywords", {}).keys():
            name = min(set_twice)
            raise ValueError(f"{name} belongs to the task (model.{name}), not to the optimiser")
        return self.optimizer(self if next(iter(arguments)) == "model" else weights, **options)

    def _adamw(self, weights: list[Any]) -> Optimizer:
        # Lightning refuses to clip for a fused optimiser under mixed precision.
        clips_mixed = self.trainer.precision.endswith("mixed") and self.trainer.gradient_clip_val
        can_fuse = all(weight.is_floating_point() for weight in weights) and not clips_mixed
        is_half = any(weight.dtype == torch.float16 for weight in weights)
        return torch.optim.AdamW(
            weights,
            self.lr,
            eps=HALF_EPSILON if is_half else 1e-8,
            weight_decay=self.weight_decay,
            fused=can_fuse or None,
        )


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0].flatten() if len(parts) == 1 else torch.cat([part.flatten() for part in parts])
