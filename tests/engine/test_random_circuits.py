import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from qtorch import QuantumLayer
from qtorch.engine.compile import tiling
from qtorch.engine.simulators.statevector.cpu import rewriting
from qtorch.engine.simulators.statevector.cpu import runner as cpu_runner
from qtorch.support.numba import threads
from tests import oracle
from tests.backends import ENGINES, engine
from tests.engine.random_circuits import check_against_qiskit, layers

WORKING_IN_TORCHQUANTUM = "h s t sx rx ry rz u3 rot r cnot cz crx cry crz rxx ryy rzz swap".split()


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
        monkeypatch.setattr(threads, "share", lambda _, serial, threaded: serial())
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

    batch = [1, 2, 8, 70][seed % 4]
    check_against_qiskit(
        "numba", 50_000 + seed, 10 + seed % 2, batch, 4, torch.float64, draw=layers
    )


def bricks(rng, n_wires, n_gates, n_angles):
    """Runs of random gates, each on two wires."""
    gates = []
    for _ in range(n_gates // 4):
        pair = rng.sample(range(n_wires), 2)
        for name, wires, *rest in oracle.random_gates(rng, 2, 4, n_angles):
            gates.append((name, [pair[wire] for wire in wires], *rest))
    return gates


@pytest.mark.parametrize("seed", range(18))
def test_runs_on_two_wires(seed, monkeypatch):
    """Inference applies them as matrices. The tiles are cut as those of a wide state are."""
    monkeypatch.setattr(cpu_runner, "TILE_BITS", [4, 6, 12][seed % 3])
    monkeypatch.setattr(rewriting, "MIN_TILE_BITS_TO_FUSE", 4)
    monkeypatch.setattr(tiling, "MIN_ROW_BITS_FOR_RUNS", 1)
    batch = [1, 2, 4, 7, 11, 3][seed // 3]
    measure = ["state", "probs"][seed % 2]
    check_against_qiskit("numba", 60_000 + seed, 11, batch, 80, torch.float64, bricks, measure)


@pytest.mark.parametrize("batch", [1, 2])
def test_state_that_is_fetched_ahead(batch):
    check_against_qiskit("numba", batch, 17, batch, 80, torch.float32, bricks, "state")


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
