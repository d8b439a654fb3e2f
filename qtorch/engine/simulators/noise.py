"""The noise model of a `QuantumLayer`."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qtorch.support.torch_private import under_transform

METHODS = ("auto", "exact", "trajectories")
CHANNELS = ("depolarizing", "dephasing", "amplitude_damping", "readout")
Probability = float | nn.Parameter


class Channels(NamedTuple):
    """A `Noise` as the plain values of one call. A trained probability is a scalar tensor."""

    depolarizing: float | Tensor
    dephasing: float | Tensor
    amplitude_damping: float | Tensor
    readout: float | Tensor
    method: str
    trajectories: int | None

    def checked(self) -> "Channels":
        """Tensors are not read, since that would make a GPU wait."""
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}")
        count = self.trajectories
        if count is not None and (not isinstance(count, int) or count < 1):
            raise ValueError(f"trajectories must be a positive integer, got {count!r}")
        for name in CHANNELS:
            if not isinstance(value := getattr(self, name), Tensor):
                _check_probability(name, value)
        return self

    @property
    def tensors(self) -> list[Tensor]:
        return [value for value in self if isinstance(value, Tensor)]

    @property
    def on_gates(self) -> tuple[float | Tensor, ...]:
        return self.depolarizing, self.dephasing, self.amplitude_damping

    @property
    def acts_on_gates(self) -> bool:
        return any(isinstance(value, Tensor) or value > 0 for value in self.on_gates)

    @property
    def is_fixed_pauli(self) -> bool:
        is_trained = any(isinstance(value, Tensor) for value in self.on_gates)
        return not is_trained and not self.amplitude_damping

    def transfer_matrix(self, like: Tensor) -> Tensor:
        """What the three channels do to a wire's expectations of (I, X, Y, Z)."""
        depolarizing, dephasing, damping = (
            value.to(like) if isinstance(value, Tensor) else like.new_full((), value)
            for value in self.on_gates
        )
        plane = (1 - depolarizing) * (1 - 2 * dephasing) * (1 - damping).sqrt()
        diagonal = [torch.ones_like(plane), plane, plane, (1 - depolarizing) * (1 - damping)]
        return torch.stack(diagonal).diag() + damping[None].diag(-3)


def _check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is a probability and must lie in [0, 1], got {value}")


class Noise(nn.Module):
    """Three channels, in this order, on every wire of every gate, and an error at readout.

    Args:
        depolarizing: p in rho -> (1 - p) rho + p I / 2.
        dephasing: the probability of a Z error.
        amplitude_damping: the probability that |1> decays to |0>.
        readout: the probability that a measured bit is flipped.
        method: "exact" evolves the density matrix, 4**n real numbers per sample. "trajectories"
            averages over random Pauli errors, and so cannot do amplitude damping. "auto" is exact,
            unless `trajectories` is given and more than 10 wires interact.
        trajectories: how many to average per sample; 64 by default.

    A probability given as a scalar `nn.Parameter` is trained with the layer, within [0, 1].
    """

    def __init__(
        self,
        depolarizing: Probability = 0.0,
        dephasing: Probability = 0.0,
        amplitude_damping: Probability = 0.0,
        readout: Probability = 0.0,
        *,
        method: str = "auto",
        trajectories: int | None = None,
    ) -> None:
        super().__init__()
        self.depolarizing = depolarizing
        self.dephasing = dephasing
        self.amplitude_damping = amplitude_damping
        self.readout = readout
        self.method = method
        self.trajectories = trajectories
        for name, weight in self.named_parameters():
            if not weight.dim():
                _check_probability(name, weight.item())
        self.channels()

    def channels(self) -> Channels:
        """The values for one call, after undoing an optimiser's step across the edge of [0, 1]."""
        values: list[Any] = []
        for name in CHANNELS:
            value = getattr(self, name)
            if not isinstance(value, Tensor):
                values.append(float(value))
                continue
            if value.dim() or name not in self._parameters:
                raise TypeError(f"{name} must be a number or a scalar nn.Parameter")
            if torch.compiler.is_exporting() or under_transform():  # no weight may change there
                value = value + (value.clamp(0, 1) - value).detach()
            else:
                value.data.clamp_(0, 1)
            values.append(value)
        values += [self.method, self.trajectories]
        return Channels(*values).checked()

    def extra_repr(self) -> str:
        values = {name: torch.as_tensor(getattr(self, name)).item() for name in CHANNELS}
        return ", ".join(f"{name}={value:.4g}" for name, value in values.items() if value)
