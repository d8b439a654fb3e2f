"""The fewest states with which any automaton or HMM can come close to the law of Pauli outcomes."""

from math import log

import numpy as np
from scipy.special import entr

from qtorch.studies.sequence.stabilisers import Floats, StabiliserStates


def least_states(states: StabiliserStates, length: int, tolerance: float) -> dict[str, int]:
    """For an "automaton" and an "hmm", whatever their weights.

    With fewer states, the expected excess NLL on uniform sequences of `length` steps is above
    `tolerance` times that of the best model without memory.
    """
    occupancies = states.occupancies(length)
    allowed = tolerance * memoryless_excess(states, occupancies)
    hmm, automaton = (
        1 + int((floors(states, occupancies) > allowed + 1e-12).sum())
        for floors in (hmm_floors, automaton_floors)
    )
    return {"automaton": max(automaton, hmm), "hmm": hmm}  # an automaton is an HMM


def memoryless_excess(states: StabiliserStates, occupancies: Floats) -> float:
    """In nats per step. The true law pays ln 2 for the share 2**n / (2**n + 1) of free steps."""
    chance = (1 + occupancies.mean(0) @ states.expectations) / 2
    dim = 2**states.n_qubits
    return float((entr(chance) + entr(1 - chance)).mean() - log(2) * dim / (dim + 1))


def hmm_floors(states: StabiliserStates, occupancies: Floats) -> Floats:
    """Entry K - 1 is a lower bound on the excess NLL per step of any HMM with K states.

    Its predicted expectations of all Paulis are linear in its belief, so they lie in an affine
    space of K - 1 dimensions. Their squared error is thus at least the sum of all but the K - 1
    largest eigenvalues of the true ones' covariance (Eckart and Young), and an error e costs at
    least e**2 / 2 nats (Pinsker).
    """
    values = states.expectations
    errors = []
    for chances in occupancies:
        mean = chances @ values
        covariance = (values.T * chances) @ values - np.outer(mean, mean)
        errors.append(np.linalg.eigvalsh(covariance).cumsum()[::-1])
    return np.asarray(np.mean(errors, 0) / (2 * values.shape[1]))


def automaton_floors(states: StabiliserStates, occupancies: Floats) -> Floats:
    """Entry K - 1 is a lower bound on the excess NLL per step of any automaton with K states.

    In each of its states it can at best predict by the mean rho of the quantum states that lead
    there, which gains at most ln 2 (2**n Tr rho**2 - 1) / (4**n - 1) over a coin. Two stabiliser
    states overlap by at most 1/2, so Tr rho**2 is on average at most (1 + m) / 2, where m is the
    chance of the K likeliest of them. The true law's gain is the same formula with m = 1.
    """
    covered = np.sort(occupancies)[:, ::-1].cumsum(1).mean(0)
    n = states.n_qubits
    return np.asarray(log(2) * 2 ** (n - 1) * (1 - covered) / (4**n - 1))
