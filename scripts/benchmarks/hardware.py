"""A training step of `Reuploading` at depth 3 with Z readout, beside PennyLane on the same circuit.

With noise, depolarising, dephasing and amplitude damping follow every gate on each of its wires,
and PennyLane uses `default.mixed` with backpropagation. With parameter shifts, both differentiate
the weights only, as PennyLane cannot shift a batched input; it runs on `default.qubit` and on
`lightning.qubit`. Outputs and gradients must agree.

With shots, the output is one sum of 10,000 random Pauli strings, and each group of strings that
commute on every wire gets 1,000 shots. The gradient is that of the mean, which Lightning takes by
the adjoint method. It is given qtorch's groups and runs every twentieth, so its time is multiplied
by 20. Both must give the exact gradient of their sum, and its mean within six standard errors.
"""

import random
from functools import partial
from typing import Any

import torch
from torch import Tensor

from qtorch import Noise, QuantumLayer, circuits
from qtorch.engine.simulators.hardware.groups import measured_together
from qtorch.support.paulis import parse_string
from scripts.benchmarks.harness import Case, Step
from scripts.benchmarks.layer import apply_gates

DEPTH = 3
DEPOLARIZING, DEPHASING, DAMPING = 0.01, 0.005, 0.02
TERMS, SHOTS = 10_000, 1000
PEERS_SHARE = 20  # it runs one group in so many


def _pennylane(weight: Tensor, simulator: str, noisy: bool) -> Any:
    import pennylane as qml

    n_wires = weight.shape[1]

    def then_noise(gate: Any) -> None:
        for wire in gate.wires if noisy else ():
            qml.DepolarizingChannel(0.75 * DEPOLARIZING, wire)
            qml.PhaseFlip(DEPHASING, wire)
            qml.AmplitudeDamping(DAMPING, wire)

    def circuit(x: Tensor, weight: Tensor) -> list[Any]:
        ry, rz = (
            lambda wire, angle, g=gate: then_noise(g(angle, wire)) for gate in (qml.RY, qml.RZ)
        )
        apply_gates(ry, rz, lambda *w: then_noise(qml.CNOT(w)), lambda k: x[:, k], weight)
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    method = "backprop" if noisy else "parameter-shift"
    node = qml.QNode(circuit, qml.device(simulator, wires=n_wires), "torch", method)
    return lambda x: torch.stack(node(x, weight), 1)


def _step(simulator: str, n_wires: int, batch: int, noisy: bool, device: str) -> Step:
    circuit, x = (
        circuits.Reuploading(n_wires, DEPTH).to(device),
        torch.rand(batch, n_wires).to(device),
    )
    if simulator != "qtorch":
        model = _pennylane(circuit.weight, simulator, noisy)
    elif noisy:
        model = QuantumLayer(circuit, n_wires, noise=Noise(DEPOLARIZING, DEPHASING, DAMPING))
    else:
        model = QuantumLayer(circuit, n_wires, gradient="shift")

    def step() -> list[Tensor]:
        output = model(x)
        return [output.detach(), *torch.autograd.grad(output.square().sum(), circuit.weight)]

    return step


def _random_sum(n_wires: int) -> dict[str, float]:
    chooser = random.Random(0)
    terms: dict[str, float] = {}
    while len(terms) < TERMS:
        terms["".join(chooser.choices("IXYZ", k=n_wires))] = chooser.gauss(0, TERMS**-0.5)
    return terms


def _grouped(terms: dict[str, float], n_wires: int) -> list[list[str]]:
    words = list(terms)
    groups = measured_together([parse_string(word, n_wires) for word in words])
    return [[words[place] for place in places] for places in groups.values()]


def _lightning_with_shots(weight: Tensor, terms: dict[str, float], groups: list[list[str]]) -> Any:
    import pennylane as qml

    n_wires, places = weight.shape[1], {word: place for place, word in enumerate(terms)}
    operators = [qml.pauli.string_to_pauli_word(word) for word in terms]
    total = qml.Hamiltonian(list(terms.values()), operators)
    total.grouping_indices = [[places[word] for word in group] for group in groups]

    def circuit(x: Tensor, weight: Tensor) -> Any:
        ry, rz = (lambda wire, angle, g=gate: g(angle, wire) for gate in (qml.RY, qml.RZ))
        apply_gates(ry, rz, lambda *wires: qml.CNOT(wires), lambda k: x[0, k], weight)
        return qml.expval(total)

    simulated = qml.device("lightning.qubit", wires=n_wires)
    exact = qml.QNode(circuit, simulated, "torch", "adjoint")
    sampled = qml.set_shots(qml.QNode(circuit, simulated, "torch", None), SHOTS)

    def model(x: Tensor) -> Tensor:
        mean = exact(x, weight)
        return sampled(x, weight.detach()) + (mean - mean.detach())

    return model


def _step_with_shots(is_ours: bool, n_wires: int, device: str) -> Step:
    circuit, terms = circuits.Reuploading(n_wires, DEPTH).to(device), _random_sum(n_wires)
    x = torch.rand(1, n_wires).to(device)
    if is_ours:
        model = QuantumLayer(circuit, n_wires, [terms], shots=SHOTS)
    else:
        groups = _grouped(terms, n_wires)[::PEERS_SHARE]
        terms = {word: terms[word] for group in groups for word in group}
        model = _lightning_with_shots(circuit.weight, terms, groups)
    mean = QuantumLayer(circuit, n_wires, [terms])(x).sum()
    (slopes,) = torch.autograd.grad(mean, circuit.weight)
    error = (sum(weight**2 for weight in terms.values()) / SHOTS) ** 0.5

    def step() -> list[Tensor]:
        estimate = model(x).sum()
        (gradient,) = torch.autograd.grad(estimate, circuit.weight)
        assert abs(estimate.item() - mean.item()) < 6 * error
        assert gradient.allclose(slopes, atol=1e-5)
        return [gradient]

    return step


def cases(device: str) -> list[Case]:
    def case(name: str, n_wires: int, batch: int, *peers: str) -> Case:
        contenders = {
            simulator if simulator == "qtorch" else f"PennyLane {simulator}": partial(
                _step, simulator, n_wires, batch, name == "noise", device
            )
            for simulator in ("qtorch", *peers)
        }
        return Case(f"{name}, {n_wires} wires, batch {batch}", contenders)

    return [
        case("noise", 6, 64, "default.mixed"),
        case("shift", 8, 1, "default.qubit", "lightning.qubit"),
        case("shift", 8, 16, "default.qubit", "lightning.qubit"),
        Case(
            f"shots on {TERMS:,} terms, 12 wires, batch 1",
            {
                "qtorch": partial(_step_with_shots, True, 12, device),
                "PennyLane lightning.qubit": partial(_step_with_shots, False, 12, device),
            },
            tolerance=None,  # each step checks itself
            factors={"PennyLane lightning.qubit": PEERS_SHARE},
        ),
    ]
