"""Dynamic circuits as users write them, against closed forms and PennyLane."""

import copy
import io
from math import cos, sqrt

import numpy as np
import pennylane as qml
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, accelerate, circuits, metric_tensor
from tests.dynamic.histories import RESET
from tests.oracle import Script


def layer_of(function, n_wires, measure="z", **options):
    return QuantumLayer(Script(function, 3), n_wires, measure, **options).double()


def inputs(rows=3):
    return torch.rand(rows, 1, dtype=torch.float64).add(0.3).requires_grad_()


class Teleportation(nn.Module):
    """With TorchQuantum's functions and operators inside `when`."""

    def __init__(self):
        super().__init__()
        self.flip = tq.PauliX()

    def forward(self, qdev, x):
        qdev.ry(0, x[:, 0])
        qdev.h(1)
        qdev.cnot([1, 2])
        qdev.cnot([0, 1])
        qdev.h(0)
        a, b = qdev.measure(0), qdev.measure(1)
        with qdev.when(b):
            self.flip(qdev, wires=2)
        with qdev.when(a):
            tq.functional.z(qdev, wires=2)
        qdev.output("both", a & b)


def test_teleportation_is_traced_for_any_batch(device):
    layer = QuantumLayer(Teleportation(), 3, ["IIX", "IIZ", {"bit:both": 2.0}]).to(device)
    for rows in (3, 5, 1):
        x = torch.rand(rows, 1).to(device)
        assert_close(layer(x), torch.cat([x.sin(), x.cos(), 0 * x + 0.5], dim=1))
        assert layer.untraced_because is None
    assert len(layer._traces._traces) == 1


def until_success(qdev, x, weight):
    done = False
    for attempt in range(40):
        with qdev.when(done == 0):
            qdev.ry(0, x[:, 0])
            done = done | qdev.measure(0, reset=True)
        qdev.output(f"after {attempt + 1}", done)
    with qdev.when(done):
        qdev.x(1)


@pytest.mark.parametrize("noise", [None, Noise(dephasing=0.2)], ids=["ideal", "noisy"])
def test_forty_attempts_cost_no_more_than_a_density_matrix(noise):
    counts = range(1, 41) if noise is None else (1, 2, 40)
    layer = layer_of(until_success, 2, ["IZ", *(f"bit:after {k}" for k in counts)], noise=noise)
    x = inputs(2)
    failure = (x / 2).cos().square()
    expected = torch.cat([2 * failure**40 - 1, *(1 - failure**k for k in counts)], dim=1)
    output = layer(x)
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in (output, expected)))


@pytest.mark.parametrize("event", ["reset", "measure"])
@pytest.mark.parametrize("shots", [None, 10**9])
def test_forty_resets_or_measurements(event, shots, device):
    def circuit(qdev, x, weight):
        for _ in range(40):
            qdev.ry(0, x[:, 0])
            getattr(qdev, event)(0)
            qdev.rx(1, x[:, 0])

    x = torch.tensor([[0.1], [0.3]]).to(device)
    first = torch.ones_like(x) if event == "reset" else x.cos() ** 40
    output = QuantumLayer(Script(circuit), 2, shots=shots).to(device)(x)
    assert_close(output, torch.cat([first, (40 * x).cos()], dim=1), atol=2e-4, rtol=0)


def test_values_and_gradients_equal_pennylanes():
    def ours(qdev, x, weight):
        qdev.ry(0, x[:, 0])
        qdev.rx(1, weight[0])
        qdev.cnot([0, 1])
        a = qdev.measure(0, reset=True)
        qdev.ry(0, weight[1])
        qdev.cnot([1, 0])
        b = qdev.measure(0)
        with qdev.when(a & ~b):
            qdev.ry(1, weight[2])
        qdev.crx([1, 0], weight[0])
        qdev.h(0)
        qdev.measure(0, postselect=1)
        qdev.output("b", b)

    @qml.qnode(qml.device("default.qubit"), mcm_method="deferred")
    def theirs(x, weight):
        qml.RY(x, 0)
        qml.RX(weight[0], 1)
        qml.CNOT([0, 1])
        a = qml.measure(0, reset=True)
        qml.RY(weight[1], 0)
        qml.CNOT([1, 0])
        b = qml.measure(0)
        qml.cond(a & ~b, qml.RY)(weight[2], 1)
        qml.CRX(weight[0], [1, 0])
        qml.H(0)
        qml.measure(0, postselect=1)
        return qml.expval(qml.Y(1)), qml.expval(qml.Z(1)), qml.expval(b)

    layer, x = layer_of(ours, 2, ["IY", "IZ", "bit:b"]), inputs(2)
    weight = layer.circuit.weight
    output = layer(x)
    expected = torch.stack([torch.stack(theirs(row[0], weight)) for row in x])
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), (x, weight)) for y in (output, expected)))
    assert torch.autograd.gradgradcheck(layer, x, fast_mode=True)
    assert_close(torch.func.vmap(layer)(x), output)
    assert_close(torch.func.jacrev(layer)(x), torch.autograd.functional.jacobian(layer, x))


@pytest.mark.parametrize("options", [{}, {"noise": Noise(dephasing=0.1)}, {"shots": 100}], ids=str)
def test_post_selection_is_impossible_or_merely_rare(options):
    def rare(qdev, x, weight):
        qdev.ry(1, x[:, 0])
        for _ in range(30):
            qdev.h(0)
            qdev.measure(0, postselect=1)

    x = torch.tensor([[0.0], [torch.pi]])
    output = QuantumLayer(Script(rare), 2, **options)(x)
    assert_close(output, torch.tensor([[-1.0, 1], [-1, -1]]))

    def impossible(qdev, x, weight):
        rare(qdev, x, weight)
        qdev.postselect(~qdev.measure(1))

    with pytest.raises(ValueError, match="post-selection has probability zero for sample 1"):
        QuantumLayer(Script(impossible), 2, **options)(x)


def damped(qdev, x, weight):
    zero, one = torch.zeros_like(x[:, 0]), torch.ones_like(x[:, 0])
    entries = [one, zero, zero, x[:, 0].cos(), zero, x[:, 0].sin(), zero, zero]
    qdev.x(1)
    qdev.kraus(1, torch.stack(entries, dim=1).view(-1, 2, 2, 2))


def test_kraus_operators_may_depend_on_the_input():
    layer = layer_of(damped, 2, ["IZ"])
    for x in (inputs(), inputs(), inputs(2)):
        assert_close(layer(x), -(2 * x).cos())
    assert layer.untraced_because is None
    assert torch.autograd.gradcheck(layer, x)


def test_dynamic_steps_follow_a_circuit_onto_chosen_wires():
    def circuit(qdev, x, weight):
        part = qdev.on([2, 0])
        part.ry(0, x[:, 0])
        with part.when(part.measure(0)), part.inverted():
            part.x(1)
        part.kraus(0, RESET)

    x = inputs()
    assert_close(layer_of(circuit, 3)(x), torch.cat([x.cos(), x**0, x**0], dim=1))


def test_amplitudes_can_be_measured():
    def circuit(qdev, x, weight):
        circuits.AmplitudeEncoding()(qdev, x)
        with qdev.when(qdev.measure(0)):
            qdev.x(1)

    output = layer_of(circuit, 2, "probs")(torch.tensor([[1.0, 2, 2, 4]]))
    assert_close(output, torch.tensor([[1.0, 4, 16, 4]]).double() / 25)


def test_an_accelerated_model_may_measure():
    class Model(nn.Module):
        def forward(self, x):
            qdev = tq.QuantumDevice(3, bsz=len(x))
            Teleportation()(qdev, x)
            return tq.MeasureAll(tq.PauliZ)(qdev)

    x = torch.rand(4, 1)
    assert_close(accelerate(Model())(x)[:, 2:], x.cos())


def everything(qdev, x, weight):
    qdev.ry(0, x[:, 0])
    qdev.ry(1, weight[0])
    a = qdev.measure(0, reset=True)
    with qdev.when(a):
        tq.functional.rx(qdev, 1, weight[1:2])
        b = qdev.measure(1)
        with qdev.when(~b):
            qdev.ry(0, weight[2])
            qdev.reset(1)
    qdev.kraus(1, [[[1, 0], [0, 0.6]], [[0, 0.8], [0, 0]]])
    qdev.postselect(~a | (a ^ b))
    qdev.output("a", a == 1)


def test_compiled_and_exported_layers_are_the_same():
    layer, x = layer_of(everything, 2, ["ZI", "bit:a", "IX"]), inputs()
    expected = layer(x)
    torch.compiler.reset()
    output = torch.compile(layer, fullgraph=True, backend="aot_eager")(x)
    assert_close(output, expected)
    wanted = x, layer.circuit.weight
    assert_close(*(torch.autograd.grad(y.sum(), wanted) for y in (output, expected)))
    file = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x.detach(),)), file)
    assert_close(torch.export.load(io.BytesIO(file.getvalue())).module()(x), expected)
    assert_close(copy.deepcopy(layer)(x), expected)


def chain_of_measurements(qdev, x, weight):
    """Wire 0 is turned and measured 30 times, and all others follow it at the end."""
    for wire in range(1, qdev.n_wires):
        qdev.ry(wire, 0.0)
        qdev.cnot([wire, 0])
    for _ in range(30):
        qdev.ry(0, x[:, 0])
        bit = qdev.measure(0)
    with qdev.when(bit):
        qdev.x(qdev.n_wires - 1)


def test_only_shots_allow_an_estimate():
    layer = QuantumLayer(Script(chain_of_measurements), 17, [{"Z16": 1.0}])
    x = torch.tensor([[0.15]])
    with torch.no_grad():
        with pytest.raises(MemoryError, match=r"dynamic circuit on 17 wires.*shots"):
            layer(x)
        layer.shots = 4
        assert layer(0 * x).item() == 1


def test_resets_that_change_nothing_need_no_memory():
    def uncomputing(qdev, x, weight):
        for wire in range(14):
            qdev.ry(wire, x[:, 0])
        for turn in range(40):
            for _ in range(2):
                qdev.cnot([turn % 14, 14])
            qdev.reset(14)

    x = torch.tensor([[0.4]])
    output = QuantumLayer(Script(uncomputing).requires_grad_(False), 15, "probs")(x)
    assert_close(output[0, 0].item(), cos(0.2) ** 28, rtol=1e-5, atol=0)


@pytest.mark.parametrize("noise", [None, Noise(dephasing=0.1)], ids=["ideal", "noisy"])
def test_wide_shallow_circuits_are_still_cut(noise):
    def pairs(qdev, x, weight):
        for wire in range(0, 60, 2):
            qdev.ry(wire, x[:, 0])
            with qdev.when(qdev.measure(wire, reset=True)):
                qdev.x(wire + 1)

    x = inputs(2)
    assert_close(layer_of(pairs, 60, noise=noise)(x), torch.cat([x**0, x.cos()] * 30, dim=1))


class Hoarder(nn.Module):
    bit = None

    def forward(self, qdev):
        qdev.h(0)
        bit = qdev.measure(0)
        with qdev.when(bit if self.bit is None else self.bit):
            qdev.x(1)
        self.bit = bit


def test_a_bit_from_another_call_is_refused():
    layer = QuantumLayer(Hoarder(), 2)
    assert_close(layer(), torch.zeros(2))
    with pytest.raises(ValueError, match="bit is from another call"):
        layer()


def _python_if(qdev):
    if qdev.measure(0) == 1:
        qdev.x(1)


def _encoding_in_a_block(qdev):
    with qdev.when(qdev.measure(0)):
        qdev.reset_states(1)


def _inverted(qdev):
    with qdev.inverted():
        qdev.measure(0)


def _stale(qdev):
    bit = qdev.measure(0)
    qdev.reset_states(1)
    qdev.postselect(~bit)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (_python_if, "with qdev.when"),
        (_encoding_in_a_block, "inside qdev.when"),
        (_inverted, "inverted cannot measure"),
        (_stale, "before the state was set"),
        (lambda qdev: qdev.when(torch.tensor(True)), "takes a bit from qdev.measure"),
        (lambda qdev: qdev.measure([0, 1]), "measure acts on 1 wire"),
        (lambda qdev: qdev.measure(2), "got wire 2"),
        (lambda qdev: qdev.measure(0, postselect=2), "postselect must be 0, 1"),
        (lambda qdev: qdev.postselect(False), "probability zero"),
        (lambda qdev: [qdev.output("a", qdev.measure(w)) for w in (0, 1)], "both called 'a'"),
        (lambda qdev: (qdev.measure(0), qdev.states), "the state is mixed"),
        (lambda qdev: qdev.kraus(1, [np.eye(2) * sqrt(0.9)]), r"wires \[1\] loses probability"),
        (lambda qdev: qdev.kraus([0, 1], RESET), r"shape \(count, 4, 4\)"),
        (lambda qdev: qdev.kraus(0, np.eye(2)), r"shape \(count, 2, 2\)"),
    ],
)
def test_mistakes_are_named(function, message):
    with pytest.raises((ValueError, TypeError), match=message):
        QuantumLayer(Script(lambda qdev, *_: function(qdev)), 2)()


def test_what_needs_a_pure_state_refuses():
    layer, x = layer_of(everything, 2), inputs()
    with pytest.raises(ValueError, match="mixed"):
        layer.unitary(x)
    with pytest.raises(ValueError, match="pure state"):
        metric_tensor(layer, x)
    layer.gradient = "shift"
    with pytest.raises(ValueError, match="post-selection has no parameter-shift rule"):
        layer(x)
    with pytest.raises(ValueError, match="asks for the bit 'missing'"):
        layer_of(lambda qdev, *_: qdev.h(0), 1, ["bit:missing"])()


@pytest.mark.parametrize("n_wires", [32, 64])
def test_a_chain_too_wide_for_one_branch_runs_on_another_simulator(n_wires):
    def undone_ghz(qdev):
        qdev.h(0)
        for wire in range(n_wires - 1):
            qdev.cnot([wire, wire + 1])
        with qdev.when(qdev.measure(n_wires - 1)):
            qdev.x(0)

    layer = QuantumLayer(undone_ghz, n_wires, ["Z0", "Z1", f"Z1 Z{n_wires - 1}"])
    assert_close(layer(), torch.tensor([1.0, 0.0, 1.0]))
