import math

import torch
from torch.testing import assert_close

from qtorch import QuantumLayer
from qtorch.engine import independent_states
from tests.oracle import Script


def test_each_group_of_wires_keeps_its_own_numbers_tensors_and_matrices():
    def circuit(qdev, x, weight):
        qdev.u3(0, [0.4, 0.0, 0.0])
        qdev.ry(1, torch.tensor(0.9))
        qdev.u3(2, [1.3, 0.0, 0.0])
        qdev.qubitunitary(3, [[0, 1], [1, 0]])
        qdev.ry(0, 0.2)

    states = {
        wire: state[0]
        for (wire,), state in independent_states(QuantumLayer(Script(circuit), 4).tape())
    }
    for wire, angle in enumerate([0.6, 0.9, 1.3, math.pi]):
        assert_close(states[wire], torch.tensor([math.cos(angle / 2), math.sin(angle / 2) + 0j]))
