from functools import reduce

import numpy as np
import pytest
import torch
from scipy.linalg import expm
from torch.testing import assert_close

from qtorch import ProjectedFeatures, QuantumLayer
from qtorch.kernels import (
    FidelityKernel,
    HeisenbergEmbedding,
    IQPEmbedding,
    ProjectedKernel,
    RotationEmbedding,
    quantum_labels,
)

POINTS = torch.tensor([[0.3, 0.5], [0.1, -0.2]], dtype=torch.float64)
PAULIS = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
EXCHANGE = sum(np.kron(pauli, pauli) for pauli in PAULIS)


def near(expected):
    return pytest.approx(expected, abs=1e-6)


def bond(angle, place, n_wires):
    factors = np.eye(2**place), expm(-1j * angle * EXCHANGE), np.eye(2 ** (n_wires - place - 2))
    return reduce(np.kron, factors)


def starting_in(angles, **options):
    circuit = HeisenbergEmbedding(len(angles) - 1, scale=1, **options).double()
    circuit.initial.copy_(torch.tensor(angles, dtype=torch.float64))
    return circuit


def test_e1_kernels():
    circuit = RotationEmbedding(2, scale=1)
    assert FidelityKernel(circuit)(POINTS)[0, 1].item() == near(0.561895)
    assert ProjectedKernel(circuit)(POINTS)[0, 1].item() == near(0.162359)


def test_e1_has_its_closed_form_on_100_wires():
    x = torch.randn(5, 100, dtype=torch.float64)
    expected = torch.stack([0 * x, -(0.6 * x).sin(), (0.6 * x).cos()], -1).flatten(1)
    assert_close(ProjectedFeatures(RotationEmbedding(100))(x), expected, atol=1e-12, rtol=0)


def test_e2_values():
    circuit = IQPEmbedding(2, scale=1)
    expected = [0.510828, 0.441597, 0.681179, 0.845681, 0.076986, 0.445931]
    assert ProjectedFeatures(circuit)(POINTS[0]).tolist() == near(expected)
    assert FidelityKernel(circuit)(POINTS)[0, 1].item() == near(0.699157)


def test_e2_is_a_phase_of_u_plus_u_squared():
    x = torch.randn(4, 3, dtype=torch.float64)
    u = 0.3 * x.numpy() @ (1 - 2 * (np.arange(8)[:, None] >> np.array([2, 1, 0]) & 1)).T
    phases, hadamard = np.exp(1j * (u + u**2)), reduce(np.kron, [[[1, 1], [1, -1]]] * 3)
    states = phases * (phases @ hadamard) / 8
    expected = np.abs(states @ states.conj().T) ** 2
    np.testing.assert_allclose(FidelityKernel(IQPEmbedding(3))(x), expected, atol=1e-12)


def test_one_bond():
    circuit = starting_in([[0, 0], [np.pi, 0]], steps=1, time=1)
    assert ProjectedFeatures(circuit)(POINTS[0, :1])[2].item() == near(0.362358)


def test_e3_values_and_conserved_spin():
    circuit = starting_in([[0, 0], [np.pi, 0], [np.pi / 2, 0]])
    bloch = ProjectedFeatures(circuit)(POINTS[0]).view(3, 3)
    assert bloch[0].tolist() == near([0.120830, 0.008929, 0.732169])
    assert bloch.sum(0).tolist() == near([1, 0, 0])


def test_e3_starts_from_its_own_seed_alone():
    first, again = HeisenbergEmbedding(3000).initial, HeisenbergEmbedding(3000).initial
    assert torch.equal(first, again)
    assert not torch.equal(first, HeisenbergEmbedding(3000, seed=1).initial)
    assert first[:, 0].cos().square().mean().item() == pytest.approx(1 / 3, abs=0.02)  # Haar


@pytest.mark.parametrize("embedding", [RotationEmbedding, IQPEmbedding, HeisenbergEmbedding])
def test_embeddings_are_traced_once_and_run_on_torchquantum(embedding):
    circuit, x = embedding(2, trainable=True), torch.randn(3, 2)
    ours, theirs = ProjectedFeatures(circuit), ProjectedFeatures(circuit, backend="torchquantum")
    assert_close(ours(x), theirs(x), atol=2e-5, rtol=0)
    assert ours.layer.untraced_because is None


def test_quantum_labels_follow_the_random_chain():
    circuit, x = IQPEmbedding(3), torch.randn(4, 3, dtype=torch.float64)
    couplings = torch.randn(2, generator=torch.Generator().manual_seed(5)).double().numpy()
    sweep = bond(couplings[1], 1, 3) @ bond(couplings[0], 0, 3)
    states = QuantumLayer(circuit, 3, "state")(x).numpy() @ np.linalg.matrix_power(sweep, 10).T
    expected = np.abs(states) ** 2 @ np.repeat([1, -1], 4)
    labels = quantum_labels(circuit, x, generator=torch.Generator().manual_seed(5))
    np.testing.assert_allclose(labels, expected, atol=1e-10)
