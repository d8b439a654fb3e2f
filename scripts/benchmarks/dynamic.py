"""A training step of a circuit with mid-circuit measurements, beside PennyLane.

Each round turns every wire by trained RY and RZ angles, applies a ring of CNOTs, measures one wire,
and turns the next wire by a trained RX if the outcome was 1. Every second measured wire is reset.
A last layer of rotations follows, and Z is read on all wires. The step is a forward pass and the
gradient of the outputs' sum of squares. The first sample's outputs must agree.

PennyLane defers the measurements on `lightning.qubit`, with adjoint vector-Jacobian products in
single precision, and on `default.qubit` by backpropagation: under torch, and under `jax.jit`, whose
compilation is not timed. With 10 measurements that compilation takes minutes, so it is left out.
PennyLane also runs its tree traversal. Its slower ways run a part of the batch, and their times are
scaled up. The one-shot method is not exact, and `default.mixed` would hold 4**16 numbers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qtorch import QuantumLayer
from scripts.benchmarks.harness import Case, Step, ours

LIGHTNING = "lightning.qubit, deferred"
DEFAULT = "default.qubit, deferred"
JITTED = "default.qubit, deferred, jax.jit"
TREE = "default.qubit, tree traversal"


class Rounds(nn.Module):
    def __init__(self, n_wires: int, n_rounds: int) -> None:
        super().__init__()
        self.n_wires = n_wires
        self.weight = nn.Parameter(torch.rand(n_rounds + 1, 2 * n_wires + 1))

    def forward(self, qdev: Any, x: Tensor) -> None:
        def turn_if(bit: Any, wire: int, angle: Tensor) -> None:
            with qdev.when(bit):
                qdev.rx(wire, angle)

        def cnot(*wires: int) -> None:
            qdev.cnot(wires)

        _apply(qdev.ry, qdev.rz, cnot, qdev.measure, turn_if, x, self.weight)


def _apply(ry: Any, rz: Any, cnot: Any, measure: Any, turn_if: Any, x: Any, weight: Any) -> None:
    n_wires = x.shape[-1]
    for wire in range(n_wires):
        ry(wire, x[..., wire])
    for count in range(len(weight)):
        for wire in range(n_wires):
            ry(wire, weight[count, 2 * wire])
            rz(wire, weight[count, 2 * wire + 1])
        if count < len(weight) - 1:
            for wire in range(n_wires):
                cnot(wire, (wire + 1) % n_wires)
            bit = measure(count % n_wires, reset=count % 2 == 1)
            turn_if(bit, (count + 1) % n_wires, weight[count, -1])


def _problem(n_wires: int, n_rounds: int, batch: int) -> tuple[Rounds, Tensor]:
    return Rounds(n_wires, n_rounds), torch.rand(batch, n_wires)


def _step(model: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor) -> Step:
    def step() -> list[Tensor]:
        output = model(x)
        torch.autograd.grad(output.square().sum(), weight)
        return [output[0].detach()]

    return step


def _qtorch(size: tuple[int, int, int], device: str) -> Step:
    circuit, x = _problem(*size)
    return _step(QuantumLayer(circuit.to(device)), x.to(device), circuit.weight)


def _pennylane(size: tuple[int, int, int], name: str, rows: int) -> Step:
    import numpy as np
    import pennylane as qml

    circuit, x = _problem(*size)
    n_wires, n_rounds, _ = size
    is_lightning, is_tree = name.startswith("lightning"), name.endswith("traversal")
    options: dict[str, Any] = {"diff_method": "backprop"}
    if is_lightning:
        simulator = qml.device("lightning.qubit", wires=n_wires + n_rounds, c_dtype=np.complex64)
        options = {"diff_method": "adjoint", "device_vjp": True}
    else:
        simulator = qml.device("default.qubit")

    def function(x: Any, weight: Any) -> Any:
        ry, rz = (lambda wire, angle, g=gate: g(angle, wire) for gate in (qml.RY, qml.RZ))

        def turn_if(bit: Any, wire: int, angle: Any) -> None:
            qml.cond(bit, qml.RX)(angle, wire)

        _apply(ry, rz, lambda *wires: qml.CNOT(wires), qml.measure, turn_if, x, weight)
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    if is_lightning:  # it refuses the adjoint method if it is left to defer by itself
        node = qml.QNode(qml.defer_measurements(function), simulator, **options)
    else:
        method = "tree-traversal" if is_tree else "deferred"
        node = qml.QNode(function, simulator, mcm_method=method, **options)
    if name.endswith("jax.jit"):
        return _jitted(node, x[:rows], circuit.weight)
    return _step(lambda x: torch.stack(node(x, circuit.weight), -1), x[:rows], circuit.weight)


def _jitted(node: Any, x: Tensor, weight: Tensor) -> Step:
    import jax

    def loss(weight: Any, x: Any) -> tuple[Any, Any]:
        output = jax.numpy.stack(jax.vmap(node, (0, None))(x, weight), -1)
        return (output**2).sum(), output

    gradient = jax.jit(jax.grad(loss, has_aux=True))
    arrays = [jax.numpy.array(tensor.tolist()) for tensor in (weight, x)]
    return lambda: [jax.block_until_ready(gradient(*arrays))[1][0]]


def cases(device: str) -> list[Case]:
    def case(n_wires: int, n_rounds: int, batch: int, peers: dict[str, int]) -> Case:
        size = n_wires, n_rounds, batch
        contenders = ours(partial(_qtorch, size, device), device)
        contenders |= {name: partial(_pennylane, size, name, rows) for name, rows in peers.items()}
        factors = {name: batch / rows for name, rows in peers.items()}
        name = f"{n_rounds} measurements, {n_wires} wires, batch {batch}"
        return Case(name, contenders, factors=factors)

    return [  # with the number of samples that each peer runs
        case(6, 10, 64, {LIGHTNING: 8, DEFAULT: 2, TREE: 1}),
        case(4, 3, 64, {LIGHTNING: 64, DEFAULT: 64, JITTED: 64, TREE: 4}),
    ]
