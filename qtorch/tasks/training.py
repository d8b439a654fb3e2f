"""What most LightningModules share: the optimiser, and means that count each sample once."""

from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor


class Task(LightningModule):
    """AdamW with a cosine schedule. Steps call `tally`; each epoch logs `stage/name` means."""

    def __init__(self, lr: float = 1e-2, weight_decay: float = 0.0) -> None:
        super().__init__()
        self.lr, self.weight_decay = lr, weight_decay
        self._tallies: dict[str, dict[str, list[Tensor]]] = {}

    def tally(self, stage: str, **per_sample: Tensor) -> None:
        for name, values in per_sample.items():
            self._tallies.setdefault(stage, {}).setdefault(name, []).append(values.detach())

    def summarise(self, means: dict[str, float]) -> dict[str, float]:
        """Turn the tallied means into the metrics to log."""
        return means

    def _log_means(self, stage: str) -> None:
        means = {}
        for name, parts in self._tallies.pop(stage, {}).items():
            values = torch.cat([part.flatten() for part in parts]).float()
            sums = torch.stack([values.sum(), values.new_tensor(len(values))])
            total, count = self.trainer.strategy.reduce(sums, reduce_op="sum").tolist()
            means[name] = total / count
        metrics = {f"{stage}/{name}": value for name, value in self.summarise(means).items()}
        self.log_dict(metrics, prog_bar=stage == "val", sync_dist=True)

    def on_train_epoch_end(self) -> None:
        self._log_means("train")

    def on_validation_epoch_end(self) -> None:
        self._log_means("val")

    def on_test_epoch_end(self) -> None:
        self._log_means("test")

    def configure_optimizers(self) -> Any:
        weights = [weight for weight in self.parameters() if weight.requires_grad]
        fused = all(weight.is_floating_point() for weight in weights)
        optimizer = torch.optim.AdamW(weights, self.lr, weight_decay=self.weight_decay, fused=fused)
        steps = self.trainer.estimated_stepping_batches
        if not 0 < steps < torch.inf:
            return optimizer
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, int(steps))
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]
