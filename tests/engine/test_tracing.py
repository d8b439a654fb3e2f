"""A remembered trace is never stale. One RY(t) gives <Z> = cos t, the closed form throughout."""

import multiprocessing
import os
import random
import threading
import types
from unittest import mock

import numpy as np
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine.record import driver
from tests.devices import host_traffic

SCALE = 1.0
CONFIG = types.SimpleNamespace(scales={"outer": [1.0]})


class Angle(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.weight = nn.Parameter(torch.randn(3))
        self.inner = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5))
        self.register_buffer("order", torch.tensor([2, 0, 1]))
        self.scale, self.array, self.calls = 1.0, np.ones(2), 0

    def forward(self, qdev, x):
        qdev.ry(wires=0, params=self.function(self, x))


def check(layer, batch=4):
    """The layer equals its circuit's Python code run afresh, in values and gradients."""
    circuit, x = layer.circuit, torch.randn(batch, 3, requires_grad=True)
    results = []
    for compute in (lambda: layer(x)[:, 0], lambda: circuit.function(circuit, x).cos()):
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(int(x.sum().abs() * 1e4))
        value = compute().reshape(-1).expand(batch)
        loss = value.sum() + 0 * (x.sum() + circuit.weight.sum())
        results.append((value, torch.autograd.grad(loss, (x, circuit.weight))))
    assert_close(*results, atol=1e-5, rtol=1e-4)


def count_recordings():
    return mock.patch.object(driver, "record", wraps=driver.record)


TRACEABLE = {
    "column": lambda m, x: x[:, 1],
    "affine": lambda m, x: 1 - (2 * x[..., 2] + 0.5) / 3,
    "negated slice": lambda m, x: -x[:, 1:][:, :1],
    "weight": lambda m, x: torch.pi * m.weight.flip(0)[0],
    "expanded weight": lambda m, x: m.weight[1].expand(x.shape[0]),
    "reshaped": lambda m, x: x.view(x.shape[0], 1, -1).permute(2, 1, 0)[1, 0],
    "reversed batch": lambda m, x: x.flip(0)[:, 0],
    "first row": lambda m, x: x[0, 1],
    "product": lambda m, x: x[:, 0] * m.weight[2] + torch.atan(x[:, 1]),
    "nested products": lambda m, x: (
        2 * ((3 - x[:, 0]) * (m.weight[1].cos() * x[:, 1:2])[:, 0]).sin()
    ),
    "scaled input": lambda m, x: (x.tanh() * m.weight)[:, 2] / (2 + m.weight[0] ** 2),
    "outer product": lambda m, x: (x[:, :1] * x[:, 1]).sum(0),
    "batch statistics": lambda m, x: (x - x.mean(0))[:, 0] / len(x),
    "dropout": lambda m, x: m.inner(x)[:, 0],
    "noise": lambda m, x: x[:, 0] + torch.randn(()),
    "index buffer": lambda m, x: x[:, m.order][:, 0],
    "detached": lambda m, x: x[:, 0].detach() + m.weight[0],
    "rounded division": lambda m, x: torch.div(x[:, 0], 0.3, rounding_mode="floor"),
}


def in_place(module, x):
    angles = torch.zeros(len(x))
    angles[:] = x[:, 0]
    return angles


def without_gradient(module, x):
    with torch.no_grad():
        shift = x[:, 1] * 2
    return x[:, 0] + shift


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


UNTRACEABLE = {
    "branch": lambda m, x: x[:, 0] if x.sum() > 0 else x[:, 1],
    "item": lambda m, x: x[:, 0] * m.weight[0].item(),
    "python random": lambda m, x: x[:, 0] * random.random(),
    "numpy random": lambda m, x: x[:, np.random.randint(3)],
    "numpy round trip": lambda m, x: torch.from_numpy(x.detach().numpy()[:, 0] * 2),
    "in place": in_place,
    "no_grad": without_gradient,
    "custom function": lambda m, x: Reverse.apply(x)[:, 0],
}


@pytest.mark.parametrize("name", TRACEABLE)
def test_traceable_circuit_is_recorded_once_and_stays_right(name):
    layer = QuantumLayer(Angle(TRACEABLE[name]), 1)
    with count_recordings() as record:
        for _ in range(3):
            check(layer)
            nn.init.normal_(layer.circuit.weight)
            layer.circuit.order.copy_(layer.circuit.order.roll(1))
    assert (record.call_count, layer.untraced_because) == (1, None)
    for batch in (3, 1, 9, 3):
        check(layer, batch)


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_untraceable_circuit_stays_right(name):
    layer = QuantumLayer(Angle(UNTRACEABLE[name]), 1)
    for _ in range(10):
        check(layer)
    assert layer.untraced_because


def test_shape_that_depends_on_the_data():
    layer = QuantumLayer(Angle(lambda m, x: x[:, 0] * len(x[x > 0])), 1)
    for _ in range(10):
        check(layer)


def scaled_by_global(x):
    return x * SCALE


def set_global(module, patch):
    patch.setitem(globals(), "SCALE", 3.0)


CHANGES = {
    "attribute": (lambda m, x: x[:, 0] * m.scale, lambda m, p: setattr(m, "scale", 2.0)),
    "array": (lambda m, x: x[:, 0] * float(m.array[0]), lambda m, p: m.array.fill(2)),
    "mode": (lambda m, x: x[:, int(m.training)], lambda m, p: m.eval()),
    "deep attribute": (lambda m, x: m.inner(x)[:, 0], lambda m, p: setattr(m.inner[1], "p", 0.9)),
    "new submodule": (lambda m, x: m.inner(x)[:, 0], lambda m, p: m.inner.append(nn.Tanh())),
    "new parameter": (
        lambda m, x: m.weight[0],
        lambda m, p: setattr(m, "weight", nn.Parameter(torch.ones(5))),
    ),
    "hook": (
        lambda m, x: m.inner(x)[:, 0],
        lambda m, p: m.inner.register_forward_hook(lambda *a: a[2] * 2),
    ),
    "global": (lambda m, x: x[:, 0] * SCALE, set_global),
    "global in a helper": (lambda m, x: scaled_by_global(x[:, 0]), set_global),
    "global container": (
        lambda m, x: x[:, 0] * CONFIG.scales["outer"][-1],
        lambda m, p: p.setitem(CONFIG.scales, "outer", [2.0]),
    ),
    "class attribute": (
        lambda m, x: x[:, 0] * getattr(m, "gain", 1.0),
        lambda m, p: p.setattr(Angle, "gain", 2.0, raising=False),
    ),
    "environment": (
        lambda m, x: x[:, 0] * float(os.environ.get("GAIN", 1)),
        lambda m, p: p.setenv("GAIN", "2"),
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_change_is_noticed(name, monkeypatch):
    function, change = CHANGES[name]
    layer = QuantumLayer(Angle(function), 1)
    check(layer)
    check(layer)
    change(layer.circuit, monkeypatch)
    check(layer)


def test_per_gate_arithmetic_runs_in_a_few_bundles():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(2, 30))

        def angle(self, x, k):
            return (k * x[:, k] - 1) * self.weight[0, k] * x[:, k - 1].atan() + self.weight[1, k]

        def forward(self, qdev, x):
            for k in range(1, 30):
                qdev.ry(k, self.angle(x, k))

    layer, x = QuantumLayer(Scaled(), 30).double(), torch.randn(7, 30).double()
    layer(x[:3])
    with count_recordings() as record, torch.profiler.profile() as profile:
        output = layer(x)
    expected = torch.stack([layer.circuit.angle(x, k).cos() for k in range(1, 30)], 1)
    assert_close(output[:, 1:], expected)
    assert_close(*(torch.autograd.grad(y.sum(), layer.circuit.weight) for y in (output, expected)))
    assert record.call_count == 0
    assert sum(event.name == "aten::atan" for event in profile.events()) == 1


def test_constant_angles_in_any_form_are_traced():
    class Constants(nn.Module):
        def forward(self, qdev):
            qdev.ry(0, [0.5])
            qdev.ry(1, np.float32(0.25))
            qdev.u3(2, [1, 2, 3])
            qdev.ry(3, np.array([0.5, 1.0]))

    layer = QuantumLayer(Constants(), 4)
    for _ in range(2):
        assert_close(layer(), torch.tensor([[0.5, 0.25, 1, 0.5], [0.5, 0.25, 1, 1]]).cos())
    assert layer.untraced_because is None


def test_closure_and_counter():
    gain = 1.0

    def count(module, x):
        module.calls += 1
        return x[:, 0] * module.calls

    closure = QuantumLayer(Angle(lambda m, x: x[:, 0] * gain), 1)
    counter, x = QuantumLayer(Angle(count), 1), torch.randn(2, 3)
    for call in range(1, 8):
        gain = call
        assert_close(closure(x)[:, 0], (call * x[:, 0]).cos())
        assert_close(counter(x)[:, 0], (call * x[:, 0]).cos())


def test_private_generator_is_not_frozen():
    generator = np.random.default_rng(0)
    layer = QuantumLayer(Angle(lambda m, x: x[:, 0] * generator.random()), 1)
    actual = torch.cat([layer(torch.ones(1, 3))[0] for _ in range(3)])
    assert_close(actual, torch.tensor(np.random.default_rng(0).random(3)).float().cos())


def test_tensor_overwritten_between_gates():
    class Reuse(nn.Module):
        def forward(self, qdev, x):
            angle = x[:, 0].clone()
            qdev.ry(0, angle)
            angle += 1
            qdev.ry(1, angle)

    x = torch.randn(3, 1)
    assert_close(QuantumLayer(Reuse(), 2)(x), torch.cat([x, x + 1], 1).cos())


def test_built_in_and_torchquantum_circuits_share_one_trace_across_batch_sizes():
    arch = {"n_wires": 4, "n_blocks": 2}
    encoder = tq.GeneralEncoder([{"input_idx": [k], "func": "ry", "wires": [k]} for k in range(4)])
    circuit = circuits.Chain(circuits.Reuploading(4, 2), encoder, tq.U3CU3Layer0(arch))
    layer = QuantumLayer(circuit, 4)
    for _ in range(2):
        layer(torch.randn(5, 4))
    inputs = [torch.randn(batch, 4) for batch in (2, 1, 17)]
    with count_recordings() as record:
        outputs = list(map(layer, inputs))
    assert record.call_count == 0
    for x, output in zip(inputs, outputs, strict=True):
        rows = [QuantumLayer(circuit, 4, backend="torchquantum")(row) for row in x]
        assert_close(output, torch.stack(rows), atol=1e-5, rtol=0)


def test_state_read_inside_a_circuit():
    class Feedback(nn.Module):
        def forward(self, qdev, x):
            qdev.ry(0, x[:, 0])
            qdev.ry(1, tq.expval(qdev, 0, tq.PauliZ()))

    layer = QuantumLayer(Feedback(), 2)
    for x in torch.randn(3, 4, 1):
        assert_close(layer(x), torch.cat([x.cos(), x.cos().cos()], 1))


def test_a_replaced_circuit_is_traced_afresh():
    layer, x = QuantumLayer(circuits.AngleEncoding(2), 2), torch.rand(3, 2)
    assert_close(layer(x), x.cos())
    layer.circuit = circuits.AngleEncoding(2, scale=2.0)
    assert_close(layer(x), (2 * x).cos())


def test_replay_copies_no_index_list_to_the_device(second_device):
    def angle(module, x):
        return x[:, [2, 0]].sum(1) + x[:, np.array([1])].mean(1)

    layer = QuantumLayer(Angle(angle), 1, backend="torch").to(second_device)
    x = torch.randn(4, 3, device=second_device)
    for _ in range(2):
        layer(x)
    with host_traffic(second_device) as traffic:
        output = layer(x)
    assert not traffic.uploads + traffic.reads
    assert_close(output[:, 0], x.sum(1).cos())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_while_another_thread_records():
    is_recording = threading.Event()
    may_finish = threading.Event()

    def waiting_angle(module, x):
        is_recording.set()
        may_finish.wait()
        return x[:, 0]

    def call(angle):
        QuantumLayer(Angle(angle), 1, backend="torch")(torch.ones(1, 3))

    thread = threading.Thread(target=call, args=(waiting_angle,))
    thread.start()
    assert is_recording.wait(60)
    child = multiprocessing.get_context("fork").Process(target=call, args=(TRACEABLE["column"],))
    child.start()
    may_finish.set()
    thread.join()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
