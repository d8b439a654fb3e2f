"""A classifier with binary weights, scored on accuracy, calibration and unseen classes."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from lightning import Trainer
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn

from qtorch import born
from qtorch.born.layers import BornLayer
from qtorch.born.spins import safe_log
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.supervised import Batch, Supervised, class_logits

BINS = 15
MIN_PLOTTED = 10  # samples in a bin


class BayesianClassifier(Supervised):
    """Train a classifier with binary weights, and score its accuracy and calibration.

    The loss is the mean negative log-likelihood plus `kl_weight * KL / N`. A `net` without Born
    layers is trained and scored as it is.

    Args:
        net: a module that maps a batch of inputs to logits.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
        kl_weight: the weight of the KL divergence of the binary weights from their prior.
        samples: the number of ±1 networks that a prediction averages.
        held_out: classes that `test/auroc` is then about. After the test, an untrained twin of
            `net` is trained on the other classes, and its predictive entropy must single out the
            test samples of these. All other metrics are `net`'s, over all classes.
        twin_steps: the training steps of that twin, but no more than `net` took.
        n_train: N, by default the size of the data module's training split.
        n_targets: how many targets share `net`'s outputs.
    """

    def __init__(
        self,
        net: nn.Module,
        lr: float = 0.03,
        weight_decay: float = 0.0,
        kl_weight: float = 0.1,
        samples: int = 32,
        held_out: Sequence[int] = (),
        twin_steps: int = 400,
        n_train: int | None = None,
        n_targets: int = 1,
    ) -> None:
        super().__init__(net, lr, weight_decay)
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.kl_weight = kl_weight
        self.samples = samples
        self.n_train = n_train
        self.n_targets = n_targets
        self.held_out = list(held_out)
        self.twin_steps = twin_steps
        self.is_bayesian = any(isinstance(module, BornLayer) for module in net.modules())
        self._untrained = copy.deepcopy(net.state_dict()) if held_out else {}

    def on_fit_start(self) -> None:
        if self.is_bayesian:
            self.n_train = self.n_train or training_rows(self.trainer)
        splits = _splits(self.trainer)
        if not splits:
            return
        y = splits["train"][1]
        if y.is_floating_point():
            raise ValueError("the targets are real numbers, but this model classifies")
        if not set(self.held_out) < set(y.unique().tolist()):
            raise ValueError(
                f"held_out={self.held_out} must be some of the classes 0 to {int(y.max())}; "
                "change it, or set model.held_out=[]"
            )
        if (n_targets := y[0].numel()) != self.n_targets:
            raise ValueError(f"the data has {n_targets} target(s); set n_targets={n_targets}")

    def forward(self, x: Tensor) -> Tensor:
        """Log-probabilities of the classes."""
        return self._log_probs(self.net, x)

    def _log_probs(self, net: nn.Module, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        by_target = nn.Sequential(net, nn.Unflatten(-1, (self.n_targets, -1)))
        if not self.is_bayesian:
            return by_target(x).log_softmax(-1).flatten(-2)
        return safe_log(born.predict(by_target, x, self.samples, logits=True).mean).flatten(-2)

    def _class_metrics(self, output: Tensor, y: Tensor) -> dict[str, float]:
        metrics = super()._class_metrics(output, y)
        return {"f1": metrics["f1"]} if self.held_out else metrics

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        loss, scores = self._objective(self.net, *batch)
        self.tally("train", **scores)
        return loss

    def _objective(self, net: nn.Module, x: Tensor, y: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        with born.shared_circuits():
            scores = self.scores(net(x), y)
            kl = born.model_kl(net) if self.is_bayesian else 0.0
        return scores["nll"].mean() + self.kl_weight * kl / (self.n_train or 1), scores

    def findings(self, data: Any) -> Findings:
        """All figures come from one pass, so that they describe the same drawn networks."""
        log_probs, y = self._on_test_set(self.net, data)
        findings = self._findings_from(log_probs, y, data)
        log_confidence, chosen = class_logits(log_probs, y).max(1)
        ece, findings.curves["Calibration"] = calibration(
            log_confidence.exp().flatten(), (chosen == y).flatten()
        )
        metrics = {name: float(s.float().mean()) for name, s in self.scores(log_probs, y).items()}
        metrics |= self._class_metrics(log_probs, y) | {"ece": ece}
        if self.held_out:
            log_probs, y = self._on_test_set(self._train_twin(data), data)
            entropy = torch.special.entr(log_probs.exp()).sum(1)
            metrics["auroc"] = float(roc_auc_score(self._is_held_out(y), entropy))
        findings.metrics |= {f"test/{name}": value for name, value in metrics.items()}
        return findings

    def _on_test_set(self, net: nn.Module, data: Any) -> tuple[Tensor, Tensor]:
        pairs = [
            (self._log_probs(net, x.to(self.device)).cpu(), y) for x, y in data.test_dataloader()
        ]
        log_probs, y = map(torch.cat, zip(*pairs, strict=True))
        return log_probs, y

    def _is_held_out(self, y: Tensor) -> Tensor:
        return torch.isin(y, y.new_tensor(self.held_out))

    @torch.enable_grad()
    def _train_twin(self, data: Any) -> nn.Module:
        twin = copy.deepcopy(self.net).train()
        twin.load_state_dict(self._untrained)
        steps = min(self.twin_steps, self.trainer.global_step)
        optimizer = torch.optim.AdamW(
            twin.parameters(), self.lr, weight_decay=self.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        batches = (batch for _ in range(steps) for batch in data.train_dataloader())
        for _, (x, y) in zip(range(steps), batches, strict=False):
            if (seen := ~self._is_held_out(y)).any():
                optimizer.zero_grad()
                loss, _ = self._objective(
                    twin, x[seen].to(self.device, self.dtype), y[seen].to(self.device)
                )
                loss.backward()
                optimizer.step()
                schedule.step()
        return twin.eval()


def _splits(trainer: Trainer) -> dict[str, Any] | None:
    return getattr(getattr(trainer, "datamodule", None), "splits", None)


def training_rows(trainer: Trainer) -> int:
    splits = _splits(trainer)
    if not splits:
        raise ValueError("give the number of training samples as n_train=")
    return len(splits["train"][1])


def calibration(confidence: Tensor, correct: Tensor) -> tuple[float, Curve]:
    """The expected calibration error over 15 equal bins, and accuracy less confidence in each."""
    bins = (confidence * BINS).long().clamp(max=BINS - 1)
    counts = bins.bincount(minlength=BINS)
    excess = bins.bincount(correct.float() - confidence, minlength=BINS)
    gaps = torch.where(counts >= MIN_PLOTTED, excess / counts, torch.nan)
    centres = [(k + 0.5) / BINS for k in range(BINS)]
    curve = Curve("confidence", "accuracy - confidence", centres, {"": gaps.tolist()})
    return float(excess.abs().sum() / len(bins)), curve
