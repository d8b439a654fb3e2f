"""Learn the outcomes of Pauli measurements."""

from typing import Any

import torch
from torch import Tensor

from qtorch.data.sequences.paulis import PauliRecords
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.training import Task

STRETCHES = (1, 2, 5, 10)  # of the training length
N_LONG = 256


class MeasurementTask(Task):
    """Fit `net`, which has `log_prob(y, x)`, `sample(x)` and `memory`, by maximum likelihood.

    `nll` is in nats per step, and `excess` is what it has above the true law's on the same
    sequences. `valid` is the share of sampled sequences that quantum mechanics allows.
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

    def _judge(self, data: PauliRecords, x: Tensor, y: Tensor) -> tuple[Tensor, float]:
        """Each sequence's excess NLL, and the valid share of one sample for each."""
        x = x.to(self.device)
        y = y.to(self.device)
        excess = self(y, x) + data.task.log_prob(y, x) / x.shape[1]
        generator = torch.Generator(self.device).manual_seed(data.seed)
        valid = data.task.check(self.net.sample(x, generator=generator), x)[0][:, -1]
        return excess.cpu(), float(valid.float().mean())

    def findings(self, data: PauliRecords) -> Findings:
        lengths = [stretch * data.length for stretch in STRETCHES]
        x, y = data.draw(min(N_LONG, data.n_test), lengths[-1], stream=3)
        results = [self._judge(data, *data.splits["test"][:2])]
        results += [self._judge(data, x[:, :length], y[:, :length]) for length in lengths[1:]]
        excess = [float(own.mean()) for own, _ in results]
        valid = [own for _, own in results]
        lines = {"excess NLL": excess, "valid share": valid}
        metrics = {"test/valid": valid[0], "long/excess": excess[-1], "long/valid": valid[-1]}
        # Named after the data too, so that a comparison plots each task apart.
        metrics |= {f"{data.title}/excess": excess[0], f"{data.title}/valid": valid[0]}
        return Findings(
            metrics=metrics | {"memory": self.net.memory},
            scores={"test/excess": results[0][0].numpy()},
            curves={
                f"{data.title}: {name} against length": Curve("length", name, lengths, {"": line})
                for name, line in lines.items()
            },
        )
