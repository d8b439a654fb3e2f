"""Layers under torch.compile and torch.export, against eager layers and closed forms."""

import copy
import io
import json
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchquantum as tq
from qiskit.primitives import StatevectorEstimator
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import Noise, QuantumLayer, circuits
from qtorch.support import portable

X = torch.tensor([[0.3, 0.9], [1.1, -0.4], [-0.7, 0.2]])
ORDER = np.array([1, 0])
CLOSE = {"atol": 1e-5, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, **{"fullgraph": True} | options)


def exported(model, x, **options):
    """The model after a trip through a file, for any batch size."""
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model, (x,), dynamic_shapes=shapes, **options)
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(io.BytesIO(file.getvalue())).module()


def step(model, x):
    """The output and all gradients, under one seed."""
    torch.manual_seed(0)
    x = x.clone().requires_grad_()
    output = model(x)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    loss = (output.real + 0.3).square().sum()
    return output, torch.autograd.grad(loss, [x, *weights], materialize_grads=True)


class Gates(nn.Module):
    def __init__(self, apply):
        super().__init__()
        self.gates = apply

    def forward(self, qdev, x):
        return self.gates(qdev, x)


def turn(angle=lambda x: x[:, 0], **options):
    """A layer whose output is cos(angle)."""
    return QuantumLayer(Gates(lambda qdev, x: qdev.ry(wires=0, params=angle(x))), 1, **options)


class Stock(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        names = ["ry", "rx"]
        self.encoder = tq.GeneralEncoder(
            [{"input_idx": [k], "func": name, "wires": [k]} for k, name in enumerate(names)]
        )
        self.random = tq.RandomLayer(n_ops=4, wires=[0, 1], seed=0)
        self.layer = tq.U3CU3Layer0({"n_wires": 2, "n_blocks": 1})
        self.operator = tq.RZ()
        self.measure = tq.MeasureAll(tq.PauliZ)

    def forward(self, qdev, x):
        self.encoder(qdev, x)
        self.random(qdev)
        self.operator(qdev, wires=1, params=x[:, 0] * x[:, 1])
        tq.functional.sx(qdev, wires=0, inverse=True)
        tq.functional.ecr(qdev, wires=[0, 1])
        self.layer(qdev)
        return self.measure(qdev)


def every_form(qdev, x):
    qdev.reset(wires=[0, 1])
    angle = x[:, 0].clone()
    qdev.ry(wires=0, params=angle)
    angle *= 2
    qdev.rx(wires=1, params=angle, inverse=True)
    qdev.u3(wires=0, params=[x[:, 1], 0.2, x[0, 0]])
    qdev.u3(wires=1, params=[[0.1, 0.2, 0.3]])
    qdev.rzz(wires=ORDER, params=x[:, 0])
    qdev.crx(wires=(ORDER[0], 0), params=0.7)
    qdev.qubitunitary(wires=[1], params=[[0.6, 0.8], [0.8, -0.6]])
    qdev.controlled_unitary(c_wires=0, t_wires=1, params=torch.tensor([[0, 1j], [1j, 0]]))
    copy.deepcopy(qdev).h(wires=0)
    qdev.set_states(qdev.get_states_1d().flip(1))
    qdev.reset(wires=0)
    qdev.ry(wires=0, params=x[:, 1:])


def reuploading(measure="z", **options):
    return QuantumLayer(circuits.Reuploading(2), 2, measure, **options)


LAYERS = {
    "sums": lambda: reuploading(["ZI", {"XX": 0.5, "II": -1.0}]),
    "amplitudes": lambda: QuantumLayer(
        circuits.Chain(circuits.AmplitudeEncoding(), circuits.StronglyEntangling(2)), 2, "state"
    ),
    "torchquantum": lambda: QuantumLayer(Stock(), 2),
    "every form": lambda: QuantumLayer(Gates(every_form), 2, "probs"),
    "shots and shifts": lambda: reuploading(shots=100, gradient="shift"),
    "trajectories": lambda: reuploading(noise=Noise(0.2, method="trajectories", trajectories=4)),
    "trained noise": lambda: reuploading("bloch", noise=Noise(nn.Parameter(torch.tensor(0.1)))),
}


@pytest.mark.filterwarnings("error:Dynamo detected")
@pytest.mark.parametrize("name", LAYERS)
def test_compiled_layer_matches_eager_at_changing_batch_sizes(name):
    layer = LAYERS[name]()
    fast = compiled(layer)
    for batch in (3, 5):
        x = torch.randn(batch, 2)
        assert_close(step(fast, x), step(layer, x), **CLOSE)
    copy.deepcopy(layer)  # nothing of the call is left in it


@pytest.mark.parametrize("name", LAYERS)
def test_exported_layer_matches_eager_at_any_batch_size(name):
    layer = LAYERS[name]()
    loaded = exported(layer, torch.randn(4, 2))
    for batch in (1, 5):
        x = torch.randn(batch, 2)
        assert_close(step(loaded, x), step(layer, x), **CLOSE)


def test_strict_export():
    layer = LAYERS["amplitudes"]()
    assert_close(exported(layer, X, strict=True)(X[:2]), layer(X[:2]))
    with pytest.raises(RuntimeError, match="strict=False"):
        exported(LAYERS["torchquantum"](), X, strict=True)


@pytest.mark.parametrize("imports", ["qtorch, torch", "torch, qtorch"])
def test_exported_file_runs_in_a_new_process(tmp_path, imports):
    layer = QuantumLayer(circuits.AngleEncoding(1), 1, ["X"])
    torch.export.save(torch.export.export(layer, (torch.zeros(1, 1),)), tmp_path / "layer.pt2")
    code = (
        f"import {imports}; print(torch.export.load('layer.pt2').module()(torch.ones(1, 1)).item())"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert float(done.stdout) == pytest.approx(math.sin(1))


def test_a_batch_of_any_size_compiles_once():
    graphs = []
    fast = compiled(turn(), lambda graph, _: graphs.append(graph) or graph, dynamic=True)
    for shape in [(3, 4, 2), (5, 6, 2)]:
        x = torch.randn(shape)
        assert_close(fast(x), x[..., :1].cos())
    assert len(graphs) == 1


def test_attributes_set_in_the_same_forward_and_outside_weights():
    outside = nn.Parameter(torch.tensor(2.0))
    layer = turn(lambda x: outside * x[:, 0] + layer.shift)

    def model(x):
        layer.shift = x[:, 1].sin()
        return layer(x)[:, 0]

    model(torch.zeros_like(X))
    expected = (outside * X[:, 0] + X[:, 1].sin()).cos()
    output = compiled(model)(X)
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.sum(), outside) for y in (output, expected)))


def test_gates_keep_the_gradient_mode_in_which_they_were_applied():
    def gates(qdev, x):
        qdev.ry(wires=0, params=x[:, 0])
        with torch.no_grad():
            qdev.ry(wires=0, params=x[:, 0])  # cuts the graph of all before it
        qdev.ry(wires=0, params=x[:, 1])
        with torch.no_grad():
            qdev.get_states_1d()  # cuts nothing

    x = X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(compiled(QuantumLayer(Gates(gates), 1))(x).sum(), x)
    slope = -(2 * X[:, 0] + X[:, 1]).sin()
    assert_close(gradient, torch.stack([0 * slope, slope], dim=1))


def test_changed_numbers_and_options_are_followed():
    def gates(qdev, x):
        qdev.ry(wires=0, params=layer.offset)
        qdev.ry(wires=0, params=layer.offset * x[:, 0])

    layer = QuantumLayer(Gates(gates), 1, noise=Noise(), shots=1)
    fast = compiled(layer, "eager")
    for k in (1, 2, 3):
        layer.offset = 0.5 * k
        layer.noise.readout = 0.1 * k
        layer.shots = 10**12 + k
        expected = (1 - 0.2 * k) * (0.5 * k * (1 + X[:, :1])).cos()
        assert_close(fast(X), expected, **CLOSE)


def test_a_trained_probability_returns_to_its_range():
    layer = turn(noise=Noise(nn.Parameter(torch.tensor(0.0))))
    layer.noise.depolarizing.data.fill_(-0.5)
    assert_close(compiled(layer)(X), X[:, :1].cos())
    assert layer.noise.depolarizing == 0


def test_generator_and_estimator_compile_but_do_not_export():
    layer = turn(shots=10, generator=torch.Generator())
    fast = compiled(layer)
    for seed in (1, 2):
        layer.generator = torch.Generator().manual_seed(seed)
        expected = copy.deepcopy(layer)(X)
        assert_close(fast(X), expected)
    with pytest.raises(ValueError, match="generator"):
        torch.export.export(layer, (X,))
    remote = compiled(turn(estimator=StatevectorEstimator()))
    assert_close(step(remote, X), step(turn(), X))


def test_a_circuit_that_cannot_be_traced_runs_eagerly():
    def gates(qdev, x):
        tq.functional.ry(qdev, wires=0, params=x[:, 0])
        if np.asarray(x.sum()) > 0:
            tq.functional.x(qdev, wires=0)

    fast = compiled(QuantumLayer(Gates(gates), 1, gradient="shift"), fullgraph=False)
    assert_close(fast(X), -X[:, :1].cos())
    assert_close(fast(-X), X[:, :1].cos())


def test_a_mistake_gets_the_eager_message():
    layer = QuantumLayer(Gates(lambda qdev, x: qdev.h(wires=3)), 1)
    with pytest.raises(ValueError, match="got wire 3"):
        compiled(layer, fullgraph=False)(X)
    with pytest.raises(ValueError, match="got wire 3"):
        torch.export.export(layer, (X,))


def test_threads_share_a_compiled_layer():
    layer = reuploading()
    weight, fast = layer.circuit.weight, compiled(layer)
    inputs = list(torch.randn(40, 3, 2))
    expected = [step(layer, x) for x in inputs]
    step(fast, X)
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(lambda x: step(fast, x), inputs)), expected)
    assert layer.circuit.weight is weight


def test_vmap_over_weights_and_unitary_compile():
    layer = QuantumLayer(circuits.HardwareEfficient(2), 2, "probs")
    weights = torch.randn(3, 1, 2, 2, requires_grad=True)

    def model(weights):
        each = torch.vmap(lambda w: torch.func.functional_call(layer, {"circuit.weight": w}, ()))
        output = each(weights) @ layer.unitary().real
        return output.square().sum()

    outputs = model(weights), compiled(model)(weights)
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(y, [weights, layer.circuit.weight]) for y in outputs))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_is_right_or_refused(backend):
    layer, ones = turn(), torch.ones_like(X)

    def tangent(x):
        return torch.func.jvp(layer, (x,), (ones,))[1]

    assert_close(compiled(tangent, backend, fullgraph=False)(X), -X[:, :1].sin())
    fast = compiled(layer, backend, fullgraph=False)
    fast(X)
    with forward_ad.dual_level():
        output = fast(forward_ad.make_dual(X, ones))
        assert_close(forward_ad.unpack_dual(output).tangent, -X[:, :1].sin())
    torch.compiler.reset()
    with pytest.raises(RuntimeError, match="forward mode"):
        compiled(tangent, backend)(X)


def test_an_exported_layer_refuses_forward_mode():
    loaded = exported(turn(), X)
    with pytest.raises(RuntimeError, match=r"torch\.func"):
        torch.func.jvp(loaded, (X,), (X,))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="jvp"):
        loaded(forward_ad.make_dual(X, X))


def second_derivative(model):
    x = X.clone().requires_grad_()
    (first,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return torch.autograd.grad(first.sum() + 0 * x.sum(), x)[0][:, 0]


def test_second_derivatives_are_right_or_refused():
    assert_close(second_derivative(compiled(turn(), "eager")), -X[:, 0].cos())
    assert_close(second_derivative(exported(turn(), X)), -X[:, 0].cos())
    with pytest.raises(RuntimeError, match="create_graph"):
        second_derivative(compiled(turn()))


@pytest.mark.parametrize("inside", [True, False])
def test_checkpointing_with_compile(inside):
    layer = reuploading(noise=Noise(0.2, method="trajectories", trajectories=2))

    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[0], x, use_reentrant=False)

    model = compiled(Checkpointed(layer)) if inside else Checkpointed(compiled(layer))
    assert_close(step(model, X), step(layer, X), **CLOSE)


def test_backward_after_saved_tensors_were_copied():
    layer = reuploading()
    expected = step(layer, X)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        assert_close(step(compiled(layer), X), expected)


@pytest.mark.filterwarnings("ignore")
def test_jit_trace_is_refused():
    layer = turn()
    layer(X)
    with pytest.raises(RuntimeError, match=r"torch\.export"):
        torch.jit.trace(layer, X)


@pytest.mark.parametrize(
    "damage",
    [
        {"steps": [["gate", "h", [1], False, None]]},
        {"steps": [["gate", "__init__", [0], False, None]]},
        {"steps": [["gate", "rx", [0], False, [1]]]},
        {"steps": [["matrix", "qubitunitary", [0], False, 1]]},
        {"readout": [[[2, "Z"]]]},
        {"readout": [[[0, "Q"]]]},
        {"n_wires": -1},
    ],
    ids=str,
)
def test_a_damaged_recipe_is_refused(damage):
    graph = torch.export.export(turn(), (X,)).graph
    (node,) = graph.find_nodes(op="call_function", target=torch.ops.qtorch.call.default)
    data = json.loads(node.args[0])["data"] | damage
    with pytest.raises(ValueError, match=r"damaged|do not match"):
        portable.call("layer.circuit", data, [X, torch.zeros(0)], (3, 1), X.dtype)


@portable.register("tests.power")
def build_power(data):
    return lambda x: x ** data["exponents"][0]


def test_two_registered_calls_in_one_graph_keep_their_own_data():
    def model(x):
        square = portable.call("tests.power", {"exponents": [2]}, [x], x.shape, x.dtype)
        return square + portable.call("tests.power", {"exponents": [3]}, [x], x.shape, x.dtype)

    x = X.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(compiled(model)(x).sum(), x)
    assert_close(gradient, 2 * X + 3 * X**2)


def test_every_registered_function_is_found_in_a_new_process():
    """Packages load lazily, and a file may name any of their functions first."""
    script = (
        "import qtorch\n"
        "from qtorch.support import portable\n"
        "for name in ('kernels.snapshots', 'boltzmann.quantity', 'born.ansatz', 'sequence.scan'):\n"
        "    portable._load_until_registered('qtorch.' + name.partition('.')[0], name)\n"
        "    assert name in portable._builders, name\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_trajectories_are_not_drawn_again_for_their_gradient():
    loaded = exported(LAYERS["trajectories"](), X)
    weights = list(loaded.parameters())
    with pytest.raises(RuntimeError, match="same trajectories"):
        torch.autograd.grad(loaded(X).sum(), weights, create_graph=True)
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda tensor: tensor):
        output = loaded(X)
    with pytest.raises(RuntimeError, match="same trajectories"):
        output.sum().backward()
