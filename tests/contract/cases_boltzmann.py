from functools import partial

import torch
from torch import nn

from qtorch import QuantumBoltzmannMachine
from qtorch.boltzmann import LanczosSolver
from tests.contract.case import Case

TERMS = {
    "complex": ["XI", "IY", {"ZZ": 1.0, "YY": -0.5}],
    "real": ["XI", "IZ", "YY"],
    "classical": ["ZI", "IZ", "ZZ"],
}


class Reading(nn.Module):
    """Bits have no gradient, so x supplies the target's moments, or weights the results."""

    def __init__(self, terms, quantity, solver="exact"):
        super().__init__()
        self.machine, self.quantity = QuantumBoltzmannMachine(TERMS[terms], solver=solver), quantity
        self.register_buffer("bits", torch.tensor([[0, 1], [1, 1], [0, 0]]))
        nn.init.normal_(self.machine.theta)

    def forward(self, x):
        if self.quantity == "cross_entropy":
            return self.machine.cross_entropy(x)
        if self.quantity == "log_prob":
            return x * self.machine.log_prob(self.bits)
        return x * self.machine.expectations()


CASES = [
    Case(f"boltzmann-{terms}-{quantity}", partial(Reading, terms, quantity), (3,))
    for terms, quantity in [
        ("complex", "cross_entropy"),
        ("complex", "expectations"),
        ("real", "log_prob"),
        ("classical", "log_prob"),
    ]
] + [
    Case(
        "boltzmann-lanczos-log_prob",
        partial(
            Reading, "complex", "log_prob", LanczosSolver(32, 1e-12, dtype=torch.float64, seed=0)
        ),
        (3,),
    )
]
