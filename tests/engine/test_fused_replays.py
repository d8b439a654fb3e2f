"""Windows and the arithmetic on angles, run as one node of autograd, against plain torch."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits

ANGLES = {
    "affine": lambda x, w, v: w[0] * x.atan() + w[1],
    "scaled": lambda x, w, v: (2 * x - 1) * (0.5 - w[0]) - 3 * v,
    "nested": lambda x, w, v: (x * w[0]).sin() * (w[1] * v + x) - x * x,
    "plain": lambda x, w, v: x,
}


class Shallow(nn.Module):
    def __init__(self, n_wires, angle):
        super().__init__()
        self.n_wires, self.angle = n_wires, ANGLES[angle]
        self.w, self.v = nn.Parameter(torch.randn(n_wires, 3)), nn.Parameter(torch.randn(()))

    def forward(self, qdev, x):
        for wire in range(self.n_wires):
            qdev.ry(wire, self.angle(x[:, wire], self.w[wire], self.v))
        for wire in range(self.n_wires - 1):
            qdev.cz([wire, wire + 1])
        for wire in range(self.n_wires):
            qdev.rx(wire, self.w[wire, 2])


def derivatives(layer, x):
    """Of the first order, twice from one graph, and then of the second."""
    leaves, output = [x, *layer.parameters()], layer(x)
    loss = (output * torch.linspace(-1, 2, output.numel()).view_as(output)).square().sum()
    options = {"retain_graph": True, "materialize_grads": True}
    once, again = (torch.autograd.grad(loss, leaves, **options) for _ in range(2))
    (slopes,) = torch.autograd.grad(loss, x, create_graph=True)
    return output, once, again, torch.autograd.grad(slopes.square().sum(), leaves, **options)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("n_wires", "angle"), [(3, name) for name in ANGLES] + [(12, "affine"), (12, "plain")]
)
def test_a_fused_replay_has_the_derivatives_of_plain_torch(n_wires, angle, batch):
    circuit = Shallow(n_wires, angle).double()
    measure = [f"Z{wire * 5 % n_wires}" for wire in range(n_wires)]  # not in the windows' order
    layer = QuantumLayer(circuit, measure=measure)
    plain = QuantumLayer(circuit, measure=measure, backend="torch", trace=False)
    x = torch.randn(n_wires, batch, dtype=torch.float64).T.requires_grad_()
    layer(x + 1)
    is_fused = n_wires > 3 or angle != "plain" or batch == 1
    assert ("_Fused" in layer(x).grad_fn.name()) == is_fused
    assert_close(derivatives(layer, x), derivatives(plain, x))
    with torch.no_grad():
        layer(x + 1)
        assert_close(layer(x), plain(x))


@pytest.mark.parametrize(("n_wires", "angle"), [(3, "affine"), (12, "plain")])
def test_a_weight_that_changes_before_backward_is_noticed_unless_it_was_copied(n_wires, angle):
    layer, x = QuantumLayer(Shallow(n_wires, angle)), torch.randn(2, n_wires)
    weight = layer.circuit.w
    expected, output = torch.autograd.grad(layer(x).sum(), weight), layer(x)
    with torch.no_grad():
        weight += 1
    if angle == "affine":
        assert_close(torch.autograd.grad(output.sum(), weight), expected)
    else:
        with pytest.raises(RuntimeError, match="inplace"):
            output.sum().backward()


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize(("batch", "has_own_angles"), [(1, False), (3, False), (3, True)])
def test_a_replay_from_amplitudes_has_the_derivatives_of_plain_torch(batch, has_own_angles, dtype):
    def turn(qdev, x):
        qdev.ry(1, x[:, 0].abs() if has_own_angles else 0.3)

    parts = circuits.AmplitudeEncoding(), turn, circuits.StronglyEntangling(3)
    circuit = circuits.Chain(*parts).double().requires_grad_(batch > 1)
    layer, plain = QuantumLayer(circuit), QuantumLayer(circuit, backend="torch", trace=False)
    x = torch.randn(batch, 6, dtype=dtype, requires_grad=True)
    for _ in range(3):
        found, expected = layer(x), plain(x)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(own.square().sum(), x) for own in (found, expected)))
    with pytest.raises(ValueError, match="row of zeros"):
        layer(0 * x)
