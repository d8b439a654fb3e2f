"""The options of `QuantumLayer` in a `QuantumRNN` with a circuit."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import Noise, QuantumRNN, circuits
from tests.sequence.references import all_strings, assert_drawn_from, pauli

CELLS = ["projective", "ancilla", "mixed"]
NOISE = {"depolarizing": 0.1, "dephasing": 0.05, "readout": 0.03}


class Cell(nn.Module):
    """RY and RZ on the first wire, RX on the last, then a CNOT from the last to the first."""

    n_features = 3

    def forward(self, qdev, x):
        last = qdev.n_wires - 1
        qdev.ry(wires=0, params=x[:, 0])
        qdev.rz(wires=0, params=x[:, 1])
        qdev.rx(wires=last, params=x[:, 2])
        qdev.cnot(wires=[last, 0])


def on(letter, wire, width):
    return pauli("I" * wire + letter + "I" * (width - wire - 1))


def kraus_sets(angles, width, noise):
    """`Cell` as a list of channels, each a list of Kraus operators."""
    eye, last = np.eye(2**width), width - 1
    p, q, damping = (noise.get(k, 0) for k in ("depolarizing", "dephasing", "amplitude_damping"))
    gates = [
        (np.cos(angle / 2) * eye - 1j * np.sin(angle / 2) * on(letter, wire, width), [wire])
        for angle, letter, wire in zip(angles, "YZX", [0, 0, last], strict=True)
    ]
    control = (eye - on("Z", last, width)) / 2
    gates.append((eye - control + control @ on("X", 0, width), [last, 0]))
    sets = []
    for gate, wires in gates:
        sets.append([gate])
        for wire in wires:
            x, y, z = (on(letter, wire, width) for letter in "XYZ")
            sets.append([(1 - 0.75 * p) ** 0.5 * eye, *(p**0.5 / 2 * m for m in (x, y, z))])
            sets.append([(1 - q) ** 0.5 * eye, q**0.5 * z])
            stay = (eye + z) / 2 + (1 - damping) ** 0.5 * (eye - z) / 2
            sets.append([stay, damping**0.5 * (x + 1j * y) / 2])
    return sets


def through(sets, rho):
    for operators in sets:
        rho = sum(k @ rho @ k.conj().T for k in operators)
    return rho


def start_of(rnn):
    start = rnn.cells[0].start.detach().cpu().numpy()
    psi = 1 + start[:, 0] + 1j * start[:, 1]
    return np.outer(psi, psi.conj()) / np.vdot(psi, psi)


def with_ancillas(rho, width):
    return np.pad(rho, (0, 2**width - len(rho)))


def memory_of(joint):
    return np.einsum("aiaj->ij", joint.reshape(len(joint) // 4, 4, -1, 4))


@pytest.mark.parametrize("cell", CELLS)
def test_noisy_expectations_match_dense_density_matrices(device, cell):
    noise, width = NOISE | {"amplitude_damping": 0.07}, 2 + CELLS.index(cell)
    rnn = QuantumRNN(2, 2, cell=cell, circuit=Cell(), noise=noise).double()
    x, rho, expected = torch.randn(3, 2).double(), start_of(rnn), []
    for angles in rnn.cells[0].unitary.angles(x).tolist():
        rho = memory_of(through(kraus_sets(angles, width, noise), with_ancillas(rho, width)))
        expected.append([np.trace(rho @ on(p, w, 2)).real for w in range(2) for p in "XYZ"])
    found = rnn.to(device)(x.to(device))[0].cpu()
    assert_close(found, (1 - 2 * noise["readout"]) * torch.tensor(expected))


@pytest.mark.parametrize("cell", CELLS)
def test_noisy_likelihood_matches_dense_density_matrices(device, cell):
    noise = NOISE if cell == "projective" else NOISE | {"amplitude_damping": 0.07}
    rnn = QuantumRNN(2, 2, mode="measure", cell=cell, circuit=Cell(), noise=noise).double()
    width, x, y, rho = 2 + CELLS.index(cell), [1, 0, 1], [0, 1, 1], start_of(rnn)
    for token, outcome in zip(x, y, strict=True):
        sets = kraus_sets(rnn.cells[0].unitary.angles.weight[token].tolist(), width, noise)
        sign = (-1) ** outcome * on("Z", 0, width)
        chances = {1: 1 - noise["readout"], -1: noise["readout"]}
        read = [chance**0.5 * (np.eye(2**width) + s * sign) / 2 for s, chance in chances.items()]
        if cell == "projective":
            undo = [[k.conj().T for k in operators] for operators in reversed(sets)]
            rho = through([*undo, read, *sets], rho)
        else:
            rho = memory_of(through([*sets, read], with_ancillas(rho, width)))
    x, y = torch.tensor([x, y]).to(device)
    assert rnn.to(device).log_prob(y, x).exp().item() == pytest.approx(np.trace(rho).real, 1e-10)


def test_noisy_samples_follow_the_likelihood():
    options = {"mode": "measure", "cell": "ancilla", "n_measured": 2, "batch_first": True}
    rnn = QuantumRNN(2, 1, circuit=circuits.Reuploading(3), noise=NOISE, **options)
    x, y = torch.tensor([1, 0]), all_strings(4, 2)
    assert_drawn_from(rnn.sample(x.expand(3000, 2)), y, rnn.log_prob(y, x.expand_as(y)))


@pytest.mark.parametrize("mode", ["expectation", "measure"])
@pytest.mark.parametrize("cell", ["projective", "ancilla"])
@pytest.mark.parametrize("takes_input", [True, False])
def test_shifts_give_the_exact_gradient(mode, cell, takes_input):
    found, weights = [], None
    x = torch.randn(3, 2, 2).double()
    tokens = torch.randint(2, (3, 2)), torch.tensor([[0, 1], [1, 0], [0, 1]])
    for gradient in "adjoint", "shift":
        circuit = Cell() if takes_input else circuits.HardwareEfficient(2 + (cell == "ancilla"), 1)
        rnn = QuantumRNN(2, 2, mode=mode, cell=cell, circuit=circuit, gradient=gradient).double()
        weights = weights or rnn.state_dict()
        rnn.load_state_dict(weights)
        output = rnn(x)[0] if mode == "expectation" else rnn.log_prob(*tokens)
        found.append((output, torch.autograd.grad(output.sin().sum(), list(rnn.parameters()))))
    assert_close(*found)


def test_noise_trains_and_may_be_changed():
    noise = Noise(depolarizing=nn.Parameter(torch.tensor(0.1)), readout=0.1)
    rnn, x = QuantumRNN(2, 2, circuit=Cell(), noise=noise), torch.randn(3, 2)
    assert any(weight is noise.depolarizing for weight in rnn.parameters())
    rnn(x)[0].square().sum().backward()
    assert noise.depolarizing.grad < 0
    noise.readout = 0.5
    assert not rnn(x)[0].any()


@pytest.mark.parametrize("options", [{}, {"cell": "ancilla"}, {"noise": NOISE}], ids=str)
def test_shots_scatter_around_the_exact_output(device, options):
    exact = QuantumRNN(2, 2, circuit=Cell(), **options).to(device)
    generator = torch.Generator(device)
    rnn = QuantumRNN(2, 2, circuit=Cell(), shots=16, generator=generator, **options).to(device)
    rnn.load_state_dict(exact.state_dict())
    x = torch.randn(2, 1, 2).expand(2, 1000, 2).to(device)
    generator.manual_seed(0)
    outputs = [model(x)[0] for model in (rnn, exact)]
    sampled, mean = (output.detach().cpu() for output in outputs)
    assert_close(sampled * 8, (sampled * 8).round(), atol=1e-4, rtol=0)
    assert_close(sampled.mean(1), mean[:, 0], atol=0.04, rtol=0)
    assert_close(sampled.var(1), (1 - mean[:, 0] ** 2) / 16, atol=0.012, rtol=0)
    gradients = [
        torch.autograd.grad(output.mean(), list(model.parameters()))
        for output, model in zip(outputs, (rnn, exact), strict=True)
    ]
    assert_close(*gradients, atol=1e-5, rtol=1e-4)
    generator.manual_seed(0)
    assert_close(rnn(x)[0].cpu(), sampled)


@pytest.mark.parametrize(
    "options",
    [{"backend": "torch"}, {"gradient": "backprop"}, {"memory_budget": 1000}, {"trace": False}],
    ids=str,
)
def test_options_that_change_no_result(options):
    plain, x = QuantumRNN(2, 2, circuit=Cell(), shots=None, noise=None), torch.randn(5, 3, 2)
    rnn = QuantumRNN(2, 2, circuit=Cell(), **options)
    rnn.load_state_dict(plain.state_dict())
    assert_close(rnn(x), plain(x))


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"measure": "z"}, "measure"),
        ({"estimator": object()}, "estimator"),
        ({"pass_manager": object()}, "pass_manager"),
        ({"shots": 0}, "shots"),
        ({"shots": 9, "mode": "measure"}, "shots"),
        ({"shots": 9, "gradient": "shift"}, "shots together with gradient"),
        ({"generator": torch.Generator(), "mode": "measure"}, "generator"),
        ({"noise": NOISE | {"method": "trajectories"}}, "trajectories"),
        ({"noise": {"amplitude_damping": 0.1}, "mode": "measure"}, "amplitude_damping"),
        ({"noise": NOISE, "backend": "torchquantum"}, "noise"),
        ({"noise": NOISE, "n_wires": 7}, "noise"),
    ],
)
def test_the_rest_is_refused_by_name(options, name):
    with pytest.raises(ValueError, match=name):
        QuantumRNN(2, circuit=Cell(), **{"n_wires": 2} | options)
