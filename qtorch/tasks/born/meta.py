"""Meta-learning of a posterior over binary weights, for any network and any tasks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.born import LayeredNetwork, adapt, meta_loss
from qtorch.born.learners import Learner
from qtorch.born.meta import ALGORITHMS, Tasks
from qtorch.born.spins import safe_log
from qtorch.support.checks import check_choice, check_positive
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.training import Task


class MetaLearning(Task):
    """Learn an initialisation of binary weights from which a few steps solve a new task.

    Batches are (support x, support y, query x, query y), each `(tasks, points, ...)`. Whatever the
    algorithm, a validation or test task is solved by `inner_steps` steps on its support points, and
    scored on its query points.

    Args:
        net: a `Hypernetwork`, a `LayeredNetwork`, or any model with Born layers.
        algorithm: "maml", "first_order", "reptile", "joint" or "per_task", as for `born.meta_loss`.
        inner_steps: the gradient steps that adapt the weights to a task.
        inner_lr: the size of those steps.
        lr: the first learning rate of the outer loop, which falls to zero along a cosine.
        outer: the query loss, "free_energy" or "prediction", as for `born.meta_loss`.
        keep_history: keep each epoch's weights, for a test curve over the iterations.
    """

    def __init__(
        self,
        net: nn.Module,
        algorithm: str = "first_order",
        inner_steps: int = 5,
        inner_lr: float = 0.2,
        lr: float = 0.03,
        outer: str = "free_energy",
        keep_history: bool = False,
    ) -> None:
        super().__init__(lr)
        check_choice("algorithm", algorithm, ALGORITHMS)
        check_positive(inner_steps=inner_steps)
        self.save_hyperparameters(ignore=["net"], logger=False)
        self.net = net if isinstance(net, Learner) else LayeredNetwork(net)
        self.algorithm = algorithm
        self.inner_steps = inner_steps
        self.inner_lr = inner_lr
        self.outer = outer
        self.keep_history = keep_history
        self._history: dict[int, dict[str, Tensor]] = {}

    def forward(self, support_x: Tensor, support_y: Tensor, query_x: Tensor) -> Tensor:
        """The adapted posterior's mean prediction, or class probabilities, at the query points."""
        with torch.no_grad():
            weights = adapt(self.net, support_x, support_y, self.inner_steps, self.inner_lr)
            return self.net.predict(weights, query_x, logits=not support_y.is_floating_point())

    def scores(self, tasks: Tasks) -> dict[str, Tensor]:
        """Each metric for each task."""
        support_x, support_y, query_x, y = tasks
        output = self(support_x, support_y, query_x)
        if y.is_floating_point():
            error = (output.reshape(y.shape) - y).square().flatten(1).mean(1)
            return {"loss": error, "mse": error}
        nll = -safe_log(output.gather(-1, y[..., None])).flatten(1).mean(1)
        accuracy = (output.argmax(-1) == y).float().flatten(1).mean(1)
        return {"loss": nll, "nll": nll, "acc": accuracy}

    def _step(self, stage: str, batch: Tasks) -> Tensor:
        scores = self.scores(batch)
        self.tally(stage, **scores)
        return scores["loss"].mean()

    def training_step(self, batch: Tasks, batch_idx: int) -> Tensor:
        trainable = sum(weight.requires_grad for weight in self.parameters())
        if self.algorithm == "per_task" and trainable == len(self.net.initialisation()):
            return torch.zeros((), device=self.device, requires_grad=True)  # nothing is shared
        settings = self.algorithm, self.inner_steps, self.inner_lr, self.outer
        losses = meta_loss(self.net, batch, *settings)
        self.tally("train", query_loss=losses)
        return losses.mean()

    def predict_step(self, batch: Tasks, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        return self(*batch[:3])

    def on_train_start(self) -> None:
        self._remember()

    def on_train_epoch_end(self) -> None:
        super().on_train_epoch_end()
        self._remember()

    def _remember(self) -> None:
        if self.keep_history:
            self._history[self.global_step] = copy.deepcopy(dict(self.state_dict()))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["initialisations"] = self._history

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._history = checkpoint["initialisations"]

    def findings(self, data: Any) -> Findings:
        scores = self._test_scores(data)
        findings = Findings(scores={f"test/{name}": s.numpy() for name, s in scores.items()})
        if not self._history:
            return findings
        metric = "rmse" if "mse" in scores else "acc"
        values = []
        best = copy.deepcopy(self.state_dict())
        past = best
        for state in self._history.values():
            if any(not torch.equal(value, past[name].to(value)) for name, value in state.items()):
                self.load_state_dict(state)
                past = state
                scores = self._test_scores(data)
            values.append(self.summarise({n: float(s.mean()) for n, s in scores.items()})[metric])
        self.load_state_dict(best)
        curve = Curve("meta-training iterations", f"test {metric}", [*self._history], {"": values})
        findings.curves["New tasks during meta-training"] = curve
        return findings

    def _test_scores(self, data: Any) -> dict[str, Tensor]:
        batches = [
            self.scores(self.transfer_batch_to_device(batch, self.device, 0))
            for batch in data.test_dataloader()
        ]
        return {name: torch.cat([part[name] for part in batches]).cpu() for name in batches[0]}
