import torch
from torch.testing import assert_close

from qtorch import QuantumLayer
from qtorch.engine import independent_states
from tests.oracle import Script


def test_each_group_of_wires_keeps_its_own_numbers_tensors_and_matrices():
    angles = torch.linspace(0.2, 2.5, 15)
    turned = torch.stack([(angles / 2).cos(), (angles / 2).sin()], dim=1)

    def circuit(qdev, x, weight):
        for wire, (cos, sin) in enumerate(turned.tolist()):
            if wire % 3 == 0:
                qdev.u3(wire, [angles[wire].item(), 0.0, 0.0])
            elif wire % 3 == 1:
                qdev.ry(wire, angles[wire])
            else:
                qdev.qubitunitary(wire, [[cos, -sin], [sin, cos]])

    groups = list(independent_states(QuantumLayer(Script(circuit), len(angles)).tape()))
    assert len(groups) > 1
    for wires, states in groups:
        expected = torch.ones(1, dtype=torch.complex64)
        for wire in wires:
            expected = torch.kron(expected, turned[wire])
        assert_close(states[0], expected)
