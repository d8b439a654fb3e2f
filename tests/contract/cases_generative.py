import torch
from torch import nn

from qtorch import BornMachine, born
from tests.contract.case import Case


class Expectations(nn.Module):
    """x picks the mask, and scales its expectation so that there is a gradient to check."""

    def __init__(self, n_wires, draws):
        super().__init__()
        self.machine = born.IQPBornMachine(n_wires, 3, jitter=0.2)
        self.draws = draws

    def forward(self, x):
        return self.machine(x > 0.25, self.draws)[..., None] * x.cos()


class Conditional(nn.Module):
    def __init__(self, machine):
        super().__init__()
        self.machine = machine
        self.register_buffer("spins", torch.ones(machine.size))

    def forward(self, x):
        q = self.machine(x)
        return torch.cat([q.mean, q.log_prob(self.spins)[..., None]], -1)


def _shifted():
    machine = born.ConditionalBornMachine(
        BornMachine(born.HardwareEfficientAnsatz(3)), n_features=2
    )
    nn.init.normal_(machine.slopes[0], std=0.2)
    return Conditional(machine)


CASES = [
    Case("iqp-exact", lambda: Expectations(4, 16), (4,)),
    Case("born-random-iqp", lambda: Expectations(6, 20), (6,)),
    Case("born-conditional-shifted", _shifted, (2,)),
]
