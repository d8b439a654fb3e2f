"""The full Fubini-Study metric of `Reuploading`, beside PennyLane on the same circuit.

PennyLane runs `adjoint_metric_tensor` on `default.qubit`; `metric_tensor`, by Hadamard tests, on
`lightning.qubit`; and, as the fastest way that we found, the Jacobian of `default.qubit`'s state
under `jax.jit`, whose compilation is not timed. The metrics must agree.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from qtorch import QuantumLayer, circuits, metric_tensor
from scripts.benchmarks.harness import Case, Step
from scripts.benchmarks.layer import apply_gates


def _problem(n_wires: int, depth: int, batch: int) -> tuple[QuantumLayer, torch.Tensor]:
    return QuantumLayer(circuits.Reuploading(n_wires, depth)), torch.rand(batch, n_wires)


def _qtorch(n_wires: int, depth: int, batch: int, device: str) -> Step:
    layer, x = _problem(n_wires, depth, batch)
    layer, x = layer.to(device), x.to(device)
    return torch.no_grad()(lambda: [metric_tensor(layer, x)])


def _gates(x: Any, weight: Any) -> None:
    import pennylane as qml

    ry, rz = (lambda wire, angle, g=gate: g(angle, wire) for gate in (qml.RY, qml.RZ))
    apply_gates(ry, rz, lambda *wires: qml.CNOT(wires), lambda k: x[k], weight)


def _transform(simulator: str, n_wires: int, depth: int, batch: int) -> Step:
    import pennylane as qml

    layer, x = _problem(n_wires, depth, batch)
    weight = qml.numpy.array(next(layer.parameters()).tolist())
    is_adjoint = simulator == "default.qubit"

    @qml.qnode(qml.device(simulator, wires=n_wires + (not is_adjoint)))
    def node(weight: Any, row: list[float]) -> Any:
        _gates(row, weight)
        return qml.expval(qml.Z(0))

    metric = qml.adjoint_metric_tensor(node) if is_adjoint else qml.metric_tensor(node)
    rows = x.tolist()
    return lambda: [np.mean([metric(weight, row=row) for row in rows], 0).reshape(weight.size, -1)]


def _jitted(n_wires: int, depth: int, batch: int) -> Step:
    import jax
    import pennylane as qml

    layer, x = _problem(n_wires, depth, batch)
    weight = jax.numpy.array(next(layer.parameters()).tolist())

    @qml.qnode(qml.device("default.qubit", wires=n_wires), interface="jax")
    def state(weight: Any, row: Any) -> Any:
        _gates(row, weight)
        return qml.state()

    def metric(weight: Any, row: Any) -> Any:
        derivatives = jax.jacfwd(state)(weight, row).reshape(1 << n_wires, -1)
        along = derivatives.conj().T @ state(weight, row)
        return (derivatives.conj().T @ derivatives - jax.numpy.outer(along, along.conj())).real

    mean = jax.jit(lambda weight, rows: jax.vmap(partial(metric, weight))(rows).mean(0))
    rows = jax.numpy.array(x.tolist())
    return lambda: [mean(weight, rows).block_until_ready()]


def cases(device: str) -> list[Case]:
    def case(n_wires: int, depth: int, batch: int, *simulators: str) -> Case:
        size = n_wires, depth, batch
        contenders = {"qtorch": partial(_qtorch, *size, device)}
        contenders |= {f"PennyLane {name}": partial(_transform, name, *size) for name in simulators}
        contenders["PennyLane with jax.jit"] = partial(_jitted, *size)
        return Case(f"{2 * n_wires * depth} weights, {n_wires} wires, batch {batch}", contenders)

    return [
        case(10, 5, 1, "lightning.qubit"),
        case(10, 5, 16),
        case(4, 3, 1, "default.qubit", "lightning.qubit"),
    ]
