"""A circuit for `QuantumRNN`, written with TorchQuantum's own modules."""

from torch import Tensor

from qtorch.circuits import parts
from qtorch.support.checks import check_positive

try:
    import torchquantum as tq
except ImportError as error:
    raise ImportError(
        "this circuit is written in TorchQuantum; install qtorch's [torchquantum] extra, "
        "or pass circuit=none for a free unitary"
    ) from error


class TorchQuantumCell(tq.QuantumModule):
    """`depth` times: RY and RZ on every wire by angles of their own from x, then a ring of CNOTs.

    The last ring is left out.
    """

    def __init__(self, n_wires: int, depth: int = 3) -> None:
        super().__init__()
        check_positive(n_wires=n_wires, depth=depth)
        self.n_wires = n_wires
        self.depth = depth
        self.n_features = 2 * n_wires * depth
        self.rotations = tq.GeneralEncoder(
            [
                {"input_idx": [k], "func": "rz" if k % 2 else "ry", "wires": [k // 2]}
                for k in range(2 * n_wires)
            ]
        )

    def forward(self, qdev: parts.Device, x: Tensor) -> None:
        parts.check_features(self, x, self.n_features)
        for layer, angles in enumerate(x.chunk(self.depth, 1)):
            parts.entangle(qdev, self.n_wires, "ring" if layer else "none")
            self.rotations(qdev, angles)
