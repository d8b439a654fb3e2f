"""How a hybrid classifier fares on a noisy device."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from qtorch.acceleration import LAYERS, Accelerated
from qtorch.engine import Noise
from qtorch.tasks.findings import Curve, Findings
from qtorch.tasks.supervised import Supervised


class NoisySupervised(Supervised):
    """A `Supervised` classifier that is validated and tested under noise and shots.

    They replace those of the net's layers, or of an accelerated net. The findings are curves of the
    test accuracy against the shots and against the noise.

    Args:
        net: a module with quantum layers, or an accelerated one, that gives logits.
        noise: a `Noise`, or a dict of its arguments.
        shots: the number of measurements, as for `QuantumLayer`.
        train_noisy: whether training has the noise and the shots too. Otherwise it is exact.
        shot_counts: the numbers of shots at which the test accuracy is measured.
        strengths: the factors on all probabilities of the noise at which it is measured. They are
            used only if `noise` is a dict, and as long as no probability passes 1.
        **options: those of `Supervised`, such as `lr`.
    """

    def __init__(
        self,
        net: nn.Module,
        noise: Noise | Mapping[str, Any],
        shots: int,
        train_noisy: bool = True,
        shot_counts: Sequence[int] = (4, 16, 64, 256, 1024, 4096),
        strengths: Sequence[float] = (0, 0.5, 1, 2, 3, 4),
        **options: Any,
    ) -> None:
        super().__init__(net, **options)
        self.noise = noise
        self.shots = shots
        self.train_noisy = train_noisy
        self.shot_counts = shot_counts
        self.strengths = []
        if isinstance(noise, Noise):
            self.hparams.pop("noise", None)  # as the net is, it is given again on loading
        else:
            largest = Noise(**noise).channels().largest
            self.strengths = [strength for strength in strengths if strength * largest <= 1]
        self.train()

    def train(self, mode: bool = True) -> "NoisySupervised":
        if mode and not self.train_noisy:
            self._set_noise(strength=0, shots=None)
        else:
            self._set_noise(strength=1, shots=self.shots)
        return super().train(mode)

    def on_train_epoch_start(self) -> None:
        self.train()  # after validating, Lightning restores the flags without calling it

    def _set_noise(self, strength: float, shots: int | None) -> None:
        noise = self.noise if strength else None
        if isinstance(noise, Mapping):
            noise = Noise(**_scaled(noise, strength))
        for module in list(self.net.modules()):
            target: Any = module.accelerate_options if isinstance(module, Accelerated) else module
            if isinstance(module, (Accelerated, *LAYERS)):
                target.noise, target.shots = noise, shots

    def _accuracy(self, data: Any, strength: float, shots: int) -> float:
        self._set_noise(strength, shots)
        hits = [self(x.to(self.device)).argmax(1).cpu() == y for x, y in data.test_dataloader()]
        return torch.cat(hits).float().mean().item()

    def findings(self, data: Any) -> Findings:
        findings = super().findings(data)
        by_shots = [self._accuracy(data, 1, shots) for shots in self.shot_counts]
        by_strength = [self._accuracy(data, strength, self.shots) for strength in self.strengths]
        self.eval()
        findings.curves = {
            "Accuracy against shots": Curve(
                "shots", "test accuracy", self.shot_counts, {"": by_shots}, log_x=True
            ),
        }
        if by_strength:
            findings.curves["Accuracy against noise"] = Curve(
                "multiple of the noise", "test accuracy", self.strengths, {"": by_strength}
            )
        return findings


def _scaled(value: Any, factor: float) -> Any:
    """Every probability among the arguments of a `Noise`, times the factor."""
    if isinstance(value, Mapping):
        kept = "method", "trajectories"
        return {key: own if key in kept else _scaled(own, factor) for key, own in value.items()}
    return [factor * own for own in value] if isinstance(value, Sequence) else factor * value
