"""What Pauli propagation refuses, and what it keeps between calls."""

import re
from unittest import mock

import pytest
import torch
from torch import nn

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.simulators.propagation import simulator


def rotations(qdev, x):
    qdev.ry(0, x[:, 0])
    qdev.cnot([0, 1])


def resetting(qdev, x):
    rotations(qdev, x)
    qdev.reset(0)


@pytest.mark.parametrize(
    ("circuit", "options", "message"),
    [
        (rotations, {"measure": "probs"}, "probs"),
        (resetting, {"noise": Noise(0.1)}, "measures or resets"),
        (rotations, {"measure": ["ZZ"], "max_weight": 1}, "raise max_weight"),
        (rotations, {"noise": Noise(amplitude_damping=0.1)}, "amplitude_damping"),
        (rotations, {"noise": Noise(nn.Parameter(torch.tensor(0.5)))}, "cannot train"),
        (circuits.AmplitudeEncoding(), {}, "amplitude encoding"),
        (lambda qdev, x: qdev.qubitunitary(0, torch.eye(2)), {}, "matrix"),
    ],
)
def test_refusals(circuit, options, message):
    with pytest.raises(ValueError, match=message):
        QuantumLayer(circuit, 2, simulator="pauli", **options)(torch.ones(1, 2))


def test_too_many_controls_are_refused():
    layer = QuantumLayer(lambda qdev: qdev.multicnot(list(range(12))), 12, max_weight=3)
    with pytest.raises(ValueError, match="at most 10 controls"):
        layer()


@pytest.mark.parametrize(("max_weight", "way_out"), [(None, "set max_weight"), (30, "lower max_w")])
def test_a_build_stops_at_the_budget_with_its_count(max_weight, way_out):
    circuit = circuits.HardwareEfficient(60, 20)
    layer = QuantumLayer(circuit, simulator="pauli", max_weight=max_weight, memory_budget=1 << 22)
    with pytest.raises(MemoryError, match=way_out) as caught:
        layer()
    counts = re.search(r"([\d,]+) strings .* after ([\d,]+) of 3,600 gates", str(caught.value))
    n_strings, n_gates = (int(count.replace(",", "")) for count in counts.groups())
    assert 1000 < n_strings < (1 << 22) / 20
    assert 0 < n_gates < 3600


def test_the_estimate_is_bounded():
    deep, shallow = (
        QuantumLayer(circuits.HardwareEfficient(40, depth, entangler="cz")).resolve()[0]
        for depth in (12, 1)
    )
    assert simulator.exact_steps(deep, 100_000) is None
    assert simulator.exact_steps(shallow, 100_000) == 40  # Z shrinks by the cosine of its RY


def test_steps_are_built_once_for_each_cutoff_and_noise():
    layer = QuantumLayer(circuits.Reuploading(7, 2, 3), max_weight=2)
    with mock.patch.object(simulator, "Walk", wraps=simulator.Walk) as walk:
        for batch in (1, 5, 20):
            layer(torch.randn(batch, 3)).sum().backward()
            layer.circuit.weight.data += 0.1
        assert walk.call_count == 1
        x = torch.randn(2, 3)
        outputs = [layer(x)]
        for name, value in (("max_weight", 3), ("noise", Noise(0.01)), ("noise", Noise(0.02))):
            setattr(layer, name, value)
            outputs.append(layer(x))
            assert not outputs[-1].allclose(outputs[-2])
        assert walk.call_count == 4


def test_threads_share_the_groups():
    layer, x = QuantumLayer(circuits.Reuploading(8, 3), max_weight=5), torch.randn(99, 8)
    results, n_threads = [], torch.get_num_threads()
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            output = layer(x)
            gradients = torch.autograd.grad(output.square().sum(), layer.circuit.weight)
            results.append((output, gradients, layer.truncation_error))
    finally:
        torch.set_num_threads(n_threads)
    torch.testing.assert_close(*results)
