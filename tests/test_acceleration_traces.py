"""An accelerated model is replayed only where its own code would do the same."""

import copy
import pickle

import pytest
import torch
import torchquantum as tq
import torchquantum.functional as tqf
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import accelerate
from qtorch.engine.trace import model_watch
from qtorch.engine.trace.models import ModelTrace

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


class Hybrid(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.before, self.after = nn.Linear(3, 3), nn.Linear(3, 2)
        gates = [{"input_idx": [k], "func": "ry", "wires": [k]} for k in range(3)]
        self.encoder = tq.GeneralEncoder(gates)
        self.layer = tq.RandomLayer(n_ops=6, wires=[0, 1, 2], seed=1)
        self.rx = tq.RX(has_params=True, trainable=True)
        self.measure = tq.MeasureAll(tq.PauliZ)
        self.scale, self.wire = 2.0, 0

    def circuit(self, angles):
        qdev = tq.QuantumDevice(3, bsz=angles.shape[0], device=angles.device)
        self.encoder(qdev, angles)
        self.layer(qdev)
        self.rx(qdev, wires=self.wire)
        tqf.cnot(qdev, wires=[0, 1])
        return qdev

    def forward(self, x):
        angles = nn.functional.dropout(self.before(x), 0.3, self.training)
        return self.after(self.measure(self.circuit(self.scale * angles))).log_softmax(1)


class Twice(Hybrid):
    """Two devices, of which the second depends on the first."""

    def __init__(self):
        super().__init__()
        self.observables = [tq.PauliX(), tq.PauliY()]

    def forward(self, x):
        first = self.measure(self.circuit(x))
        return first, tq.expval(self.circuit(first * x), [0, 2], self.observables)


class Sums(Hybrid):
    def __init__(self):
        super().__init__()
        self.settings = [{"wires": [0, 1], "observables": ["x", "z"], "coefficient": [0.5, 2.0]}]
        self.measure = tq.MeasureMultiPauliSum(self.settings)

    def forward(self, x):
        return self.measure(self.circuit(x))


@pytest.fixture
def replays(monkeypatch):
    seen, replay = [], ModelTrace.replay
    monkeypatch.setattr(ModelTrace, "replay", lambda *args: seen.append(1) or replay(*args))
    return seen


def results(model, x):
    torch.manual_seed(1)
    output = model(x)
    outputs = output if isinstance(output, tuple) else (output,)
    loss = sum(own.square().sum() for own in outputs)
    return output, torch.autograd.grad(loss, [x, *model.parameters()], materialize_grads=True)


def check(fast, model, calls=3, batch=4):
    """Against TorchQuantum's own simulator, on new inputs. A copy takes what that leaves behind."""
    for number in range(calls):
        x = torch.linspace(-1, 1 + number, 3 * batch).view(batch, 3).clone().requires_grad_()
        assert_close(results(fast, x), results(copy.deepcopy(model), x), **CLOSE)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("kind", [Hybrid, Twice])
def test_a_whole_model_is_replayed(kind, batch, replays):
    model = kind()
    fast = accelerate(model)
    check(fast, model, 4, batch)
    assert len(replays) == 2, fast.accelerate_options.traces.reason
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        with torch.no_grad():
            twin.rx.params += 1
        x = torch.ones(batch, 3, requires_grad=True)
        assert not torch.allclose(results(twin, x)[1][0], results(fast, x)[1][0])


CHANGES = {
    "number": lambda model: setattr(model, "scale", 0.5),
    "wire": lambda model: setattr(model, "wire", 1),
    "mode": lambda model: model.eval(),
    "observable": lambda model: setattr(model.measure, "obs", tq.PauliX),
    "order": lambda model: model.measure.set_v_c_reg_mapping({"c2v": {0: 2, 1: 0, 2: 1}}),
    "encoder": lambda model: model.encoder.func_list[0].update(func="rx"),
    "module": lambda model: setattr(model, "after", nn.Linear(3, 5)),
    "weight": lambda model: setattr(model.rx, "params", nn.Parameter(torch.ones(1, 1))),
    "inner hook": lambda model: model.before.register_forward_hook(lambda _, __, out: -out),
    "outer hook": lambda model: model.register_forward_pre_hook(lambda _, args: -args[0]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_the_model_is_seen(change, replays):
    model = Hybrid()
    fast = accelerate(model)
    check(fast, model)
    assert replays
    CHANGES[change](model)
    check(fast, model)


def test_a_change_to_what_is_measured_is_seen(replays):
    model = Twice()
    fast = accelerate(model)
    check(fast, model)
    model.observables[0]._name = "PauliZ"
    x = torch.rand(4, 3, requires_grad=True)
    assert_close(fast(x), accelerate(model)(x))
    model = Sums()
    fast = accelerate(model)
    before = [fast(x) for _ in range(3)][-1]
    assert len(replays) == 2
    model.settings[0]["coefficient"][:] = 1.0, 4.0
    assert_close(fast(x), 2 * before)


class Direct(nn.Module):
    """Nothing stands between its tensors and its gates but `function`, which gives the angles."""

    def __init__(self, function):
        super().__init__()
        self.function, self.measure = function, tq.MeasureAll(tq.PauliZ)
        self.weight = nn.Parameter(torch.tensor([0.3, 0.8]))

    def forward(self, x):
        angles, shown = self.function(x, self.weight)
        qdev = tq.QuantumDevice(2, bsz=angles[0].shape[0])
        for wire in range(2):
            qdev.ry(wire, params=angles[wire])
            qdev.rx(wire, params=self.weight[wire])
        qdev.cnot([0, 1])
        return self.measure(qdev), shown


def scaled(x, weight):
    features = 3 * x.tanh()
    return (2 * features[:, [1, 0]] + 1).unbind(1), nn.functional.dropout(features, training=False)


def summed(x, weight):
    angle = x[:, 0] + weight[0]
    return (angle, angle + x[:, 1]), angle


def columns(x, weight):
    return x.unbind(1), x


@pytest.mark.parametrize("function", [scaled, summed])
def test_gradients_reach_a_returned_tensor_that_angles_come_from(function, replays):
    def saliency(model, x):
        output, shown = model(x)
        return torch.autograd.grad(output.sum() + shown.square().sum(), [shown, x])

    model = Direct(function)
    fast = accelerate(model)
    for x in torch.randn(4, 3, 2, requires_grad=True):
        assert_close(saliency(fast, x), saliency(model, x), **CLOSE)
    assert len(replays) == 2


@pytest.mark.parametrize("function", [columns, summed])
def test_inputs_weights_and_results_may_be_overwritten_before_backward(function, replays):
    def gradients(model, x):
        hidden = x.clone()
        output, shown = model(hidden)
        shown *= 2
        hidden += output
        with torch.no_grad():
            model.weight += 0.5
        return torch.autograd.grad(hidden.square().sum(), [x, model.weight])

    model, fast = Direct(function), accelerate(Direct(function))
    for x in torch.randn(4, 3, 2, requires_grad=True):
        assert_close(gradients(fast, x), gradients(model, x), **CLOSE)
    assert len(replays) == 2


def test_a_scalar_and_an_empty_batch_work_on_every_call(replays):
    model = Direct(lambda x, _: (x.expand(2, x.numel()), x))
    fast, x = accelerate(model), torch.tensor(0.4)
    for _ in range(3):
        assert_close(fast(x), model(x), **CLOSE)
        assert fast(torch.ones(0))[0].shape == (0, 2)
    assert replays


def test_an_attribute_of_a_result_is_set_on_every_call():
    def labelled(x, weight):
        shown = 2 * x
        shown.unit = "radians"
        return x.unbind(1), shown

    fast = accelerate(Direct(labelled))
    assert [fast(torch.ones(3, 2))[1].unit for _ in range(3)] == ["radians"] * 3


class Counting(Hybrid):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * self.calls


class Branching(Hybrid):
    def forward(self, x):
        return super().forward(x if x.max() < 2.5 else -x)


class Keeping(Hybrid):
    def forward(self, x):
        self.q_device = self.circuit(x)
        return self.measure(self.q_device)


class ReadingTwice(Hybrid):
    def forward(self, x):
        qdev = self.circuit(x)
        first = self.measure(qdev)
        qdev.rx(0, first[:, 1])
        return self.measure(qdev)


class Continuing(Hybrid):
    """Its device is never reset, so each call goes on from the last one's state."""

    def __init__(self):
        super().__init__()
        self.own = tq.QuantumDevice(3, bsz=4)

    def forward(self, x):
        tqf.ry(self.own, wires=0, params=x[:, 0])
        return self.measure(self.own)


@pytest.mark.parametrize("kind", [Counting, Branching, Keeping, ReadingTwice, Continuing])
def test_what_a_trace_cannot_repeat_runs_as_written(kind, replays):
    model = kind().eval().requires_grad_(False)
    fast = accelerate(copy.deepcopy(model))
    for number in range(4):
        x = torch.linspace(-1, 1 + number, 12).view(4, 3)
        assert_close(fast(x), model(x), **CLOSE)
    assert not replays
    assert fast.accelerate_options.traces.reason
    if kind is Keeping:
        assert_close(fast.q_device.get_states_1d(), model.q_device.get_states_1d(), **CLOSE)


def test_a_checkpoint_of_one_of_the_models_methods_is_repeatable():
    class Saving(Hybrid):
        def readings(self, x):
            return self.measure(self.circuit(x))

        def forward(self, x):
            return checkpoint(self.readings, self.readings(x), use_reentrant=False)

    model = Saving()
    check(accelerate(model), model)


def test_an_error_in_a_replay_reaches_the_model(replays):
    class Forgiving(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.measure = tq.AmplitudeEncoder(), tq.MeasureAll(tq.PauliZ)

        def forward(self, x):
            qdev = tq.QuantumDevice(1, bsz=len(x))
            self.encoder(qdev, x)
            try:
                return self.measure(qdev)
            except ValueError:
                return x[:, :1] - 7

    fast = accelerate(Forgiving())
    for _ in range(3):
        assert_close(fast(torch.tensor([[3.0, 4.0]])), torch.tensor([[-0.28]]))
    assert replays
    assert fast(torch.zeros(1, 2)).item() == -7


def test_other_modes_and_large_tensors_are_not_replayed(replays, monkeypatch):
    model, x = Hybrid().eval(), torch.rand(4, 3)
    fast = accelerate(model)
    expected = [fast(x) for _ in range(3)][-1]
    with torch.autocast("cpu"):
        assert_close(fast(x), accelerate(model)(x))
    assert_close(torch.vmap(fast)(x[None])[0], expected)
    monkeypatch.setattr(model_watch, "MAX_BYTES", 1000)
    for _ in range(3):
        assert_close(fast(x.repeat(50, 1))[:4], expected)
    assert len(replays) == 1


def test_a_model_that_has_also_run_on_torchquantum_is_replayed(replays):
    model = Hybrid().eval()
    model.layer = tq.U3CU3Layer0({"n_wires": 3, "n_blocks": 1})  # it keeps its last device
    fast, x = accelerate(model), torch.randn(4, 3)
    expected = model(x)
    for _ in range(4):
        assert_close(fast(x), expected, **CLOSE)
    assert replays
    assert_close(model(x), expected)
