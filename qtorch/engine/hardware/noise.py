"""The noise model of a `QuantumLayer`."""

import torch
from torch import Tensor, nn

METHODS = ("auto", "exact", "trajectories")
CHANNELS = ("depolarizing", "dephasing", "amplitude_damping", "readout")
Probability = float | nn.Parameter


class Noise(nn.Module):
    """Three channels, in this order, on every wire of every gate, and an error at readout.

    Args:
        depolarizing: p in rho -> (1 - p) rho + p I / 2.
        dephasing: the probability of a Z error.
        amplitude_damping: the probability that |1> decays to |0>.
        readout: the probability that a measured bit is flipped.
        method: "exact" evolves the density matrix, 4**n real numbers per sample. "trajectories"
            averages over random Pauli errors, and so cannot do amplitude damping. "auto" is exact
            up to 10 interacting wires, or whenever trajectories cannot serve.
        trajectories: how many to average per sample.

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
        trajectories: int = 64,
    ) -> None:
        super().__init__()
        if method not in METHODS:
            raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
        if not isinstance(trajectories, int) or trajectories < 1:
            raise ValueError(f"trajectories must be a positive integer, got {trajectories!r}")
        self.depolarizing, self.dephasing = depolarizing, dephasing
        self.amplitude_damping, self.readout = amplitude_damping, readout
        self.method, self.trajectories = method, trajectories
        self.check(project=False)

    def check(self, project: bool = True) -> None:
        """With `project`, first undo an optimiser's step across the edge of [0, 1]."""
        for name in CHANNELS:
            value = getattr(self, name)
            if isinstance(value, Tensor):
                if not isinstance(value, nn.Parameter) or value.dim():
                    raise TypeError(f"{name} must be a number or a scalar nn.Parameter")
                value = (value.data.clamp_(0, 1) if project else value).item()
            if not 0 <= value <= 1:
                raise ValueError(f"{name} is a probability and must lie in [0, 1], got {value}")

    @property
    def acts_on_gates(self) -> bool:
        values = [getattr(self, name) for name in CHANNELS[:3]]
        return any(isinstance(value, Tensor) or value > 0 for value in values)

    @property
    def is_fixed_pauli(self) -> bool:
        values = [getattr(self, name) for name in CHANNELS[:3]]
        return not any(isinstance(value, Tensor) for value in values) and not self.amplitude_damping

    def transfer_matrix(self, like: Tensor) -> Tensor:
        """What the three channels do to a wire's expectations of (I, X, Y, Z)."""
        depolarizing, dephasing, damping = (
            torch.as_tensor(getattr(self, name), dtype=like.dtype, device=like.device)
            for name in CHANNELS[:3]
        )
        plane = (1 - depolarizing) * (1 - 2 * dephasing) * (1 - damping).sqrt()
        diagonal = [torch.ones_like(plane), plane, plane, (1 - depolarizing) * (1 - damping)]
        return torch.stack(diagonal).diag() + damping[None].diag(-3)

    def extra_repr(self) -> str:
        values = {name: torch.as_tensor(getattr(self, name)).item() for name in CHANNELS}
        return ", ".join(f"{name}={value:.4g}" for name, value in values.items() if value)
