import pytest
import torch
from torch.testing import assert_close

from qtorch import Noise, accelerate, circuits
from qtorch.tasks import Hybrid, NoisySupervised, ProjectedNetwork
from tests.experiments import train
from tests.test_acceleration_options import KeptDevice, X


def test_networks_take_shots_and_noise():
    blind = {"noise": {"readout": 0.5}}  # every output of the circuit is then 0
    hybrid, x = Hybrid([3], 2, circuits.Reuploading(2), 2, **blind), torch.randn(4, 3)
    assert_close(hybrid(x), hybrid.head.bias.expand(4, -1))
    projected = ProjectedNetwork([3], 2, circuits.Reuploading(2), **blind)
    assert_close(projected(x), projected.head(torch.zeros(4, 6)))
    sampled = Hybrid([3], 2, circuits.Reuploading(2), 2, shots=3)
    assert not torch.equal(sampled(x), sampled(x))


def test_the_task_scales_rates_by_gate_and_wire():
    net = Hybrid([3], 2, circuits.Reuploading(2), 2)
    noise = {"depolarizing": {"cnot": [0.1, 0.3]}, "method": "exact"}
    task = NoisySupervised(net, noise, shots=8)
    assert task.strengths == [0, 0.5, 1, 2, 3]
    task._set_noise(2, shots=8)
    assert net.quantum.noise.depolarizing == {"cnot": [0.2, 0.6]}


@pytest.mark.filterwarnings("ignore:Attribute .noise. is an instance")
@pytest.mark.parametrize("noise", [{"readout": 0.25}, Noise(readout=0.25)], ids=["dict", "module"])
def test_the_task_reaches_an_accelerated_net(noise):
    task = NoisySupervised(accelerate(KeptDevice()), noise, shots=10**9, train_noisy=False)
    assert_close(task.train().net(X)[:, :1], X.cos())
    assert_close(task.eval().net(X)[:, :1], X.cos() / 2, atol=1e-3, rtol=0)


def test_an_experiment_takes_noise_from_the_command_line(tmp_path):
    quick = "experiment=hybrid_digits", "trainer.fast_dev_run=true", "circuit.n_wires=2"
    noise = "model.net.noise={depolarizing:{cnot:0.3},readout:{1_to_0:[0.5,0.9]}}"
    ideal = train(tmp_path / "ideal", *quick)
    noisy = train(tmp_path / "noisy", *quick, noise, "model.net.shots=64")
    assert noisy["test/nll"] != pytest.approx(ideal["test/nll"], abs=1e-3)
