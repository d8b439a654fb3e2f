"""One float32 training step of a data re-uploading layer: the forward pass, then the gradients of
inputs and weights. Each repetition is RY(x), RY and RZ on every wire, then a ring of CNOTs, and the
output is Z on every wire. Cases are wires x depth x batch.

qtorch and TorchQuantum run the same `tq.QuantumModule`. TensorCircuit-NG runs under JAX with `jit`,
`vmap` and `scan`, without a bridge to torch. PennyLane uses `default.qubit` with backpropagation.
fastqml, whose matrices have 4**wires entries, runs up to 8 wires, with the ring multiplied out
beforehand. It runs as it is, and with each repetition under `torch.compile`, as its authors advise.
On a card, triton-qml joins with the rotations of 1 to 3 wires fused, and qtorch's step is also
replayed as a CUDA graph, which the peers' steps are not. All outputs and gradients must agree.
"""

import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from importlib.metadata import distributions
from typing import Any

import torch
import torchquantum as tq
from torch import Tensor, nn

from qtorch import QuantumLayer
from qtorch.engine.simulators.statevector.cpu.workspaces import workspace_pool
from scripts.benchmarks.harness import Case, Step, ours

SIZES = {
    "cpu": [(4, 4, 256), (8, 6, 256), (12, 6, 256), (16, 6, 16), (20, 6, 1)],
    "cuda": [(4, 4, 256), (8, 6, 1024), (12, 6, 1024), (16, 6, 256), (20, 6, 16)],
}
FASTQML_WIRES = 8
Model = Callable[[Tensor], Tensor]


def apply_gates(ry: Any, rz: Any, cnot: Any, column: Any, weight: Any) -> None:
    """The workload, for any simulator's `ry(wire, angle)`, `rz(wire, angle)` and `cnot(a, b)`."""
    for layer in weight:
        n_wires = len(layer)
        for wire in range(n_wires):
            ry(wire, column(wire))
            ry(wire, layer[wire, 0])
            rz(wire, layer[wire, 1])
        for wire in range(n_wires):
            cnot(wire, (wire + 1) % n_wires)


class Circuit(tq.QuantumModule):
    def __init__(self, weight: nn.Parameter) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, qdev: Any, x: Tensor) -> None:
        apply_gates(qdev.ry, qdev.rz, lambda *w: qdev.cnot(list(w)), lambda k: x[:, k], self.weight)


def qtorch(weight: nn.Parameter) -> Model:
    return QuantumLayer(Circuit(weight), weight.shape[1])


def torchquantum(weight: nn.Parameter) -> Model:
    circuit, measure = Circuit(weight), tq.MeasureAll(tq.PauliZ)

    def model(x: Tensor) -> Tensor:
        qdev = tq.QuantumDevice(x.shape[1], bsz=len(x), device=x.device)
        circuit(qdev, x)
        return measure(qdev)

    return model


def flagquantum(weight: nn.Parameter) -> Model:
    import flagquantum as fq

    def model(x: Tensor) -> Tensor:
        circuit = fq.Circuit(x.shape[1], bsz=len(x), device=x.device.type)
        apply_gates(circuit.ry, circuit.rz, circuit.cx, lambda k: x[:, k], weight)
        return circuit.expectation_z().reshape(x.shape)

    return model


def pennylane(weight: nn.Parameter) -> Model:
    import pennylane as qml

    n_wires = weight.shape[1]

    @qml.qnode(
        qml.device("default.qubit", wires=n_wires), interface="torch", diff_method="backprop"
    )
    def circuit(x: Tensor) -> list[Any]:
        ry, rz = (lambda wire, angle, g=gate: g(angle, wire) for gate in (qml.RY, qml.RZ))
        apply_gates(ry, rz, lambda *wires: qml.CNOT(wires), lambda k: x[:, k], weight)
        return [qml.expval(qml.Z(wire)) for wire in range(n_wires)]

    def model(x: Tensor) -> Tensor:
        with x.device:
            return torch.stack(circuit(x), 1).float()

    return model


def fastqml(compiled: bool, weight: nn.Parameter) -> Model:
    from fastqml import gate_fusion, register_ops, torch_sim_real

    n_wires = weight.shape[1]
    axes, basis = [2] * n_wires, torch.eye(2**n_wires, device=weight.device)
    ring = basis.view(-1, *axes), torch.zeros_like(basis).view(-1, *axes)
    for wire in range(n_wires):
        ring = torch_sim_real.apply_cnot(*ring, wire, (wire + 1) % n_wires, n_wires)
    ring = ring[0].flatten(1).T, ring[1].flatten(1).T
    states = torch.arange(2**n_wires, device=weight.device)
    spins = 1.0 - 2 * (states[:, None] >> states[:n_wires].flip(0) & 1)

    def repetition(re: Tensor, im: Tensor, x: Tensor, layer: Tensor) -> tuple[Tensor, Tensor]:
        state = re.view(-1, *axes), im.view(-1, *axes)
        for wire in range(n_wires):  # on a CPU this beats its `apply_per_batch_su2_chain`
            state = torch_sim_real.apply_ry(*state, x[:, wire], wire, n_wires)
        state = gate_fusion.apply_su2_layer(*state, *gate_fusion.build_ry_rz_gates(*layer.T))
        return register_ops.apply_dense(*(part.flatten(1) for part in state), *ring)

    run = torch.compile(repetition, dynamic=False) if compiled else repetition

    def model(x: Tensor) -> Tensor:
        # Like the later states, the first needs a gradient, so that one compiled graph serves all.
        re = basis[0].repeat(len(x), 1).requires_grad_(compiled)
        im = torch.zeros_like(re, requires_grad=compiled)
        for layer in weight:
            re, im = run(re, im, x, layer)
        return (re.square() + im.square()) @ spins

    return model


def triton_qml(fused_wires: int, weight: nn.Parameter) -> Model:
    from triton_qml.simulator import FunctionalQuantumSimulator

    n_wires = weight.shape[1]
    simulator = FunctionalQuantumSimulator(n_wires, device=str(weight.device))
    ring = [[wire, (wire + 1) % n_wires] for wire in range(n_wires)]
    states = torch.arange(2**n_wires, device=weight.device)
    spins = 1.0 - 2 * (states[:, None] >> states[:n_wires] & 1)  # its wire 0 is the lowest bit

    def model(x: Tensor) -> Tensor:
        state = simulator.create_initial_state(len(x))
        columns = x.T.contiguous().unbind()
        for layer in weight:
            for first in range(0, n_wires, fused_wires):
                gates = []
                for wire in range(first, min(first + fused_wires, n_wires)):
                    gates.append(["ry", wire, columns[wire]])
                    gates.append(["ry", wire, layer[wire, 0]])
                    gates.append(["rz", wire, layer[wire, 1]])
                state = simulator.apply_1q2q_pauli_rotation_gate_sequence(state, gates)
            state = simulator.apply_fused_cnot_gate(state, ring)
        return torch.view_as_real(state).square().sum(-1) @ spins

    return model


def _inputs(size: tuple[int, int, int], device: str) -> tuple[Tensor, nn.Parameter, Tensor]:
    n_wires, depth, batch = size
    x, cotangent = torch.rand(2, batch, n_wires).to(device).unbind()
    weight = nn.Parameter(torch.rand(depth, n_wires, 2).to(device))
    return x.clone().requires_grad_(), weight, cotangent


def torch_step(make: Callable[[nn.Parameter], Model], size: Any, device: str) -> Step:
    x, weight, cotangent = _inputs(size, device)
    model = make(weight)

    def step() -> list[Tensor]:
        output = model(x)
        return [output.detach(), *torch.autograd.grad((output * cotangent).sum(), (x, weight))]

    return step


def tensorcircuit_sample(n_wires: int) -> Callable[[Any, Any], Any]:
    """The workload as a function of one row and the weights, for JAX to transform."""
    import jax
    import jax.numpy as jnp
    import tensorcircuit as tc

    tc.set_backend("jax")
    jax.config.update("jax_default_matmul_precision", "highest")

    def sample(row: Any, weight: Any) -> Any:
        def repetition(state: Any, layer: Any) -> tuple[Any, None]:
            circuit = tc.Circuit(n_wires, inputs=state)
            ry, rz = (
                lambda w, angle, g=gate: g(w, theta=angle) for gate in (circuit.ry, circuit.rz)
            )
            apply_gates(ry, rz, circuit.cnot, row.__getitem__, [layer])
            return circuit.state(), None

        state = jax.lax.scan(repetition, jnp.eye(1, 2**n_wires, dtype=jnp.complex64)[0], weight)[0]
        bits = jnp.arange(2**n_wires)[:, None] >> jnp.arange(n_wires - 1, -1, -1) & 1
        return (state.real**2 + state.imag**2) @ (1.0 - 2 * bits)

    return sample


def tensorcircuit_step(size: Any, device: str) -> Step:
    import jax
    import jax.numpy as jnp

    sample = tensorcircuit_sample(size[0])

    @jax.jit
    def step(x: Any, weight: Any, cotangent: Any) -> list[Any]:
        output, pull_back = jax.vjp(jax.vmap(sample, (0, None)), x, weight)
        return [output, *pull_back(cotangent)]

    arrays = [jnp.asarray(tensor.numpy(force=True)) for tensor in _inputs(size, device)]
    return lambda: jax.block_until_ready(step(*arrays))


def case(size: tuple[int, int, int], device: str) -> Case:
    contenders = ours(partial(torch_step, qtorch, size, device), device)
    for fused_wires in (2, 3, 1) if device == "cuda" else ():
        peer = partial(triton_qml, fused_wires)
        contenders[f"triton-qml, {fused_wires} fused"] = partial(torch_step, peer, size, device)
    contenders |= {
        "TensorCircuit-NG": partial(tensorcircuit_step, size, device),
        "FlagQuantum": partial(torch_step, flagquantum, size, device),
        "TorchQuantum": partial(torch_step, torchquantum, size, device),
        "PennyLane": partial(torch_step, pennylane, size, device),
    }
    if size[0] <= FASTQML_WIRES:
        for name, compiled in (("fastqml", False), ("fastqml, compiled", True)):
            contenders[name] = partial(torch_step, partial(fastqml, compiled), size, device)
    return Case(" x ".join(map(str, size)), contenders)


def cases(device: str) -> list[Case]:
    return [case(size, device) for size in SIZES[device]]


def peak_state_batches(step: Step, size: tuple[int, int, int], device: str) -> float:
    """The peak memory of a warm step, in units of the batch's float32 states."""
    step()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        step()
        peak = torch.cuda.max_memory_allocated()
    else:
        workspace_pool.clear()
        tracemalloc.start()  # the CPU kernels keep their states and tables in NumPy arrays
        step()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak / (size[2] * 8 * 2 ** size[0])


def extra(device: str) -> str:
    step = torch_step(qtorch, (10, 25, 32), device)
    start = time.perf_counter()
    step()
    first_call = time.perf_counter() - start
    peaks = [
        f"{peak_state_batches(torch_step(qtorch, size, device), size, device):.2f} "
        f"at {' x '.join(map(str, size))}"
        for size in [(16, 6, 16), (16, 60, 16), (20, 6, 1)]
    ]
    peers = "tensorcircuit-ng fastqml flagquantum torchquantum-ng pennylane triton-qml".split()
    versions = [f"{d.name} {d.version}" for d in distributions() if d.name.lower() in peers]
    return (
        f"- The first step of a new 1,000-gate circuit (10 x 25 x 32) takes {first_call:.2f} s.\n"
        f"- Peak memory of a step, in state batches: {', '.join(peaks)}.\n"
        f"- Peers: {', '.join(sorted(versions))}."
    )
