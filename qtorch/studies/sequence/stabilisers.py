"""All stabiliser states of a few qubits, and how measuring Paulis moves among them.

A Pauli's number spells it in base 4 with the digits I, X, Y, Z, so it is its token plus one.
"""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_QUBITS = 4  # five have 2,423,520 states, with 2,046 successors each

# The product of the one-qubit Paulis a and b is this phase times the Pauli a XOR b.
_PHASES = np.array([[1, 1, 1, 1], [1, 1, 1j, -1j], [1, -1j, 1, 1j], [1, 1j, -1j, 1]])
Floats = NDArray[np.float64]


def check_qubits(n_qubits: int) -> None:
    if n_qubits not in range(1, MAX_QUBITS + 1):
        raise ValueError(f"n_qubits must be from 1 to {MAX_QUBITS}, got {n_qubits!r}")


def count_states(n_qubits: int) -> int:
    """(2 + 1) (4 + 1) ... (2**n + 1) largest commuting sets of Paulis, each with 2**n signs."""
    return int(2**n_qubits * prod(2**k + 1 for k in range(1, n_qubits + 1)))


def product_signs(n_qubits: int) -> Floats:
    """(4**n, 4**n): P Q is this sign times the Pauli P XOR Q, or 0 if they anticommute."""
    return np.real(reduce(np.kron, [_PHASES] * n_qubits))


def start_expectations(n_qubits: int) -> Floats:
    """(4**n,): each Pauli's expectation in |0...0>."""
    return np.asarray(reduce(np.kron, [np.array([1.0, 0.0, 0.0, 1.0])] * n_qubits))


class StabiliserStates:
    """The states that measuring Paulis reaches from |0...0>, which is state 0.

    After an outcome s = +-1 of P, <Q> becomes (<Q> + s <P Q>) / (1 + s <P>) if Q commutes with P,
    and else 0. Finding all states costs O(states * 16**n).

    Attributes:
        expectations: (states, 4**n - 1), of each token's Pauli.
        successors: (states, 4**n - 1, 2), after each token and outcome. A state stays where it is
            if the outcome is impossible.
    """

    def __init__(self, n_qubits: int) -> None:
        check_qubits(n_qubits)
        self.n_qubits = n_qubits
        self._signs = product_signs(n_qubits)
        numbers = np.arange(4**n_qubits)
        self._products: NDArray[Any] = numbers[:, None] ^ numbers
        # A state's key is a random sum of its expectations, which float64 holds exactly. It is
        # linear, so one matrix product gives the keys of all successors.
        self._weights = np.random.default_rng(0).integers(1 << 44, size=len(numbers)).astype(float)
        states = newest = start_expectations(n_qubits)[None]
        successor_keys = []
        while len(newest):
            successor_keys.append(self._successor_keys(newest))
            keys, places = np.unique(successor_keys[-1], return_index=True)
            unseen = places[~np.isin(keys, states @ self._weights)]
            parents, tokens, outcomes = np.unravel_index(unseen, successor_keys[-1].shape)
            newest = self._after_free_step(newest[parents], tokens + 1, 1 - 2 * outcomes)
            states = np.concatenate([states, newest])
        keys = states @ self._weights
        order = keys.argsort()
        self.expectations = states[:, 1:]
        self.successors = order[keys[order].searchsorted(np.concatenate(successor_keys))]

    def _successor_keys(self, states: Floats) -> Floats:
        kept = states @ (np.abs(self._signs) * self._weights).T
        moved = states @ (self._signs * self._weights[self._products]).T
        if_free = np.stack([kept + moved, kept - moved], 2)
        own = (states @ self._weights)[:, None, None]
        return np.where(states[..., None] == 0, if_free, own)[:, 1:]

    def _after_free_step(
        self, states: Floats, paulis: NDArray[np.intp], signs: NDArray[np.intp]
    ) -> Floats:
        partners = np.take_along_axis(states, self._products[paulis], 1)
        table = self._signs[paulis]
        return np.asarray(np.abs(table) * states + signs[:, None] * table * partners)

    def occupancies(self, length: int) -> Floats:
        """(length, states): the chance of each state before each step, for uniform tokens."""
        chances = np.zeros((length, len(self.expectations)))
        chances[0, 0] = 1
        for step in range(1, length):
            # As many steps lead from one state to another as back, so successors are predecessors.
            chances[step] = chances[step - 1][self.successors].mean((1, 2))
        return chances
