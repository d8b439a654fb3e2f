"""A record is refused once anything that shapes the state has changed."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

from qtorch import ClassicalShadow, FlippedLayer, Noise, circuits
from qtorch.shadows import deploy

FORMAT_1_FINGERPRINT = "9abbae62560b060781c30e7a0bacdfee27544038ba20db8d8e4be4ac755b0dde"
FORMAT_1_WITH_RESETS = "76f9eaa7229af56b87b3cde79054727868800e2a796042d13a7a21de9e4c377c"


class Scaled(nn.Module):
    """A plain Python number reaches the state, by a route that no weight shows."""

    def __init__(self, route):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.7, -0.4]))
        self.scale = 1.1
        self.route = route

    def forward(self, qdev):
        angles = self.scale * self.weight
        cos, sin = angles[0].cos(), angles[0].sin()
        if self.route == "angle":
            qdev.ry(0, angles[0])
        elif self.route == "number":
            qdev.ry(0, self.scale)
        elif self.route == "matrix":
            qdev.qubitunitary(0, torch.stack([cos, -sin, sin, cos]).view(2, 2))
        else:
            qdev.set_states(torch.stack([cos, sin])[None])


@pytest.mark.parametrize("route", ["angle", "number", "matrix", "state"])
def test_a_python_factor_outdates_a_record(tmp_path, route):
    layer = FlippedLayer(Scaled(route), 1, 2)
    layer.shadow(200).save(tmp_path / "record.npz")
    record = ClassicalShadow.load(tmp_path / "record.npz")[:100]
    deploy(copy.deepcopy(layer).double(), record)  # rounding is no change
    layer.quantum.circuit.scale += 1e-4
    with pytest.raises(ValueError, match="collect a new one"):
        deploy(layer, record, verify=False)


def test_noise_added_later_outdates_a_record():
    layer = FlippedLayer(Scaled("angle"), 1, 2)
    record = layer.shadow(100)
    layer.quantum.noise = Noise(depolarizing=0.01)
    with pytest.raises(ValueError, match="noiseless"):
        deploy(layer, record)


def test_records_of_format_1_still_deploy(tmp_path):
    circuit = circuits.HardwareEfficient(2)
    nn.init.constant_(circuit.weight, 0.5)
    layer = FlippedLayer(circuit, 2, 2)
    record = layer.shadow(100)
    arrays = {"bases": record.bases, "bits": record.bits, "random_bases": True}
    np.savez(tmp_path / "old.npz", format=1, fingerprint=FORMAT_1_FINGERPRINT, **arrays)
    old = ClassicalShadow.load(tmp_path / "old.npz")
    assert deploy(layer, old).model.expectations.equal(deploy(layer, record).model.expectations)
    nn.init.constant_(circuit.weight, 0.501)
    with pytest.raises(ValueError, match="other weights"):
        deploy(layer, old)


class Resets(nn.Module):
    """Only its third reset finds a wire that is not in |0>."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.5]))

    def forward(self, qdev):
        qdev.reset(wires=[0, 1])
        qdev.ry(wires=0, params=self.weight)
        qdev.cnot(wires=[0, 1])
        qdev.reset(wires=1)
        qdev.reset(wires=1)


def test_records_of_format_1_count_resets_that_change_nothing():
    layer = FlippedLayer(Resets(), 2, 2)
    record = layer.shadow(100)
    record.fingerprint = FORMAT_1_WITH_RESETS
    deploy(layer, record)
    nn.init.constant_(layer.quantum.circuit.weight, 0.501)
    with pytest.raises(ValueError, match="other weights"):
        deploy(layer, record)


def test_stored_sketches_keep_their_meaning():
    circuit = circuits.HardwareEfficient(2)
    nn.init.constant_(circuit.weight, 0.5)
    found = ClassicalShadow.collect(circuit, 2, 1).fingerprint
    assert found == FORMAT_1_FINGERPRINT + ":0,-1,1,1,-1,-1,-1,0"
