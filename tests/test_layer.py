import subprocess
import sys
from unittest import mock

import numba
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.func import functional_call
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import qtorch
from qtorch import QuantumLayer, circuits
from qtorch.engine.record import driver
from qtorch.engine.simulators.statevector import plain
from qtorch.support.numba import threads
from tests.oracle import Script


def ry(qdev, x, weight):
    qdev.ry(0, x[:, 0])


def test_import_is_light():
    heavy = "lightning hydra wandb torchquantum qiskit triton matplotlib".split()
    code = f"import sys, qtorch; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_built_in_circuits_need_no_torchquantum():
    code = (
        "import sys; sys.modules['torchquantum'] = None; import torch, qtorch;"
        "print(qtorch.QuantumLayer(qtorch.circuits.AngleEncoding(1), 1)(torch.ones(1)).item())"
    )
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert float(printed) == pytest.approx(0.5403023)


def test_public_names_exist():
    assert all(hasattr(qtorch, name) for name in qtorch.__all__)


def test_measure_forms_on_one_rotation():
    x = torch.tensor([[0.7]])
    sin, cos = 0.6442177, 0.7648422
    expected = {"z": [cos], "bloch": [[sin, 0, cos]], "probs": [0.8824211, 0.1175789]}
    for measure, value in expected.items():
        assert_close(QuantumLayer(Script(ry), 1, measure)(x), torch.tensor([value]))
    sums = QuantumLayer(Script(ry), 1, ["x", "I", {"X": 2, "Z": -1, "I": 0.5}, "X"])
    assert_close(sums(x), torch.tensor([[sin, 1, 2 * sin - cos + 0.5, sin]]))


def test_second_derivative_at_a_zero_amplitude():
    for measure, expected in [("z", -1.0), ("probs", -0.5)]:
        layer = QuantumLayer(Script(ry), 1, measure)
        hessian = torch.autograd.functional.hessian(lambda x, f=layer: f(x)[0], torch.zeros(1))
        assert hessian.item() == pytest.approx(expected)


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_batched_weights_share_the_sample_axis(backend):
    layer = QuantumLayer(circuits.HardwareEfficient(3, 2), 3, "probs", backend)
    weights = torch.randn(5, 2, 3, 2, requires_grad=True)
    together = functional_call(layer, {"circuit.weight": weights}, ())
    apart = torch.stack([functional_call(layer, {"circuit.weight": w}, ()) for w in weights])
    assert_close(together, apart)
    assert_close(*(torch.autograd.grad(p.square().sum(), weights) for p in (together, apart)))


@pytest.mark.parametrize("mapped_input", [False, True])
def test_vmap_over_any_circuits_weights_runs_on_the_kernels(mapped_input):
    layer = QuantumLayer(circuits.Chain(circuits.AngleEncoding(2), tq.RandomLayer([0, 1], 9)), 2)
    weights = {n: torch.randn(4, *p.shape, requires_grad=True) for n, p in layer.named_parameters()}
    x = torch.randn(4, 3, 2) if mapped_input else torch.randn(3, 2)

    def call(weights, x):
        return functional_call(layer, weights, (x,))

    with mock.patch.object(plain, "run", side_effect=AssertionError("plain torch ran")):
        for _ in range(2):
            together = torch.vmap(call, (0, 0 if mapped_input else None))(weights, x)
    rows = [({n: w[k] for n, w in weights.items()}, x[k] if mapped_input else x) for k in range(4)]
    apart = torch.stack([call(*row) for row in rows])
    assert_close(together, apart)
    assert_close(
        *(torch.autograd.grad(z.sin().sum(), [*weights.values()]) for z in (together, apart))
    )


def test_unitary_is_differentiable_and_matches_torchquantum():
    circuit = tq.RandomLayer(wires=[0, 1, 2], n_ops=12, seed=0)
    actual, expected = QuantumLayer(circuit, 3).unitary(), circuit.get_unitary()
    assert_close(actual, expected)
    weights = list(circuit.parameters())
    assert_close(*(torch.autograd.grad(u.real.sin().sum(), weights) for u in (actual, expected)))


def test_weights_of_another_random_circuit_are_refused():
    def build(seed):
        rotations = (tq.RX, tq.RY, tq.RZ)
        return QuantumLayer(tq.RandomLayer([0, 1], n_ops=6, op_types=rotations, seed=seed), 2)

    saved, same = build(0), build(0)
    same.load_state_dict(saved.state_dict())
    assert_close(same(), saved())
    with pytest.raises(RuntimeError, match=r"another circuit.*seed="):
        build(1).load_state_dict(saved.state_dict())


def test_output_may_be_changed_in_place():
    x = torch.randn(3, 1, requires_grad=True)
    QuantumLayer(Script(ry), 1)(x).mul_(2).sum().backward()
    assert_close(x.grad, -2 * x.sin())


def test_inference_mode_then_training():
    layer, x = QuantumLayer(circuits.Reuploading(2), 2), torch.randn(3, 2)
    with torch.inference_mode():
        expected = layer(x)
    output = layer(x)
    output.sum().backward()
    assert_close(output.detach(), expected.clone())
    assert layer.circuit.weight.grad.any()


def test_inductor_between_classical_layers():
    net = nn.Sequential(nn.Linear(2, 3), QuantumLayer(circuits.Reuploading(3), 3), nn.Linear(3, 1))
    x, results = torch.randn(4, 2), []
    for model in (net, torch.compile(net, fullgraph=True)):
        output = model(x)
        results.append((output, torch.autograd.grad(output.sum(), list(net.parameters()))))
    assert_close(*results)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two cores")
def test_kernels_obey_set_num_threads(monkeypatch):
    launches, share = [], threads.share
    monkeypatch.setattr(threads, "share", lambda *a: (launches.append(a[0]), share(*a)))
    layer, x = QuantumLayer(circuits.Reuploading(10, 2), 10), torch.randn(64, 10)
    before, outputs = torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            outputs.append(layer(x))
            assert torch.get_num_threads() == count
    finally:
        torch.set_num_threads(before)
    assert launches == [2]
    assert_close(*outputs)


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (lambda q, x, w: q.x(2), "wire 2, but the wires are 0 to 1"),
        (lambda q, x, w: q.x(-1), "wire -1"),
        (lambda q, x, w: q.x(0.5), "integer"),
        (lambda q, x, w: q.cnot([1, 1]), "distinct"),
        (lambda q, x, w: q.cnot(0), "acts on 2 wire"),
        (lambda q, x, w: q.rx(0), "takes 1 angle"),
        (lambda q, x, w: q.h(0, 0.3), "takes no angles"),
        (lambda q, x, w: q.u3(0, x), r"takes 3 angle.*got \(4, 2\)"),
        (lambda q, x, w: q.rx(0, x[:3, 0]), "3 samples, but the batch has 4"),
        (lambda q, x, w: q.rx(0, x[:, 5]), "x has 2 features"),
        (lambda q, x, w: q.rx(0, 1j * x[:, 0]), "real angles"),
        (lambda q, x, w: q.qubitunitary([0, 1], torch.eye(2)), r"shape \(4, 4\)"),
        (lambda q, x, w: q.set_states(x), r"shape \(batch, 4\)"),
        (lambda q, x, w: tq.AmplitudeEncoder()(q, 0 * x), "row of zeros"),
    ],
)
def test_bad_gate_is_named(gate, message):
    with pytest.raises((ValueError, TypeError), match=message):
        QuantumLayer(Script(gate), 2)(torch.randn(4, 2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measure": ["ZZZ"]}, "3 letters but there are 2 wires"),
        ({"measure": ["ZQ"]}, "only the letters"),
        ({"measure": 3}, "list of Pauli strings"),
        ({"measure": []}, "list of Pauli strings"),
        ({"measure": [{"ZZ": 1j}]}, "real number"),
        ({"backend": "cuda"}, "auto, torch, torchquantum"),
        ({"gradient": "finite"}, "adjoint"),
        ({"n_wires": 0}, "positive integer"),
    ],
)
def test_bad_argument_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(Script(ry), **{"n_wires": 2} | options)


def test_input_that_would_be_ignored_is_refused():
    class OwnDevice(nn.Module):
        def forward(self, qdev, x):
            return x.cos()

    with pytest.raises(TypeError, match="takes no input"):
        QuantumLayer(circuits.MeanField(2), 2)(torch.ones(2))
    with pytest.raises(ValueError, match="accelerate"):
        QuantumLayer(OwnDevice(), 2)(torch.ones(2))


def test_half_ported_model_is_refused():
    class Ported(tq.QuantumModule):
        def __init__(self, observable, uses_own_device=False):
            super().__init__()
            self.measure, self.own = tq.MeasureAll(observable), tq.QuantumDevice(1)
            self.uses_own_device = uses_own_device

        def forward(self, qdev, x):
            qdev.ry(0, x[:, 0])
            (self.own if self.uses_own_device else qdev).rz(0, 0.3)
            return self.measure(qdev)

    x = torch.randn(3, 1)
    assert_close(QuantumLayer(Ported(tq.PauliZ), 1)(x), x.cos())
    with pytest.raises(ValueError, match="returns something other than Z"):
        QuantumLayer(Ported(tq.PauliX), 1)(x)
    with pytest.raises(ValueError, match="a device that it holds"):
        QuantumLayer(Ported(tq.PauliZ, uses_own_device=True), 1)(x)


def test_without_tracing_the_circuit_runs_on_every_call(monkeypatch):
    calls, record = [], driver.record
    monkeypatch.setattr(driver, "record", lambda *a, **k: (calls.append(1), record(*a, **k)))
    layer, x = QuantumLayer(circuits.AngleEncoding(2), 2, trace=False), torch.randn(3, 2)
    for _ in range(3):
        assert_close(layer(x), x.cos())
    assert len(calls) == 3
    assert "trace=False" in layer.untraced_because


def test_the_number_of_wires_can_be_changed_after_a_call():
    layer = QuantumLayer(circuits.AngleEncoding(2))
    x = torch.randn(3, 2)
    layer(x)
    layer.n_wires = 3
    assert_close(layer(x), torch.cat([x.cos(), torch.ones(3, 1)], dim=1))


def test_make_fx_records_the_circuit_and_not_its_output():
    layer = QuantumLayer(circuits.AngleEncoding(2))
    x = torch.randn(3, 2)
    layer(x)
    assert_close(make_fx(layer)(x)(2 * x), (2 * x).cos())
