"""Higher derivatives and `torch.func` on the kernels, against the plain twin and closed forms."""

import random
from unittest import mock

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional

from qtorch import QuantumLayer, circuits
from qtorch.engine.compile.gates import GATES, Gate
from qtorch.engine.compile.operations import Angle
from qtorch.engine.compile.segment import Segment
from qtorch.engine.record import driver
from qtorch.engine.simulators.statevector import adjoint, plain
from qtorch.engine.simulators.statevector.derivatives import batching
from tests.backends import engine

N_INPUTS, N_WEIGHTS = 2, 3
WIRES = {"rx": 1, "ry": 1, "rz": 1, "u3": 1, "h": 1, "cnot": 2, "crx": 2, "cry": 2, "cu3": 2}
WIRES |= {"crz": 2, "cu1": 2, "rzz": 2, "rxx": 2, "toffoli": 3}
STRINGS = (((0, "Z"),), ((1, "X"), (2, "Y")), ((0, "Y"), (2, "Z")))


def random_segment(n_wires, readout, from_zero, names=("u3", "cry", "rzz")):
    rng = random.Random(n_wires)
    gates = [Gate("rx", (wire,), (Angle(offset=1.0 + wire),)) for wire in range(n_wires)]
    for name in rng.sample(list(names), len(names)):
        columns = rng.choices(range(-N_WEIGHTS, N_INPUTS), k=GATES[name].n_angles)
        angles = tuple(Angle(column, rng.uniform(-2, 2), rng.random()) for column in columns)
        gates.append(Gate(name, tuple(rng.sample(range(n_wires), WIRES[name])), angles))
    return Segment(n_wires, gates, readout, from_zero)


def problem(segment, batch=2, dtype=torch.float64, budget=None):
    """A real function on the kernels, its plain twin, and their arguments."""
    arguments = [torch.randn(batch, N_INPUTS, dtype=dtype), torch.randn(N_WEIGHTS, dtype=dtype)]
    if not segment.from_zero:
        size = 1 << segment.n_wires
        arguments.append(torch.randn(batch, size, 2, dtype=dtype) / size**0.5)

    def function(fused):
        def run(x, weights, start=None):
            start = None if start is None else torch.complex(start[..., 0], start[..., 1])
            output = adjoint.run(segment, x, weights, start, fused, budget)
            return torch.cat([output.real, output.imag], 1) if output.is_complex() else output

        return run

    return function(True), function(False), arguments


def places(arguments):
    return tuple(range(len(arguments)))


def scalar(f):
    return lambda *arguments: (f(*arguments) + 0.3).sin().sum()


def penalties(order):
    """The gradient of a loss on the gradient of a loss on..."""

    def derive(f, arguments):
        leaves = [argument.clone().requires_grad_() for argument in arguments]
        parts = [f(*leaves)]
        for _ in range(order):
            loss = sum((part + 0.3).sin().mean() for part in parts)
            parts = torch.autograd.grad(loss, leaves, create_graph=True)
        return parts

    return derive


def along(f, arguments):
    return lambda *own: func.jvp(f, own, tuple(argument.cos() for argument in own))[1]


def dual_then_backward(f, arguments):
    leaves = [argument.clone().requires_grad_() for argument in arguments]
    with forward_ad.dual_level():
        output = f(*(forward_ad.make_dual(leaf, leaf.cos()) for leaf in leaves))
        value, tangent = forward_ad.unpack_dual(output)
    return torch.autograd.grad((value * tangent).sum(), leaves)


def over_samples(transform):
    def derive(f, arguments):
        def one(x, weights, *start):
            return f(x[None], weights, *(state[None] for state in start))[0]

        return func.vmap(transform(one, places(arguments)), (0, None, 0)[: len(arguments)])(
            *arguments
        )

    return derive


def over_weights(f, arguments):
    x, weights, *start = arguments
    slope = func.grad(scalar(f), places(arguments))
    return func.vmap(lambda own: slope(x, own, *start))(
        torch.stack([weights, 2 * weights, -weights])
    )


def loss_on_mapped_jacobians(f, arguments):
    leaves = [argument.clone().requires_grad_() for argument in arguments]
    jacobians = over_samples(func.jacrev)(f, leaves)
    return torch.autograd.grad(sum(jacobian.sin().sum() for jacobian in jacobians), leaves)


def loss_on_vectorised_jacobians(f, arguments):
    leaves = tuple(argument.clone().requires_grad_() for argument in arguments)
    jacobians = functional.jacobian(f, leaves, create_graph=True, vectorize=True)
    return torch.autograd.grad(sum(jacobian.sin().sum() for jacobian in jacobians), leaves)


def loss_with_a_frozen_target(f, arguments):
    def loss(*own):
        with torch.no_grad():
            target = f(*own)
        return (f(*own) * target).sum()

    leaves = [argument.clone().requires_grad_() for argument in arguments]
    return torch.autograd.grad(func.grad(loss)(*leaves).square().sum(), leaves)


WAYS = {
    "second": penalties(2),
    "third": penalties(3),
    "jvp": lambda f, a: along(f, a)(*a),
    "jvp of jvp": lambda f, a: along(along(f, a), a)(*a),
    "jvp of grad": lambda f, a: along(func.grad(scalar(f), places(a)), a)(*a),
    "grad of jvp": lambda f, a: func.grad(scalar(along(f, a)), places(a))(*a),
    "dual then backward": dual_then_backward,
    "jacrev": lambda f, a: func.jacrev(f, places(a))(*a),
    "jacrev of sums": lambda f, a: func.jacrev(lambda *a: f(*a).sum(0)[:2], places(a))(*a),
    "jacfwd": lambda f, a: func.jacfwd(f, places(a))(*a),
    "hessian": lambda f, a: func.hessian(scalar(f), (0, 1))(*a),
    "jacfwd of jacfwd": lambda f, a: func.jacfwd(func.jacfwd(f, 1), 0)(*a),
    "jacrev of jacrev": lambda f, a: func.jacrev(func.jacrev(lambda *a: f(*a)[:, 1], 1), 0)(*a),
    "vmap of grad": over_samples(lambda f, at: func.grad(scalar(f), at)),
    "vmap of jacrev": over_samples(func.jacrev),
    "vmap of jacfwd": over_samples(func.jacfwd),
    "vmap over weights": over_weights,
    "loss on vmap of jacrev": loss_on_mapped_jacobians,
    "loss on vectorised": loss_on_vectorised_jacobians,
    "frozen target": loss_with_a_frozen_target,
    "one by one": lambda f, a: functional.jacobian(lambda *a: f(*a)[:, :2], tuple(a)),
}


def only_kernels():
    return mock.patch.object(plain, "run", side_effect=AssertionError("it left the kernels"))


def check(way, on_kernels, twin, arguments, tolerance=1e-10):
    expected = WAYS.get(way, way)(twin, arguments)
    with only_kernels():
        found = WAYS.get(way, way)(on_kernels, arguments)
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_differentiate_agrees_with_the_twin(way):
    check(way, *problem(random_segment(3, STRINGS, from_zero=False)))


@pytest.mark.parametrize("readout", ["probs", "state"])
@pytest.mark.parametrize("way", ["third", "jacrev", "vmap of jacfwd"])
def test_probabilities_and_amplitudes(way, readout):
    check(way, *problem(random_segment(3, readout, from_zero=way == "jacrev")))


@pytest.mark.parametrize("readout", [STRINGS[:1], STRINGS, "state"], ids=["z", "strings", "state"])
def test_every_kind_of_rotation(readout):
    check("second", *problem(random_segment(4, readout, True, WIRES)))


@pytest.mark.parametrize("way", ["jacrev", "one by one", "hessian", "vmap of jacrev"])
def test_calls_that_run_one_by_one_and_in_chunks(way):
    with mock.patch.object(batching, "FEW_ON_CPU", 0):
        for budget in (None, 1):
            check(way, *problem(random_segment(3, STRINGS, True), batch=3, budget=budget))


def test_the_kernels_of_a_card():
    def way(f, arguments):
        """Two cotangents meet one run with a direction."""
        x, weights = arguments
        moving = along(lambda x: f(x, weights).sum(0), [x])
        return func.jacrev(moving)(x)

    with engine("triton") as (_, device), mock.patch.object(batching, "FEW_ON_CPU", 0):
        *functions, arguments = problem(random_segment(3, STRINGS[:2], True), dtype=torch.float32)
        check(way, *functions, [argument.to(device) for argument in arguments], 1e-5)


def test_a_card_whose_kernels_fail_on_wider_states():
    on_kernels, twin, arguments = problem(random_segment(3, STRINGS, False))
    runner = adjoint.runner_for(torch.device("cpu"))
    with mock.patch.object(adjoint, "runner_for", lambda _, n: runner if n == 3 else None):
        found = WAYS["second"](on_kernels, arguments)
    torch.testing.assert_close(found, WAYS["second"](twin, arguments))


def test_autograd_s_own_checks():
    on_kernels, _, arguments = problem(random_segment(3, "probs", False))
    leaves = [argument.requires_grad_() for argument in arguments]
    options = {"check_batched_grad": True, "fast_mode": True}
    with only_kernels():
        torch.autograd.gradcheck(on_kernels, leaves, check_forward_ad=True, **options)
        torch.autograd.gradgradcheck(on_kernels, leaves, check_fwd_over_rev=True, **options)


def test_a_vectorised_jacobian_in_forward_mode():
    layer, x = QuantumLayer(circuits.Reuploading(3, 2)), torch.randn(2, 3)
    found = functional.jacobian(layer, x, vectorize=True, strategy="forward-mode")
    torch.testing.assert_close(found, functional.jacobian(layer, x))


def test_functionalize_falls_back_to_the_twin():
    on_kernels, twin, arguments = problem(random_segment(3, STRINGS, True))
    found = func.functionalize(func.grad(scalar(on_kernels)))(*arguments)
    torch.testing.assert_close(found, func.grad(scalar(twin))(*arguments))


def test_amplitudes_that_the_kernels_normalise():
    segment = random_segment(3, STRINGS, False)

    def function(fused):
        return lambda x, weights, start: adjoint.run(segment, x, weights, start, fused, None, True)

    arguments = [torch.randn(shape).double() for shape in [(2, N_INPUTS), N_WEIGHTS, (2, 8)]]
    for way in ("second", "jacrev", "loss on vectorised"):
        check(way, function(True), function(False), arguments)


@pytest.mark.parametrize(("n_wires", "batch"), [(8, 9), (13, 1)])
def test_wide_circuits_keep_the_accuracy_of_float32(n_wires, batch):
    """The expected product with the Hessian is a difference of gradients in float64."""
    layer = QuantumLayer(circuits.Reuploading(n_wires, 3), simulator="statevector")
    point = torch.randn(batch, n_wires), layer.circuit.weight.detach()
    direction = tuple(map(torch.randn_like, point))

    def loss(x, weight):
        return func.functional_call(layer, {"circuit.weight": weight}, x).sum()

    def slope(step):
        moved = [p.double() + step * d.double() for p, d in zip(point, direction, strict=True)]
        return functional.vjp(loss, tuple(moved))[1]

    with only_kernels():
        found = functional.vhp(loss, point, direction)[1]
    for own, ahead, behind in zip(found, slope(1e-5), slope(-1e-5), strict=True):
        torch.testing.assert_close(own, ((ahead - behind) / 2e-5).float(), atol=2e-5, rtol=1e-5)


def test_jacobians_of_a_state_that_takes_several_passes():
    """Backward unwinds such a state in place, so it has to be restored for the next output."""
    layer = QuantumLayer(circuits.Reuploading(14, 2), simulator="statevector")
    x = torch.randn(8, 14, requires_grad=True)

    def sums(x):
        return layer(x).sum(0)[:4]

    expected = torch.stack([torch.autograd.grad(sums(x)[k], x)[0] for k in range(4)])
    torch.testing.assert_close(func.jacrev(sums)(x), expected)
    torch.testing.assert_close(functional.jacobian(sums, x), expected)


def test_a_circuit_is_traced_under_derivatives():
    circuit = circuits.Reuploading(3, 2)
    layer, twin = QuantumLayer(circuit), QuantumLayer(circuit, backend="torch", trace=False)

    def per_sample(own, x):
        def loss(weight, row):
            return func.functional_call(own, {"circuit.weight": weight}, row).square().sum()

        return func.vmap(func.grad(loss), (None, 0))(circuit.weight.detach(), x)

    per_sample(layer, torch.randn(5, 3))
    x = torch.randn(4, 3)
    with mock.patch.object(driver, "record", side_effect=AssertionError("it was recorded again")):
        found = per_sample(layer, x)
    torch.testing.assert_close(found, per_sample(twin, x))


def one_rotation(readout):
    segment = Segment(1, [Gate("ry", (0,), (Angle(0, 1.0),))], readout, True)
    return lambda x: adjoint.run(segment, x, x.new_empty(0), None, True, None)


def test_derivatives_of_a_cosine_up_to_the_sixth():
    x = torch.tensor([[0.4], [2.0]], requires_grad=True)
    derivative = one_rotation(STRINGS[:1])(x)
    for order in range(1, 7):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        torch.testing.assert_close(derivative, (x + order * torch.pi / 2).cos())


def test_the_logarithm_of_a_rare_outcome_keeps_its_digits():
    """p = sin(x / 2)**2, so the second derivative of log p is -1 / (2 p)."""
    x = torch.tensor([[1e-5], [1e-3], [1.0]], requires_grad=True)
    derivative = one_rotation("probs")(x)[:, 1].log()
    for _ in range(2):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
    torch.testing.assert_close(derivative, -0.5 / (x / 2).sin() ** 2, atol=0, rtol=1e-5)


def test_each_row_s_direction_has_its_own_scale():
    direction = torch.tensor([[1e-20], [1e25], [0.0], [torch.nan], [1.0]])
    x = torch.full((5, 1), 0.7)
    f = one_rotation(STRINGS[:1])
    options = {"atol": 0, "rtol": 1e-5, "equal_nan": True}
    torch.testing.assert_close(func.jvp(f, (x,), (direction,))[1], -x.sin() * direction, **options)
    product = functional.vhp(lambda x: f(x).sum(), x, direction)[1]
    torch.testing.assert_close(product, -x.cos() * direction, **options)


@pytest.fixture
def without_subnormals():
    torch.set_flush_denormal(True)
    yield
    torch.set_flush_denormal(False)


@pytest.mark.usefixtures("without_subnormals")
@pytest.mark.parametrize("readout", [STRINGS[:1], "probs"], ids=["z", "probs"])
@pytest.mark.parametrize("sizes", [[1e36], [1e-35], [1e15, 1e-15, 0.0]])
def test_cotangents_and_directions_of_any_size(readout, sizes):
    """Both readouts give cos x, up to a constant and a factor of 2."""
    sizes = torch.tensor(sizes)[:, None]
    x = torch.full_like(sizes, 0.7).requires_grad_()

    def f(x):
        return one_rotation(readout)(x)[:, :1] * (2 if readout == "probs" else 1)

    options = {"atol": 0, "rtol": 1e-5}
    torch.testing.assert_close(func.jvp(f, (x,), (sizes,))[1], -x.sin() * sizes, **options)
    (derivative,) = torch.autograd.grad(f(x), x, sizes, create_graph=True)
    for order in range(2, 5):
        (derivative,) = torch.autograd.grad(derivative.sum(), x, create_graph=True)
        torch.testing.assert_close(derivative, (x + order * torch.pi / 2).cos() * sizes, **options)


@pytest.mark.usefixtures("without_subnormals")
@pytest.mark.parametrize("unread", [0.0, torch.inf, torch.nan])
def test_rows_keep_their_scale_beside_a_shared_direction_and_an_unread_column(unread):
    gates = [Gate("ry", (0,), (Angle(column, 1.0),)) for column in (0, ~0)]
    segment = Segment(1, gates, STRINGS[:1], True)
    point = torch.full((3, 2), 0.5), torch.tensor([0.2])
    rates = torch.tensor([[1e15, unread], [1e-15, unread], [0.0, unread]]), torch.tensor([1e-15])
    found = func.jvp(lambda *own: adjoint.run(segment, *own, None, True, None), point, rates)[1]
    expected = -torch.tensor(0.7).sin() * (rates[0][:, :1] + rates[1])
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-5)


def test_a_loss_on_derivatives_saves_no_state():
    layer = QuantumLayer(circuits.Reuploading(8, 3), simulator="statevector")
    x = torch.randn(4, 8, requires_grad=True)
    sizes = []

    def note(tensor):
        sizes.append(tensor.numel())
        return tensor

    output = layer(x).sum()
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        (slope,) = torch.autograd.grad(output, x, create_graph=True)
        (curvature,) = torch.autograd.grad(slope.square().sum(), x, create_graph=True)
    assert 0 < max(sizes) < 1 << 8
    curvature.mul_(2).sum().backward()  # results may be changed in place
    assert layer.circuit.weight.grad.abs().max() > 0
