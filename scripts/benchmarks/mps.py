"""A training step of `Reuploading` on a chain, at batch 32, with all Z outputs and no truncation.

qtorch runs `simulator="mps"`, which is also what `"auto"` chooses for these circuits. **The peers'
times are scaled up from a part of each case**, since the whole would take them up to minutes:

- quimb's `CircuitMPS` on torch arrays runs one sample on 100 wires, in complex128, as torch refuses
  the gradient of its decompositions in complex64.
- TensorCircuit's `MPSCircuit` under `jax.jit` and `jax.vmap` runs 16 wires, and at depth 6 only
  four samples. Compiling even that takes it a minute, which is not counted.

A time is scaled by the samples, and by the sum of the squared bonds at all CNOTs, though a
decomposition costs the cube of its bond. At 1,000 wires and depth 6, qtorch works in chunks of 8
samples, and its time too is scaled, from two of them.

Both peers are given each wire's rotations as one matrix. They read all outputs in one sweep from
each end, which is faster than their own expectation of each wire. The first outputs must agree.
"""

import functools
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qtorch import QuantumLayer, circuits
from scripts.benchmarks.harness import OURS, Case, Step

BATCH = 32
WIDTHS = (100, 1000)
DEPTHS = (2, 6)  # each costs JAX up to a minute of compiling
QUIMB_WIRES = 100
JAX_WIRES = 16
COMPARED_WIRES = 8  # these outputs depend on no wire beyond a peer's last


def _angles(depth: int, batch: int, n_wires: int) -> tuple[Tensor, Tensor]:
    """Inputs and weights, which begin alike whatever the batch and the width."""
    generator = torch.Generator().manual_seed(0)
    x = torch.rand(BATCH, max(WIDTHS), generator=generator)
    weight = torch.randn(depth, max(WIDTHS), 2, generator=generator)
    return x[:batch, :n_wires].clone(), weight[:, :n_wires].clone()


def _layer(
    n_wires: int, depth: int, batch: int, simulator: str, device: str
) -> tuple[QuantumLayer, Tensor]:
    circuit = circuits.Reuploading(n_wires, depth, topology="chain")
    x, circuit.weight.data = _angles(depth, batch, n_wires)
    return QuantumLayer(circuit, simulator=simulator).to(device), x.to(device).requires_grad_()


def _qtorch(n_wires: int, depth: int, batch: int, device: str) -> Step:
    layer, x = _layer(n_wires, depth, batch, "mps", device)

    def step() -> list[Tensor]:
        output = layer(x)
        torch.autograd.grad(output.square().sum(), [x, *layer.parameters()])
        return [output[0, :COMPARED_WIRES].detach()]

    return step


def _rotations(x: Any, weight: Any, library: Any) -> Any:
    """Each wire's three rotations as one matrix, (depth, wires, 2, 2), in torch or JAX."""
    half, phase = (x + weight[..., 0]) / 2, library.exp(0.5j * weight[..., 1])
    cos, sin = library.cos(half), library.sin(half)
    entries = [cos / phase, -sin / phase, sin * phase, cos * phase]
    return library.stack(entries, -1).reshape(*half.shape, 2, 2)


def _all_z(sites: list[Any], einsum: Any) -> list[Any]:
    """<Z> on each wire, for sites (left, 2, right) of torch or JAX."""
    rights = [sites[-1][:1, 0, :1] * 0 + 1]
    for site in sites[:0:-1]:
        rights.append(einsum("asc,dsc->ad", einsum("asb,bc->asc", site, rights[-1]), site.conj()))
    left, outputs = rights[0], []
    for site, right in zip(sites, reversed(rights), strict=True):
        both = einsum("dsb,dsc->sbc", einsum("ad,asb->dsb", left, site), site.conj())
        left = both[0] + both[1]
        outputs.append(((both[0] - both[1]) * right).sum().real)
    return outputs


def _quimb(depth: int, device: str) -> Step:
    import quimb.tensor as qtn

    x, weight = (t.double().to(device).requires_grad_() for t in _angles(depth, 1, QUIMB_WIRES))

    def to_torch(array: Any) -> Tensor:
        array = array if torch.is_tensor(array) else torch.tensor(array)
        return array.to(device, torch.complex128)

    def step() -> list[Tensor]:
        circuit = qtn.CircuitMPS(QUIMB_WIRES, to_backend=to_torch, cutoff=0.0)
        for number, matrices in enumerate(_rotations(x[0], weight, torch), start=1):
            circuit.gate_opts["max_bond"] = 2**number
            for wire, matrix in enumerate(matrices):
                circuit.apply_gate_raw(matrix, (wire,))
            for wire in range(QUIMB_WIRES - 1):
                circuit.apply_gate("CNOT", wire, wire + 1)
        state = circuit.psi
        state.permute_arrays("lpr")
        first, *middle, last = state.arrays
        output = torch.stack(_all_z([first[None], *middle, last[..., None]], torch.einsum))
        torch.autograd.grad(output.square().sum(), [x, weight])
        return [output[:COMPARED_WIRES].detach()]

    return step


@functools.cache  # both widths share the compiled function
def _tensorcircuit(depth: int, batch: int) -> Step:
    import jax
    import jax.numpy as jnp
    import tensorcircuit as tc

    tc.set_backend("jax")
    tc.set_dtype("complex64")
    jax.config.update("jax_default_matmul_precision", "highest")

    def sample(x: Any, weight: Any) -> Any:
        circuit = tc.MPSCircuit(JAX_WIRES)
        for number, matrices in enumerate(_rotations(x, weight, jnp), start=1):
            circuit.set_split_rules({"max_singular_values": 2**number})
            for wire, matrix in enumerate(matrices):
                circuit.any(wire, unitary=matrix)
            for wire in range(JAX_WIRES - 1):
                circuit.cnot(wire, wire + 1)
        return jnp.stack(_all_z(circuit.get_tensors(), jnp.einsum))

    def loss(x: Any, weight: Any) -> tuple[Any, Any]:
        output = jax.vmap(sample, (0, None))(x, weight)
        return (output**2).sum(), output[0, :COMPARED_WIRES]

    arrays = [jnp.asarray(tensor.numpy()) for tensor in _angles(depth, batch, JAX_WIRES)]
    compiled = jax.jit(jax.grad(loss, (0, 1), has_aux=True))
    return lambda: [np.asarray(jax.block_until_ready(compiled(*arrays))[1])]


def _work(n_wires: int, depth: int) -> int:
    """The sum of the squared bonds at all CNOTs. They are narrow near the ends of the chain."""
    layers, cuts = range(1, depth + 1), range(1, n_wires)
    return sum(4 ** min(layer, cut, n_wires - cut) for layer in layers for cut in cuts)


def cases(device: str) -> list[Case]:
    def case(n_wires: int, depth: int) -> Case:
        jax_batch = BATCH if depth < 6 else 4
        batch = BATCH if n_wires * depth < 6000 else 16
        work = BATCH * _work(n_wires, depth)
        contenders = {
            OURS: functools.partial(_qtorch, n_wires, depth, batch, device),
            "quimb": functools.partial(_quimb, depth, device),
            "TensorCircuit": functools.partial(_tensorcircuit, depth, jax_batch),
        }
        factors = {
            OURS: BATCH / batch,
            "quimb": work / _work(QUIMB_WIRES, depth),
            "TensorCircuit": work / (jax_batch * _work(JAX_WIRES, depth)),
        }
        return Case(f"{n_wires} wires, depth {depth}", contenders, factors=factors)

    return [case(n_wires, depth) for depth in DEPTHS for n_wires in WIDTHS]


def extra(device: str) -> str:
    """The first call, which records, traces and plans the circuit, under the default simulator."""
    warm_up, x = _layer(50, 3, BATCH, "auto", device)  # loads the kernels of all simulators
    warm_up(x)
    rows = ["| Wires | Chosen | First call, ms | Second call, ms |", "| --: | --- | --: | --: |"]
    for n_wires in WIDTHS:
        layer, x = _layer(n_wires, 3, BATCH, "auto", device)
        times = []
        for _ in range(2):
            start = time.perf_counter()
            layer(x).sum().item()
            times.append(f"{1e3 * (time.perf_counter() - start):,.0f}")
        chosen = circuits.summary(layer, x)
        rows.append(f"| {n_wires} | {chosen.simulator}, {chosen.size} | {' | '.join(times)} |")
    return (
        '## The first call\n\nA forward pass at depth 3 with `simulator="auto"`. The first call '
        "also records and traces the circuit, chooses the simulator and plans its work.\n\n"
    ) + "\n".join(rows)
