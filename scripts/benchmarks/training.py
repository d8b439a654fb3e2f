"""Where `train.py` spends a training step, on small models with all defaults.

A step is the time from the first epoch's start to the last one's end, over the number of steps. So
it carries its share of validation, logs, checkpoints and the progress bar. The **model** is the
forward pass, the loss and the backward pass in training, and the first two in validation.
Everything else is **outside the model**, including the optimiser with its clipping and schedule.
Starting Python, reading the data and writing the report are not part of a step. On a GPU, the
figures are the host's, and the steps are not captured as graphs.
"""

import contextlib
import functools
import io
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, ClassVar
from unittest import mock

from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from qtorch.runs import cli
from scripts.benchmarks.harness import Case

REPEATS = 3
HEADER = (
    "| Case | Overrides | Step | Model | Optimiser | The rest | Outside the model |\n"
    "| --- | --- | --: | --: | --: | --: | --: |"
)
RUNS = {
    "Hybrid classifier": "experiment=hybrid_digits",
    "Projected features": "experiment=pqk_head",
    "Born network": "experiment=born_fashion data=digits model.held_out=[] trainer.max_epochs=30"
    " data.batch_size=64",
    "Born meta-learning": "experiment=born_meta trainer.max_epochs=2",
    "Quantum RNN": "experiment=contextual_pauli trainer.max_epochs=2",
    "Flipped layer": "experiment=shadow_flipped",
    "Perceptron (classical)": "experiment=hybrid_digits model=perceptron",
}


class Stopwatch(Checkpoint):
    """Times a run from within. As a `Checkpoint`, it stops after the last one is written."""

    per_step: ClassVar[list[dict[str, float]]] = []

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        self.seconds: dict[str, Any] = Counter()
        for name in ("training_step", "backward", "validation_step"):
            setattr(task, name, self._timed(getattr(task, name)))
        self.started = perf_counter()

    def _timed(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def timed(*args: Any, **kwargs: Any) -> Any:
            started = perf_counter()
            result = method(*args, **kwargs)
            self.seconds["model"] += perf_counter() - started
            return result

        return timed

    def on_before_optimizer_step(self, *_: Any) -> None:  # type: ignore[override]
        self.seconds["optimiser"] -= perf_counter()

    def on_train_batch_end(self, *_: Any) -> None:  # type: ignore[override]
        self.seconds["optimiser"] += perf_counter()

    def on_train_end(self, trainer: Trainer, task: LightningModule) -> None:
        self.seconds["step"] = perf_counter() - self.started
        self.per_step.append({name: s / trainer.global_step for name, s in self.seconds.items()})


def train(overrides: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        timing = [f"trainer.callbacks=[{{_target_:{__name__}.Stopwatch}}]", "test=false"]
        with mock.patch.object(sys, "argv", ["", *overrides, *timing, f"hydra.run.dir='{folder}'"]):
            cli.main()
    return Stopwatch.per_step.pop()


def cases(device: str) -> list[Case]:
    """There are no peers."""
    return []


def row(name: str, device: str, repeats: int = REPEATS, overrides: Sequence[str] = ()) -> str:
    """One line of the table, from the median run."""
    trainer = "gpu" if device == "cuda" else "cpu"
    arguments = [*RUNS[name].split(), f"trainer={trainer}", *overrides]
    train([*arguments, "trainer.fast_dev_run=true"])  # loads the kernels
    runs = sorted((train(arguments) for _ in range(repeats)), key=lambda run: run["step"])
    step, model, optimiser = (runs[repeats // 2][part] for part in ("step", "model", "optimiser"))
    times = " | ".join(f"{1e3 * s:.2f}" for s in (step, model, optimiser, step - model - optimiser))
    return f"| {name} | `{RUNS[name]}` | {times} | **{1 - model / step:.0%}** |"


def extra(device: str) -> str:
    title = f"Milliseconds per step, in the median of {REPEATS} runs."
    return "\n".join([title, "", HEADER, *(row(name, device) for name in RUNS)])
