"""Simulate each point once, and take its features, its label and its fidelities from that state."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from qtorch.baselines.selection import Array
from qtorch.circuits.parts import Device
from qtorch.kernels.embeddings import Embedding, RotationEmbedding
from qtorch.kernels.features import ProjectedFeatures
from qtorch.kernels.labels import label_layer, quantum_labels
from qtorch.kernels.modules import FidelityKernel
from qtorch.kernels.streaming import PROGRESS_DELAY
from qtorch.layer import QuantumLayer
from qtorch.support import memory
from qtorch.support.precision import full_precision

STEP_BYTES = 1 << 24  # of the states in flight, so that they stay in the cache
FULL_PRECISION_BYTES = 1 << 32  # states that would take more are held in float16
AMPLITUDES_AT_ONCE = 1 << 12  # of each state, in one matrix product


@dataclass
class Embedded:
    """Points under a feature map. There is no fidelity kernel if their states do not fit."""

    features: Array | Tensor
    fidelity: Array | None = None
    labels: Tensor | None = None


class HeldStates:
    """The states of a data set, for their fidelities. Raises `MemoryError` if they do not fit.

    Above 4 GiB they are held in float16. That moves each amplitude by at most 2**-11 of itself,
    and a fidelity by at most 0.002; on wide states the errors cancel to far less.
    """

    def __init__(self, n_rows: int, n_wires: int, device: torch.device) -> None:
        n_bytes = n_rows * memory.state_bytes(n_wires, torch.float32)
        dtype = torch.float32 if n_bytes <= FULL_PRECISION_BYTES else torch.float16
        memory.require_bytes(
            n_bytes * dtype.itemsize // 4, device, f"{n_rows} states", "use fewer rows or wires"
        )
        self.parts = torch.empty(n_rows, 2, 1 << n_wires, dtype=dtype, device=device)
        self.scale = 2.0 ** (n_wires // 2)  # keeps amplitudes within float16's normal range

    def put(self, start: int, states: Tensor) -> None:
        self.parts[start : start + len(states)] = torch.view_as_real(states * self.scale).mT

    def fidelities(self) -> Array:
        """|<x|x'>|**2 for all pairs, at 3 rows**2 2**wires operations in place of 8.

        For states R + iI, the overlaps are (R + I)(R + I)' - M - M' + i (M' - M), with M = R I'.
        """
        size = len(self.parts)
        total = self.parts.new_zeros(size, size, dtype=torch.float64)
        mixed = torch.zeros_like(total)
        with full_precision(total.device):
            for block in self.parts.split(AMPLITUDES_AT_ONCE, -1):
                real, imaginary = block.float().unbind(1)
                total += _with_itself(real + imaginary)
                mixed += real @ imaginary.T
        squares = (total - mixed - mixed.T).square() + (mixed.T - mixed).square()
        norms = squares.diagonal().sqrt()
        return (squares / norms / norms[:, None]).numpy(force=True)


def _with_itself(rows: Tensor) -> Tensor:
    """rows @ rows.T, of which NumPy computes only one triangle."""
    if rows.device.type != "cpu":
        return rows @ rows.T
    return torch.from_numpy(rows.numpy() @ rows.numpy().T)


class _Given(nn.Module):
    def forward(self, qdev: Device, states: Tensor) -> None:
        qdev.set_states(states)


@torch.no_grad()
def embed(
    circuit: Embedding, x: Array, device: torch.device, generator: torch.Generator | None = None
) -> Embedded:
    """The projected features and fidelities of x, and with a generator its `quantum_labels`."""
    rows = torch.from_numpy(x.astype(np.float32)).to(device)
    if isinstance(circuit, RotationEmbedding):
        return _embed_product(circuit.to(device), rows, generator)
    n_wires = circuit.n_wires
    try:
        held = HeldStates(len(rows), n_wires, device)
    except MemoryError:
        held = None
    simulate = QuantumLayer(circuit, n_wires, "state").to(device)
    readers: list[nn.Module] = [ProjectedFeatures(_Given(), n_wires).to(device)]
    if generator is not None:
        readers.append(label_layer(_Given(), n_wires, generator).to(device))
    step = max(STEP_BYTES // memory.state_bytes(n_wires, torch.float32), torch.get_num_threads())
    readings = []
    starts = range(0, len(rows), step)
    for start in tqdm(starts, f"{n_wires} wires", delay=PROGRESS_DELAY, disable=None, leave=False):
        states = simulate(rows[start : start + step])
        readings.append(torch.cat([read(states) for read in readers], 1).cpu())
        if held is not None:
            held.put(start, states)
    features, labels = torch.cat(readings).tensor_split([3 * n_wires], 1)
    fidelity = None if held is None else held.fidelities()
    return Embedded(features, fidelity, None if generator is None else labels[:, 0])


def _embed_product(circuit: Embedding, rows: Tensor, generator: torch.Generator | None) -> Embedded:
    """A product state needs no state vector: it is a matrix product state of bond 1."""
    kernel = FidelityKernel(circuit, simulator="mps").to(rows.device)
    return Embedded(
        ProjectedFeatures(circuit).to(rows.device).transform(rows).cpu(),
        kernel.gram(kernel.transform(rows)).cpu().double().numpy(),
        None if generator is None else quantum_labels(circuit, rows, generator=generator).cpu(),
    )
