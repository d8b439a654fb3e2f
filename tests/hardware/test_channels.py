"""Programs with channels, wide gates and bookkeeping, run on the simulators directly."""

import numpy as np
import pytest
import torch
from qiskit.quantum_info import DensityMatrix, Kraus, random_quantum_channel
from torch.testing import assert_close

from qtorch import Noise, QuantumLayer
from qtorch.engine import Angle, Gate, Hardware, Inputs, Program, Resources, Settings
from qtorch.engine.compile.channels import (
    DEPHASE,
    KRAUS,
    MEASURE,
    NOISELESS,
    READOUT,
    RESET,
    Channel,
    NoiseSite,
)
from qtorch.engine.simulators import density, transfer
from qtorch.support import memory
from tests import oracle

SETTINGS = Settings(torch.float64, torch.device("cpu"))
TILT = [Gate("ry", (wire,), (Angle(offset=0.7 + wire),)) for wire in range(3)]


def run(steps, n_wires, readout="probs", matrices=(), noise=None):
    empty = torch.zeros(1, 0, dtype=torch.float64)
    hardware = Hardware(None, noise and noise.channels(), False, Resources())
    program = Program(n_wires, tuple(steps), readout, True)
    return hardware.run(program, Inputs(empty, empty[0], list(matrices), None), SETTINGS)


def test_kraus_channels_per_sample_match_qiskit():
    channels = [Kraus(random_quantum_channel(4, rank=3, seed=seed)) for seed in range(2)]
    stacked = torch.tensor(np.array([np.concatenate(channel.data) for channel in channels]))
    strings = (((0, "Y"), (2, "X")), ((0, "Z"), (1, "X"), (2, "Y")))
    found = run([*TILT, Channel(KRAUS, (2, 0))], 3, strings, [stacked])
    gates = [("ry", [wire], [wire], False) for wire in range(3)]
    start = DensityMatrix(oracle.final_state(3, gates, [0.7, 1.7, 2.7]))
    for row, channel in zip(found, channels, strict=True):
        np.testing.assert_allclose(row, oracle.read(start.evolve(channel, [2, 0]), ["YIX", "ZXY"]))


def test_gradient_of_a_kraus_channel():
    chance = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    stacked = torch.cat([(1 - chance).sqrt() * torch.eye(2), chance.sqrt() * torch.eye(2).flip(0)])
    z = run([TILT[0], Channel(KRAUS, (0,))], 1, (((0, "Z"),),), [stacked[None].cdouble()])
    assert z.item() == pytest.approx(0.4 * np.cos(0.7))
    assert torch.autograd.grad(z, chance)[0].item() == pytest.approx(-2 * np.cos(0.7))


@pytest.mark.parametrize("scale", [0.9, 1.1, float("nan")])
def test_a_channel_must_keep_probability(scale):
    with pytest.raises(ValueError, match="loses or gains probability"):
        run([Channel(KRAUS, (0,))], 1, matrices=[scale * torch.eye(2, dtype=torch.cdouble)[None]])


def test_reset_and_dephasing():
    steps = [*TILT[:2], Channel(RESET, (0,)), Channel(DEPHASE, (1,))]
    strings = tuple(((wire, letter),) for wire in range(2) for letter in "XZ")
    np.testing.assert_allclose(run(steps, 2, strings)[0], [0, 1, 0, np.cos(1.7)], atol=1e-12)
    noise = Noise({"reset": 0.25})
    assert run(steps, 2, strings, noise=noise)[0, 1].item() == pytest.approx(0.75)


@pytest.mark.parametrize(("method", "tolerance"), [("exact", 1e-12), ("trajectories", 0.02)])
def test_noise_follows_a_conditioned_gate_only_where_it_ran(method, tolerance):
    """Wire 0 is measured into wire 2, and X acts on wire 1 if that reads 1."""
    steps = [TILT[0], NoiseSite(MEASURE, (0,)), Gate("cnot", (0, 2)), NOISELESS]
    steps += [NoiseSite(READOUT, (2,), labels=(0,)), Gate("cnot", (2, 1)), NOISELESS]
    steps += [NoiseSite("x", (2, 1), n_bits=1)]
    noise = Noise({"x": 0.4, "cnot": 1.0}, readout=[0.1, 0.0], method=method, trajectories=20_000)
    one = 0.1 + 0.8 * np.sin(0.35) ** 2
    found = run(steps, 3, (((1, "Z"),), ((2, "Z"),)), noise=noise)[0]
    np.testing.assert_allclose(found, [1 - one - 0.6 * one, 1 - 2 * one], atol=tolerance)


def wide_circuit(qdev, x, weight):
    for wire in range(5):
        qdev.u3(wire, weight[wire])
    qdev.paulirot([4, 0, 2, 1], x[:, 0], pauli="XYZY")
    qdev.doubleexcitation([3, 1, 0, 4], weight[0, 0])
    qdev.rx(2, x[:, 1], controls=[4, 0, 1], control_values=[1, 0, 1])
    qdev.controlled_unitary(
        [1, 3, 2], 0, torch.matrix_exp(1j * (weight + weight.flip(1))[0].diag()[:2, :2])
    )


def test_wide_gates_agree_with_their_transfer_matrices(monkeypatch, device):
    noise = Noise({"paulirot": 0.1, "controlled": 0.2, "default": 0.02}, amplitude_damping=0.05)
    layer = QuantumLayer(oracle.Script(wide_circuit, 5, 3), 5, "bloch", noise=noise)
    layer.to(device, torch.float64)
    x = torch.randn(3, 2, dtype=torch.float64, device=device, requires_grad=True)

    def with_gradients():
        output = layer(x)
        return output, torch.autograd.grad(output.square().sum(), (x, *layer.parameters()))

    by_kernels = with_gradients()
    with monkeypatch.context() as patch:
        patch.setattr(density, "CHUNK_BYTES", 16_384)
        patch.setattr(memory, "SMALL", 0)
        assert_close(with_gradients(), by_kernels)
    monkeypatch.setattr(transfer, "MAX_GATE_WIRES", 4)
    monkeypatch.setattr(transfer, "stages", transfer.stages.__wrapped__)
    assert_close(with_gradients(), by_kernels)


def test_a_long_pauli_rotation_under_noise():
    def circuit(qdev, x):
        qdev.paulirot(range(7), x[:, 0], pauli="X" * 7)

    x = torch.tensor([[0.3], [1.1]])
    layer = QuantumLayer(circuit, 7, ["ZIIIIII", "YXXXXXX"], noise=Noise(0.1))
    assert_close(layer(x), torch.cat([0.9 * x.cos(), -(0.9**7) * x.sin()], dim=1))


def test_a_rate_for_resets_reaches_a_wire_that_is_still_zero():
    layer = QuantumLayer(lambda qdev: qdev.reset(0), 1)
    for noise, expected in [(None, 1.0), (Noise({"reset": 0.25}), 0.75), (Noise(0.25), 1.0)]:
        layer.noise = noise
        assert [layer().item() for _ in range(3)] == pytest.approx([expected] * 3)
