"""`accelerate` with shots and noise, on functions and on PennyLane's layers."""

import copy
import pickle

import pennylane as qml
import pytest
import torch
import torchquantum as tq
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import Noise, QuantumLayer, accelerate, circuits

X = torch.tensor([[0.3], [1.2], [2.0]])
pytestmark = pytest.mark.filterwarnings("error:accelerate found nothing")


def tilt(x, kind=tq.QuantumDevice):
    qdev = kind(n_wires=1, bsz=len(x))
    tq.functional.ry(qdev, 0, x[:, 0])
    return tq.MeasureAll(tq.PauliZ)(qdev)


class KeptDevice(nn.Module):
    """It measures twice, and first touches its device in another public method."""

    def __init__(self):
        super().__init__()
        self.qdev = tq.QuantumDevice(n_wires=1)
        self.weight = nn.Parameter(torch.tensor([0.4]))

    def encode(self, x):
        self.qdev.reset_states(len(x))
        self.qdev.ry(0, x[:, 0])

    def forward(self, x):
        self.encode(x)
        first = tq.MeasureAll(tq.PauliZ)(self.qdev)
        self.qdev.ry(0, self.weight)
        return torch.cat([first, tq.MeasureAll(tq.PauliZ)(self.qdev)], dim=1)


def test_noise_reaches_each_measurement_and_leaves_the_original_alone():
    model = KeptDevice()
    noisy = accelerate(model, noise={"depolarizing": 0.1, "readout": 0.25})
    ideal = torch.cat([X.cos(), (X + 0.4).cos()], dim=1)
    expected = ideal * torch.tensor([0.45, 0.405])
    for same in (noisy, noisy, copy.deepcopy(noisy), pickle.loads(pickle.dumps(noisy))):
        assert_close(same(X), expected)
    slope = torch.autograd.grad(noisy(X).sum(), model.weight)[0]
    assert_close(slope, -0.405 * (X + 0.4).sin().sum(0))
    assert_close(model(X), ideal)
    assert_close(accelerate(model)(X), ideal)
    assert_close(accelerate(noisy, noise=Noise(readout=0.25))(X), ideal / 2)


def test_a_function_with_shots():
    assert_close(accelerate(tilt)(X.double()), X.double().cos())
    generator = torch.Generator().manual_seed(0)
    sampled = accelerate(tilt, shots=100, generator=generator)
    values = sampled(torch.ones(4000, 1))
    assert values.mean().item() == pytest.approx(0.5403, abs=0.006)
    assert values.var().item() == pytest.approx((1 - 0.5403**2) / 100, rel=0.1)
    generator.manual_seed(0)
    assert_close(sampled(torch.ones(4000, 1)), values)


def test_noise_that_the_model_holds_is_trained():
    model, noise = KeptDevice(), Noise(nn.Parameter(torch.tensor(0.1)))
    with pytest.raises(ValueError, match=r"model\.noise = noise"):
        accelerate(model, noise=noise)
    model.noise = noise
    accelerate(model, noise=noise)(X)[:, 0].sum().backward()
    assert_close(noise.depolarizing.grad, -X.cos().sum())


class OwnDevice(tq.QuantumDevice):
    pass


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tq.QuantumDevice(n_wires=1).get_states_1d(), "reads its device's states"),
        (lambda x: tilt(x, OwnDevice), "OwnDevice stays on TorchQuantum"),
        (lambda x: checkpoint(tilt, x, use_reentrant=False), "checkpoint stays on TorchQuantum"),
        (nn.Sequential(QuantumLayer(circuits.AngleEncoding(1))), "0 is a QuantumLayer"),
    ],
)
def test_what_would_run_without_the_noise_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        accelerate(function, noise=Noise(0.1))(X)


def pennylane_model():
    @qml.qnode(qml.device("default.qubit", wires=2))
    def circuit(inputs, weights):
        qml.AngleEmbedding(inputs, range(2))
        qml.StronglyEntanglingLayers(weights, range(2))
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    layer = qml.qnn.TorchLayer(circuit, {"weights": (1, 2, 3)})
    return nn.Sequential(nn.Linear(1, 2), nn.Sequential(layer, nn.Identity()), layer)


def test_torch_layers_are_swapped():
    model = pennylane_model()
    fast = accelerate(model)
    assert isinstance(fast[2], circuits.PennyLaneLayer)
    assert fast[2] is fast[1][0]
    assert isinstance(model[1][0], qml.qnn.TorchLayer)
    assert list(fast.state_dict()) == list(model.state_dict())
    assert all(a is b for a, b in zip(fast.parameters(), model.parameters(), strict=True))
    assert_close(fast(X), model(X))
    assert_close(*(torch.autograd.grad(m(X).sum(), model.parameters()) for m in (fast, model)))


class ReadsItsMode(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0
        node = qml.QNode(self.function, qml.device("default.qubit"))
        self.layer = qml.qnn.TorchLayer(node, {})

    def function(self, inputs):
        qml.RX(inputs[..., 0] * (self.scale + self.training), 0)
        return qml.expval(qml.Z(0))

    def forward(self, x):
        return self.layer(x)


def test_a_quantum_function_that_is_a_method_follows_the_accelerated_model():
    fast, x = accelerate(nn.Sequential(ReadsItsMode())), X[:, 0]
    for _ in range(3):
        assert_close(fast(X), (2 * x).cos())
    assert_close(fast.eval()(X), x.cos())
    twin = copy.deepcopy(fast)
    fast[0].scale = 3.0
    assert_close(fast(X), (3 * x).cos())
    assert_close(twin.train()(X), (2 * x).cos())


def test_swapped_layers_take_the_noise():
    layer, x = pennylane_model()[2], X.expand(-1, 2)
    for model in (layer, nn.Sequential(layer)):
        assert_close(accelerate(model, noise={"readout": 0.25})(x), layer(x) / 2)
    with pytest.raises(TypeError, match="from_pennylane"):
        accelerate(layer.qnode)


class Classical(nn.Module):
    def forward(self, x):
        return 2 * x


def test_it_says_once_that_there_was_nothing_to_speed_up():
    with pytest.warns(UserWarning, match="nothing to speed up"):
        plain = accelerate(nn.Sequential(nn.Linear(1, 1)))
    plain(X)
    for model in (Classical(), lambda x: 2 * x):
        fast = accelerate(model, shots=10)
        with pytest.warns(UserWarning, match="nothing to speed up.*shots and noise have no effect"):
            fast(X)
        assert_close(fast(X), 2 * X)


def test_accelerating_again_drops_no_option():
    noisy = accelerate(KeptDevice(), noise={"readout": 0.25})
    expected = torch.cat([X.cos(), (X + 0.4).cos()], dim=1) / 2
    assert_close(accelerate(noisy, shots=10**12)(X), expected, atol=1e-4, rtol=0)
    assert_close(accelerate(nn.Sequential(noisy))(X), expected)
    with pytest.raises(ValueError, match="0 was accelerated with shots or noise"):
        accelerate(nn.Sequential(noisy), shots=10)


def entangled(x):
    qdev = tq.QuantumDevice(2, bsz=len(x))
    qdev.ry(0, params=x[:, 0])
    qdev.rx(1, params=x[:, 1])
    qdev.cnot([0, 1])
    return tq.expval(qdev, [0, 1], [tq.PauliX(), tq.PauliZ()])


DEVICES = [{"shots": 1000}, {"noise": {"depolarizing": 0.01, "readout": 0.02}}]


@pytest.mark.parametrize("options", DEVICES)
def test_autocast_does_not_reach_shots_and_noise(options):
    fast, x = accelerate(entangled, **options), torch.rand(5, 2)
    torch.manual_seed(0)
    expected = fast(x)
    torch.manual_seed(0)
    with torch.autocast("cpu"):
        assert_close(fast(x), expected)


@pytest.mark.parametrize("options", DEVICES)
def test_an_empty_batch_takes_shots_and_noise(options):
    assert accelerate(entangled, **options)(torch.ones(0, 2)).shape == (0, 2)
