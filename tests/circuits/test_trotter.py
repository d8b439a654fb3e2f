import numpy as np
import pytest
import torch
from qiskit.circuit.library import PauliEvolutionGate
from qiskit.quantum_info import Operator, SparsePauliOp
from qiskit.synthesis import LieTrotter, SuzukiTrotter
from scipy.linalg import expm
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits

H = SparsePauliOp(["XXI", "IYZ", "III", "ZIY", "IIX"], [0.5, -0.8, 0.3, 0.4, 1.1])


def unitary_of(circuit):
    matrix = QuantumLayer(circuit).double().unitary().detach().numpy()
    return Operator(matrix).reverse_qargs().data


@pytest.mark.parametrize("order", [1, 2, 4, 6])
def test_formula_is_qiskits(order):
    formula = LieTrotter(reps=2) if order == 1 else SuzukiTrotter(order, reps=2)
    expected = Operator(formula.synthesize(PauliEvolutionGate(H, 0.9))).data
    actual = unitary_of(circuits.Trotter(H, 0.9, steps=2, order=order))
    np.testing.assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_error_falls_with_the_order(order):
    coarse, fine = (
        abs(unitary_of(circuits.Trotter(H, steps=steps, order=order)) - expm(-1j * H.to_matrix()))
        for steps in (8, 16)
    )
    assert coarse.max() / fine.max() == pytest.approx(2**order, rel=0.1)


@pytest.mark.parametrize("gradient", ["adjoint", "shift"])
def test_time_and_coefficients_train(gradient):
    trotter = circuits.Trotter({"X0": 0.3, "X1 X0": 0.4}, train_time=True, train_coefficients=True)
    layer = QuantumLayer(trotter, gradient=gradient).double()
    assert trotter.strings == ["X0", "X0 X1"]
    for _ in range(2):
        first, second = (2 * trotter.time * trotter.coefficients).cos()
        outputs = layer(), torch.stack([first * second, second])
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(y.sum(), [*layer.parameters()]) for y in outputs))
    assert layer.untraced_because is None


def test_time_and_coefficients_per_sample_compile():
    trotter = circuits.Trotter({"XI": 1.0, "IY": 1.0}, steps=2)
    layer = QuantumLayer(lambda qdev, x: trotter(qdev, time=x[:, 0], coefficients=x[:, 1:]), 2)
    x = torch.rand(4, 3)
    for call in (layer, layer, torch.compile(layer, fullgraph=True, backend="eager")):
        assert_close(call(x), (2 * x[:, :1] * x[:, 1:]).cos())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"order": 3}, "1 or an even"),
        ({"order": 40}, "more than 1,000,000 rotations"),
        ({"steps": 0}, "steps must be"),
        ({"time": torch.ones(())}, "train_time=True"),
        ({"hamiltonian": {"XY": 1j}}, "not Hermitian"),
        ({"hamiltonian": 3}, "an observable is one of"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        circuits.Trotter(**{"hamiltonian": H} | arguments)
