"""A training step of `Reuploading` at depth 3 with Z readout, beside PennyLane on the same circuit.

With noise, depolarising, dephasing and amplitude damping follow every gate on each of its wires,
and PennyLane uses `default.mixed` with backpropagation. With parameter shifts, both differentiate
the weights only, as PennyLane cannot shift a batched input; it runs on `default.qubit` and on
`lightning.qubit`. Outputs and gradients must agree.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from qtorch import Noise, QuantumLayer, circuits
from scripts.benchmarks.harness import Case, Step
from scripts.benchmarks.layer import apply_gates

DEPTH = 3
DEPOLARIZING, DEPHASING, DAMPING = 0.01, 0.005, 0.02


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
    ]
