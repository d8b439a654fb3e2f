from qtorch import QuantumLayer
from tests.contract.case import Case
from tests.oracle import Script


def _feed_forward(qdev, x, weight):
    for turn in range(3):  # enough for the branches to become density matrices
        qdev.ry(0, x[:, turn % 2] + weight[0])
        qdev.cnot([0, 1])
        bit = qdev.measure(0, reset=turn == 1)
        with qdev.when(bit):
            qdev.rx(1, weight[1])
    qdev.h(0)
    qdev.postselect(bit | qdev.measure(0))
    qdev.output("last", bit)


def _branches():
    return QuantumLayer(Script(_feed_forward, 2), 2, ["IY", "bit:last", "IZ"])


CASES = [Case("dynamic", _branches, (2,))]
