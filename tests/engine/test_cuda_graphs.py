"""A CUDA graph allows neither reading a value nor copying from the host."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from tests.backends import engine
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
HOST_TRAFFIC = {"tensor", "as_tensor", "new_tensor", "item", "tolist", "__bool__", "nonzero", "cpu"}


class HostTraffic(TorchFunctionMode):
    """Notes the calls that would cross between host and device."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = getattr(func, "__name__", "")
        index = args[1] if name == "__getitem__" else ()
        by_list = list in map(type, index if isinstance(index, tuple) else (index,))
        self.calls += [name] * (name in HOST_TRAFFIC or by_list)
        return func(*args, **(kwargs or {}))


def make_step(name, device):
    layer = LAYERS[name]().to(device)
    x = torch.randn(2, layer.n_wires).to(device).requires_grad_()

    def step():
        output = layer(x)
        return output.detach(), torch.autograd.grad(output.sin().sum(), (x, *layer.parameters()))

    return x, step


@pytest.mark.parametrize("name", LAYERS)
def test_a_warm_call_has_no_host_traffic(name):
    with engine("triton") as (_, device):
        step = make_step(name, device)[1]
        step()
        with HostTraffic() as traffic:
            step()
            torch.zeros(1, 2)[:, [0]].item()
    assert traffic.calls == ["__getitem__", "item"]  # only the two made here


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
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
