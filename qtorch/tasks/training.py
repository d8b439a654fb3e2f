"""What the LightningModules share: steps, the optimiser, and means that count each sample once."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from qtorch.tasks.optimiser import LeanAdamW


class Task(LightningModule):
    """AdamW with a cosine schedule. Subclasses implement `_step`, or Lightning's three steps.

    A step calls `tally`, and each epoch logs the means as `stage/name`.
    """

    def __init__(self, lr: float = 1e-2, weight_decay: float = 0.0) -> None:
        super().__init__()
        self.lr, self.weight_decay = lr, weight_decay
        self._tallies: dict[str, dict[str, list[Tensor]]] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this name 50 times a step, and nn.Module would look for weights in it.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def tally(self, stage: str, **per_sample: Tensor) -> None:
        for name, values in per_sample.items():
            self._tallies.setdefault(stage, {}).setdefault(name, []).append(values.detach())

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Turn the tallied means into the metrics to log."""
        return means | ({"rmse": means["mse"] ** 0.5} if "mse" in means else {})

    def _step(self, stage: str, batch: Any) -> Tensor:
        """Tally the batch's scores for "train", "val" or "test", and return its loss."""
        raise NotImplementedError

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step("train", batch)

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self._step("val", batch)

    def test_step(self, batch: Any, batch_idx: int) -> None:
        self._step("test", batch)

    def _log_means(self, stage: str) -> None:
        means = {}
        for name, parts in self._tallies.pop(stage, {}).items():
            values = torch.cat([part.flatten() for part in parts]).float()
            sums = torch.stack([values.sum(), values.new_tensor(len(values))])
            total, count = self.trainer.strategy.reduce(sums, reduce_op="sum").tolist()
            means[name] = total / count
        metrics = {f"{stage}/{name}": value for name, value in self.summarise(means).items()}
        if self.trainer.state.fn != "fit":
            self.log_dict(metrics, sync_dist=True)
        elif metrics and not self.trainer.sanity_checking:
            self._publish(metrics, prog_bar=stage == "val")

    def _publish(self, metrics: dict[str, float], prog_bar: bool) -> None:
        """What `log_dict` does with finished means, for a tenth of its 0.5 ms per metric."""
        trainer = self.trainer
        tensors = {name: torch.tensor(value) for name, value in metrics.items()}
        trainer.callback_metrics.update(tensors)
        trainer.logged_metrics.update(tensors)
        trainer.progress_bar_metrics.update(metrics if prog_bar else {})
        for logger in trainer.loggers:
            logger.log_metrics(metrics | {"epoch": self.current_epoch}, trainer.global_step)
            logger.save()

    def on_train_epoch_end(self) -> None:
        self._log_means("train")

    def on_validation_epoch_end(self) -> None:
        self._log_means("val")

    def on_test_epoch_end(self) -> None:
        self._log_means("test")

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = LeanAdamW(weights, self.lr, self.weight_decay)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < torch.inf:
            return optimizer
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
