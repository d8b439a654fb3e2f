import torch
from torch import nn

from qtorch import BornConv2d, BornLinear, BornMachine
from qtorch.born import HardwareEfficientAnsatz
from tests.contract.case import Case


class Moments(nn.Module):
    """All of a training step but its noise."""

    def __init__(self):
        super().__init__()
        self.layer = BornLinear(5, 2, block_size=3)

    def forward(self, x):
        return torch.cat(self.layer.moments(x), -1) + self.layer.kl()


class Entropy(nn.Module):
    def __init__(self):
        super().__init__()
        self.machine = BornMachine(HardwareEfficientAnsatz(3, jitter=1.0), 3)

    def forward(self, x):
        if x.shape[-1] != 3:
            raise ValueError(f"got {x.shape[-1]} features")
        q = self.machine()
        return x * q.mean + q.entropy()


def _sampling():
    layer = BornLinear(5, 2).eval()
    layer.posterior.requires_grad_(False)  # a ±1 draw has no derivative in the angles
    return layer


CASES = [
    Case("born-moments", Moments, (5,)),
    Case("born-machine", Entropy, (3,)),
    Case("born-random-linear", lambda: BornLinear(5, 2), (5,)),
    Case("born-random-eval", _sampling, (5,)),
    Case("born-random-conv", lambda: BornConv2d(2, 2, 2), (2, 2, 2)),
]
