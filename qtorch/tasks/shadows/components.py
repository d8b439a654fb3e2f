"""Fixed features that all models of a comparison share, and training on them."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.support.checks import check_positive
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.supervised import Supervised

BY_SNAPSHOTS = "Test score by snapshots"


class OnComponents(nn.Module):
    """`body` on the leading principal components of the training inputs, which `fit` finds.

    The first has deviation `scale`. The others keep their proportion to it, raised to the power
    1 - whitening. Components that the data lack are zero.
    """

    mean: Tensor
    axes: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        n_features: int,
        scale: float = 1.0,
        whitening: float = 0.0,
        body: nn.Module | None = None,
    ) -> None:
        super().__init__()
        check_positive(n_features=n_features)
        self.scale = scale
        self.whitening = whitening
        self.register_buffer("mean", torch.zeros(prod(input_shape)))
        self.register_buffer("axes", torch.zeros(prod(input_shape), n_features))
        self.body = nn.Identity() if body is None else body

    def fit(self, x: Tensor) -> None:
        rows = x.flatten(1).cpu().double()
        variances, axes = torch.linalg.eigh(torch.atleast_2d(rows.T.cov()))
        variances = variances.flip(0)
        axes = axes.flip(1)
        rank = min(self.axes.shape[1], int((variances > 1e-10 * variances[0]).sum()))
        deviations = variances[:rank].sqrt()
        gains = self.scale / deviations[:1] * (deviations[:1] / deviations) ** self.whitening
        self.mean.copy_(rows.mean(0).to(self.mean.dtype))
        self.axes[:, :rank] = (axes[:, :rank] * gains).to(self.axes.dtype)

    def features(self, x: Tensor) -> Tensor:
        return (x.flatten(1) - self.mean) @ self.axes

    def forward(self, x: Tensor) -> Tensor:
        return self.body(self.features(x))


class ComponentTask(Supervised):
    """`Supervised` for `OnComponents`. Its score is drawn as a level over `snapshots`."""

    net: OnComponents

    def __init__(self, net: OnComponents, snapshots: Sequence[int] = (), **options: Any) -> None:
        super().__init__(net, **options)
        self.snapshots = list(snapshots)

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit":
            self.net.fit(self.trainer.datamodule.splits["train"][0])  # type: ignore[attr-defined]

    def headline(self, output: Tensor, y: Tensor) -> tuple[str, float]:
        """Accuracy or RMSE, from outputs of `net`."""
        predictions = self._in_target_units(output.cpu().double())
        scores = self.scores(predictions, y.cpu())
        means = self.summarise({name: float(s.double().mean()) for name, s in scores.items()})
        name = "acc" if "acc" in means else "rmse"
        return name, means[name]

    def test_tensors(self, data: Any) -> tuple[Tensor, Tensor]:
        x, y = data.splits["test"]
        return x.to(self.device), y.to(self.device)

    def findings(self, data: Any) -> Findings:
        findings = super().findings(data)
        x, y = self.test_tensors(data)
        findings.curves |= level(self.snapshots, *self.headline(self.net(x), y))
        return findings


def level(snapshots: Sequence[int], name: str, score: float) -> dict[str, Curve]:
    """A model that takes no snapshots, for the plot of those that do."""
    curve = Curve("snapshots", f"test/{name}", snapshots, {"": [score] * len(snapshots)}, True)
    return {BY_SNAPSHOTS: curve} if snapshots else {}
