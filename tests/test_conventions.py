"""What docs/conventions.md promises of all packages alike."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import qtorch
from qtorch import born, circuits, kernels, sequence, shadows

SAMPLERS = {  # name -> (builds the model, the shape of one draw)
    "born": (lambda: qtorch.BornMachine(born.HardwareEfficientAnsatz(3)), (3,)),
    "chain": (lambda: qtorch.BornMachine(born.HardwareEfficientAnsatz(3), simulator="mps"), (3,)),
    "spins": (lambda: born.Bernoullis(3)(), (3,)),
    "boltzmann": (lambda: qtorch.QuantumBoltzmannMachine("chain", 3), (3,)),
    "net": (lambda: sequence.BayesNet([[], [0], [0]], hidden=[0]), (2,)),
    "enhanced net": (lambda: qtorch.BasisEnhancedBayesNet([[], [0], [0]], hidden=[0]), (2,)),
    "hmm": (lambda: sequence.HMM(2, 2), ()),
    "enhanced hmm": (lambda: qtorch.BasisEnhancedHMM(2, 2), ()),
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("name", SAMPLERS)
def test_sample_takes_a_count_or_a_shape(name):
    build, one_draw = SAMPLERS[name]
    model = build()
    counted = model.sample(20, generator=seeded())
    assert counted.shape == (20, *one_draw)
    for same in [(20,), [20], torch.Size([20]), np.int64(20)]:
        assert model.sample(same, generator=seeded()).equal(counted)
    assert model.sample((2, 3)).shape == (2, 3, *one_draw)
    if one_draw:
        assert model.sample().shape == one_draw
        assert model.sample(0).shape == (0, *one_draw)
    for wrong in [-1, 2.0, (2, -1), "5", None]:
        with pytest.raises(ValueError, match="a count such as"):
            model.sample(wrong)


class Silent(nn.Module):
    """It does not say how many wires it has."""

    def forward(self, qdev):
        qdev.h(wires=0)


WIRES_FOUND = {
    "layer": lambda circuit: qtorch.QuantumLayer(circuit).n_wires,
    "born": lambda circuit: qtorch.BornMachine(circuit).n_wires,
    "flipped": lambda circuit: qtorch.FlippedLayer(circuit, in_features=2).quantum.n_wires,
    "record": lambda circuit: qtorch.ClassicalShadow.collect(circuit, snapshots=2).n_wires,
    "flip": lambda circuit: shadows.ExactFlip(Silent(), circuit, observable="ZII").ansatz.n_wires,
    "features": lambda circuit: qtorch.ProjectedFeatures(circuit).n_wires,
    "fidelity": lambda circuit: kernels.FidelityKernel(circuit).layer.n_wires,
    "rnn": lambda circuit: qtorch.QuantumRNN(2, circuit=circuit).n_wires,
    "mixed rnn": lambda circuit: qtorch.QuantumRNN(2, cell="mixed", circuit=circuit).n_wires + 2,
}


@pytest.mark.parametrize("name", WIRES_FOUND)
def test_wires_come_from_the_circuit(name):
    ansatz = circuits.HardwareEfficient(3)
    assert WIRES_FOUND[name](ansatz) == 3
    assert WIRES_FOUND[name](circuits.Chain(Silent(), circuits.MeanField(2), ansatz)) == 3
    with pytest.raises(ValueError, match="pass n_wires="):
        WIRES_FOUND[name](Silent())


def test_wires_that_are_given_win():
    assert qtorch.QuantumLayer(circuits.HardwareEfficient(2), 3)().shape == (3,)


@pytest.mark.parametrize(
    ("call", "way_out"),
    [
        (lambda circuit: qtorch.FlippedLayer(circuit, 4), "in_features="),
        (lambda circuit: qtorch.ClassicalShadow.collect(circuit, 1000), "snapshots="),
        (lambda circuit: shadows.ExactFlip(circuit, circuit, "ZZ"), "observable="),
        (lambda circuit: qtorch.QuantumRNN(2), "needs n_wires"),
        (lambda circuit: qtorch.QuantumRNN(2, cell="mixed", circuit=circuit), "wider circuit"),
    ],
)
def test_an_argument_that_is_missing_after_n_wires_is_named(call, way_out):
    with pytest.raises((TypeError, ValueError), match=way_out):
        call(circuits.HardwareEfficient(2))


@pytest.mark.parametrize("depth", [0, 1, 3])
def test_depth_counts_blocks_of_rotations_and_entanglers(depth):
    ansatz = born.HardwareEfficientAnsatz(3, depth, jitter=1.0)
    general = circuits.HardwareEfficient(3, depth, axes="y", topology="chain", final_rotations=True)
    general.load_state_dict(ansatz.state_dict())
    layer = qtorch.QuantumLayer(general, measure="probs")
    names = [entry.name for entry in layer.tape().entries]
    assert names == (["ry"] * 3 + ["cnot"] * 2) * depth + ["ry"] * 3
    assert_close(qtorch.BornMachine(ansatz)().table(), layer())


def test_a_hypernetwork_refuses_at_once_what_free_energy_would():
    with pytest.raises(TypeError, match="estimator"):
        born.Hypernetwork(born.Bernoullis(2), nn.Identity(), estimator="score")


def test_made_up_labels_repeat_unless_a_generator_varies_them():
    x = torch.randn(40, 2).double()
    circuit = kernels.IQPEmbedding(2)
    gram = kernels.reference_gram(qtorch.ProjectedFeatures(circuit)(x).detach(), n_features=2)
    for labels in (
        lambda **options: kernels.engineered_labels(x, gram, noise=1, **options).tolist(),
        lambda **options: kernels.quantum_labels(circuit, x, **options).tolist(),
    ):
        assert labels() == labels()
        assert labels(generator=seeded(1)) == labels(generator=seeded(1))
        assert labels(generator=seeded(1)) != labels(generator=seeded(2))
