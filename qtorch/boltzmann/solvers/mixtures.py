"""The parts of a mixed state that a device can prepare: random bits, and a circuit after them."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from qtorch.circuits.parts import Device, rotate

START_SPREAD = 0.1  # of the default circuit's angles; the identity itself is often a saddle


class BasisStates(nn.Module):
    """Bit strings in which each bit is a logistic function of those before it. It starts uniform.

    Drawing and scoring a string are exact, and take O(n**2).
    """

    def __init__(self, n_wires: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(n_wires))
        self.weight = nn.Parameter(torch.zeros(n_wires, n_wires))  # read below the diagonal

    def _logits(self, bits: Tensor) -> Tensor:
        return self.bias + (2 * bits - 1) @ self.weight.tril(-1).T

    def log_prob(self, bits: Tensor) -> Tensor:
        return -binary_cross_entropy_with_logits(self._logits(bits), bits, reduction="none").sum(1)

    @torch.no_grad()
    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        """(count, wires) of 0.0 and 1.0."""
        bits = self.bias.new_zeros(count, len(self.bias))
        thresholds = torch.empty_like(bits).uniform_(generator=generator).logit()
        for wire in range(len(self.bias)):
            bits[:, wire] = self._logits(bits)[:, wire] > thresholds[:, wire]
        return bits


class FromBits(nn.Module):
    """Flip the wires whose bit is 1, and apply a circuit."""

    def __init__(self, circuit: nn.Module, n_wires: int) -> None:
        super().__init__()
        self.circuit = circuit
        self.n_wires = n_wires

    def forward(self, qdev: Device, bits: Tensor) -> None:
        rotate(qdev, "y", torch.pi * bits[..., None])
        self.circuit(qdev)


class Brickwork(nn.Module):
    """`depth` times: RY and RZ on each wire, then RXX, RYY and RZZ on even and on odd edges.

    Rotations about Y and Z close the circuit.
    """

    def __init__(self, n_wires: int, depth: int, generator: torch.Generator) -> None:
        super().__init__()

        def angles(*shape: int) -> nn.Parameter:
            draws = torch.randn(shape, generator=generator, device=generator.device)
            return nn.Parameter(START_SPREAD * draws)

        self.singles = angles(depth + 1, n_wires, 2)
        self.pairs = angles(depth, n_wires - 1, 3)
        self.edges = [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]

    def forward(self, qdev: Device) -> None:
        for layer in range(len(self.pairs)):
            rotate(qdev, "yz", self.singles[layer])
            for wire in self.edges:
                for place, gate in enumerate((qdev.rxx, qdev.ryy, qdev.rzz)):
                    gate(wires=[wire, wire + 1], params=self.pairs[layer, wire, place])
        rotate(qdev, "yz", self.singles[-1])
