import random

import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.engine import cones
from qtorch.engine.gates import GATES
from qtorch.engine.matrices import gate_matrices
from tests import oracle


@pytest.mark.parametrize("name", [name for name, gate in GATES.items() if gate.n_wires != 5])
def test_a_gate_commutes_with_z_where_it_is_said_to(name):
    n_wires = GATES[name].n_wires or 3
    angles = torch.rand(1, GATES[name].n_angles, dtype=torch.float64)
    for inverse in (False, True):
        matrix = gate_matrices(name, n_wires, inverse, angles, False)[0]
        for wire in cones._keeps_z(name, n_wires):
            z = 1 - 2 * (torch.arange(2**n_wires) >> n_wires - 1 - wire & 1)
            assert_close(matrix * z, z[:, None] * matrix)


@pytest.mark.parametrize("seed", range(12))
def test_windows_agree_with_the_whole_state(seed, monkeypatch):
    monkeypatch.setattr(cones, "WINDOW_WIRES", 3)
    monkeypatch.setattr(cones, "MIN_GAIN", 1)
    rng, n_wires, gates = random.Random(seed), 13, []
    for _ in range(2):
        for start in [*range(0, n_wires - 1, 2), *range(1, n_wires - 1, 2)]:
            for names in (["ry", "u3", "rz"], ["cz", "rzz", "cp"] * 2 + ["cnot", "cry"]):
                ((name, wires, *rest),) = oracle.random_gates(rng, 2, 1, 7, names)
                gates.append((name, [start + wire for wire in wires], *rest))
    circuit, x = oracle.GateList(gates, 4).double(), torch.randn(3, 3, dtype=torch.float64)
    layer = QuantumLayer(circuit, n_wires, "bloch")
    assert max(circuits.summary(layer, x).simulated_wires) < n_wires
    state = oracle.final_state(n_wires, gates, torch.cat([x[0], circuit.weight]).numpy(force=True))
    assert_close(layer(x)[0], torch.as_tensor(oracle.read(state, "bloch")))


def test_a_shallow_chain_of_100_wires():
    """After RY(x) and CZ between neighbours, <X_k> = sin x_k cos x_(k-1) cos x_(k+1)."""

    def chain(qdev, x, weight):
        for wire in range(100):
            qdev.ry(wire, x[:, wire])
        for wire in range(99):
            qdev.cz([wire, wire + 1])

    x = torch.randn(2, 100, dtype=torch.float64, requires_grad=True)
    cos = torch.nn.functional.pad(x.cos(), (1, 1), value=1.0)
    expected = x.sin() * cos[:, :-2] * cos[:, 2:]
    output = QuantumLayer(oracle.Script(chain), 100, "bloch").double()(x)[..., 0]
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (output, expected)))
