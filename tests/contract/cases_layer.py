from functools import partial

import torchquantum as tq

from qtorch import Noise, QuantumLayer, circuits
from tests.backends import engine
from tests.contract.case import Case


class Mixed(tq.QuantumModule):
    """Operators, a stock layer that keeps its device, and functional gates."""

    def __init__(self):
        super().__init__()
        self.encode = tq.RY()
        self.layer = tq.RXYZCXLayer0({"n_wires": 2, "n_blocks": 1})
        self.last = tq.CRX(has_params=True, trainable=True)

    def forward(self, qdev, x):
        self.encode(qdev, wires=0, params=x[:, 0])
        tq.functional.rx(qdev, wires=1, params=x[:, 1] * x[:, 2])
        self.layer(qdev)
        self.last(qdev, wires=[1, 0])


def _build(kind, name):
    backend = "auto" if name in ("numba", "triton") else name
    if kind == "operators":
        return QuantumLayer(Mixed(), 2, "bloch", backend)
    if kind in ("noisy", "shift"):
        options = {"noise": Noise(0.1, 0.1, 0.1, 0.1)} if kind == "noisy" else {"gradient": kind}
        return QuantumLayer(circuits.Reuploading(2, 1, 3), 2, "z", backend, **options)
    return QuantumLayer(circuits.Reuploading(2, 1, 3), 2, kind, backend)


CASES = [
    Case(
        f"layer-{kind}-{name}",
        partial(_build, kind, name),
        (3,),
        partial(engine, name),
    )
    for name, kinds in {
        "numba": ["z", "state", "operators", "noisy", "shift"],
        "triton": ["probs"],
        "torch": ["z"],
        "torchquantum": ["operators"],
    }.items()
    for kind in kinds
]
