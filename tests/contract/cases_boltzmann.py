import threading
from contextlib import nullcontext
from functools import partial

import torch
from torch import nn
from torch.func import functional_call

from qtorch import QuantumBoltzmannMachine
from qtorch.boltzmann import LanczosSolver
from tests.contract.case import Case

TERMS = {
    "complex": ["XI", "IY", {"ZZ": 1.0, "YY": -0.5}],
    "real": ["XI", "IZ", "YY"],
    "classical": ["ZI", "IZ", "ZZ"],
}

_swapping = threading.RLock()  # `functional_call` changes the module while it runs


class Reading(nn.Module):
    """One of a machine's results, as a module whose theta `functional_call` can replace."""

    def __init__(self, terms, quantity, solver):
        super().__init__()
        self.machine = QuantumBoltzmannMachine(TERMS[terms], solver=solver)
        self.quantity = quantity
        self.register_buffer("bits", torch.tensor([[0, 1], [1, 1], [0, 0]]))
        nn.init.normal_(self.machine.theta, std=0.5)

    def forward(self, moments):
        if self.quantity == "cross_entropy":
            return self.machine.cross_entropy(moments)[None]
        if self.quantity == "log_prob":
            return self.machine.log_prob(self.bits)
        return self.machine.expectations()


class Shifted(nn.Module):
    """Bits have no gradient, so each row of x shifts theta. Checks of x then reach the solver."""

    def __init__(self, terms, quantity, solver="exact"):
        super().__init__()
        self.reading = Reading(terms, quantity, solver)

    def forward(self, x):
        rows = x.reshape(-1, x.shape[-1])
        rows = torch.cat([rows, rows.new_zeros(1, x.shape[-1])])  # so that there is one to stack
        results = []
        with nullcontext() if torch.compiler.is_compiling() else _swapping:
            for row in rows.unbind():
                # A row of the wrong width is left for `cross_entropy` to refuse.
                theta = self.reading.machine.theta + nn.functional.pad(row, (0, 3 - len(row))) / 2
                results.append(functional_call(self.reading, {"machine.theta": theta}, (row,)))
        return torch.stack(results)[:-1].reshape(*x.shape[:-1], len(results[0]))


CASES = [
    Case(f"boltzmann-{terms}-{quantity}", partial(Shifted, terms, quantity), (3,))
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
            Shifted, "complex", "log_prob", LanczosSolver(32, 1e-12, dtype=torch.float64, seed=0)
        ),
        (3,),
    )
]
