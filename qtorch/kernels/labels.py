"""Labels made to favour a quantum kernel. They show what is possible, not what data are like."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from qtorch.circuits import Chain
from qtorch.circuits.parts import Device
from qtorch.functions import Circuit, as_circuit
from qtorch.kernels.embeddings import heisenberg_sweeps
from qtorch.kernels.gaussian import Matrix, gaussian_grams
from qtorch.kernels.geometry import ClassicalKernels, Closest
from qtorch.kernels.spectrum import Kernel
from qtorch.kernels.streaming import Rows, stream
from qtorch.layer import QuantumLayer
from qtorch.support.arguments import wires_of
from qtorch.support.drawing import draw_seed
from qtorch.support.paulis import spell

SWEEPS = 10
DEFAULT_SEED = 0  # so that labels made in two calls belong to one problem
REFERENCE_GAMMA = 0.1
NOISE = 0.1  # the share of engineered labels that a fair coin redraws
LEAST_ERROR = NOISE / 2  # the expected error rate of the rule that made them


def reference_gram(features: ArrayLike | Tensor, n_features: int) -> Matrix:
    """The projected kernel at the bandwidth that gives the paper's d, g and engineered labels.

    That is the paper of Huang et al., and gamma = 0.1 / (n_features Var(features)). The result is
    an array `(N, N)`.

    Args:
        features: the `ProjectedFeatures` of N points, one row each.
        n_features: the width of the circuit's input x, and not that of `features`.
    """
    return next(gaussian_grams(features, [REFERENCE_GAMMA], n_features))[1]


def engineered_labels(
    x: ArrayLike | Tensor,
    k_quantum: Kernel,
    noise: float = NOISE,
    *,
    generator: torch.Generator | np.random.Generator | None = None,
) -> NDArray[np.int64]:
    """Labels 0 and 1, `(N,)`, that are easy for a quantum kernel and hardest for classical ones.

    They exist only for these points, so pass training and test inputs together. They cost
    `O(N**3)`.

    Args:
        x: the points, `(N, d)`.
        k_quantum: their quantum Gram matrix, `(N, N)`.
        noise: the share of the labels that a fair coin redraws.
        generator: the source of that noise, torch's or NumPy's. Without one, every call gives the
            same labels.
    """
    if generator is None:
        generator = np.random.default_rng(DEFAULT_SEED)
    elif isinstance(generator, torch.Generator):
        generator = np.random.default_rng(draw_seed(generator))
    return labels_attaining(ClassicalKernels(x).closest(k_quantum), noise, generator)


def labels_attaining(
    closest: Closest, noise: float = NOISE, seed: int | np.random.Generator = DEFAULT_SEED
) -> NDArray[np.int64]:
    """Cut the hardest real labels at their median, then redraw a share `noise` by a fair coin."""
    if not 0 <= noise <= 1:
        raise ValueError(f"noise must lie between 0 and 1, got {noise!r}")
    redrawn, coin = np.random.default_rng(seed).random((2, len(closest.hardest)))
    labels = closest.hardest > np.median(closest.hardest)
    return np.where(redrawn < noise, coin < 0.5, labels).astype(np.int64)


class _RandomChain(nn.Module):
    couplings: Tensor

    def __init__(self, n_wires: int, generator: torch.Generator) -> None:
        super().__init__()
        couplings = torch.randn(n_wires - 1, generator=generator, device=generator.device)
        self.register_buffer("couplings", couplings)

    def forward(self, qdev: Device) -> None:
        heisenberg_sweeps(qdev, self.couplings, SWEEPS)


def label_layer(circuit: nn.Module, n_wires: int, generator: torch.Generator) -> QuantumLayer:
    """The layer behind `quantum_labels`, with outputs (rows, 1)."""
    evolved = Chain(circuit, _RandomChain(n_wires, generator))
    return QuantumLayer(evolved, n_wires, [spell({0: "Z"}, n_wires)])


def quantum_labels(
    circuit: Circuit,
    x: Rows,
    n_wires: int | None = None,
    *,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Real labels `(rows,)` that a circuit computes from the embedded points.

    A label is `<Z>` of wire 0, after the embedding and ten sweeps of Heisenberg bonds along the
    wires.

    Args:
        circuit: the embedding, with `forward(qdev, x)`.
        x: the points, `(rows, d)`.
        n_wires: the number of qubits; by default the circuit's own `n_wires`.
        generator: the source of the bonds' couplings, which are standard normal. Without one, every
            call uses the same couplings.
    """
    if generator is None:
        generator = torch.Generator().manual_seed(DEFAULT_SEED)
    circuit = as_circuit(circuit)
    n_wires = wires_of(circuit, n_wires)
    device = next(iter([*circuit.parameters(), *circuit.buffers(), torch.as_tensor(x[:0])])).device
    layer = label_layer(circuit, n_wires, generator).to(device)
    return stream(layer, layer, x, progress=False)[:, 0]
