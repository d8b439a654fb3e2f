"""Shots, noise and shifts off the CPU: no float64, and no copies in a warm step."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, circuits
from tests import devices

OPTIONS = {
    "shots": lambda: {"shots": 1000},
    "shifts": lambda: {"shots": 1000, "gradient": "shift"},
    "noise": lambda: {"shots": 1000, "noise": Noise(0.1, 0.1, 0.1, 0.1)},
    "trained noise": lambda: {"noise": Noise(*(nn.Parameter(torch.tensor(0.1)) for _ in "abcd"))},
    "trajectories": lambda: {"noise": Noise(0.1, method="trajectories", trajectories=2)},
}


@pytest.mark.parametrize("measure", ["bloch", "probs"])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_warm_step_stays_on_the_device_in_float32(name, measure, second_device):
    layer = QuantumLayer(circuits.Reuploading(2), 2, measure, **OPTIONS[name]()).to(second_device)
    x = torch.randn(3, 2).to(second_device)
    with devices.without_float64(second_device):
        layer(x).square().sum().backward()
        with devices.host_traffic(second_device) as traffic:
            layer(x).square().sum().backward()
    assert (traffic.reads, traffic.uploads) == ([], [])


@pytest.mark.parametrize("shots", [100, 10**9])
def test_shots_in_float32_have_the_right_mean_and_variance(shots, second_device):
    generator = torch.Generator(second_device).manual_seed(0)
    layer = QuantumLayer(circuits.AngleEncoding(1), 1, shots=shots, generator=generator)
    x = torch.ones(5000, 1)
    with devices.without_float64(second_device):
        draws = layer.to(second_device)(x.to(second_device)).cpu()
    deviation = x[0, 0].sin() / shots**0.5
    assert_close(draws.mean(), x[0, 0].cos(), atol=0.06 * deviation.item(), rtol=0)
    assert_close(draws.std(), deviation, atol=0, rtol=0.05)
