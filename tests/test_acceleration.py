import copy
import pickle
from unittest import mock

import pytest
import torch
import torchquantum as tq
import torchquantum.functional as tqf
from torch import nn
from torch.testing import assert_close
from torchquantum import expval

from qtorch import QuantumLayer, accelerate, circuits
from qtorch.engine.simulators.statevector import adjoint

CLOSE = {"atol": 2e-5, "rtol": 1e-4}


def encoder(n_wires, gate="ry"):
    return tq.GeneralEncoder(
        [{"input_idx": [k], "func": gate, "wires": [k]} for k in range(n_wires)]
    )


class Classifier(tq.QuantumModule):
    def __init__(self, seed=0):
        super().__init__()
        self.before = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout(0.3))
        self.encoder = tq.GeneralEncoder(tq.encoder_op_list_name_dict["4x4_u3_h_rx"])
        self.random = tq.RandomLayer(n_ops=20, wires=[0, 1, 2, 3], seed=seed)
        self.crx = tq.CRX(has_params=True, trainable=True)
        self.measure = tq.MeasureAll(tq.PauliZ)
        self.after = nn.Linear(4, 2)

    def forward(self, x):
        qdev = tq.QuantumDevice(n_wires=4, bsz=x.shape[0], device=x.device, record_op=True)
        self.encoder(qdev, self.before(x))
        self.random(qdev)
        self.crx(qdev, wires=[0, 2])
        tqf.sx(qdev, wires=2)
        qdev.rx(wires=1, params=torch.tensor([0.1]))
        return self.after(self.measure(qdev)).log_softmax(-1)

    def predict(self, x):
        return Classifier.forward(self, x).exp()


class Quanvolution(tq.QuantumModule):
    """One device, made once and reset for each patch."""

    def __init__(self):
        super().__init__()
        self.q_device = tq.QuantumDevice(n_wires=2)
        self.encoder = encoder(2)
        self.layer = tq.RandomLayer(n_ops=6, wires=[0, 1], seed=1)
        self.measure = tq.MeasureAll(tq.PauliZ)

    def forward(self, x):
        features = []
        for patch in x.unfold(1, 2, 1).unbind(1):
            self.q_device.reset_states(len(x))
            self.encoder(self.q_device, patch)
            self.layer(self.q_device)
            features.append(self.measure(self.q_device))
        return torch.cat(features, 1)


class Gate(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(3, 2)
        self.encoder = encoder(2, "rx")
        self.layer = tq.U3CU3Layer0({"n_wires": 2, "n_blocks": 1})

    def forward(self, x):
        qdev = tq.QuantumDevice(2, bsz=len(x))
        self.encoder(qdev, self.mix(x))
        self.layer(qdev)
        return tq.MeasureAll(tq.PauliX)(qdev)


class Lstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = nn.ModuleList(Gate() for _ in range(4))

    def forward(self, x):
        hidden = cell = x.new_zeros(len(x), 2)
        for value in x.split(1, dim=1):
            forget, keep, update, out = (g(torch.cat([value, hidden], 1)) for g in self.gates)
            cell = forget.sigmoid() * cell + keep.sigmoid() * update.tanh()
            hidden = out.sigmoid() * cell.tanh()
        return hidden


class StateReads(tq.QuantumModule):
    def __init__(self):
        super().__init__()
        self.layer = tq.FarhiLayer0({"n_wires": 3, "n_blocks": 1})

    def forward(self, x):
        qdev = tq.QuantumDevice(3, bsz=len(x))
        tq.AmplitudeEncoder()(qdev, x)
        self.layer(qdev)
        early = qdev.get_states_1d()
        qdev.ry(0, early[:, 1].real)
        other = tq.QuantumDevice(3, bsz=len(x))
        other.clone_states(qdev.states)
        other.h(1)
        joint = [tq.expval_joint_analytical(other, string) for string in ("XYZ", "ZIY", "IXX")]
        settings = [
            {"wires": [0, 2], "observables": ["x", "y"]},
            {"wires": [1], "observables": ["z"]},
        ]
        repeated = tq.MeasureMultipleTimes(settings)(qdev).view(2, len(x), 3).sum(0)
        tilted = tq.expval(qdev, [2, 0], [tq.Hadamard(), tq.PauliY()])
        return torch.cat([early.imag, torch.stack(joint, 1), repeated, tilted], 1)


def run(model, x):
    torch.manual_seed(1)
    output = model(x)
    return output, torch.autograd.grad(output.sin().sum(), [x, *model.parameters()])


@pytest.mark.parametrize("build", [Classifier, Quanvolution, Lstm, StateReads])
def test_same_outputs_and_gradients_as_torchquantum(build):
    model = build()
    fast, keys = accelerate(copy.deepcopy(model)), list(model.state_dict())
    for batch, training in [(5, True), (3, True), (1, False)]:
        x = torch.randn(batch, 4, requires_grad=True)
        expected = run(model.train(training), x)
        native = AssertionError("a gate ran on TorchQuantum")
        with mock.patch.object(torch.Tensor, "bmm", side_effect=native):
            assert_close(run(fast.train(training), x), expected, **CLOSE)
    assert [key for key in fast.state_dict() if key != "random_gates"] == keys
    assert isinstance(fast, build)


def test_original_and_torchquantum_are_left_alone():
    model, x = Classifier().eval(), torch.randn(2, 4)
    before = tq.expval.__code__, tq.QuantumDevice.__init__, dict(vars(tq.functional))
    fast = accelerate(model)
    with mock.patch.object(adjoint, "run", wraps=adjoint.run) as engine:
        expected = model.predict(x)
        assert engine.call_count == 0
        assert_close(fast.predict(x), expected)
        assert engine.call_count == 1
    with pytest.raises(RuntimeError):
        fast(torch.randn(2, 5))
    assert before == (tq.expval.__code__, tq.QuantumDevice.__init__, vars(tq.functional))
    assert fast.crx.params is model.crx.params


def test_copies_after_backward():
    fast, x = accelerate(Lstm()), torch.randn(2, 2)
    expected = fast(x)
    expected.sum().backward()
    for other in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert type(other) is type(fast)
        assert_close(other(x), expected)


def test_weights_of_another_random_circuit_are_refused():
    with pytest.raises(RuntimeError, match="another circuit"):
        accelerate(Classifier(1)).load_state_dict(accelerate(Classifier(0)).state_dict())


def test_a_copied_state_dict_still_names_its_gates(tmp_path):
    fast = accelerate(Classifier(0))
    torch.save({name: value.clone() for name, value in fast.state_dict().items()}, tmp_path / "w")
    saved = torch.load(tmp_path / "w")
    accelerate(Classifier(0)).load_state_dict(saved)
    with pytest.raises(RuntimeError, match="another circuit"):
        accelerate(Classifier(1)).load_state_dict(saved)


def test_state_dict_with_its_gates_only_in_the_metadata_loads():
    saved = accelerate(Classifier(0)).state_dict()
    del saved["random_gates"]
    fast = accelerate(Classifier(0))
    fast.load_state_dict(saved)
    assert_close(fast.crx.params, saved["crx.params"])
    with pytest.raises(RuntimeError, match="another circuit"):
        accelerate(Classifier(1)).load_state_dict(saved)


def test_random_layer_with_a_further_fixed_gate_is_refused():
    short, long = (tq.RandomLayer([0, 1], n_ops=3, seed=0) for _ in "ab")
    long.op_list.append(tq.CNOT(wires=[0, 1]))
    with pytest.raises(RuntimeError, match="had 4 gates but has 3"):
        accelerate(short).load_state_dict(accelerate(long).state_dict())


def test_callers_device_holds_the_final_state():
    layer, devices = tq.RandomLayer([0, 1], n_ops=8, seed=0), [tq.QuantumDevice(2) for _ in "ab"]
    layer(devices[0])
    accelerate(layer)(devices[1])
    assert type(devices[1]) is tq.QuantumDevice
    assert_close(devices[1].states, devices[0].states)


def test_double_precision_and_compile():
    fast, x = accelerate(Gate()).double(), torch.randn(2, 3).double().requires_grad_()
    assert torch.autograd.gradcheck(fast, x)
    assert_close(torch.compile(fast, backend="eager")(x), fast(x))


class Probe(nn.Module):
    def forward(self, function):
        return function(tq.QuantumDevice(2))


def test_measurements_that_torchquantum_gets_wrong():
    def three_bases(qdev):
        qdev.ry(0, 0.7)
        return [tq.MeasureAll(p)(qdev)[0, 0].item() for p in (tq.PauliX, tq.PauliY, tq.PauliZ)]

    def bell_zz(qdev):
        qdev.h(0)
        qdev.cnot([0, 1])
        settings = [{"coefficient": [0.5]}, {"wires": [0, 1], "observables": ["z", "z"]}]
        return tq.MeasureMultiQubitPauliSum(settings)(qdev).item()

    weighted = [{"wires": [0, 1], "observables": ["z", "z"], "coefficient": [0.5, 0.25]}]
    probe = accelerate(Probe())
    by_name = probe(lambda qdev: expval(qdev, [0, 0], [tq.PauliX(), tq.PauliZ()]))
    assert by_name.tolist() == [[0, 1]]
    assert probe(three_bases) == pytest.approx([0.6442177, 0, 0.7648422], abs=1e-6)
    assert probe(bell_zz) == pytest.approx(0.5)
    assert probe(tq.MeasureMultiPauliSum(weighted)).item() == pytest.approx(0.75)


def test_device_kept_between_methods_and_gates_with_empty_params():
    class TwoSteps(tq.QuantumModule):
        def __init__(self):
            super().__init__()
            self.layer = tq.Op2QAllLayer(tq.CNOT, 2, has_params=True, trainable=True)

        def prepare(self, angle):
            self.q_device = tq.QuantumDevice(2)
            self.q_device.ry(0, angle)
            self.layer(self.q_device)

        def forward(self):
            return tq.MeasureAll(tq.PauliZ)(self.q_device)

    fast = accelerate(TwoSteps())
    for angle in torch.randn(2, requires_grad=True):
        fast.prepare(angle)
        assert_close(fast(), angle.cos().expand(1, 2))
    assert list(copy.deepcopy(fast).state_dict()) == list(TwoSteps().state_dict())


def test_recurrent_circuit_is_not_rerun_from_its_start():
    def recurrent(qdev):
        return torch.cat([qdev.ry(0, 0.1) or tq.expval(qdev, 0, tq.PauliZ()) for _ in range(20)])

    with mock.patch.object(adjoint, "run", wraps=adjoint.run) as engine:
        assert_close(accelerate(Probe())(recurrent)[:, 0], (0.1 * torch.arange(1, 21)).cos())
    assert max(len(call.args[0].angles) for call in engine.call_args_list) <= 3


def test_held_device_may_be_reset():
    class Resetting(Quanvolution):
        def forward(self):
            self.q_device.reset_states(1)
            self.q_device.x(0)
            tqf.reset(self.q_device, 0)
            return self.measure(self.q_device)

    fast = accelerate(Resetting())
    for model in (fast, fast, copy.deepcopy(fast)):
        assert_close(model(), torch.ones(1, 2))


def test_op_history_is_torchquantums():
    def history(_):
        qdev = tq.QuantumDevice(2, bsz=2, record_op=True)
        qdev.h(0)
        tqf.crx(qdev, [1, 0], torch.tensor([0.5, 0.25], requires_grad=True), inverse=True)
        tq.U3(has_params=True, init_params=[1.0, 2.0, 3.0])(qdev, wires=1)
        return qdev.op_history

    assert accelerate(Probe())(history) == Probe()(history)


def test_static_mode_is_refused():
    model = Classifier()
    model.random.static_on()
    with pytest.raises(RuntimeError, match="static_off"):
        accelerate(model)(torch.randn(2, 4))


ARCH = {"n_wires": 4, "n_blocks": 2, "n_layers_per_block": 1}
STOCK = {
    name: lambda c=cls: c(ARCH) for name, cls in tq.layer_name_dict.items() if "ryry" not in name
}
STOCK |= {
    "all types": lambda: tq.RandomLayerAllTypes([0, 1, 2, 3], n_ops=60, seed=3),
    "qft": lambda: tq.QFTLayer(4),
    "global": lambda: tq.GlobalR(4, 0.3, 0.4),
    "su2": lambda: tq.layer.EfficientSU2(4),
    "two design": lambda: tq.layer.PauliTwoDesign(4),
    "phase": lambda: tq.PhaseEncoder(tqf.rx),
    "multi phase": lambda: tq.MultiPhaseEncoder(["rx", "u3", "u2", "rz"]),
    "preset": lambda: tq.GeneralEncoder(tq.encoder_op_list_name_dict["4x4_ryzxy"]),
}


@pytest.mark.parametrize("name", STOCK)
def test_stock_layer_matches_torchquantum(name):
    from qtorch.engine.record.tq import hooks

    circuit = circuits.Chain(circuits.AngleEncoding(4, 16), STOCK[name]())
    x, layer = torch.randn(1, 16), QuantumLayer(circuit, 4, "state")
    with hooks.rerouted():  # supplies the table whose absence crashes nine of its gates
        expected = QuantumLayer(circuit, 4, "state", "torchquantum")(x)
    for _ in range(3):
        assert_close(layer(x), expected, **CLOSE)
    assert layer.untraced_because is None
