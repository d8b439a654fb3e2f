"""The circuit of the hybrid experiments, written with TorchQuantum's own modules."""

from torch import Tensor

from qtorch.circuits import parts
from qtorch.support.checks import check_choice, check_positive

try:
    import torchquantum as tq
except ImportError as error:
    raise ImportError(
        "this circuit is written in TorchQuantum; install qtorch's [torchquantum] extra, "
        "or pass circuit=reuploading for the built-in one"
    ) from error


class TorchQuantumReuploading(tq.QuantumModule):
    """`depth` times: RY(x[:, w]) and RZ(x[:, n_wires + w]), a trainable U3, then CNOTs."""

    def __init__(self, n_wires: int, depth: int = 1, *, topology: str = "ring") -> None:
        super().__init__()
        check_positive(n_wires=n_wires, depth=depth)
        check_choice("topology", topology, parts.TOPOLOGIES)
        self.n_wires, self.n_features, self.topology = n_wires, 2 * n_wires, topology
        self.encoder = tq.GeneralEncoder(
            [
                {"input_idx": [k], "func": "ry" if k < n_wires else "rz", "wires": [k % n_wires]}
                for k in range(self.n_features)
            ]
        )
        self.layers = tq.QuantumModuleList(
            tq.Op1QAllLayer(tq.U3, n_wires, has_params=True, trainable=True) for _ in range(depth)
        )

    def forward(self, qdev: parts.Device, x: Tensor) -> None:
        parts.check_features(self, x, self.n_features)
        for layer in self.layers:
            self.encoder(qdev, x)
            layer(qdev)
            parts.entangle(qdev, self.n_wires, self.topology)
