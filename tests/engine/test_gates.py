import numpy as np
import pytest
import torch
import torchquantum as tq
from scipy.linalg import block_diag, expm, polar
from scipy.stats import unitary_group
from torch.testing import assert_close

from qtorch import QuantumLayer
from qtorch.engine.compile.gates import GATES
from qtorch.engine.record.recorder import MATRIX_GATES
from tests import oracle
from tests.oracle import GateList, Script


def unitary_of(function, n_wires):
    return QuantumLayer(Script(function), n_wires).double().unitary().detach().numpy()


def test_every_torchquantum_name_is_known():
    assert set(tq.functional.func_name_dict) <= {*GATES, *MATRIX_GATES, "reset"}


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("name", GATES)
def test_gate_matches_qiskit_for_each_sample(name, inverse):
    n_wires, n_angles = GATES[name].n_wires or 3, GATES[name].n_angles
    circuit = GateList([(name, list(range(n_wires)), list(range(n_angles)), inverse)], 1)
    x = 3 * torch.randn(2, 4, dtype=torch.float64)
    actual = QuantumLayer(circuit, n_wires).double().unitary(x).detach().numpy()
    for matrix, angles in zip(actual, x.tolist(), strict=True):
        expected = oracle.gate_matrix(name, n_wires, angles[:n_angles])
        np.testing.assert_allclose(matrix, expected.conj().T if inverse else expected, atol=1e-12)


@pytest.mark.parametrize(
    "name", sorted(set(GATES) & set(tq.functional.mat_dict) - {"cu2", "globalphase"})
)
def test_functional_gate_matches_torchquantums_own_matrix(name):
    n_wires, params = GATES[name].n_wires or 3, torch.randn(1, GATES[name].n_angles)
    matrix = tq.functional.mat_dict[name]
    if callable(matrix):
        arguments = [params] * bool(params.numel()) + [n_wires] * (GATES[name].n_wires is None)
        matrix = matrix(*arguments)
    gate, given = getattr(tq.functional, name), params if params.numel() else None
    actual = unitary_of(lambda qdev, x, w: gate(qdev, list(range(n_wires)), given), n_wires)
    np.testing.assert_allclose(actual, matrix.numpy(), atol=1e-6)


@pytest.mark.parametrize("name", sorted(set(tq.op_name_dict) & set(GATES)))
def test_operator_classes_run_even_where_torchquantum_crashes(name):
    n_wires, params = GATES[name].n_wires or 3, torch.randn(1, GATES[name].n_angles).double()
    operator, given = tq.op_name_dict[name](), params if params.numel() else None
    actual = unitary_of(lambda q, x, w: operator(q, list(range(n_wires)), given, True), n_wires)
    expected = oracle.gate_matrix(name, n_wires, params[0].tolist())
    np.testing.assert_allclose(actual, expected.conj().T, atol=1e-12)


@pytest.mark.parametrize("name", MATRIX_GATES)
def test_dense_gate_on_reversed_wires(name):
    matrix, swap = unitary_group.rvs(4, random_state=0), np.eye(4)[[0, 2, 1, 3]]
    actual = unitary_of(lambda q, x, w: getattr(q, name)([2, 1], matrix, inverse=True), 3)
    np.testing.assert_allclose(
        actual, np.kron(np.eye(2), swap @ matrix.conj().T @ swap), atol=1e-12
    )


def test_strict_unitary_is_the_polar_factor_and_plain_one_refuses():
    matrix = np.array([[1.0, 2j], [0.3, 1e-3]])
    actual = unitary_of(lambda q, x, w: q.qubitunitarystrict(0, matrix), 1)
    np.testing.assert_allclose(actual, polar(matrix)[0], atol=1e-12)
    with pytest.raises(ValueError, match="not unitary"):
        unitary_of(lambda q, x, w: q.qubitunitary(0, matrix), 1)


@pytest.mark.parametrize(
    "call",
    [lambda q, *a, **k: q.matrix_exp(*a, **k), lambda *a, **k: tq.functional.matrix_exp(*a, **k)],
)
def test_matrix_exp_honours_inverse(call):
    generator = -0.4j * np.array([[1, 2 - 1j], [2 + 1j, 0]])
    actual = unitary_of(lambda q, x, w: call(q, 0, generator, inverse=True), 1)
    np.testing.assert_allclose(actual, expm(-generator), atol=1e-12)


def test_controlled_unitary_repeats_over_targets():
    matrix = unitary_group.rvs(2, random_state=1)
    actual = unitary_of(lambda q, x, w: tq.functional.controlled_unitary(q, 0, [1, 2], matrix), 3)
    np.testing.assert_allclose(actual, block_diag(np.eye(4), np.kron(matrix, matrix)), atol=1e-12)


def test_gradients_pass_through_per_sample_dense_gates():
    def circuit(qdev, x, weight):
        qdev.rx(0, x[:, 0])
        qdev.matrix_exp([1, 0], 1j * x[:, 1, None, None] * (weight + weight.T))
        qdev.cry([1, 0], weight[0, 1])
        qdev.qubitunitarystrict(1, torch.eye(2) + 0 * weight[:2, :2])

    layer = QuantumLayer(Script(circuit, 4, 4), 2, "bloch").double()
    x, weight = torch.randn(3, 2).double().requires_grad_(), layer.circuit.weight
    call = torch.func.functional_call
    assert torch.autograd.gradcheck(lambda x, w: call(layer, {"circuit.weight": w}, x), (x, weight))


def test_reset_is_the_channel_and_not_a_post_selection():
    def bell_then_reset(qdev, x, weight):
        qdev.h(0)
        qdev.cnot([0, 1])
        tq.Reset()(qdev, wires=0)

    circuit = Script(bell_then_reset)
    assert_close(QuantumLayer(circuit, 2)(), torch.tensor([1.0, 0.0]))
    assert_close(QuantumLayer(circuit, 2, "probs")(), torch.tensor([0.5, 0.5, 0.0, 0.0]))
    with pytest.raises(ValueError, match="mixed"):
        QuantumLayer(circuit, 2, "state")()
