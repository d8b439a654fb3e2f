"""Learn the outcomes of Pauli measurements."""

import time
from typing import Any

import torch
from torch import Tensor

from qtorch.baselines.automaton import Automaton
from qtorch.data.sequences.paulis import PauliRecords
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.training import Task

STRETCHES = (1, 2, 5, 10)  # of the training length
N_LONG = 256


@torch.no_grad()
def excess_nll(net: Any, data: PauliRecords, x: Tensor, y: Tensor) -> Tensor:
    """Each sequence's NLL above the true law's, in nats per step."""
    return (data.task.log_prob(y, x) - net.log_prob(y, x)) / x.shape[1]


@torch.no_grad()
def judge_outcomes(net: Any, data: PauliRecords, device: torch.device) -> Findings:
    """The excess NLL and the valid share of samples, on the test split and on longer sequences."""

    def judge(x: Tensor, y: Tensor) -> tuple[Tensor, float]:
        x = x.to(device)
        samples = net.sample(x, generator=torch.Generator(device).manual_seed(data.seed))
        valid = data.task.check(samples, x)[0][:, -1]
        return excess_nll(net, data, x, y.to(device)).cpu(), float(valid.float().mean())

    lengths = [stretch * data.length for stretch in STRETCHES]
    x, y = data.draw(min(N_LONG, data.n_test), lengths[-1], stream=3)
    results = [judge(*data.splits["test"][:2])]
    results += [judge(x[:, :length], y[:, :length]) for length in lengths[1:]]
    excess = [float(own.mean()) for own, _ in results]
    valid = [own for _, own in results]
    lines = {"excess NLL": excess, "valid share": valid}
    metrics = {"test/valid": valid[0], "long/excess": excess[-1], "long/valid": valid[-1]}
    # Named after the data too, so that a comparison plots each task apart.
    metrics |= {f"{data.title}/excess": excess[0], f"{data.title}/valid": valid[0]}
    return Findings(
        metrics=metrics,
        scores={"test/excess": results[0][0].numpy()},
        curves={
            f"{data.title}: {name} against length": Curve("length", name, lengths, {"": line})
            for name, line in lines.items()
        },
    )


class MeasurementTask(Task):
    """Fit a model of the outcomes of `PauliRecords`, by maximum likelihood.

    The metric `nll` is in nats per step, and `excess` is what it has above the true law's on the
    same sequences. `valid` is the share of sampled sequences that quantum mechanics allows.

    Args:
        net: a module that has `log_prob(y, x)`, `sample(x)` and `memory`, with the time axis last,
            such as an `HMM` with inputs or a `FermionCell`.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
    """

    # torch has no complex products in half precision. The classical rivals are treated alike.
    needs_float32_weights = True

    def __init__(self, net: Any, lr: float = 0.05, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay)
        self.net = net

    def forward(self, y: Tensor, x: Tensor) -> Tensor:
        return -self.net.log_prob(y, x) / x.shape[1]

    def _step(self, stage: str, batch: tuple[Tensor, ...]) -> Tensor:
        x, y, least = batch
        nll = self(y, x)
        self.tally(stage, nll=nll, excess=nll - least / x.shape[1])
        return nll.mean()

    def findings(self, data: PauliRecords) -> Findings:
        findings = judge_outcomes(self.net, data, self.device)
        findings.metrics["memory"] = self.net.memory
        return findings


class CountingTask(MeasurementTask):
    """Fit an `Automaton` to the whole training split at once."""

    def __init__(self, net: Automaton) -> None:
        super().__init__(net, lr=0.0)
        self._seconds = 0.0

    def setup(self, stage: str) -> None:
        if stage != "fit":
            return
        if not (splits := getattr(getattr(self.trainer, "datamodule", None), "splits", None)):
            raise ValueError("an automaton needs the whole split; pass PauliRecords as datamodule")
        x, y, _ = splits["train"]
        started = time.perf_counter()
        self.net.fit(y, x)
        self._seconds = time.perf_counter() - started
        # One step that changes nothing, after which Lightning validates and writes checkpoints.
        self.trainer.fit_loop.max_epochs = self.trainer.limit_train_batches = 1

    def configure_optimizers(self) -> Any:
        return torch.optim.SGD(self.parameters(), lr=0.0)

    def findings(self, data: PauliRecords) -> Findings:
        findings = super().findings(data)
        findings.metrics |= {
            "states": int(self.net.n_states),
            "parameters": self.net.n_entries,
            "seconds": self._seconds,
        }
        return findings
