import random

import numpy as np
import pytest
import torch
from qiskit import QuantumCircuit
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.simulators import density
from qtorch.support import memory
from tests import oracle

STRENGTHS = {"depolarizing": 0.05, "dephasing": 0.03, "amplitude_damping": 0.08}


def aer_state(n_wires, gates, angles, depolarizing=0.0, dephasing=0.0, amplitude_damping=0.0):
    errors = [
        aer.depolarizing_error(depolarizing, 1),
        aer.pauli_error([("Z", dephasing), ("I", 1 - dephasing)]),
        aer.amplitude_damping_error(amplitude_damping),
    ]
    circuit = QuantumCircuit(n_wires)
    for name, wires, indices, inverse in gates:
        matrix = oracle.gate_matrix(name, len(wires), [angles[k] for k in indices])
        qubits = [n_wires - 1 - wire for wire in reversed(wires)]
        circuit.unitary(matrix.conj().T if inverse else matrix, qubits)
        for qubit in qubits:
            for error in errors:
                circuit.append(error, [qubit])
    circuit.save_density_matrix()
    return AerSimulator(method="density_matrix").run(circuit).result().data()["density_matrix"]


def random_case(seed, measure, noise, device):
    gates = oracle.random_gates(random.Random(seed), 4, 12, 5)
    layer = QuantumLayer(oracle.GateList(gates, 3), 4, measure, noise=noise).double()
    return gates, layer.to(device), torch.randn(2, 2, dtype=torch.float64).to(device)


@pytest.mark.parametrize("measure", ["bloch", "probs", ["XYZI", {"IIII": 2.0, "ZIIX": -1.0}]])
@pytest.mark.parametrize("seed", range(4))
def test_exact_noise_matches_aer(seed, measure, device):
    gates, layer, x = random_case(seed, measure, STRENGTHS, device)
    for row, output in zip(x, layer(x).detach().cpu(), strict=True):
        state = aer_state(4, gates, row.tolist() + layer.circuit.weight.tolist(), **STRENGTHS)
        np.testing.assert_allclose(output, oracle.read(state, measure), atol=1e-10)


@pytest.mark.parametrize("measure", ["bloch", "probs"])
def test_trajectories_converge_to_aer_with_their_gradients(measure, device):
    pauli = {"depolarizing": 0.1, "dephasing": 0.05}
    gates, layer, x = random_case(
        1, measure, Noise(**pauli, method="trajectories", trajectories=20_000), device
    )
    state = aer_state(4, gates, x[0].tolist() + layer.circuit.weight.tolist(), **pauli)
    output = layer(x.requires_grad_())
    np.testing.assert_allclose(output[0].detach().cpu(), oracle.read(state, measure), atol=0.025)
    layer.noise.method = "exact"
    gradients = [torch.autograd.grad(y.flatten(1)[:, 2].sum(), x) for y in (output, layer(x))]
    assert_close(*gradients, atol=0.025, rtol=0)


def test_readout_error(device):
    def flip_first(qdev, x, weight):
        qdev.x(0)

    circuit, noise = oracle.Script(flip_first), Noise(readout=0.1)
    layer = QuantumLayer(circuit, 2, "probs", noise=noise).to(device)
    assert_close(layer().cpu(), torch.tensor([0.09, 0.01, 0.81, 0.09]))
    layer = QuantumLayer(circuit, 2, ["ZI", "II", "ZZ", "IZ"], noise=noise).to(device)
    assert_close(layer().cpu(), torch.tensor([-0.8, 1, -0.64, 0.8]))
    layer.shots = 10**8
    assert_close(layer().cpu(), torch.tensor([-0.8, 1, -0.64, 0.8]), atol=1e-3, rtol=0)


def test_states_matrices_and_resets_pass_through_vanishing_noise(device):
    def circuit(qdev, x, weight):
        circuits.AmplitudeEncoding()(qdev, x)
        qdev.controlled_unitary(2, 0, torch.matrix_exp(1j * (weight + weight.T)))
        qdev.reset(1)

    script, x = oracle.Script(circuit, 2, 2), torch.randn(3, 8, dtype=torch.complex64)
    layers = [QuantumLayer(script, 3, "bloch", noise=noise) for noise in (None, Noise(1e-9))]
    assert_close(*(layer.to(device)(x.to(device)) for layer in layers))


def test_gradients_of_inputs_weights_and_strengths(device):
    noise = Noise(*(nn.Parameter(torch.tensor(p)) for p in (0.1, 0.2, 0.3, 0.05)))
    layer = QuantumLayer(circuits.Reuploading(2, 2), 2, "probs", noise=noise)
    layer.to(device, torch.float64)
    x = torch.randn(2, 2, dtype=torch.float64, device=device, requires_grad=True)
    # gradcheck moves the parameters in place.
    assert torch.autograd.gradcheck(
        lambda x, *_: layer(x), (x, *layer.parameters()), fast_mode=True, nondet_tol=1e-12
    )


def test_recomputing_in_chunks_changes_nothing(monkeypatch, device):
    """Full damping makes every channel singular, so no backward pass could invert it."""
    x, results = torch.randn(5, 3, device=device, requires_grad=True), []
    layer = QuantumLayer(circuits.Reuploading(3, 4), 3, noise=Noise(0.02, amplitude_damping=0.1))
    layer.to(device)
    for _ in ("whole", "in chunks"):
        output = layer(x)
        results.append((output, torch.autograd.grad(output.sum(), (x, layer.circuit.weight))))
        monkeypatch.setattr(density, "CHUNK_BYTES", 512)
        monkeypatch.setattr(memory, "SMALL", 0)
    assert_close(*results)
    layer.noise.amplitude_damping = 1.0
    assert_close(layer(x), torch.ones_like(x))
    assert_close(torch.autograd.grad(layer(x).sum(), x)[0], torch.zeros_like(x))


def test_trained_strength_stays_a_probability(device):
    noise = Noise(nn.Parameter(torch.tensor(0.01)))
    layer = QuantumLayer(circuits.AngleEncoding(1), 1, noise=noise).to(device)
    optimizer = torch.optim.Adam(layer.parameters(), 0.01, maximize=True)
    for _ in range(5):
        output = layer(torch.zeros(1, device=device))
        output.backward()
        optimizer.step()
    assert output.item() == 1


def test_wide_circuits(device):
    x = torch.randn(2, 40, device=device)
    separable = QuantumLayer(circuits.AngleEncoding(40), 40, noise=Noise(amplitude_damping=0.25))
    assert_close(separable.to(device)(x), 0.75 * x.cos() + 0.25)
    entangled = QuantumLayer(circuits.HardwareEfficient(14), 14, noise=Noise(1e-12, trajectories=2))
    assert_close(entangled.to(device)(), QuantumLayer(entangled.circuit, 14)())
    entangled.noise.amplitude_damping = 0.1
    with pytest.raises(ValueError, match="stops at 13 interacting wires, got 14"):
        entangled()
    entangled.noise.method = "trajectories"
    with pytest.raises(ValueError, match="amplitude_damping"):
        entangled()


def test_noise_is_exact_unless_trajectories_are_named():
    class Parity(nn.Module):
        def forward(self, qdev):
            for wire in range(qdev.n_wires - 1):
                qdev.cnot([wire, wire + 1])

    def last_wire(n_wires, **options):
        measure = ["I" * (n_wires - 1) + "Z"]
        return QuantumLayer(Parity(), n_wires, measure, noise=Noise(0.05, **options))().item()

    # The parity passes one channel after each CNOT. One trajectory gives 1 or -1.
    assert last_wire(11) == pytest.approx(0.95**10, abs=1e-5)
    assert abs(last_wire(11, trajectories=1)) == pytest.approx(1, abs=1e-5)
    assert last_wire(4, trajectories=1) == pytest.approx(0.95**3, abs=1e-5)
    wide = QuantumLayer(circuits.HardwareEfficient(14), 14, "probs", noise=Noise(0.05))
    with pytest.raises(ValueError, match=r"13 interacting wires, got 14.*method='trajectories'"):
        wide()


@pytest.mark.parametrize("value", [-0.1, 1.5, float("nan")])
@pytest.mark.parametrize("name", [*STRENGTHS, "readout"])
def test_bad_probability_is_named(name, value):
    with pytest.raises(ValueError, match=f"{name} is a probability"):
        Noise(**{name: value})
