import torch
from torch import nn

from qtorch import BornConv2d, BornLinear, BornMachine, born, circuits
from qtorch.born import HardwareEfficientAnsatz
from tests.contract.case import Case


class Moments(nn.Module):
    """All of a training step but its noise."""

    def __init__(self, **options):
        super().__init__()
        self.layer = BornLinear(5, 2, block_size=3, **options)

    def forward(self, x):
        return torch.cat(self.layer.moments(x), -1) + self.layer.kl()


class Shifted(nn.Module):
    """A machine whose angles are shifted by x, and all that its distribution computes exactly."""

    def __init__(self):
        super().__init__()
        circuit = HardwareEfficientAnsatz(3, jitter=0.3)
        self.machine = BornMachine(circuit, 3)
        self.register_buffer("spins", torch.ones(3))

    def forward(self, x):
        # An x of the wrong width gives weights of the wrong shape, for the machine to refuse.
        angles = self.machine.circuit.weight[:, : x.shape[-1]] + x[..., None, :, None] / 4
        q = self.machine({"copies.layer.circuit.weight": angles})
        scores = torch.stack([q.log_prob(self.spins), born.kl_divergence(q)], -1)
        return torch.cat([q.mean, q.pair_moments(1), scores], -1)


def _sampling():
    layer = BornLinear(5, 2).eval()
    layer.posterior.requires_grad_(False)  # a ±1 draw has no derivative in the angles
    return layer


def _own_circuit():
    return Moments(circuit=circuits.HardwareEfficient(3))


CASES = [
    Case("born-moments", Moments, (5,)),
    Case("born-moments-own-circuit", _own_circuit, (5,)),
    Case("born-machine", Shifted, (3,)),
    Case("born-random-linear", lambda: BornLinear(5, 2), (5,)),
    Case("born-random-eval", _sampling, (5,)),
    Case("born-random-conv", lambda: BornConv2d(2, 2, 2), (2, 2, 2)),
]
