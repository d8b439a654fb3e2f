"""A Lightning callback that runs a task's training steps as CUDA graphs."""

import logging
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch import callbacks
from lightning.pytorch.plugins import MixedPrecision, Precision
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor, nn

from qtorch.capture.step import CapturedStep
from qtorch.layer import QuantumLayer
from qtorch.tasks.hybrid import Hybrid
from qtorch.tasks.training import Task

log = logging.getLogger(__name__)

KNOWN_PACKAGES = ("qtorch.", "torch.nn.")
HARMLESS_CALLBACKS = (
    callbacks.Checkpoint,
    callbacks.EarlyStopping,
    callbacks.LearningRateMonitor,
    callbacks.ModelSummary,
    callbacks.ProgressBar,
    callbacks.Timer,
)
# Lightning calls these in the middle of a step, where a graph cannot stop.
INNER_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
REPLACED_METHODS = ("training_step", "backward", "optimizer_zero_grad", "optimizer_step")


class CaptureSteps(Callback):
    """Train a `Task` by `CapturedStep` where that is known to give Lightning's own result.

    Elsewhere Lightning takes its usual steps, and `uncaptured_because` says why.

    Args:
        trust: also capture tasks, modules and callbacks that are not qtorch's, torch's or
            Lightning's. Their Python does not run in a replay, so a step must launch the same work
            throughout an epoch. The graphs are then captured anew in each epoch.
    """

    def __init__(self, trust: bool = False) -> None:
        self.trust = trust
        self.uncaptured_because: str | None = None
        self.step: CapturedStep | None = None

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.step = None
        self.uncaptured_because = _obstacle(trainer, task)
        if not self.trust:
            self.uncaptured_because = self.uncaptured_because or _unknown_code(trainer, task)
        if self.uncaptured_because is None:
            assert isinstance(task, Task)
            self._take_over(trainer, task)

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        if self.trust and self.step is not None and self.uncaptured_because is None:
            self.step.reset()

    def on_train_batch_start(
        self, trainer: Trainer, task: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if self.step is None or self.uncaptured_because is not None:
            return
        if trainer.accumulate_grad_batches != 1:  # a callback may set this at any time
            self.uncaptured_because = "gradients are accumulated"
        elif type(batch) not in (tuple, list):
            self.uncaptured_because = "a batch is not a tuple or list of tensors"
        else:
            self.uncaptured_because = self.step.uncaptured_because
        if self.uncaptured_because is not None:
            self._hand_back(task)

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self._hand_back(task)
        if self.uncaptured_because is not None:
            log.info("steps were not captured as a CUDA graph: %s", self.uncaptured_because)

    def on_exception(self, trainer: Trainer, task: LightningModule, error: BaseException) -> None:
        self._hand_back(task)

    def _take_over(self, trainer: Trainer, task: Task) -> None:
        """Make `training_step` do the whole step, and the rest of Lightning's step nothing."""
        optimizer = trainer.optimizers[0]
        own_step = task.training_step
        own_log = task.log
        batch_number = 0
        is_in_step = False

        def loss(*batch: Tensor) -> dict[str, Tensor]:
            """The loss, and what the step tallied, which a replay must also deliver."""
            nonlocal is_in_step
            is_in_step = True
            with task.diverting_tallies() as tallies:
                result = own_step(batch, batch_number)
            is_in_step = False
            if not isinstance(result, Tensor):
                raise TypeError("CaptureSteps needs a training_step that returns the loss alone")
            return {"loss": result} | {f"train/{name}": value for name, value in tallies.items()}

        def clip() -> None:
            task.configure_gradient_clipping(
                optimizer, trainer.gradient_clip_val, trainer.gradient_clip_algorithm
            )

        def whole_step(batch: Any, batch_idx: int) -> Tensor:
            nonlocal batch_number
            batch_number = batch_idx
            results = step(*batch)
            assert isinstance(results, dict)
            loss = results.pop("loss")
            task.tally("train", **{name.removeprefix("train/"): v for name, v in results.items()})
            return loss

        def noticed_log(*args: Any, **kwargs: Any) -> None:
            if is_in_step:
                step.uncaptured_because = "training_step calls self.log; use self.tally"
            own_log(*args, **kwargs)

        self.step = step = CapturedStep(task, loss, optimizer, clip)
        vars(task).update(
            training_step=whole_step,
            backward=lambda loss: None,
            optimizer_zero_grad=lambda epoch, batch_idx, optimizer: None,
            optimizer_step=lambda epoch, batch_idx, optimizer, closure: closure(),
            log=noticed_log,
        )

    def _hand_back(self, task: LightningModule) -> None:
        if self.step is not None:
            self.step.reset()  # frees the graphs' memory
            for name in (*REPLACED_METHODS, "log"):
                vars(task).pop(name, None)


def _obstacle(trainer: Trainer, task: LightningModule) -> str | None:
    """What in this training a captured step would do otherwise than Lightning."""
    if not isinstance(task, Task) or not task.automatic_optimization:
        return "the model is not a qtorch Task with automatic optimisation"
    if task.optimizer is not None:
        return "the task has an optimiser other than its default"
    if type(trainer.strategy) is not SingleDeviceStrategy:
        return f"the strategy is {type(trainer.strategy).__name__}"
    is_standard = type(trainer.precision_plugin) in (Precision, MixedPrecision)
    if not is_standard or trainer.precision not in ("32-true", "bf16-mixed"):
        return f"the precision is {trainer.precision}"
    for name in (*INNER_HOOKS, *REPLACED_METHODS[1:]):
        if getattr(type(task), name) is not getattr(Task, name):
            return f"the task has its own {name}"
    for callback in _foreign_callbacks(trainer):
        for name in INNER_HOOKS:
            if getattr(type(callback), name) is not getattr(Callback, name):
                return f"{type(callback).__name__} has its own {name}"
    return None


def _unknown_code(trainer: Trainer, task: LightningModule) -> str | None:
    """Others' code may change from step to step what the model does, unseen by a graph."""
    unknown: list[Any] = _foreign_modules(task)
    for callback in _foreign_callbacks(trainer):
        is_lightnings = type(callback).__module__.startswith("lightning.")
        if not (is_lightnings and isinstance(callback, HARMLESS_CALLBACKS)):
            unknown.append(callback)
    if not unknown:
        return None
    return f"{type(unknown[0]).__name__} is not known to be safe; see CaptureSteps(trust=True)"


def _foreign_callbacks(trainer: Trainer) -> list[Callback]:
    every: list[Callback] = trainer.callbacks  # type: ignore[attr-defined]
    return [one for one in every if not type(one).__module__.startswith(KNOWN_PACKAGES)]


def _foreign_modules(module: nn.Module) -> list[nn.Module]:
    """Those not from qtorch or torch. A circuit that its layer traces is judged by the trace."""
    if not type(module).__module__.startswith(KNOWN_PACKAGES):
        return [module]
    calls_its_layers = isinstance(module, Hybrid | nn.Sequential)
    return [
        foreign
        for child in module.children()
        if not (calls_its_layers and type(child) is QuantumLayer and child.backend == "auto")
        for foreign in _foreign_modules(child)
    ]
