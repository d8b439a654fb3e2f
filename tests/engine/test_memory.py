import tracemalloc

import pytest
import torch
from torch.testing import assert_close

from qtorch import QuantumLayer, circuits
from qtorch.circuits import AmplitudeEncoding, AngleEncoding, Chain, HardwareEfficient
from qtorch.engine.simulators.statevector.cpu.workspaces import workspace_pool
from qtorch.support.numba import threads


def peak_of_step(layer, x):
    """Peak bytes that NumPy holds, which is where the CPU kernels keep all their states."""
    output = layer(x)
    output.backward(torch.ones_like(output))
    workspace_pool.clear()
    tracemalloc.start()
    output = layer(x)
    output.backward(torch.ones_like(output))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize(("depth", "batch"), [(1, 1), (24, 1), (6, 3), (2, 9)])
@pytest.mark.parametrize("measure", ["z", "probs"])
def test_step_holds_at_most_four_state_batches(measure, depth, batch, monkeypatch):
    """Each thread also has tables for the gates, which rival a state of 16 wires or fewer."""
    n_threads = min(threads.available(), 2)
    monkeypatch.setattr(threads, "available", lambda: n_threads)
    layer = QuantumLayer(circuits.Reuploading(17, depth), 17, measure, simulator="statevector")
    state_batch = batch * 8 * 2**17
    assert state_batch <= peak_of_step(layer, torch.randn(batch, 17)) <= 4 * state_batch


@pytest.mark.parametrize("measure", ["z", "probs"])
def test_reused_arrays_leak_nothing_into_a_later_step(measure):
    layer, x = QuantumLayer(circuits.Reuploading(8, 2), 8, measure), torch.randn(67, 8)
    results = []
    workspace_pool.clear()
    for _ in range(2):
        results.append(torch.autograd.grad(layer(x).sin().sum(), layer.circuit.weight))
        ((workspace,),) = workspace_pool.idle.values()
        workspace.job.psi.base.fill(255)  # NaN in all its arrays
    assert_close(*results)


@pytest.mark.parametrize("n_used", [5, 12, 14])
def test_a_state_of_many_tiles_reads_no_row_that_was_never_written(n_used):
    layer, x = QuantumLayer(circuits.Reuploading(n_used, 2), 14, "state"), torch.randn(1, n_used)
    results = []
    workspace_pool.clear()
    for _ in range(2):
        with torch.no_grad():
            results.append(layer(x))
        ((workspace,),) = workspace_pool.idle.values()
        workspace.job.psi.base.fill(255)
    assert_close(*results)


def test_budget_bounds_the_peak():
    layer = QuantumLayer(circuits.Reuploading(14, 2), 14, memory_budget=2**21)
    assert peak_of_step(layer, torch.randn(64, 14)) < 2**22 < 64 * 8 * 2**14


@pytest.mark.parametrize("measure", ["bloch", "probs", "state"])
def test_chunks_give_the_same_values_and_gradients(measure):
    circuit = Chain(AmplitudeEncoding(), circuits.Reuploading(5, 2, 7))
    x, results = torch.randn(11, 7, requires_grad=True), []
    for budget in (None, 8000):
        output = QuantumLayer(circuit, 5, measure, memory_budget=budget)(x)
        results.append(
            (output, torch.autograd.grad(output.real.sin().sum(), (x, circuit[1].weight)))
        )
    assert_close(*results)


@pytest.mark.parametrize("backend", ["auto", "torch", "torchquantum"])
@pytest.mark.parametrize("n_wires", [40, 100])
def test_too_many_entangled_wires_are_refused(n_wires, backend):
    with pytest.raises(MemoryError, match=f"{n_wires} wires.*fewer entangled wires"):
        QuantumLayer(HardwareEfficient(n_wires), backend=backend, simulator="statevector")()


def test_wide_amplitude_encoding_is_refused():
    with pytest.raises(MemoryError, match="40 wires"):
        QuantumLayer(AmplitudeEncoding(), 40)(torch.ones(1, 4))


def test_wires_that_never_interact_are_simulated_apart():
    x = torch.rand(3, 100) / 3
    assert_close(QuantumLayer(AngleEncoding(100), 100)(x), x.cos())
    assert_close(QuantumLayer(AngleEncoding(100), 100, ["Z" * 100])(x)[:, 0], x.cos().prod(1))
