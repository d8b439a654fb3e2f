"""The mathematics behind the three small experiments."""

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit.quantum_info import DensityMatrix, Pauli, random_density_matrix, random_unitary

from qtorch.studies.kernels import copies
from qtorch.studies.kernels.discrete_log import log_labels, log_table
from qtorch.studies.kernels.pauli_learning import hidden_pauli_state
from qtorch.studies.kernels.single_particle import predict_quadratic


def test_discrete_log_labels():
    x = np.arange(1, 23)
    logs = log_table(23)[x]
    assert [pow(5, int(log), 23) for log in logs] == x.tolist()
    labels = log_labels(logs, 23, 3)
    assert x[labels == 1].tolist() == [4, 8, 9, 10, 11, 16, 17, 18, 20, 21, 22]
    assert ((np.cos(2 * np.pi * (logs - 8) / 22) > 0) == labels).all()
    with pytest.raises(ValueError, match="prime numbers"):
        log_table(25)


@pytest.mark.parametrize(("imaginary", "needed"), [(1j, 9), (0j, 6)])
def test_one_particle_needs_exactly_its_number_of_samples(imaginary, needed):
    x = torch.randn(30, 3, dtype=torch.float64) + imaginary * torch.randn(30, 3)
    evolved = x @ torch.from_numpy(random_unitary(8, seed=0).data[:, [4, 2, 1]]).T
    y = evolved.abs().square() @ torch.tensor([1.0] * 4 + [-1.0] * 4).double()
    errors = [(predict_quadratic(x[:k], y[:k], x) - y).abs().max() for k in (needed, needed - 1)]
    assert errors[0] < 1e-10
    assert errors[1] > 1e-3


def test_two_copies_of_one_qubit():
    probabilities = copies.pair_probabilities(np.array([1, 0.6, -0.3, 0.5]))
    np.testing.assert_allclose(probabilities, [0.38, 0.30, 0.245, 0.075])
    np.testing.assert_allclose(probabilities @ copies.PAIR_SCORES, [1, 0.36, 0.09, 0.25])


def test_two_copies_of_an_entangled_state_match_the_circuit():
    state = random_density_matrix(4, seed=1)
    table = [[state.expectation_value(Pauli(a + b)).real for b in "IXYZ"] for a in "IXYZ"]
    circuit = QuantumCircuit(4)
    circuit.cx([3, 2], [1, 0])
    circuit.h([3, 2])
    expected = DensityMatrix(state.tensor(state)).evolve(circuit).probabilities([0, 2, 1, 3])
    np.testing.assert_allclose(copies.pair_probabilities(np.array(table)).ravel(), expected)


def test_only_pairs_find_a_hidden_pauli_from_few_copies():
    rng = np.random.default_rng(0)
    state = hidden_pauli_state(6, rng)

    def worst(learner, count):
        return np.abs(learner(state, count, rng) - state).max()

    assert worst(copies.from_two_copies, 20_000) < 0.3 < worst(copies.from_single_copies, 20_000)
    assert worst(copies.from_single_copies, 10**9) < 0.01
    assert worst(copies.from_two_copies, 10**9) < 0.03
