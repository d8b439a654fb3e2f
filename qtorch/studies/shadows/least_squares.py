"""Baselines with a closed-form fit: ridge on the features, or on a circuit's Fourier features."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from qtorch.layer import QuantumLayer
from qtorch.shadows import FourierSurrogate
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.shadows.components import OnComponents, level


class LeastSquares(Study):
    """Fits `net.body` to the targets, or to one-hot classes. `loss` is the squared error."""

    def __init__(self, net: OnComponents, n_outputs: int, snapshots: Sequence[int] = ()) -> None:
        super().__init__()
        self.net = net
        self.n_outputs = n_outputs
        self.snapshots = list(snapshots)

    @abstractmethod
    def fit(self, features: Tensor, targets: Tensor) -> None:
        """Set the weights of `net.body`, from targets (samples, n_outputs)."""

    def forward(self, x: Tensor) -> Tensor:
        return self.net(x)

    @torch.no_grad()
    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        x, y = (tensor[: 256 if quick else None] for tensor in data.splits["train"])
        self.net.fit(x)
        self.fit(self.net.features(x.to(self.device)), self._targets(y))
        findings = Findings()
        for stage in ["val", "test"] if test else ["val"]:
            x, y = data.splits[stage]
            output = self(x.to(self.device)).cpu()  # real targets are float64
            errors = (output - self._targets(y)).square().mean(1)
            if y.is_floating_point():
                name = "rmse"
                score = errors.mean().sqrt().item()
                by_sample = {"test/mse": errors}
            else:
                hits = (output.argmax(1) == y).float()
                name = "acc"
                score = hits.mean().item()
                by_sample = {"test/acc": hits}
            findings.metrics |= {f"{stage}/loss": errors.mean().item(), f"{stage}/{name}": score}
        if test:
            findings.scores = {key: values.numpy(force=True) for key, values in by_sample.items()}
            findings.curves = level(self.snapshots, name, score)
        return findings

    def _targets(self, y: Tensor) -> Tensor:
        if y.is_floating_point():
            return y.reshape(len(y), -1)
        return nn.functional.one_hot(y, self.n_outputs).float()


class RidgeStudy(LeastSquares):
    """Minimises the mean squared error + ridge * |weights|**2."""

    def __init__(self, net: OnComponents, n_outputs: int, ridge: float, **options: Any) -> None:
        super().__init__(net, n_outputs, **options)
        self.ridge = ridge
        self.net.body = nn.Linear(net.axes.shape[1], n_outputs)

    def fit(self, features: Tensor, targets: Tensor) -> None:
        fitted = Ridge(self.ridge * len(features)).fit(
            features.cpu().double(), targets.cpu().double()
        )
        weight = torch.from_numpy(fitted.coef_).reshape(self.n_outputs, -1)
        state = {"weight": weight, "bias": torch.tensor(fitted.intercept_)}
        self.net.body.load_state_dict({key: v.to(features.dtype) for key, v in state.items()})


class DirectFourier(LeastSquares):
    """A Fourier series with the frequencies of `circuit`, fitted to the data. No circuit is run.

    `ridge` and `decay` are those of `FourierSurrogate.fit`.
    """

    def __init__(
        self,
        net: OnComponents,
        n_outputs: int,
        circuit: nn.Module,
        n_wires: int,
        ridge: float,
        decay: float,
        n_frequencies: int | None = None,
    ) -> None:
        super().__init__(net, n_outputs)
        self.ridge = ridge
        self.decay = decay
        blank = torch.zeros(1, net.axes.shape[1]), torch.zeros(1, n_outputs)
        self.net.body = FourierSurrogate.from_data(
            QuantumLayer(circuit, n_wires), *blank, n_frequencies=n_frequencies
        )

    def fit(self, features: Tensor, targets: Tensor) -> None:
        self.net.body.fit(features, targets, self.ridge, self.decay)  # type: ignore[operator]
