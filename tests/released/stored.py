"""What the archive of a release holds, and how its numbers are obtained."""

import torch
import torchquantum as tq
from torch import nn

import qtorch
from qtorch import circuits, kernels, shadows
from qtorch.born import HardwareEfficientAnsatz
from qtorch.circuits.tq_reuploading import TorchQuantumReuploading
from qtorch.sequence import HMM
from qtorch.sequence.tq_cell import TorchQuantumCell

QUICK = "trainer.fast_dev_run=true"
SMALL = ["circuit.n_wires=2", "circuit.depth=1"]
# One for each kind of task. The files that they name are in the archive.
CHECKPOINTS = {
    "classifier": ["experiment=hybrid_digits", *SMALL],
    "regression": ["data=table", "data.path=table.csv", "data.target=y", *SMALL],
    "noisy": ["experiment=hybrid_digits_noisy", *SMALL],
    "projected": ["experiment=pqk_head"],
    "born": ["experiment=born_fashion", "data=digits", "model.held_out=[]", "model.net.hidden=[4]"],
    "meta": ["experiment=born_meta", "circuit.n_wires=3"],
    "measurements": ["experiment=contextual_pauli"],
    "translation": [
        "experiment=contextual_translation",
        "data.path=pairs.tsv",
        "model.net.width=3",
    ],
    "flipped": ["experiment=shadow_flipped"],
    "surrogate": ["experiment=shadow_surrogate"],
    "boltzmann": ["experiment=qbm_xxz", "model.n_wires=3"],
}
RANDOM = {"noisy", "born", "meta"}  # their test metrics rest on shots or on drawn weights
RUN = ["experiment=hybrid_digits", *SMALL, "trainer.max_epochs=2"]
COMPARISON = [
    "-m",
    "experiment=hybrid_digits",
    *SMALL,
    QUICK,
    "comparison.trials=0",
    "comparison.seeds=2",
    "comparison.only=[hybrid,perceptron]",
]
STRINGS = ["ZII", "XXI", "IYZ"]


class RandomCircuit(nn.Module):
    """Its structure is stored beside its weights."""

    def __init__(self):
        super().__init__()
        self.gates = tq.RandomLayer(wires=[0, 1], n_ops=6, seed=3)

    def forward(self, qdev, x):
        qdev.ry(0, x[:, 0])
        self.gates(qdev)


def _flipped():
    return qtorch.FlippedLayer(circuits.HardwareEfficient(2, 2), 2, 3, 2)


def _layer(circuit=None, **options):
    return qtorch.QuantumLayer(circuit or circuits.Reuploading(2, 2, 3), 2, **options)


def _bits(x):
    return (x > 0).long()


def _call(layer, x):
    return layer(x)


def _over_time(layer, x):
    return layer(x[:, None])[0]


# name -> (builds the layer, gives its output for x of shape (4, 3) without drawing anything)
LAYERS = {
    "reuploading": (_layer, _call),
    "torchquantum": (
        lambda: _layer(TorchQuantumReuploading(2), measure="bloch"),
        lambda layer, x: layer(x.T),
    ),
    "random structure": (lambda: _layer(RandomCircuit()), _call),
    "trained noise": (lambda: _layer(noise=qtorch.Noise(nn.Parameter(torch.rand(()) / 4))), _call),
    "born machine": (
        lambda: qtorch.BornMachine(HardwareEfficientAnsatz(3, jitter=1.0), 3),
        lambda layer, x: x * layer().mean,
    ),
    "born linear": (
        lambda: qtorch.BornLinear(3, 2, block_size=3),
        lambda layer, x: torch.cat(layer.moments(x)) + layer.kl(),
    ),
    "born convolution": (
        lambda: qtorch.BornConv2d(1, 2, 2),
        lambda layer, x: layer.kl(),
    ),
    "rnn": (lambda: qtorch.QuantumRNN(3, 2), _over_time),
    "rnn with a circuit": (
        lambda: qtorch.QuantumRNN(3, 2, circuit=TorchQuantumCell(2, 1)),
        _over_time,
    ),
    "rnn on tokens": (
        lambda: qtorch.QuantumRNN(2, 2, batch_first=True, mode="measure"),
        lambda layer, x: layer.log_prob(_bits(x), _bits(x.flip(0))).exp(),  # some are impossible
    ),
    "contextual": (lambda: qtorch.ContextualRNN(3, 2), _over_time),
    "hmm": (lambda: HMM(2, 3), lambda layer, x: layer(_bits(x))),
    "enhanced hmm": (lambda: qtorch.BasisEnhancedHMM(2, 2), lambda layer, x: layer(_bits(x))),
    "enhanced net": (
        lambda: qtorch.BasisEnhancedBayesNet([[], [0], [0]], 2),
        lambda layer, x: layer(_bits(x)),
    ),
    "projected features": (
        lambda: qtorch.ProjectedFeatures(kernels.HeisenbergEmbedding(3, steps=1, trainable=True)),
        _call,
    ),
    "projected kernel": (
        lambda: kernels.ProjectedKernel(kernels.IQPEmbedding(3, trainable=True)),
        lambda layer, x: layer(x, x.flip(0)),
    ),
    "flipped": (_flipped, _call),
    "deployed": (lambda: shadows.deploy(_flipped(), 200), _call),
    "surrogate": (lambda: qtorch.FourierSurrogate(_layer(circuits.Reuploading(2, 1, 3))), _call),
    "boltzmann": (
        lambda: qtorch.QuantumBoltzmannMachine("fully_connected", 3),
        lambda layer, x: layer.log_prob(_bits(x)),
    ),
}
