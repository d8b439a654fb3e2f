import torch
from torch import nn

from qtorch import FlippedLayer, FourierSurrogate, QuantumLayer, circuits
from qtorch.shadows import ExactFlip, deploy
from tests.contract.case import Case


def _flipped():
    return FlippedLayer(circuits.HardwareEfficient(2, 2), 2, 3, 2)


def _flipped_network():
    weights = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    observables = ["XZ", {"YY": 0.5, "ZI": -1.0}]
    return FlippedLayer(
        circuits.HardwareEfficient(2, 2), 2, 3, 2, observables=observables, weights=weights
    )


def _deployed():
    return deploy(_flipped(), 500)


def _surrogate():
    return FourierSurrogate(QuantumLayer(circuits.Reuploading(2, 1, 3), 2))


def _exact_flip():
    observable = torch.diag(torch.tensor([2.0, 0.0, -1.0, 0.5]))
    return ExactFlip(circuits.AngleEncoding(2, 3), circuits.HardwareEfficient(2), 2, observable)


CASES = [
    Case("shadows-flipped", _flipped, (3,)),
    Case("shadows-flipped-network", _flipped_network, (3,)),
    Case("shadows-deployed", _deployed, (3,)),
    Case("shadows-surrogate", _surrogate, (3,)),
    Case("shadows-exact-flip", _exact_flip, (3,)),
]
