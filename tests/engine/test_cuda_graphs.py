"""A CUDA graph allows neither reading a value nor copying from the host."""

import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from tests.backends import engine
from tests.devices import host_traffic, needs_cuda
from tests.oracle import Script


def scaled_inputs(qdev, x, weight):
    for wire in range(qdev.n_wires):
        qdev.ry(wire, (2 * x[:, wire] + 1) * weight[0])
        qdev.rx(wire, 0.3)


LAYERS = {
    "reuploading": lambda: QuantumLayer(circuits.Reuploading(3, 2), 3),
    "probabilities": lambda: QuantumLayer(circuits.Reuploading(3, 2), 3, "probs"),
    "sums on separate wires": lambda: QuantumLayer(
        Script(scaled_inputs), 7, [{"ZZZZZZZ": 0.5, "XIIIIII": 1.0}, "ZIIIIIZ"]
    ),
}


def make_step(name, device):
    layer = LAYERS[name]().to(device)
    x = torch.randn(2, layer.n_wires).to(device).requires_grad_()

    def step():
        output = layer(x)
        return output.detach(), torch.autograd.grad(output.sin().sum(), (x, *layer.parameters()))

    return x, step


@pytest.mark.parametrize("name", LAYERS)
def test_a_warm_call_has_no_host_traffic(name, second_device):
    with engine("triton"):
        _, step = make_step(name, second_device)
        step()
        with host_traffic(second_device) as traffic:
            step()
    assert traffic.reads + traffic.uploads == []


@needs_cuda
@pytest.mark.parametrize("name", LAYERS)
def test_a_captured_step_follows_new_inputs(name):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side):
        x, step = make_step(name, "cuda")
        step()
    side.synchronize()
    with torch.cuda.graph(graph, stream=side):
        captured = step()
    with torch.no_grad():
        x.normal_()
    graph.replay()
    assert_close(captured, step())
