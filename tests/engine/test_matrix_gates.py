"""Gates given as matrices, and the named gates beside them, on the kernel for dense matrices."""

from unittest import mock

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer
from qtorch.engine.compile.gates import GATES, Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.simulators import density, transfer
from qtorch.engine.simulators.interface import Inputs
from qtorch.engine.simulators.maps import execution
from qtorch.engine.simulators.maps.tables import Catalogue
from qtorch.engine.simulators.statevector import matrix_runs
from qtorch.engine.simulators.statevector.matrices import gate_matrices

NARROW = [name for name, gate in GATES.items() if (gate.n_wires or 2) <= transfer.MAX_GATE_WIRES]


@pytest.mark.parametrize("form", [transfer._of_unitaries, matrix_runs._as_real])
def test_the_series_of_every_gate_gives_its_matrix(form):
    one_name_each = {GATES[name]: name for name in NARROW}.values()
    controlled = "ctrl:0:r", "ctrl:1:xxplusyy", "ctrl:10:u3", "ctrl:1:cu", "ctrl:1:globalphase"
    for name in [*one_name_each, "paulirot:XY", "paulirot:II", *controlled]:
        width, n_angles, _ = GATES[name]
        width, angles = width or 2, 5 * torch.randn(3, n_angles, dtype=torch.float64)
        catalogue = Catalogue(form)
        columns = tuple(Angle(column, 1.0) for column in range(n_angles))
        catalogue.add_named(Gate(name, tuple(range(width)), columns, True))
        ((kind, members),) = catalogue.kinds.items()
        found = kind.table(list(members), Inputs(angles, angles.new_empty(0), [], None))[:, 0]
        expected = form(gate_matrices(name, width, True, angles, False))
        assert_close(found.expand_as(expected), expected, atol=1e-13, rtol=0, msg=name)


class Mixed(nn.Module):
    """Every sort of matrix gate, with named gates that join their runs and others that end them."""

    n_wires = 5

    def __init__(self, unitary):
        super().__init__()
        self.unitary = unitary
        self.weight = nn.Parameter(torch.randn(6, 4, 4, dtype=torch.complex128) / 2)
        self.angle = nn.Parameter(torch.randn(3, dtype=torch.float64))

    def forward(self, qdev, x):
        generators = (self.weight - self.weight.mH).unbind()
        for wire in range(4):
            qdev.ry(wire, x[:, wire % 2])
        qdev.matrix_exp([3, 0], generators[0])
        qdev.matrix_exp([0, 3], generators[1], inverse=True)
        qdev.crx([3, 1], self.angle[0])
        qdev.qubitunitarystrict([1, 2], self.weight[2])
        qdev.u3(4, self.angle)
        qdev.qubitunitary([2, 4], torch.matrix_exp(x[:, 0, None, None] * generators[3]))
        qdev.toffoli([4, 0, 1])
        qdev.controlled_unitary([4, 1], [2, 0], torch.matrix_exp(generators[4]))
        qdev.controlled_unitary([0, 1, 2], [4, 3], torch.matrix_exp(generators[5]))
        qdev.qubitunitarystrict([3, 2], self.weight[5])
        if not self.unitary:
            qdev.qubitunitaryfast([1, 4], self.weight[0, :, :1] * self.weight[1, :1])  # of rank 1
            qdev.qubitunitaryfast(2, self.weight[1, :2, :2], inverse=True)
        qdev.rx(0, x[:, 1])


def with_gradients(layer, x):
    output = layer(x).flatten(1)
    loss = (output * torch.arange(output.shape[1]).cos()).real.sum()
    return output, torch.autograd.grad(loss, [x, *layer.parameters()])


@pytest.mark.parametrize(
    ("measure", "noise"), [("state", None), ("bloch", None), ("z", Noise(0.1, 0.05, 0.2))]
)
def test_the_kernel_and_a_replay_agree_with_plain_torch(measure, noise):
    circuit = Mixed(unitary=noise is not None)
    layer = QuantumLayer(circuit, measure=measure, noise=noise).double()
    for batch in (3, 3, 1):  # the second call is a replay
        x = torch.randn(batch, 2, dtype=torch.float64, requires_grad=True)
        plain = QuantumLayer(circuit, measure=measure, noise=noise, backend="torch").double()
        assert_close(with_gradients(layer, x), with_gradients(plain, x), atol=1e-11, rtol=0)
    assert layer(x[:0]).shape == plain(x[:0]).shape


def test_each_sample_s_matrices_count_towards_a_chunk(monkeypatch):
    """On few wires they are much larger than the state."""

    def circuit(qdev, x):
        for column in range(4):
            qdev.rxx([0, 1], x[:, column])

    layer, x = QuantumLayer(circuit, 2, noise=Noise(1e-9)), torch.randn(20, 4)
    monkeypatch.setattr(density, "CHUNK_BYTES", 1 << 14)
    with mock.patch.object(execution, "run", wraps=execution.run) as run:
        assert_close(layer(x), x.sum(1, keepdim=True).cos().expand(-1, 2))
    assert max(table.nbytes for call in run.call_args_list for table in call.args[1]) <= 1 << 14


def test_second_derivatives_pass_through_a_run():
    """exp(-i t X X / 2) on |00> has <Z> = cos t."""
    flip = torch.eye(4).flip(0)

    def circuit(qdev, x):
        qdev.matrix_exp([0, 1], -0.5j * x[:, :, None] * flip)

    layer = QuantumLayer(circuit, 2, ["ZI"])
    x = torch.tensor([[0.0], [0.7]], requires_grad=True)
    (slope,) = torch.autograd.grad(layer(x).sum(), x, create_graph=True)
    assert_close(slope, -x.sin())
    assert_close(torch.autograd.grad(slope.sum(), x)[0], -x.cos())
    assert_close(torch.func.grad(lambda x: layer(x).sum())(x), -x.sin())


def test_one_matrix_that_is_not_unitary_is_refused_among_many():
    def circuit(qdev):
        for scale in (1.0, 1.01, 1.0):
            qdev.qubitunitary([0, 1], scale * torch.eye(4))

    with pytest.raises(ValueError, match="not unitary"):
        QuantumLayer(circuit, 2)()
