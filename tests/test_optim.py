import copy
import gc
from functools import partial

import numpy as np
import pennylane as qml
import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from qtorch import SPSA, NaturalGradient, Noise, QuantumLayer, circuits, metric_tensor, tasks
from tests.experiments import train


class Circuit(nn.Module):
    def __init__(self, gates, *shapes, dtype=torch.float64):
        super().__init__()
        self.gates = gates
        self.weights = nn.ParameterList(torch.randn(shape, dtype=dtype) for shape in shapes)

    def forward(self, qdev, x):
        self.gates(qdev, x, *self.weights)


def shared_and_transformed(qdev, x, a, b):
    for wire in range(3):
        qdev.ry(wire, x[:, wire] * a[wire])
        qdev.rx(wire, a[0])
    qdev.crz([0, 1], a[1].sin() * b[0, 0])
    qdev.cu3([1, 2], b[1])
    qdev.cp([2, 0], 3 * b[0, 1])
    qdev.ryy([0, 2], b[0, 2])
    qdev.u3(1, b[1].tanh())
    qdev.globalphase([], a[2])


def with_a_fixed_matrix(qdev, x, a, b):
    circuits.AmplitudeEncoding()(qdev, x)
    qdev.rot(0, a)
    qdev.qubitunitary([0, 2], torch.eye(4)[[1, 2, 3, 0]])
    qdev.crot([2, 1], b[0] + b[1])


def with_a_trained_matrix(qdev, x, a, b):
    qdev.ry(0, x[:, 0] + a[0])
    qdev.matrix_exp([0], 1j * (b[:, :2] + b[:, :2].T))
    qdev.crx([0, 1], a[1])


def with_a_trained_start(qdev, x, a, b):
    circuits.AmplitudeEncoding()(qdev, x * a)
    qdev.u3(2, b[0])


def by_finite_differences(layer, x):
    flat = nn.utils.parameters_to_vector(layer.parameters()).detach()
    reader = QuantumLayer(copy.deepcopy(layer.circuit), layer.n_wires, "state", "torch")

    def state(values):
        nn.utils.vector_to_parameters(values, reader.parameters())
        return reader(x).detach()

    steps = 1e-6 * torch.eye(len(flat), dtype=flat.dtype)
    d = torch.stack([(state(flat + step) - state(flat - step)) / 2e-6 for step in steps], 1)
    along = d.conj() @ state(flat)[..., None]
    return (d.conj() @ d.mT - along @ along.mH).real.mean(0)


@pytest.mark.parametrize(
    "gates",
    [shared_and_transformed, with_a_fixed_matrix, with_a_trained_matrix, with_a_trained_start],
)
def test_the_metric_is_that_of_the_state(gates):
    layer = QuantumLayer(Circuit(gates, (3,), (2, 3)), 3)
    x = torch.randn(5, 3, dtype=torch.float64)
    expected = by_finite_differences(layer, x)
    assert_close(metric_tensor(layer, x), expected, atol=1e-8, rtol=0)
    layer.memory_budget = 2000  # a few circuits at a time, and from the trace
    with torch.no_grad():
        assert_close(metric_tensor(layer, x.view(5, 1, 3)), expected, atol=1e-8, rtol=0)


def test_the_metric_is_pennylanes():
    def gates(qdev, x, w):
        qdev.rx(0, w[0])
        qdev.ry(1, w[1])
        qdev.cry([0, 1], w[2])
        qdev.rzz([0, 1], w[3])

    @qml.qnode(qml.device("default.qubit"))
    def node(w):
        qml.RX(w[0], 0)
        qml.RY(w[1], 1)
        qml.CRY(w[2], [0, 1])
        qml.IsingZZ(w[3], [0, 1])
        return qml.expval(qml.Z(0))

    layer = QuantumLayer(Circuit(gates, (4,)), 2, shots=10)
    weights = qml.numpy.array(layer.circuit.weights[0].tolist())
    found = metric_tensor(layer, torch.zeros(1, 1)).detach()
    np.testing.assert_allclose(found, qml.adjoint_metric_tensor(node)(weights), atol=1e-12)


def test_a_layer_from_pennylane_takes_natural_steps():
    @qml.qnode(qml.device("default.qubit"))
    def node(inputs, w):
        qml.RY(inputs[..., 0] + 2 * w, 0)
        return qml.expval(qml.Z(0))

    layer = circuits.from_pennylane(node, {"w": ()}, init_method=nn.init.zeros_)
    x = torch.tensor([[0.3], [0.9]])
    assert_close(metric_tensor(layer, x), torch.ones(1, 1))
    optimizer = NaturalGradient(layer, lr=1.0, damping=1.0)
    layer(inputs=x).sum().backward()
    optimizer.step()
    assert_close(layer.w.detach(), x.sin().sum())


def test_the_metric_is_differentiable():
    def gates(qdev, x, w):
        qdev.ry(0, x[:, 0] + w[0])
        qdev.rz(0, w[1] ** 2)

    layer = QuantumLayer(Circuit(gates, (2,)), 1)
    (w,) = layer.parameters()
    x = torch.randn(3, 1, dtype=torch.float64, requires_grad=True)
    expected = 0.25 + (w[1] ** 2 * (x + w[0]).sin() ** 2).mean()
    found = metric_tensor(layer, x).trace()
    assert_close(found, expected)
    assert_close(torch.autograd.grad(found, [x, w]), torch.autograd.grad(expected, [x, w]))


def test_a_complex_weight_counts_twice_and_a_frozen_one_not_at_all():
    def gates(qdev, x, z, frozen):
        qdev.ry(0, z.real + frozen.real)
        qdev.ry(1, 2 * z.imag)

    layer = QuantumLayer(Circuit(gates, (), (), dtype=torch.complex64), 2)
    layer.circuit.weights[1].requires_grad_(False)
    assert_close(metric_tensor(layer, torch.zeros(1, 1)), torch.tensor([0.25, 1.0]).diag())


def test_a_mixed_state_has_no_metric():
    def gates(qdev, x, w):
        qdev.ry(0, w)
        qdev.cnot([0, 1])
        qdev.reset(0)

    with pytest.raises(ValueError, match=r"pure state.*reset"):
        metric_tensor(QuantumLayer(Circuit(gates, ()), 2), torch.zeros(1, 1))
    noisy = QuantumLayer(circuits.Reuploading(2, 1), noise=Noise(0.1))
    with pytest.raises(ValueError, match=r"pure state.*noise"):
        metric_tensor(noisy, torch.zeros(1, 2))


def test_the_input_is_held_fixed():
    layer = QuantumLayer(circuits.Reuploading(2, 1))
    with pytest.raises(ValueError, match="own weights"):
        metric_tensor(layer, layer(torch.zeros(1, 2)))


def test_a_natural_step_uses_the_inputs_that_were_trained_on():
    layer = QuantumLayer(Circuit(shared_and_transformed, (3,), (2, 3)), 3)
    model = nn.Sequential(layer, nn.Linear(3, 1).double())
    optimizer = NaturalGradient(model, lr=0.3, damping=0.05)
    x = torch.randn(6, 3, dtype=torch.float64)
    model(x + 1).sum().backward()
    loss = model(x[:2]).sum()
    optimizer.zero_grad()
    loss.backward()
    model(x[2:]).sum().backward()
    model(x - 1)  # never backpropagated
    before = nn.utils.parameters_to_vector(model.parameters())
    gradient = torch.cat([weight.grad.flatten() for weight in model.parameters()])
    metric = torch.block_diag(by_finite_differences(layer, x) + 0.05 * torch.eye(9), torch.eye(4))
    optimizer.step()
    expected = before - 0.3 * torch.linalg.solve(metric, gradient)
    assert_close(nn.utils.parameters_to_vector(model.parameters()), expected, atol=1e-5, rtol=0)


def test_the_natural_gradient_leaves_nothing_behind_and_guesses_no_input():
    layer = QuantumLayer(circuits.Reuploading(2, 1))
    layer(torch.rand(3, 2)).sum().backward()
    optimizer = NaturalGradient(layer)
    with pytest.raises(RuntimeError, match="before the forward pass"):
        optimizer.step()
    del optimizer
    gc.collect()
    assert not layer._forward_hooks
    with pytest.raises(TypeError, match="pass the model"):
        NaturalGradient(layer.parameters())


def test_spsa_is_exact_for_one_weight_and_restores_it_after_a_failure():
    weight = nn.Parameter(torch.tensor(2.0))
    optimizer = SPSA([weight], lr=0.1, alpha=1.0, patience=0.0)
    for _ in range(2):
        optimizer.step(lambda: weight**2)
    assert weight.item() == pytest.approx(2 * (1 - 0.2) * (1 - 0.1), abs=1e-5)
    before = weight.item()
    with pytest.raises(ZeroDivisionError):
        optimizer.step(lambda: 1 / 0)
    assert weight.item() == before


def test_spsa_finds_a_ground_state_from_shots():
    layer = QuantumLayer(circuits.HardwareEfficient(2, 2), measure=[{"ZZ": 1, "XX": 1}], shots=500)
    optimizer = SPSA(layer.parameters(), lr=0.15)
    for _ in range(250):
        optimizer.step(layer)
    layer.shots = None
    assert layer().item() < -1.95


@pytest.mark.parametrize(
    "optimizer", [SPSA, NaturalGradient, torch.optim.LBFGS, partial(torch.optim.SGD, momentum=0.5)]
)
def test_a_task_trains_with_any_optimiser(optimizer):
    x = torch.rand(16, 1)
    y = (x + 1).cos()
    circuit = Circuit(lambda qdev, x, w: qdev.ry(0, x[:, 0] + w), (), dtype=torch.float32)
    nn.init.constant_(circuit.weights[0], 0.5)
    task = tasks.Supervised(QuantumLayer(circuit, 1), lr=0.2)
    task.optimizer = optimizer
    trainer = Trainer(max_steps=40, logger=False, enable_checkpointing=False, barebones=True)
    trainer.fit(task, DataLoader(TensorDataset(x, y), batch_size=16))
    assert type(trainer.optimizers[0]) is getattr(optimizer, "func", optimizer)
    assert circuit.weights[0].item() == pytest.approx(1.0, abs=0.02)


def test_the_optimiser_is_chosen_by_config(tmp_path):
    quick = "experiment=hybrid_digits", "trainer.fast_dev_run=true"
    train(tmp_path / "run", *quick, "optimizer=natural_gradient", "optimizer.damping=0.5")
    saved = torch.load(next((tmp_path / "run").rglob("last.ckpt")), weights_only=True)
    assert saved["optimizer_states"][0]["param_groups"][0]["damping"] == 0.5


def test_natural_gradient_is_copied_with_its_model():
    layer, x = QuantumLayer(circuits.Reuploading(2, 2)), torch.rand(3, 2)
    before = nn.utils.parameters_to_vector(layer.parameters()).detach()
    original = layer, NaturalGradient(layer)
    moved = []
    for model, optimizer in (copy.deepcopy(original), original):
        model(x).sum().backward()
        optimizer.step()
        moved.append(nn.utils.parameters_to_vector(model.parameters()))
    assert_close(*moved)
    assert not torch.allclose(moved[0], before)


def test_a_task_without_weight_decay_gives_its_optimiser_none():
    task = tasks.Supervised(nn.Linear(1, 1), weight_decay=0.0)
    task.optimizer = torch.optim.AdamW
    trainer = Trainer(max_steps=1, logger=False, enable_checkpointing=False, barebones=True)
    trainer.fit(task, DataLoader(TensorDataset(torch.rand(2, 1), torch.rand(2, 1))))
    assert trainer.optimizers[0].param_groups[0]["weight_decay"] == 0
