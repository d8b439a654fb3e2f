import torch
from torch import nn

from qtorch.born import BornMachine, HardwareEfficientAnsatz

EXAMPLE = [[0.3, 0.7, 1.1], [0.5, 0.9, 1.3]]


def machine_at(angles, **options):
    """The default ansatz in float64, with one row of angles per layer."""
    circuit = HardwareEfficientAnsatz(len(angles[0]), len(angles) - 1)
    circuit.weight.data = torch.tensor(angles, dtype=torch.float64)[..., None]
    return BornMachine(circuit, len(angles[0]), **options).double()


def scrambled(module):
    for weight in module.double().parameters():
        nn.init.normal_(weight)
    return module


class Mixed(nn.Module):
    """Gates of many kinds on four wires in a line, one weight in several of them."""

    def __init__(self):
        super().__init__()
        self.angles = nn.Parameter(torch.randn(9))

    def forward(self, qdev):
        a = self.angles
        for wire in range(4):
            qdev.h(wires=wire)
        qdev.u3(wires=0, params=a[:3])
        qdev.crx(wires=[1, 0], params=a[3])
        qdev.rzz(wires=[1, 2], params=2 * a[4])
        qdev.cp(wires=[3, 2], params=a[5])
        qdev.r(wires=2, params=a[6:8])
        qdev.cry(wires=[2, 1], params=a[8] * a[0])
        qdev.rx(wires=3, params=a[4], inverse=True)
        qdev.ry(wires=1, params=0.4)
