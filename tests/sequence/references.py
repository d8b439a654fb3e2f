"""Dense linear algebra that shares no code with the package."""

from functools import reduce
from itertools import product

import numpy as np
import torch
from scipy.linalg import schur

LETTERS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": [[1, 0], [0, -1]]}
START, TRANSITION, EMISSION = (
    torch.tensor(table, dtype=torch.float64)
    for table in ([0.6, 0.4], [[0.7, 0.3], [0.4, 0.6]], [[0.9, 0.1], [0.2, 0.8]])
)


def pauli(text):
    return reduce(np.kron, [np.array(LETTERS[letter], complex) for letter in text])


def matrices(task):
    return np.array([pauli(text) for text in task.paulis])


def born_probability(task, x, y):
    psi, table = np.eye(2**task.n_qubits)[0], matrices(task)
    for token, outcome in zip(x.tolist(), y.tolist(), strict=True):
        psi = (psi + (-1) ** outcome * table[token] @ psi) / 2
    return np.vdot(psi, psi).real


def reachable_states(task):
    """(1, <P_1>, <P_2>, ...) of each."""
    table, rows, pending = matrices(task), set(), [np.eye(2**task.n_qubits)[0]]
    while pending:
        psi = pending.pop()
        if (norm := np.vdot(psi, psi).real) > 1e-9:
            row = (1, *np.rint((table @ psi @ psi.conj()).real / norm))
            if row not in rows:
                rows.add(row)
                pending += [(psi + sign * p @ psi) / norm**0.5 for p in table for sign in (1, -1)]
    return np.array(list(rows))


def generator_of(unitary):
    """The weights for which a model's free unitary is this one."""
    triangle, basis = schur(np.asarray(unitary, complex), "complex")
    logarithm = basis * 1j * np.angle(triangle.diagonal()) @ basis.conj().T
    return torch.tensor((logarithm.real + logarithm.imag) / 2)


def all_strings(n_values, length):
    return torch.tensor(list(product(range(n_values), repeat=length)))


def assert_drawn_from(samples, strings, log_p):
    """Every string's count lies within five standard deviations."""
    counts = (samples[:, None] == strings).all(-1).sum(0)
    expected = len(samples) * log_p.detach().exp()
    assert counts.sum() == len(samples)
    assert ((counts - expected).abs() <= 5 * expected.sqrt() + 1).all()
