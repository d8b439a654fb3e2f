"""Snapshots follow the Born rule, jointly."""

import numpy as np
import pytest
import torch
from scipy.stats import chisquare
from torch import nn

from qtorch import ClassicalShadow, QuantumLayer, circuits
from qtorch.shadows import local_paulis
from qtorch.support.numba import threads
from tests.shadows.helpers import BELL, Prepare, outcomes, random_state


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("n_wires", [1, 3])
def test_joint_distribution(n_wires, dtype):
    state = random_state(n_wires)
    record = ClassicalShadow.from_state(1e-25 * state.astype(dtype), 100_000)
    shape = (3,) * n_wires + (2,) * n_wires
    cells = np.ravel_multi_index((*record.bases.T, *record.bits.T), shape)
    expected = [len(record) * chance for *_, chance in outcomes(state)]
    assert chisquare(np.bincount(cells, minlength=6**n_wires), expected).pvalue > 1e-3


def test_eigenstates_are_read_without_error():
    assert not ClassicalShadow.from_state([1, 1j], [[1]] * 100).bits.any()
    bell = ClassicalShadow.from_state(BELL, 300)
    assert bell.expectations(["XX", "YY", "ZZ"]).tolist() == [1, -1, 1]


def test_wide_entangled_state():
    """Past one summation block, and down to nodes that hold a single snapshot."""
    circuit, strings = circuits.HardwareEfficient(13, 2, topology="chain"), local_paulis(13)
    values, errors, _ = ClassicalShadow.collect(circuit, 13, 20_000).estimate(strings)
    exact = QuantumLayer(circuit, 13, strings)()
    assert exact.abs().max() > 3 * errors.max()
    assert ((values - exact).abs() <= errors).all()


def test_independent_wires_are_sampled_apart():
    def pairs(qdev):
        qdev.globalphase([], 0.3)
        for wire in range(30):
            qdev.ry(wire, torch.tensor(torch.pi / 2) if wire % 2 else torch.pi / 2)
            qdev.qubitunitary([wire, 59 - wire], torch.eye(4)[[0, 1, 3, 2]])

    record = ClassicalShadow.collect(Prepare(pairs), 60, [[2] * 60] * 50 + [[1] * 60] * 50)
    differ = record.bits != record.bits[:, ::-1]
    assert not differ[:50].any()
    assert differ[50:].all()
    assert 0.45 < record.bits.mean() < 0.55


def test_reset_leaves_a_mixed_state():
    def half_a_bell_pair(qdev):
        qdev.h(0)
        qdev.cnot([0, 1])
        qdev.reset(0)

    record = ClassicalShadow.collect(Prepare(half_a_bell_pair), 2, 20_000)
    found = record.expectations(["ZI", "IX", "IZ", "XX"])
    assert found.tolist() == pytest.approx([1, 0, 0, 0], abs=0.07)


def test_circuit_that_sets_the_state():
    circuit = Prepare(lambda qdev: qdev.set_states(torch.eye(4)[[2]]))
    assert ClassicalShadow.collect(circuit, 2, [[2, 2]]).bits.tolist() == [[1, 0]]


def test_seed_decides_the_record_whatever_the_threads(monkeypatch):
    records, before = [], torch.get_rng_state()
    for workers in (1, 3):
        monkeypatch.setattr(threads, "available", lambda workers=workers: workers)
        generator = torch.Generator().manual_seed(1)
        records.append(ClassicalShadow.from_state(random_state(5), 20_000, generator=generator))
    np.testing.assert_equal(*map(vars, records))
    assert torch.equal(torch.get_rng_state(), before)


def test_collects_in_eval_mode_and_restores_the_mode():
    circuit = Prepare(lambda qdev: qdev.rx(0, circuit.dropout(torch.tensor([torch.pi]))))
    circuit.dropout = nn.Dropout(1.0)
    assert ClassicalShadow.collect(circuit, 1, [[2]]).bits.item() == 1
    assert circuit.dropout.training


@pytest.mark.parametrize(
    ("gates", "snapshots", "error", "message"),
    [
        (lambda qdev: qdev.h(0), 0, ValueError, "positive integer"),
        (lambda qdev: qdev.h(0), 1e3, ValueError, "positive integer"),
        (lambda qdev: qdev.h(0), 10**13, MemoryError, "take fewer"),
        (lambda qdev: qdev.h(0), [[0, 1, 2]], ValueError, "3 columns"),
        (lambda qdev: qdev.rx(0, torch.ones(3)), 10, ValueError, "batch of 3"),
        (lambda qdev: qdev.rx(0, torch.tensor(torch.nan)), 10, ValueError, "NaN"),
    ],
)
def test_bad_collection(gates, snapshots, error, message):
    with pytest.raises(error, match=message):
        ClassicalShadow.collect(Prepare(gates), 2, snapshots)


@pytest.mark.parametrize("state", [[1, 0, 0], [1], [[1, 0], [0, 1]], [0, 0]])
def test_bad_state(state):
    with pytest.raises(ValueError, match="state"):
        ClassicalShadow.from_state(state, 10)
