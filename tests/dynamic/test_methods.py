"""Other simulators and the method packages handle a dynamic circuit, or refuse it."""

from math import cos, sin

import numpy as np
import pytest
import torch
from qiskit.primitives import StatevectorEstimator
from qiskit_aer import AerSimulator, noise
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, born, circuits, kernels, shadows
from qtorch.sequence import QuantumRNN
from qtorch.shadows.spectrum import read_spectrum
from tests.dynamic.histories import RESET


class Copying(nn.Module):
    """It measures wire 0, and copies the outcome to wire 1."""

    n_wires = 2

    def __init__(self, then=lambda qdev, bit: None):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(0.8))
        self.then = then

    def forward(self, qdev):
        self.apply_to(qdev, self.weight)

    def apply_to(self, qdev, angle):
        qdev.ry(0, angle)
        bit = qdev.measure(0)
        with qdev.when(bit):
            qdev.x(1)
        self.then(qdev, bit)


class Encoding(Copying):
    def forward(self, qdev, x):
        self.apply_to(qdev, x[:, 0])


def selecting(qdev, bit):
    qdev.postselect(bit)


def clearing(qdev, bit):
    qdev.kraus(0, RESET)


@pytest.mark.parametrize(
    "options",
    [{"simulator": "mps"}, {"simulator": "pauli"}, {"estimator": StatevectorEstimator()}],
    ids=["mps", "pauli", "estimator"],
)
def test_simulators_of_gates_run_the_deferred_circuit(options):
    circuit = Copying(lambda qdev, bit: qdev.output("zero", ~bit))
    output = QuantumLayer(circuit, measure=["XX", "IZ", "bit:zero"], **options)()
    assert_close(output, torch.tensor([0, cos(0.8), cos(0.4) ** 2]))
    assert_close(torch.autograd.grad(output[1], circuit.weight)[0], torch.tensor(-sin(0.8)))
    for then, name in [(selecting, "post-selection"), (clearing, "Kraus channel")]:
        with pytest.raises(ValueError, match=name):
            QuantumLayer(Copying(then), **options)()


def test_a_noise_model_acts_as_in_aer():
    model = noise.NoiseModel()
    model.add_all_qubit_quantum_error(noise.amplitude_damping_error(0.3), ["x", "ry"])
    model.add_all_qubit_quantum_error(noise.pauli_error([("X", 0.2), ("I", 0.8)]), ["reset"])
    model.add_readout_error(noise.ReadoutError([[0.8, 0.2], [0.1, 0.9]]), [0])
    layer = QuantumLayer(Copying(lambda qdev, bit: qdev.reset(0)), measure=["IZ", "ZI"])
    exported = circuits.to_qiskit(layer).circuit
    exported.measure_all()
    aer = AerSimulator(noise_model=model, max_parallel_threads=1, seed_simulator=0)
    counts = aer.run(exported, shots=10_000).result().get_counts()
    expected = [sum(n * (1 - 2 * int(key[k])) for key, n in counts.items()) / 1e4 for k in (0, 1)]
    layer.noise = Noise.from_qiskit(model)
    assert_close(layer(), torch.tensor(expected), atol=0.03, rtol=0)


def test_shadows_see_the_mixed_state():
    shadow = shadows.ClassicalShadow.collect(Copying(), snapshots=20_000)
    found = shadow.expectations(["XX", "ZZ", "IZ"])
    np.testing.assert_allclose(found, [0, 1, cos(0.8)], atol=0.08)
    with pytest.raises(ValueError, match="post-selection"):
        shadows.ClassicalShadow.collect(Copying(selecting), snapshots=10)


def test_a_post_selected_layer_has_no_surrogate():
    assert read_spectrum(Encoding(), 2, 1).size == 3
    with pytest.raises(ValueError, match="post-selected"):
        read_spectrum(Encoding(selecting), 2, 1)


def test_a_born_machine_has_the_averaged_probabilities():
    outcomes = torch.tensor([[1.0, 1], [-1, -1]])
    expected = torch.tensor([cos(0.4) ** 2, sin(0.4) ** 2])
    assert_close(born.BornMachine(Copying(), jitter=0.0)().log_prob(outcomes).exp(), expected)
    with pytest.raises(ValueError, match=r"reset|measure"):
        born.BornMachine(Copying(), simulator="mps")().log_prob(outcomes)


@pytest.mark.parametrize("options", [{}, {"simulator": "mps"}], ids=str)
def test_the_fidelity_kernel_needs_pure_states(options):
    x = torch.rand(3, 2)
    with pytest.raises(ValueError, match="mixed"):
        kernels.FidelityKernel(Encoding(), **options)(x, x)


def test_a_recurrent_cell_needs_a_unitary():
    with pytest.raises(ValueError, match="no unitary"):
        QuantumRNN(2, 2, circuit=Encoding())(torch.rand(1, 3, 2))


def test_summary_counts_events_and_names_the_way():
    found = circuits.summary(QuantumLayer(Copying(selecting)))
    assert (found.gates, found.simulator) == ({"ry": 1, "measure": 1, "x": 1}, "branches")
    assert circuits.summary(QuantumLayer(Copying(), measure=["XX"])).simulated_wires == [3]
    assert "M" in circuits.draw(QuantumLayer(Copying(selecting)))
