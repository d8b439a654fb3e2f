"""Training steps on the kernel for dense matrices, as multiples of a plain layer's step.

The plain layer is `Reuploading` with Z readout. "Matrix gates" encodes the input by RY and then
applies rings of trainable two-wire unitaries, each by its own `qdev.matrix_exp`. It has as many of
them as the plain layer has blocks. "Noise" is `Reuploading` with depolarising, dephasing and
amplitude damping after every gate, simulated exactly, beside the noiseless layer on twice the
wires, whose state has as many entries. Each result is checked against `backend="torch"`.
"""

from functools import partial

import torch
from torch import Tensor, nn

from qtorch import Noise, QuantumLayer, circuits
from qtorch.circuits.parts import Device
from scripts.benchmarks.harness import Case, median_seconds, sum_of_squares_step

MATRIX_GATES = [(13, 6, 16), (13, 6, 256), (18, 4, 8)]  # wires, depth and batch
NOISE = [(4, 3, 64), (6, 3, 64), (9, 6, 8)]


class Rings(nn.Module):
    def __init__(self, n_wires: int, depth: int) -> None:
        super().__init__()
        self.n_wires = n_wires
        self.weight = nn.Parameter(torch.randn(depth * n_wires, 4, 4, dtype=torch.complex64) / 2)

    def forward(self, qdev: Device, x: Tensor) -> None:
        for wire in range(self.n_wires):
            qdev.ry(wire, x[:, wire])
        for count, generator in enumerate((self.weight - self.weight.mH).unbind()):
            qdev.matrix_exp([count % self.n_wires, (count + 1) % self.n_wires], generator)


def _seconds(layer: QuantumLayer, batch: int, device: str, is_checked: bool) -> float:
    layer.to(device)
    x = torch.rand(batch, layer.n_wires, device=device)
    step = sum_of_squares_step(layer, [x], list(layer.parameters()))
    seconds, (output,) = median_seconds(step, device)
    if is_checked:
        layer.backend = "torch"
        with torch.no_grad():
            torch.testing.assert_close(output[:1], layer(x[:1]), atol=1e-4, rtol=0)
    return seconds


def cases(device: str) -> list[Case]:
    return []


def extra(device: str) -> str:
    noisy = partial(QuantumLayer, noise=Noise(0.01, 0.005, 0.02))
    torch.manual_seed(0)
    work = [
        (f"{n * depth} matrix gates, {n} wires", QuantumLayer(Rings(n, depth)), n, depth, batch)
        for n, depth, batch in MATRIX_GATES
    ] + [
        (
            f"noise, {n} wires, depth {depth}",
            noisy(circuits.Reuploading(n, depth)),
            2 * n,
            depth,
            batch,
        )
        for n, depth, batch in NOISE
    ]
    lines = [
        "| Work | Batch | Its step, ms | Plain step, ms | Multiple |",
        "| --- |" + " --: |" * 4,
    ]
    for name, layer, plain_wires, depth, batch in work:
        own = _seconds(layer, batch, device, is_checked=True)
        plain = _seconds(
            QuantumLayer(circuits.Reuploading(plain_wires, depth)), batch, device, False
        )
        times = f"{1e3 * own:.3g} | {1e3 * plain:.3g}"
        lines.append(f"| {name} | {batch} | {times} | **{own / plain:.2g}x** |")
    return "\n".join(lines)
