"""Learn the answers of the graph task."""

from typing import Any

import torch
from torch import Tensor

from qtorch.data.sequences.graphs import GraphRecords
from qtorch.tasks.findings import Findings
from qtorch.tasks.sequence.measurement import MeasurementTask


@torch.no_grad()
def judge(net: Any, data: GraphRecords, split: str, device: torch.device) -> Findings:
    """The NLL and its excess in nats per sequence, and the valid share of one sample for each."""
    x, y, least = (part.to(device) for part in data.splits[split])
    nll = -net.log_prob(y, x)
    samples = net.sample(x, generator=torch.Generator(device).manual_seed(data.seed))
    scores = {"nll": nll, "excess": nll - least, "valid": data.task.check(samples, x).float()}
    return Findings(
        metrics={f"{split}/{name}": float(own.mean()) for name, own in scores.items()},
        scores={f"{split}/excess": scores["excess"].cpu().numpy()},
    )


class GraphTask(MeasurementTask):
    """A `MeasurementTask` on `GraphRecords`, in nats for a sequence's four answers together."""

    def forward(self, y: Tensor, x: Tensor) -> Tensor:
        return -self.net.log_prob(y, x)

    def _step(self, stage: str, batch: tuple[Tensor, ...]) -> Tensor:
        x, y, *least = batch
        nll = self(y, x)
        self.tally(stage, nll=nll)
        if least:
            self.tally(stage, excess=nll - least[0])
        return nll.mean()

    def findings(self, data: Any) -> Findings:
        findings = judge(self.net, data, "test", self.device)
        findings.metrics["memory"] = self.net.memory
        return findings
