"""Circuits from functions, and dense linear algebra as the oracle."""

from functools import reduce
from itertools import product

import numpy as np
import torch
from torch import nn

PAULI = {
    "I": np.eye(2),
    "X": np.array([[0, 1], [1, 0]]),
    "Y": np.array([[0, -1j], [1j, 0]]),
    "Z": np.diag([1, -1]),
}
BELL = np.array([1, 0, 0, 1]) / np.sqrt(2)


class Prepare(nn.Module):
    def __init__(self, gates):
        super().__init__()
        self.gates = gates

    def forward(self, qdev):
        self.gates(qdev)


class Encode(nn.Module):
    """`gates(qdev, x, weight)`."""

    def __init__(self, gates):
        super().__init__()
        self.gates, self.weight = gates, nn.Parameter(torch.randn(4))

    def forward(self, qdev, x):
        self.gates(qdev, x, self.weight)


def pauli(string):
    return reduce(np.kron, [PAULI[letter] for letter in string])


def outcomes(state):
    """All 6**n snapshots of a state, as (bases, bits, probability in random bases)."""
    n_wires = len(state).bit_length() - 1
    for bases in product(range(3), repeat=n_wires):
        for bits in product(range(2), repeat=n_wires):
            pairs = zip(bases, bits, strict=True)
            projector = reduce(np.kron, [np.eye(2) + (-1) ** s * PAULI["XYZ"[b]] for b, s in pairs])
            yield bases, bits, (state.conj() @ projector @ state).real / 6**n_wires


def random_state(n_wires, seed=0):
    state = np.random.default_rng(seed).standard_normal((1 << n_wires, 2)) @ [1, 1j]
    return state / np.linalg.norm(state)
