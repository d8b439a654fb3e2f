import numpy as np
import pytest
import torch
from qiskit.circuit.library import efficient_su2
from qiskit.quantum_info import Operator
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from tests import oracle


@pytest.mark.parametrize(("ours", "theirs"), [("chain", "linear"), ("full", "full")])
def test_hardware_efficient_is_qiskits_efficient_su2(ours, theirs):
    circuit = circuits.HardwareEfficient(3, 2, topology=ours).double()
    reference = efficient_su2(3, reps=2, entanglement=theirs, skip_final_rotation_layer=True)
    bound = reference.assign_parameters(circuit.weight.mT.flatten().tolist())
    actual = QuantumLayer(circuit, 3).unitary().detach()
    np.testing.assert_allclose(actual.numpy(), Operator(bound).reverse_qargs().data, atol=1e-12)


def test_strongly_entangling_ranges():
    circuit, gates = circuits.StronglyEntangling(3, 2).double(), []
    for layer, pairs in enumerate([[[0, 1], [1, 2], [2, 0]], [[0, 2], [1, 0], [2, 1]]]):
        gates += [
            ("rot", [w], range(9 * layer + 3 * w, 9 * layer + 3 * w + 3), False) for w in range(3)
        ]
        gates += [("cnot", pair, [], False) for pair in pairs]
    expected = oracle.final_state(3, gates, circuit.weight.flatten().tolist()).data
    np.testing.assert_allclose(
        QuantumLayer(circuit, 3, "state")().detach().numpy(), expected, atol=1e-12
    )


def test_mean_field_bloch_vectors():
    circuit = circuits.MeanField(50)
    theta, phi = circuit.weight[0].T
    expected = torch.stack([theta.sin() * phi.cos(), theta.sin() * phi.sin(), theta.cos()], 1)
    assert_close(QuantumLayer(circuit, 50, "bloch")(), expected)


def test_reuploading_multiplies_the_frequency():
    circuit, x = circuits.Reuploading(1, 3), torch.randn(4, 1)
    torch.nn.init.zeros_(circuit.weight)
    assert_close(QuantumLayer(circuit, 1)(x), (3 * x).cos())


@pytest.mark.parametrize("scale", [1.0, 1e-30, 1e30])
def test_amplitude_encoding_normalises_and_pads(scale):
    state = QuantumLayer(circuits.AmplitudeEncoding(), 2, "state")(
        scale * torch.tensor([3, 0, -4.0])
    )
    assert_close(state, torch.tensor([0.6, 0, -0.8, 0j]))


def test_chain_runs_unchanged_on_torchquantum():
    circuit = circuits.Chain(
        circuits.AmplitudeEncoding(),
        circuits.AngleEncoding(3, 7),
        circuits.StronglyEntangling(3),
        circuits.Chain(
            circuits.Reuploading(3, 2, 7), circuits.HardwareEfficient(3, entangler="cz")
        ),
    )
    x = torch.randn(5, 7)
    assert_close(*(QuantumLayer(circuit, 3, "state", b)(x) for b in ("auto", "torchquantum")))


@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (circuits.AngleEncoding(2), "takes 2 features but x has 5"),
        (circuits.Reuploading(2), "takes 2 features but x has 5"),
        (circuits.AmplitudeEncoding(), "5 features but 2 wires hold 4 amplitudes; use n_wires=3"),
    ],
)
def test_wrong_feature_count(circuit, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(circuit, 2)(torch.ones(3, 5))


def test_a_chain_without_an_encoding_refuses_an_input():
    layer = QuantumLayer(circuits.Chain(circuits.HardwareEfficient(2)), 2)
    with pytest.raises(TypeError, match="takes no input"):
        layer(torch.ones(3, 2))
