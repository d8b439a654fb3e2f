"""Labels made to favour a quantum kernel. They show what is possible, not what data are like."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from qtorch.circuits import Chain
from qtorch.circuits.parts import Device
from qtorch.kernels.embeddings import heisenberg_sweeps, wires_of
from qtorch.kernels.gaussian import Matrix, gaussian_grams
from qtorch.kernels.geometry import ClassicalKernels, Closest
from qtorch.kernels.spectrum import Kernel
from qtorch.kernels.streaming import Rows, stream
from qtorch.layer import QuantumLayer
from qtorch.support.paulis import spell

SWEEPS = 10
REFERENCE_GAMMA = 0.1


def reference_gram(features: ArrayLike | Tensor, n_inputs: int) -> Matrix:
    """The projected kernel at the bandwidth that gives the paper's d, g and engineered labels."""
    return next(gaussian_grams(features, [REFERENCE_GAMMA], n_inputs))[1]


def engineered_labels(
    x: ArrayLike | Tensor, k_quantum: Kernel, noise: float = 0.1, seed: int = 0
) -> NDArray[np.int64]:
    """Labels 0 and 1 for x (N, d) that are easy for `k_quantum` and hardest for classical kernels.

    They exist only for these points, so pass training and test inputs together.
    """
    return labels_attaining(ClassicalKernels(x).closest(k_quantum), noise, seed)


def labels_attaining(closest: Closest, noise: float = 0.1, seed: int = 0) -> NDArray[np.int64]:
    """Cut the hardest real labels at their median, then redraw a share `noise` by a fair coin."""
    if not 0 <= noise <= 1:
        raise ValueError(f"noise must lie between 0 and 1, got {noise!r}")
    redrawn, coin = np.random.default_rng(seed).random((2, len(closest.hardest)))
    labels = closest.hardest > np.median(closest.hardest)
    return np.where(redrawn < noise, coin < 0.5, labels).astype(np.int64)


class _RandomChain(nn.Module):
    couplings: Tensor

    def __init__(self, n_wires: int, seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.register_buffer("couplings", torch.randn(n_wires - 1, generator=generator))

    def forward(self, qdev: Device) -> None:
        heisenberg_sweeps(qdev, self.couplings, SWEEPS)


def quantum_labels(
    circuit: nn.Module, x: Rows, n_wires: int | None = None, seed: int = 0
) -> Tensor:
    """<Z> of wire 0 after the embedding and ten sweeps of Heisenberg bonds: (rows, d) -> (rows,).

    The couplings are standard normal, drawn once from `seed`.
    """
    n_wires = wires_of(circuit, n_wires)
    device = next(iter([*circuit.parameters(), *circuit.buffers(), torch.as_tensor(x[:0])])).device
    evolved = Chain(circuit, _RandomChain(n_wires, seed))
    layer = QuantumLayer(evolved, n_wires, [spell({0: "Z"}, n_wires)]).to(device)
    return stream(layer, layer, x, progress=False)[:, 0]
