"""Gates run late, but act as if they ran when they were applied. TorchQuantum is the oracle."""

import copy
import pickle

import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import QuantumLayer, accelerate, circuits

X = torch.tensor([[0.3, 0.9], [1.1, -0.4], [-0.7, 0.2]])
CLOSE = {"atol": 1e-5, "rtol": 1e-4}


class Circuit(tq.QuantumModule):
    def __init__(self, between):
        super().__init__()
        self.first = tq.RY(has_params=True, trainable=True, init_params=0.8)
        self.middle = tq.RX(has_params=True, trainable=True, init_params=0.3)
        self.last = tq.RX(has_params=True, trainable=True, init_params=0.5)
        self.between = between

    def forward(self, qdev, x):
        qdev.ry(0, x[:, 0])
        self.first(qdev, wires=0)
        self.between(self, qdev)
        self.last(qdev, wires=0)


class Model(nn.Module):
    def __init__(self, circuit):
        super().__init__()
        self.circuit = circuit

    def forward(self, x):
        qdev = tq.QuantumDevice(1, bsz=len(x))
        self.circuit(qdev, x)
        return tq.MeasureAll(tq.PauliZ)(qdev)


def under(mode, action):
    def between(circuit, qdev):
        with mode():
            action(circuit, qdev)

    return between


def frozen_for_one_gate(circuit, qdev):
    circuit.middle.requires_grad_(False)
    circuit.middle(qdev, wires=0)
    circuit.middle.requires_grad_(True)


def changed_between_two_uses(circuit, qdev):
    circuit.first.params.data = circuit.first.params.data + 1
    circuit.first(qdev, wires=0)


def old_state_overwritten(circuit, qdev):
    state = qdev.states
    with torch.no_grad():
        circuit.middle(qdev, wires=0)
        state.zero_()


def state_overwritten(circuit, qdev):
    qdev.states[:, 1] *= -1


def state_taken_without_gradients(circuit, qdev):
    with torch.no_grad():
        state = qdev.states
        qdev.h(0)
        qdev.states = state


def state_replaced_through_data(circuit, qdev):
    qdev.states.data = qdev.states.data.flip(1)


BETWEEN = {
    "hook on the state": lambda c, qdev: qdev.states.register_hook(lambda gradient: 2 * gradient),
    "state replaced through data": state_replaced_through_data,
    "state logged": under(torch.no_grad, lambda c, qdev: qdev.get_states_1d().abs()),
    "state logged in inference mode": under(torch.inference_mode, lambda c, q: q.states.abs()),
    "measured twice": under(
        torch.no_grad, lambda c, qdev: [tq.expval(qdev, 0, tq.PauliZ()) for _ in "ab"]
    ),
    "gate under no_grad": under(torch.no_grad, lambda c, qdev: c.middle(qdev, wires=0)),
    "fixed gate under no_grad": under(torch.no_grad, lambda c, qdev: qdev.h(0)),
    "matrix under no_grad": under(torch.no_grad, lambda c, q: q.qubitunitary(0, [[0, 1], [1, 0]])),
    "state cloned": under(torch.no_grad, lambda c, qdev: qdev.clone_states(qdev.states)),
    "weight changed through data": lambda c, qdev: c.first.params.data.add_(1.0),
    "weight changed in place": under(torch.no_grad, lambda c, qdev: c.first.params.mul_(2.0)),
    "changed between two uses": changed_between_two_uses,
    "frozen for one gate": frozen_for_one_gate,
    "old state overwritten": old_state_overwritten,
    "state overwritten": state_overwritten,
    "state taken without gradients": state_taken_without_gradients,
}


def result(call, circuit):
    x = X.clone().requires_grad_()
    y = call(x)
    return y, torch.autograd.grad(y.sum(), [x, *circuit.parameters()], materialize_grads=True)


@pytest.mark.parametrize("name", BETWEEN)
@pytest.mark.parametrize(
    "wrap", [lambda c: accelerate(Model(c)), lambda c: QuantumLayer(c, 1)], ids=["model", "layer"]
)
def test_same_values_and_gradients_as_torchquantum(name, wrap):
    native, ours = Circuit(BETWEEN[name]), Circuit(BETWEEN[name])
    call = wrap(ours)
    for _ in range(2):
        assert_close(result(call, ours), result(Model(native), native), **CLOSE)


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.kept = tq.QuantumDevice(2)
        self.weight = nn.Parameter(torch.tensor([0.7]))

    def forward(self, function):
        return function(self, tq.QuantumDevice(2))


def z(qdev):
    return tq.MeasureAll(tq.PauliZ)(qdev)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_gates_without_gradients_stay_so_when_read_with_them(mode):
    def prepare(probe, qdev):
        with mode():
            qdev.ry(0, probe.weight)
        return z(qdev)

    output = accelerate(Probe())(prepare)
    assert not output.requires_grad
    assert_close(output[0, 0], torch.tensor(0.7).cos())


def test_kept_device_keeps_its_graph_through_a_call_without_gradients():
    probe = accelerate(Probe())
    probe(lambda p, _: p.kept.ry(0, p.weight))
    with torch.no_grad():
        probe(lambda p, _: z(p.kept))
    probe(lambda p, _: z(p.kept))[0, 0].backward()
    assert_close(probe.weight.grad, -probe.weight.detach().sin())


@pytest.mark.parametrize("choose", [lambda p, qdev: p.kept, lambda p, qdev: qdev])
def test_device_of_the_wrong_batch_size_is_refused(choose):
    with pytest.raises(ValueError, match=r"reset_states\(3\)"):
        accelerate(Probe())(lambda *args: choose(*args).ry(0, X[:, 0]))


def test_device_keeps_its_own_size_and_starting_state():
    def restart(probe, qdev):
        probe.kept.state = torch.tensor([[0, 0], [0.6, 0.8j]])
        probe.kept.h(0)
        probe.kept.reset_states(3)
        qdev.reset_states(5)
        return probe.kept.bsz, qdev.bsz, z(probe.kept)

    assert_close(accelerate(Probe())(restart), Probe()(restart))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copy_of_a_device_goes_its_own_way(duplicate):
    def branch(probe, qdev):
        qdev.ry(0, probe.weight)
        other = duplicate(qdev)
        other.ry(0, probe.weight)
        qdev.x(0)
        return torch.cat([z(qdev), z(other)])[:, 0]

    probe = accelerate(Probe())
    output, expected = probe(branch), torch.cat([-probe.weight.cos(), (2 * probe.weight).cos()])
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.sum(), probe.weight) for y in (output, expected)))


def test_resets_of_untouched_wires_cost_nothing():
    class Cleared(nn.Module):
        def forward(self, qdev):
            for _ in range(40):
                qdev.reset([0, 1])
            qdev.x(0)
            qdev.get_states_1d()
            qdev.reset(1)

    assert_close(QuantumLayer(Cleared(), 2, "state")().abs(), torch.tensor([0.0, 0, 1, 0]))

    def on_kept_device(probe, _):
        Cleared()(probe.kept)
        return probe.kept.get_states_1d().abs()

    assert_close(accelerate(Probe())(on_kept_device), torch.tensor([[0.0, 0, 1, 0]]))


def test_a_second_reset_adds_no_hidden_wire():
    class Twice(nn.Module):
        def forward(self, qdev):
            qdev.h(0)
            qdev.cnot([0, 1])
            qdev.reset(0)
            qdev.reset(0)

    layer = QuantumLayer(Twice(), 2, "probs")
    assert layer.tape().n_discarded == 1
    assert_close(layer(), torch.tensor([0.5, 0.5, 0, 0]))


class Mixed(nn.Module):
    """Angles by bundles, replayed operations and dropout, with a setting made on first use."""

    def __init__(self, with_matrix=False):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(2))
        self.inner = nn.Sequential(nn.Linear(2, 2), nn.Dropout(0.3))
        self.encoder = tq.MultiPhaseEncoder(["rx", "ry"])
        self.with_matrix = with_matrix

    def forward(self, qdev, x):
        self.encoder(qdev, self.inner(x))
        for wire in range(2):
            qdev.ry(wire, x[:, wire].sin() * self.weight[wire])
        if self.with_matrix:
            qdev.qubitunitaryfast(0, [[0.6, 0.8], [-0.8, 0.6]])
        qdev.cnot([0, 1])


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "build",
    [
        lambda: QuantumLayer(circuits.Reuploading(2, 2), 2),
        lambda: QuantumLayer(Mixed(), 2),
        lambda: QuantumLayer(Mixed(with_matrix=True), 2),
        lambda: QuantumLayer(Mixed(), 2, backend="torch"),
        lambda: QuantumLayer(Mixed(), 2, shots=50),
    ],
)
def test_checkpoint_on_a_first_call_and_a_short_batch(build, reentrant):
    model = nn.Sequential(nn.Tanh(), build(), nn.Tanh())
    plain = copy.deepcopy(model)
    for batch in (4, 4, 3, 1):
        results = []
        for module in (model, plain):
            torch.manual_seed(batch)
            x = torch.randn(batch, 2, requires_grad=True)
            y = module(x) if module is plain else checkpoint(module, x, use_reentrant=reentrant)
            y.sum().backward()
            results.append([y, x.grad, *(weight.grad for weight in module.parameters())])
        assert_close(*results, **CLOSE)


@pytest.mark.parametrize("inner", [lambda model: model, accelerate], ids=["plain", "accelerated"])
def test_checkpoint_inside_an_accelerated_model(inner):
    class Outer(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, x):
            return checkpoint(self.model, x, use_reentrant=False)

    circuit = Circuit(lambda c, qdev: c.middle(qdev, wires=0))
    fast = accelerate(Outer(inner(Model(circuit))))
    assert_close(result(fast, circuit), result(Model(circuit), circuit), **CLOSE)


def test_gradient_with_respect_to_the_state():
    def run(probe, qdev):
        qdev.ry(0, probe.weight)
        states = qdev.states
        qdev.rx(0, probe.weight)
        return torch.autograd.grad(z(qdev).sum(), states)

    assert_close(accelerate(Probe())(run), Probe()(run), **CLOSE)


def test_device_that_a_call_returns_can_be_saved():
    qdev = accelerate(Probe())(lambda probe, qdev: qdev.ry(0, probe.weight) or qdev)
    assert_close(z(pickle.loads(pickle.dumps(qdev))), torch.tensor([[0.7, 0.0]]).cos())


@pytest.mark.filterwarnings("ignore")
def test_accelerated_model_is_not_frozen_into_a_graph():
    model = accelerate(Model(Circuit(lambda circuit, qdev: None)))
    with torch.no_grad(), pytest.raises(RuntimeError, match=r"jit\.trace cannot"):
        torch.jit.trace(model, X, check_trace=False)
    with pytest.raises(RuntimeError, match="cannot be exported"):
        torch.export.export(model, (X,))


def test_device_saved_during_a_call_holds_its_state():
    def run(probe, qdev):
        qdev.h(0)
        probe.kept.x(1)
        copies = pickle.loads(pickle.dumps([qdev, probe.kept]))
        return [each.states for each in copies], probe.kept.state_dict()

    assert_close(accelerate(Probe())(run), Probe()(run), **CLOSE)
