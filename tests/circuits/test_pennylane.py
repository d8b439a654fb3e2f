"""`from_pennylane`, against the `TorchLayer` that it converts."""

import copy
import random
import sys

import numpy as np
import pennylane as qml
import pytest
import torch
from pennylane import numpy as pnp
from qiskit.quantum_info import Statevector
from torch.testing import assert_close

import qtorch
from qtorch import circuits

WIRES = range(4)
H = qml.dot([0.5, -0.7, 0.2], [qml.X(0) @ qml.Y(2), qml.Z(1) @ qml.Z(2), qml.Y(3)])
MATRIX = np.array([[0.3, 1 - 2j], [1 + 2j, -1.0]])


def torch_layer(function, shape=(4,), device="default.qubit", wires=4, **options):
    qnode = qml.QNode(function, qml.device(device, wires=wires), **options)
    return qml.qnn.TorchLayer(qnode, {"w": shape}).double()


def rows(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def assert_alike(theirs, ours, x):
    outputs = ours(x), theirs(x)
    assert_close(*outputs, atol=1e-7, rtol=0)
    if outputs[1].requires_grad:
        leaves = [x, *theirs.parameters()]
        gradients = [
            torch.autograd.grad(y.sin().sum(), leaves, materialize_grads=True) for y in outputs
        ]
        assert_close(*gradients, atol=1e-6, rtol=0)


def check(theirs, *shape, traced=True):
    """The first call converts, the second traces, and the third replays on other values."""
    ours = circuits.from_pennylane(theirs)
    for _ in range(2):
        ours(rows(*shape))
    with torch.no_grad():
        next(theirs.parameters()).mul_(0.9)
    assert_alike(theirs, ours, rows(*shape))
    assert (ours.untraced_because is None) == traced, ours.untraced_because
    return ours


def around(body):
    def function(inputs, w):
        qml.AngleEmbedding(inputs, WIRES)
        qml.BasicEntanglerLayers(np.array([[0.3, 0.9, 1.7, 2.2]]), WIRES, qml.RY)
        body(inputs, w)
        return [qml.expval(H), qml.probs([2, 0]), qml.expval(qml.X(1) @ qml.X(3))]

    return function


class Twice(qml.operation.Operation):
    @staticmethod
    def compute_decomposition(angle, wires):
        return [qml.RY(2 * angle, wires)]


def block(weights, wires):
    qml.CNOT(wires)
    qml.RY(weights[0], wires[0])


BODIES = {
    "strongly": (lambda x, w: qml.StronglyEntanglingLayers(w, WIRES), (2, 4, 3)),
    "random": (lambda x, w: qml.RandomLayers(w, WIRES), (2, 3)),
    "two_design": (lambda x, w: qml.SimplifiedTwoDesign(w[0, :, 0], w[:, 1:], WIRES), (1, 4, 2)),
    "iqp": (lambda x, w: qml.IQPEmbedding(x * w, WIRES, n_repeats=2), (4,)),
    "qaoa": (lambda x, w: qml.QAOAEmbedding(x, w, WIRES), (2, 8)),
    "mps": (lambda x, w: qml.MPS(WIRES, 2, block, 1, w), (3, 1)),
    "fabric": (lambda x, w: qml.GateFabric(w, WIRES, [1, 1, 0, 0], include_pi=True), (1, 1, 2)),
    "classical": (lambda x, w: qml.AngleEmbedding(torch.tanh(x @ w) * np.pi, WIRES, "Y"), (4, 4)),
    "their_math": (lambda x, w: qml.RX(qml.math.sin(w[0]) * float(pnp.sqrt(2.0)), 0), (2,)),
    "trotter": (lambda x, w: qml.TrotterProduct(H, w[0], n=2, order=2), (2,)),
    "approximate": (lambda x, w: qml.ApproxTimeEvolution(H, w[0], 2), (2,)),
    "evolve": (lambda x, w: qml.evolve(qml.X(0) @ qml.Z(2), x[:, 0] * w[0]), (2,)),
    "exact": (lambda x, w: qml.evolve(H, w[0]), (2,)),
    "exp": (lambda x, w: qml.exp(qml.Y(1) @ qml.Y(0), 0.5j * w[0]), (2,)),
    "modifiers": (
        lambda x, w: qml.ctrl(qml.adjoint(block), [3, 0], control_values=[0, 1])(w, [2, 1]),
        (2,),
    ),
    "identity": (lambda x, w: (qml.I(1), qml.ctrl(qml.I(2), 0), qml.RX(w[0], 1)), (2,)),
    "qaoa_layers": (lambda x, w: qml.qaoa.mixer_layer(w[0], H), (2,)),
    "subclass": (lambda x, w: Twice(w[0], wires=1), (2,)),
}


@pytest.mark.parametrize("name", BODIES)
def test_templates_are_equal_and_traced(name):
    body, shape = BODIES[name]
    check(torch_layer(around(body), shape), 3, 4)


def fixed_width_operations():
    for name in sorted(qml.ops.qubit.__ops__):
        kind = getattr(qml, name, None)
        width, count = getattr(kind, "num_wires", None), getattr(kind, "num_params", None)
        if (
            isinstance(width, int)
            and isinstance(count, int)
            and issubclass(kind, qml.operation.Operation)
        ):
            yield kind(*[0.4, 1.3, -2.1][:count], wires=[4, 2, 5, 1][:width])


def test_every_operation_keeps_its_phase_under_a_control():
    with qml.QueuingManager.stop_recording():
        operations = [
            *fixed_width_operations(),
            *(qml.CNOT([2, 1]), qml.CY([2, 1]), qml.CZ([2, 1]), qml.CH([2, 1])),
            *(qml.CRot(0.1, 0.7, 1.9, [2, 1]), qml.CRX(0.3, [3, 1]), qml.CPhase(0.3, [3, 1])),
            *(
                qml.Toffoli([3, 1, 2]),
                qml.CSWAP([3, 1, 2]),
                qml.MultiControlledX([3, 1, 2], [0, 1]),
            ),
            *(qml.QFT([3, 1, 2]), qml.Permute([2, 3, 1], [3, 1, 2]), qml.GlobalPhase(0.3)),
            *(qml.MultiRZ(0.3, [3, 1]), qml.PauliRot(0.3, "YIX", [3, 1, 2]), qml.S(1) ** 0.3),
            *(
                qml.PCPhase(0.3, 3, [1, 2]),
                qml.DiagonalQubitUnitary([1j, -1], 2),
                qml.H(1) @ qml.S(1),
            ),
            qml.GroverOperator([1, 2, 3]),
            qml.FermionicSingleExcitation(0.7, [1, 3, 2, 4]),
            qml.FermionicDoubleExcitation(0.7, [1, 2, 3], [5, 4]),
            qml.FermionicDoubleExcitation(0.7, [2, 1], [3, 5, 4]),
        ]
    assert len(operations) > 50
    for operation in operations:

        def function(operation=operation):
            qml.ops.Controlled(operation, 0)
            return qml.expval(qml.Z(0))

        ours = circuits.from_pennylane(qml.QNode(function, qml.device("default.qubit", 6)), {})
        actual = ours.quantum_layer().double().unitary()
        expected = np.eye(64, dtype=complex)
        expected[32:, 32:] = qml.matrix(operation, range(1, 6))
        np.testing.assert_allclose(actual, expected, atol=1e-10, err_msg=operation.name)


@pytest.mark.parametrize("shape", [(4,), (1, 4), (3, 4), (2, 3, 4)])
@pytest.mark.parametrize(
    "returned",
    [
        lambda: qml.expval(qml.Z(0)),
        lambda: qml.probs([3, 1]),
        lambda: [qml.expval(qml.Z(0))],
        lambda: [qml.probs(1), qml.var(H), qml.expval(qml.Hermitian(MATRIX, 2))],
        lambda: (qml.expval(qml.Z(0)), qml.expval(qml.Hadamard(1))),
        lambda: ([qml.expval(qml.Z(0)), qml.var(qml.X(1))], [qml.probs(2)]),
        lambda: qml.probs(op=qml.X(0) @ qml.Y(2)),
    ],
)
def test_outputs_have_the_torch_layers_shapes(returned, shape):
    def function(inputs, w):
        qml.AngleEmbedding(inputs * w, WIRES)
        qml.CRY(w[0], [0, 2])
        return returned()

    theirs = torch_layer(function)
    assert_alike(theirs, circuits.from_pennylane(theirs), rows(*shape))


@pytest.mark.parametrize("several", [False, True])
def test_one_sample_may_be_indexed_or_broadcast(several):
    def function(inputs, w):
        qml.RX(inputs, 0)
        qml.RY(inputs[1] * w[0], 1)
        return [qml.expval(qml.Z(0)), qml.expval(qml.Z(1))] if several else qml.probs([0, 1])

    check(torch_layer(function), 3)


@pytest.mark.parametrize("wires", [["b", 7, "a"], None])
@pytest.mark.parametrize("labels", [("a", "b"), (1, 0), (2, 0)])
def test_wire_labels(wires, labels):
    def function(inputs, w):
        qml.RY(inputs[..., 0], labels[0])
        qml.CRY(w[0], labels)
        return qml.probs()

    device_wires = wires and [{"a": labels[0], "b": labels[1]}.get(w, w) for w in wires]
    check(torch_layer(function, wires=device_wires), 2, 1)


@pytest.mark.parametrize("wires", [[0, 1, 2, 3], [3, 1]])
@pytest.mark.parametrize("is_first", [True, False])
def test_amplitude_embedding_is_traced(wires, is_first):
    def function(inputs, w):
        if not is_first and 0 not in wires:
            qml.RX(w[1], 0)
        qml.AmplitudeEmbedding(inputs, wires, pad_with=0.3, normalize=True)
        qml.CRY(w[0], [3, 0])
        return qml.probs()

    check(torch_layer(function), 2, 3)


def test_amplitudes_are_checked_or_normalised_after_a_trace_of_unit_vectors():
    def function(inputs, w):
        qml.AmplitudeEmbedding(inputs, 0, normalize=normalize)
        return qml.probs(0)

    unit = torch.tensor([[0.6, 0.8]])
    for normalize in (True, False):
        ours = circuits.from_pennylane(torch_layer(function))
        for _ in range(3):
            assert_close(ours(unit), unit.square())
        assert ours.untraced_because is None
        if normalize:
            assert_close(ours(2 * unit), unit.square())
    with pytest.raises(ValueError, match=r"norm 1\.0"):
        ours(2 * unit)


def test_a_warm_call_runs_no_pennylane():
    ours, seen = check(torch_layer(around(BODIES["strongly"][0]), (2, 4, 3)), 3, 4), set()
    x = rows(3, 4)
    sys.setprofile(lambda frame, *_: seen.add(frame.f_globals["__name__"].partition(".")[0]))
    try:
        ours(x)
    finally:
        sys.setprofile(None)
    assert "qtorch" in seen
    assert "pennylane" not in seen


@pytest.mark.parametrize(
    "body",
    [
        lambda x, w: qml.X(0) if x.sum() > 6 else qml.H(1),
        lambda x, w: qml.RX(float(w[0].detach()), 0),
        lambda x, w: qml.BasisEmbedding((x[0] > 0.5).long(), WIRES),
        lambda x, w: qml.cond(w[0] > 3, qml.X, qml.H)(0),
        lambda x, w: qml.SpecialUnitary(w[:3], 2),
    ],
)
def test_values_that_python_reads_are_not_frozen(body):
    theirs = torch_layer(around(body))
    ours = check(theirs, 3, 4, traced=False)
    for _ in range(3):
        torch.nn.init.uniform_(theirs.w, 0, 6)
        assert_alike(theirs, ours, rows(3, 4))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, w: qml.RX(random.random(), 0),
        lambda x, w: qml.RX(np.random.random(), 0),
        lambda x, w: qml.RX(pnp.random.random(), 0),
        lambda x, w: qml.RX(torch.rand(()), 0),
        lambda x, w: qml.RandomLayers(w.repeat(4, 2), WIRES, seed=None),
    ],
)
def test_random_numbers_are_not_frozen(body):
    ours, x = circuits.from_pennylane(torch_layer(around(body))), rows(3, 4)
    assert len({round(ours(x)[0, 1].item(), 12) for _ in range(5)}) == 5


def test_changing_state_is_followed():
    state = {"scale": 1.0, "observable": qml.Z(0), "angles": pnp.array([0.1, 0.2])}
    shift, gate = torch.zeros((), dtype=torch.float64), qml.RY(0.3, 0)

    def function(inputs, w):
        qml.RX(state["scale"] * inputs[..., 0] + shift, 0)
        qml.RY(state["angles"][1], 0)
        qml.apply(gate)
        return qml.expval(state["observable"])

    theirs = torch_layer(function)
    ours = check(theirs, 3, 4)
    for change in [
        lambda: state.update(scale=2.0),
        lambda: state["angles"].fill(0.7),
        lambda: shift.add_(1),
        lambda: setattr(gate, "data", (1.3,)),
        lambda: state.update(observable=2 * qml.Z(0)),
        lambda: state.update(observable=qml.X(0)),
    ]:
        change()
        for _ in range(3):
            assert_alike(theirs, ours, rows(3, 4))
        assert ours.untraced_because is None


def test_the_function_runs_once_in_a_call():
    calls = []

    def function(inputs, w):
        calls.append(None)
        qml.RX(0.1 * len(calls), 0)
        return qml.expval(len(calls) // 3 * qml.Z(0) + qml.Z(0))

    ours = circuits.from_pennylane(torch_layer(function))
    for count in range(1, 6):
        assert ours(rows(1)).item() == pytest.approx((count // 3 + 1) * np.cos(0.1 * count))


def test_weights_are_shared_saved_and_swapped():
    theirs, x = torch_layer(around(lambda x, w: qml.AngleEmbedding(w, WIRES))).float(), rows(3, 4)
    ours = check(theirs, 3, 4)
    assert ours.w is theirs.w
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert ours(x.float()).dtype == torch.float32
    twin, other = copy.deepcopy(ours), torch.rand(4)
    twin.load_state_dict({"w": other})
    for _ in range(3):
        assert_close(torch.func.functional_call(ours, {"w": other}, x), twin(x))
    assert_alike(theirs, torch.compile(ours, backend="eager"), x)


def test_a_qnode_without_inputs_and_its_metric():
    def function(w):
        qml.UCCSD(w, WIRES, [[0, 1, 2], [1, 2, 3]], [[[0, 1], [2, 3]]], np.array([1, 1, 0, 0]))
        return qml.expval(H)

    qnode = qml.QNode(function, qml.device("default.qubit", 4))
    ours = circuits.from_pennylane(qnode, {"w": 3}, init_method=torch.nn.init.normal_).double()
    for _ in range(3):
        assert_close(ours(), qnode(ours.w))
    assert ours.untraced_because is None
    metric = qtorch.metric_tensor(ours.quantum_layer())
    assert_close(metric[2, 2].item(), 0.25)  # the double excitation acts first, on |1100>


class Model(torch.nn.Module):
    """Its quantum function is a method, and reads the model's own mode."""

    def __init__(self):
        super().__init__()
        self.layer = torch_layer(self.function)

    def function(self, inputs, w):
        qml.RX(inputs[..., 0] * (1 + self.training), 0)
        return qml.expval(qml.Z(0))

    def forward(self, x):
        return self.layer(x)


def test_a_method_follows_its_model_and_that_models_copy():
    model, x = Model(), rows(3, 1)
    model.layer = circuits.from_pennylane(model.layer)
    twin = copy.deepcopy(model)
    for training in (True, True, True, False, False):
        assert_close(model.train(training)(x), ((1 + training) * x[:, 0]).cos())
        assert_close(twin.train(not training)(x), ((2 - training) * x[:, 0]).cos())


def test_a_qnode_without_weights_follows_the_modules_dtype():
    qnode = qml.QNode(lambda: qml.expval(qml.Z(0)), qml.device("default.qubit"))
    ours = circuits.from_pennylane(qnode, {})
    assert [ours().dtype, ours.double()().dtype] == [torch.float32, torch.float64]


def test_shots_are_kept():
    def function(inputs, w):
        qml.H(0)
        return qml.probs(0)

    ours = circuits.from_pennylane(torch_layer(function, shots=5))
    counts = 5 * ours(rows(50, 1))
    assert_close(counts, counts.round())
    ours.shots = None
    assert_close(ours(rows(1)), torch.full((2,), 0.5).double())


def test_samples():
    def function(inputs, w):
        qml.RX(np.pi * inputs[..., 0].round(), 1)
        return qml.sample(wires=[1, 0])

    theirs, x = torch_layer(function, shots=3), torch.tensor([[0.0], [1.0]])
    assert_close(circuits.from_pennylane(theirs)(x), theirs(x))


def returning(measurement):
    return torch_layer(lambda inputs, w: measurement(w))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: returning(lambda w: qml.vn_entropy([0])), "measurement vnentropy"),
        (lambda: returning(lambda w: qml.counts()), "measurement CountsMP"),
        (lambda: returning(lambda w: qml.expval(w[0] * qml.Z(0))), "requires a gradient"),
        (lambda: returning(lambda w: [qml.state(), qml.probs(0)]), "beside other"),
        (lambda: returning(lambda w: [qml.probs(1), qml.probs(0)][::-1]), "in their order"),
        (lambda: returning(lambda w: qml.probs(9)), "uses wire 9"),
        (lambda: torch_layer(around(lambda x, w: qml.Squeezing(0.1, 0, 0))), "Squeezing"),
        (lambda: torch_layer(around(lambda x, w: qml.exp(qml.X(0), w[0]))), "not imaginary"),
        (
            lambda: torch_layer(lambda inputs, w: (qml.RX(inputs[0], 0), qml.probs(0))[1]),
            r"\.\.\., k",
        ),
        (lambda: torch_layer(around(print), shots=[5, 5]), "shot vector"),
        (lambda: torch_layer(around(print), device="null.qubit"), "device null.qubit"),
        (
            lambda: qml.qnn.TorchLayer(
                qml.fold_global(torch_layer(around(print)).qnode, 3), {"w": 1}
            ),
            "transform fold_global",
        ),
    ],
)
def test_what_cannot_be_carried_over_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        circuits.from_pennylane(make())(rows(3, 4))


def dynamic(returned):
    def function(inputs, w):
        qml.AngleEmbedding(inputs, range(3))
        qml.CRY(w[0], [0, 1])
        a, b = qml.measure(0, reset=True), qml.measure(1)
        qml.cond(a, qml.RY, qml.RX)(w[1], 2)
        c = qml.measure(2, postselect=1 if returned is postselected else None)
        qml.cond(a + b + c >= 2, qml.RY)(w[2], 0)
        qml.cond(~a | b, qml.RX)(w[3], 2)
        qml.cond(a != c, qml.adjoint(qml.RY))(w[0], 1)
        return returned(a, b)

    return function


def postselected(a, b):
    return [qml.expval(qml.Z(wire)) for wire in range(3)]


@pytest.mark.parametrize(
    "returned",
    [
        postselected,
        lambda a, b: [qml.expval(qml.X(0) @ qml.Z(2)), qml.probs([2, 1]), qml.var(qml.Z(0))],
        lambda a, b: [qml.expval(a), qml.var(a - 2 * b), qml.probs(op=[b, a])],
    ],
)
def test_mid_circuit_measurements(returned):
    check(torch_layer(dynamic(returned), wires=None), 3)


def test_channels_and_their_gradients():
    def noise(x, w):
        qml.DepolarizingChannel(w[0].sigmoid() / 2, 0)
        qml.AmplitudeDamping(0.2, 1)
        qml.PauliError("XY", 0.1, [3, 2])

    ours = circuits.from_pennylane(theirs := torch_layer(around(noise), device="default.mixed"))
    for _ in range(3):
        assert_alike(theirs, ours, rows(2, 4))


@pytest.mark.parametrize(
    "add",
    [
        lambda qnode: qml.noise.insert(qnode, qml.AmplitudeDamping, 0.1),
        lambda qnode: qml.add_noise(
            qnode,
            qml.NoiseModel({qml.noise.op_eq(qml.RY): qml.noise.partial_wires(qml.BitFlip, 0.1)}),
        ),
        lambda qnode: qml.compile(qnode),
    ],
)
def test_transforms_that_add_noise_or_change_nothing(add):
    qnode = qml.QNode(around(lambda x, w: qml.RY(w[0], 1)), qml.device("default.mixed", 4))
    theirs = qml.qnn.TorchLayer(add(qnode), {"w": 2}).double()
    ours = circuits.from_pennylane(theirs)
    for _ in range(3):
        assert_alike(theirs, ours, rows(4))


@pytest.mark.filterwarnings("ignore:Casting complex values")
@pytest.mark.parametrize("device", ["default.qubit", "default.mixed"])
@pytest.mark.parametrize("returned", [qml.state, lambda: qml.density_matrix([1, 0])])
def test_states_are_real_parts_only_where_a_torch_layer_cuts_them(returned, device):
    def function(inputs, w):
        qml.AngleEmbedding(inputs * w, range(2))
        return returned()

    theirs, x = torch_layer(function, (2,), device, 2), rows(3, 2)
    assert_alike(theirs, circuits.from_pennylane(theirs), x)
    whole = circuits.from_pennylane(theirs).quantum_layer(x)
    assert_close(whole(x), theirs.qnode(x, theirs.w))


@pytest.mark.parametrize("shape", [(2,), (1, 2)])
def test_a_converted_layer_is_drawn_and_exported(shape):
    def function(inputs, w):
        qml.RY(inputs[0] if inputs.dim() == 1 else inputs[:, 0], 0)
        qml.CRX(w[0], [0, 1])
        return qml.expval(qml.Z(1))

    theirs, x = torch_layer(function, wires=2), rows(*shape)
    ours = circuits.from_pennylane(theirs)
    assert "Rx" in circuits.draw(ours, x)
    assert circuits.summary(ours, x).gates == {"ry": 1, "crx": 1}
    circuit, (observable,), values = circuits.to_qiskit(ours, x)
    found = Statevector(circuit.assign_parameters(values[0, 0])).expectation_value(observable)
    assert found == pytest.approx(theirs(x).item())


def test_noise_follows_each_of_pennylanes_gates_once():
    def function(inputs, w):
        qml.Rot(w[0], inputs[..., 0], 0.3, 0)
        qml.U3(inputs[..., 1], w[1], w[2], 1)
        qml.CRot(*w[:3], [1, 0])
        qml.U2(w[3], 0.2, 1)
        qml.I(0)
        return qml.probs()

    qnode = qml.QNode(function, qml.device("default.mixed", wires=2))
    theirs = qml.qnn.TorchLayer(
        qml.noise.insert(qnode, qml.AmplitudeDamping, 0.1), {"w": 4}
    ).double()
    plain = qml.qnn.TorchLayer(qnode, {"w": 4}).double()
    plain.w.data = theirs.w.data
    ours = circuits.from_pennylane(plain, noise={"amplitude_damping": 0.1})
    for _ in range(3):
        assert_close(ours(x := rows(3, 2)), theirs(x))
    assert ours.untraced_because is None
