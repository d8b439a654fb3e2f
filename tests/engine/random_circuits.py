"""Compare an engine with Qiskit on a random circuit."""

import random

import numpy as np
import pytest
import torch

from qtorch import QuantumLayer
from tests import oracle
from tests.backends import engine

N_INPUTS, N_WEIGHTS, STEP = 3, 4, 1e-5


def layers(rng, n_wires, depth, n_angles):
    gates = []
    for _ in range(depth):
        for wire in range(n_wires):
            kinds = rng.choice([["ry"], ["rx"], ["ry", "rz"], ["rz", "rx"], ["u3"], ["rx", "ry"]])
            one_wire = [oracle.random_gates(rng, 1, 1, n_angles, names=[k])[0] for k in kinds]
            gates += [(name, [wire], *rest) for name, _, *rest in one_wire]
        gates += oracle.random_gates(rng, n_wires, n_wires, n_angles, names=["cnot", "cnot", "cz"])
    return gates


def random_measure(rng, n_wires):
    def string():
        return "".join(rng.choices("IXYZ", k=n_wires))

    return rng.choice(["z", "bloch", "probs", "state", [string(), {string(): 0.5, string(): -2.0}]])


def check_against_qiskit(
    name,
    seed,
    n_wires,
    batch,
    n_gates,
    dtype,
    draw=oracle.random_gates,
    measure=None,
    **gate_options,
):
    """Values, and a random directional derivative by central differences of Qiskit's values."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    gates = draw(rng, n_wires, n_gates, N_INPUTS + N_WEIGHTS, **gate_options)
    measure = measure or random_measure(rng, n_wires)
    with engine(name) as (backend, device):
        circuit = oracle.GateList(gates, N_WEIGHTS)
        layer = QuantumLayer(circuit, n_wires, measure, backend, simulator="statevector")
        layer = layer.to(device, dtype)
        x = torch.randn(batch, N_INPUTS, dtype=dtype).to(device).requires_grad_()
        if name != "triton":  # its interpreter is slow
            layer(torch.rand_like(x).requires_grad_())  # the call under test replays a trace
        output = layer(x)
        with torch.no_grad():  # the CPU then has a schedule of its own
            inferred = layer(x) if name == "numba" else output
        cotangent = torch.randn_like(output)
        cotangent[1:-1] = 0  # Qiskit checks the first and the last sample
        loss = (output * cotangent.conj()).real.sum() + 0 * (x.sum() + circuit.weight.sum())
        dx, dw = (g.cpu().numpy() for g in torch.autograd.grad(loss, (x, circuit.weight)))

    def expected(angles):
        return oracle.read(oracle.final_state(n_wires, gates, angles), measure)

    tolerance = 1e-12 if dtype == torch.float64 else 2e-5
    torch.testing.assert_close(inferred, output, atol=tolerance, rtol=0)
    directions = np.random.default_rng(seed).normal(size=N_INPUTS + N_WEIGHTS)
    slope, claimed = 0.0, dw @ directions[N_INPUTS:]
    for row in {0, batch - 1}:
        angles = np.array(x[row].tolist() + circuit.weight.tolist())
        np.testing.assert_allclose(output[row].numpy(force=True), expected(angles), atol=tolerance)
        change = expected(angles + STEP * directions) - expected(angles - STEP * directions)
        slope += (change * cotangent[row].numpy(force=True).conj()).real.sum() / (2 * STEP)
        claimed += dx[row] @ directions[:N_INPUTS]
    assert claimed == pytest.approx(slope, abs=max(1e-6, 20 * tolerance))
    assert not dx[1:-1].any()
