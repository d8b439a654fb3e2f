"""The circuit of `born_inference`, written with TorchQuantum's own modules."""

import torch

from qtorch.born.ansatzes import JITTER
from qtorch.circuits import parts

try:
    import torchquantum as tq
except ImportError as error:
    raise ImportError(
        "this circuit is written in TorchQuantum; install qtorch's [torchquantum] extra, "
        "or pass circuit=born_ansatz for the built-in one"
    ) from error


class TorchQuantumAnsatz(tq.QuantumModule):
    """`HardwareEfficientAnsatz` with its default gates."""

    def __init__(self, n_wires: int, depth: int = 1) -> None:
        super().__init__()
        self.n_wires = n_wires
        self.rotations = tq.QuantumModuleList(
            tq.Op1QAllLayer(tq.RY, n_wires, has_params=True, trainable=True)
            for _ in range(depth + 1)
        )
        self.ladder = tq.Op2QAllLayer(tq.CNOT, n_wires)
        for number, layer in enumerate(self.rotations):
            for angle in layer.parameters():
                torch.nn.init.normal_(angle, 0.0 if number else torch.pi / 2, JITTER)

    def forward(self, qdev: parts.Device) -> None:
        for number, layer in enumerate(self.rotations):
            if number:
                self.ladder(qdev)
            layer(qdev)
