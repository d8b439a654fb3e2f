import random

import pytest
import torch
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.compile import cones
from qtorch.engine.compile.gates import GATES
from qtorch.engine.compile.program import compile_program
from qtorch.engine.simulators.hardware import parts
from qtorch.engine.simulators.statevector.matrices import gate_matrices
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


def tilted_chain(n_wires):
    def chain(qdev, x, weight):
        for wire in range(n_wires):
            qdev.ry(wire, x[:, wire])
        for wire in range(n_wires - 1):
            qdev.cz([wire, wire + 1])

    return oracle.Script(chain)


@pytest.mark.parametrize("gradient", ["adjoint", "shift"])
def test_shots_keep_the_light_cones(gradient):
    x = torch.randn(2, 40, requires_grad=True)
    options = {"shots": 10**9, "gradient": gradient}, {}
    outputs = [QuantumLayer(tilted_chain(40), 40, "bloch", **own)(x) for own in options]
    assert not torch.equal(*outputs)
    assert_close(*outputs, atol=1e-3, rtol=0)
    assert_close(*(torch.autograd.grad(y.sum(), x) for y in outputs), atol=5e-3, rtol=0)


def test_shots_of_one_string_across_many_wires():
    x = torch.full((4000, 30), 0.2)
    layer = QuantumLayer(circuits.AngleEncoding(30), 30, ["Z" * 30], shots=25)
    mean, draws = x[0].cos().prod(), layer(x)
    assert_close(draws.mean(), mean, atol=0.015, rtol=0)
    assert_close(draws.var(), (1 - mean**2) / 25, atol=0, rtol=0.1)


def test_noise_on_a_shallow_chain_of_40_wires():
    """Z on an inner wire commutes with both its CZ gates, but decays after all three gates."""
    x = torch.randn(2, 40)
    noise = Noise(amplitude_damping=0.1)
    output = QuantumLayer(tilted_chain(40), 40, noise=noise)(x)
    assert_close(output[:, 1:-1], 1 - 0.9**3 * (1 - x[:, 1:-1].cos()))


@pytest.mark.parametrize("seed", range(4))
def test_noisy_windows_agree_with_the_whole_density_matrix(seed, monkeypatch):
    rng, n_wires, gates = random.Random(seed), 7, []
    for start in range(n_wires - 1):
        for names in (["u3"], ["u3"], ["cz", "rzz", "cp", "crz"]):
            ((name, wires, *rest),) = oracle.random_gates(rng, 2, 1, 7, names)
            place = len(gates) if len(wires) == 2 else 0  # rotations first
            gates.insert(place, (name, [start + wire for wire in wires], *rest))
    circuit, x = oracle.GateList(gates, 4).double(), torch.randn(2, 3, dtype=torch.float64)
    by_wire = [0.03 * (1 + wire) for wire in range(n_wires)]
    noise = Noise({"u3": 0.01, "default": by_wire}, 0.1, by_wire[::-1], {"1_to_0": by_wire})
    layer = QuantumLayer(circuit, n_wires, "bloch", noise=noise)
    whole = layer(x)
    monkeypatch.setattr(cones, "WINDOW_WIRES", 3)
    monkeypatch.setattr(cones, "MIN_GAIN", 1)
    parts.narrow_parts.cache_clear()
    compile_program.cache_clear()
    assert len(parts.narrow_parts(layer.resolve(x)[0], layer.noise.channels(), False)[0]) > 1
    assert_close(layer(x), whole)
