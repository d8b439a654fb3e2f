"""Training steps of QNodes, converted by `from_pennylane`, beside PennyLane on the same QNodes.

UCCSD is `qml.UCCSD` for LiH in STO-3G: 12 wires, 92 weights and a Hamiltonian of 631 Pauli terms,
in float64. Lightning is given that Hamiltonian both as a sum and as a sparse matrix. The
`TorchLayer` has an angle embedding, strongly entangling layers and Z on each wire, in float32, and
its inputs are differentiated too. A step is the forward pass and all gradients, which must agree.

The last peer is no `TorchLayer`: it is the same QNode with the whole step compiled by JAX, which
takes seconds beforehand and cannot be part of a torch model. UCCSD leaves out `default.qubit`,
where the adjoint method takes over ten times as long as on Lightning.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from qtorch import circuits
from scripts.benchmarks.harness import OURS, Case, Step

DEFAULT = "default.qubit"
LIGHTNING = "lightning.qubit"
BOND_LENGTH = 2.969  # of LiH, in bohr
ELECTRONS = 4


@functools.cache
def _lithium_hydride() -> tuple[Any, int]:
    import pennylane as qml

    molecule = qml.qchem.Molecule(["Li", "H"], np.array([[0, 0, 0], [0, 0, BOND_LENGTH]]))
    return qml.qchem.molecular_hamiltonian(molecule)


def _uccsd(simulator: str, method: str, device: str, sparse: bool = False) -> Step:
    import pennylane as qml

    hamiltonian, n_wires = _lithium_hydride()
    if sparse:
        matrix = hamiltonian.sparse_matrix(range(n_wires))
        hamiltonian = qml.SparseHamiltonian(matrix, range(n_wires))
    excitations = qml.qchem.excitations(ELECTRONS, n_wires)
    singles, doubles = qml.qchem.excitations_to_wires(*excitations)
    start = qml.qchem.hf_state(ELECTRONS, n_wires)

    def energy(weights: Any) -> Any:
        qml.UCCSD(weights, range(n_wires), singles, doubles, start)
        return qml.expval(hamiltonian)

    weights = (0.1 * torch.randn(len(singles) + len(doubles), dtype=torch.float64)).requires_grad_()
    name = DEFAULT if simulator == OURS else simulator
    qnode = qml.QNode(energy, qml.device(name, wires=n_wires), diff_method=method)
    if simulator != OURS:
        return _step(lambda: qnode(weights), [weights])
    model = circuits.from_pennylane(
        qnode, {"weights": weights.shape}, init_method={"weights": weights.detach()}
    ).to(device)
    return _step(model, [model.weights], warm_up=True)


def _layer(simulator: str, method: str, n_wires: int, depth: int, batch: int, device: str) -> Step:
    import pennylane as qml

    def function(inputs: Any, weights: Any) -> list[Any]:
        qml.AngleEmbedding(inputs, range(n_wires))
        qml.StronglyEntanglingLayers(weights, range(n_wires))
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    x, weights = torch.rand(batch, n_wires), 6 * torch.rand(depth, n_wires, 3)
    simulated = qml.device(DEFAULT if simulator == OURS else simulator, wires=n_wires)
    if method == "jax":
        return _jax_step(qml.QNode(function, simulated, "jax"), x, weights)
    qnode = qml.QNode(function, simulated, diff_method=method, device_vjp=method == "adjoint")
    model = qml.qnn.TorchLayer(qnode, {"weights": weights.shape}, {"weights": weights})
    if simulator == OURS:
        model, x = circuits.from_pennylane(model).to(device), x.to(device)
    return _step(lambda: model(x), [x.requires_grad_(), model.weights], warm_up=simulator == OURS)


def _step(forward: Callable[[], Any], leaves: list[Any], warm_up: bool = False) -> Step:
    def step() -> list[Any]:
        output = forward()
        return [output.detach(), *torch.autograd.grad(output.square().sum(), leaves)]

    if warm_up:  # a converted layer's first call finds its measurements, and its second traces
        step()
    return step


def _jax_step(qnode: Any, x: torch.Tensor, weights: torch.Tensor) -> Step:
    import jax

    def loss(x: Any, weights: Any) -> tuple[Any, Any]:
        output = jax.numpy.stack(qnode(x, weights), 1)
        return (output**2).sum(), output

    compiled = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    arguments = [jax.numpy.asarray(tensor.numpy()) for tensor in (x, weights)]

    def step() -> list[Any]:
        gradients, output = jax.block_until_ready(compiled(*arguments))
        return [output, *gradients]

    return step


def cases(device: str) -> list[Case]:
    uccsd = {
        OURS: functools.partial(_uccsd, OURS, "best", device),
        "Lightning adjoint": functools.partial(_uccsd, LIGHTNING, "adjoint", device),
        "Lightning, sparse H": functools.partial(_uccsd, LIGHTNING, "adjoint", device, True),
    }
    peers = {
        OURS: (OURS, "best"),
        "Lightning adjoint": (LIGHTNING, "adjoint"),
        "default.qubit backprop": (DEFAULT, "backprop"),
        "default.qubit in JAX": (DEFAULT, "jax"),
    }
    return [
        Case("UCCSD of LiH, 12 wires, 631 terms", uccsd, tolerance=1e-6),
        *(
            Case(
                "TorchLayer, {} wires, depth {}, batch {}".format(*size),
                {
                    name: functools.partial(_layer, *peer, *size, device)
                    for name, peer in peers.items()
                },
            )
            for size in [(4, 2, 32), (8, 3, 64), (12, 3, 16)]
        ),
    ]
