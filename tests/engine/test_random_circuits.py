import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch import QuantumLayer
from qtorch.engine.cpu import runner as cpu_runner
from qtorch.engine.cpu import threads
from tests import oracle
from tests.backends import ENGINES, engine

N_INPUTS, N_WEIGHTS, STEP = 3, 4, 1e-5
WORKING_IN_TORCHQUANTUM = "h s t sx rx ry rz u3 rot r cnot cz crx cry crz rxx ryy rzz swap".split()


def random_measure(rng, n_wires):
    def string():
        return "".join(rng.choices("IXYZ", k=n_wires))

    return rng.choice(["z", "bloch", "probs", "state", [string(), {string(): 0.5, string(): -2.0}]])


def check_against_qiskit(
    name, seed, n_wires, batch, n_gates, dtype, draw=oracle.random_gates, **gate_options
):
    """Values, and a random directional derivative by central differences of Qiskit's values."""
    rng = random.Random(seed)
    torch.manual_seed(seed)
    gates = draw(rng, n_wires, n_gates, N_INPUTS + N_WEIGHTS, **gate_options)
    measure = random_measure(rng, n_wires)
    with engine(name) as (backend, device):
        circuit = oracle.GateList(gates, N_WEIGHTS)
        layer = QuantumLayer(circuit, n_wires, measure, backend).to(device, dtype)
        x = torch.randn(batch, N_INPUTS, dtype=dtype).to(device).requires_grad_()
        layer(torch.rand_like(x).requires_grad_())  # the call under test replays a trace
        output = layer(x)
        cotangent = torch.randn_like(output)
        cotangent[1:-1] = 0  # Qiskit checks the first and the last sample
        loss = (output * cotangent.conj()).real.sum() + 0 * (x.sum() + circuit.weight.sum())
        dx, dw = (g.cpu().numpy() for g in torch.autograd.grad(loss, (x, circuit.weight)))

    def expected(angles):
        return oracle.read(oracle.final_state(n_wires, gates, angles), measure)

    tolerance = 1e-12 if dtype == torch.float64 else 2e-5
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


seeds = st.integers(0, 10_000)
dtypes = st.sampled_from([torch.float32, torch.float64])


@pytest.mark.parametrize("name", ["numba", "torch"])
@settings(max_examples=50)
@given(
    seeds, st.integers(1, 10), st.sampled_from([1, 2, 3, 4, 8, 9, 70]), st.integers(0, 30), dtypes
)
def test_small_circuits(name, seed, n_wires, batch, n_gates, dtype):
    check_against_qiskit(name, seed, n_wires, batch, n_gates, dtype)


@settings(max_examples=15)
@given(seeds, st.integers(1, 6), st.integers(1, 3), st.integers(0, 10), dtypes)
def test_small_circuits_on_triton(seed, n_wires, batch, n_gates, dtype):
    check_against_qiskit("triton", seed, n_wires, batch, n_gates, dtype)


@settings(max_examples=15)
@given(seeds, st.integers(1, 5), st.integers(1, 3))
def test_small_circuits_on_torchquantum(seed, n_wires, batch):
    names = [name for name in WORKING_IN_TORCHQUANTUM if name not in ("u3", "rot", "r")]
    check_against_qiskit("torchquantum", seed, n_wires, batch, 15, torch.float32, names=names)


@pytest.mark.parametrize("seed", range(24))
def test_many_passes_and_threads(seed, monkeypatch):
    """Tiny tiles bring out what only wide circuits reach otherwise."""
    monkeypatch.setattr(cpu_runner, "TILE_BITS", 1 + seed % 4)
    monkeypatch.setattr(cpu_runner, "MIN_ROWS_FOR_THREADS", 1)
    if seed % 3:  # more workers than the machine may have, taking turns
        monkeypatch.setattr(threads, "available", lambda: 2 + seed % 5)
        monkeypatch.setattr(threads, "share", lambda n, serial, _: list(map(serial, range(n))))
    check_against_qiskit(
        "numba",
        20_000 + seed,
        9 + seed % 2,
        [1, 2, 4, 8, 3, 16, 5, 10][seed // 2 % 8],
        40,
        torch.float64,
    )


@pytest.mark.parametrize("seed", range(12))
def test_long_diagonal_runs(seed, monkeypatch):
    monkeypatch.setattr(cpu_runner, "TILE_BITS", [2, 5, 12][seed % 3])
    names = ["rzz", "cp", "cz", "crz", "multirz", "rz", "cnot"] * 3 + ["u3"]
    batch = [1, 2, 8, 70][seed % 4]
    check_against_qiskit(
        "numba", 40_000 + seed, 4 + seed // 2, batch, 150, torch.float64, names=names
    )


@pytest.mark.parametrize("seed", range(16))
def test_layers_of_turns_and_phases(seed, monkeypatch):
    """Whole layers of one-axis rotations take the two-wire sweep, with their phases apart."""
    monkeypatch.setattr(cpu_runner, "TILE_BITS", [3, 5, 12][seed % 3])
    monkeypatch.setattr(cpu_runner, "MIN_ROWS_FOR_THREADS", 1)

    def layers(rng, n_wires, depth, n_angles):
        gates = []
        for _ in range(depth):
            for wire in range(n_wires):
                kinds = rng.choice(
                    [["ry"], ["rx"], ["ry", "rz"], ["rz", "rx"], ["u3"], ["rx", "ry"]]
                )
                one_wire = [oracle.random_gates(rng, 1, 1, n_angles, names=[k])[0] for k in kinds]
                gates += [(name, [wire], *rest) for name, _, *rest in one_wire]
            gates += oracle.random_gates(
                rng, n_wires, n_wires, n_angles, names=["cnot", "cnot", "cz"]
            )
        return gates

    batch = [1, 2, 8, 70][seed % 4]
    check_against_qiskit(
        "numba", 50_000 + seed, 10 + seed % 2, batch, 4, torch.float64, draw=layers
    )


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_many_passes_on_triton(seed, deterministic, monkeypatch):
    gpu_runner = pytest.importorskip("qtorch.engine.gpu.runner")
    monkeypatch.setattr(gpu_runner, "TILE_BITS", 5)
    monkeypatch.setattr(gpu_runner, "MAX_FLOAT32_ADDENDS", 1 + 8 * (seed % 2))
    torch.use_deterministic_algorithms(deterministic)
    try:
        check_against_qiskit("triton", 30_000 + seed, 7, 2, 12, torch.float32)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(("seed", "batch"), [(1, 1), (2, 8)])
def test_wide_circuit(seed, batch):
    check_against_qiskit("numba", seed, 16, batch, 60, torch.float64)


@pytest.mark.parametrize("measure", ["bloch", "probs", "state"])
@pytest.mark.parametrize("name", ENGINES)
def test_initial_state_is_differentiable(name, measure):
    def circuit(qdev, x, weight):
        qdev.set_states(x)
        qdev.cu3([1, 0], weight)
        qdev.cnot([0, 1])

    with engine(name) as (backend, device):
        layer = QuantumLayer(oracle.Script(circuit, 3), 2, measure, backend).to(device).double()
        state = torch.randn(2, 4, dtype=torch.complex128, device=device, requires_grad=True)
        assert torch.autograd.gradcheck(layer, state, fast_mode=True, nondet_tol=1e-12)
