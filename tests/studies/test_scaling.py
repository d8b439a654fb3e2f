"""The memory that matches the quantum cell: counts, constructions, bounds and the search."""

import math

import numpy as np
import pytest
import torch

from qtorch.data.sequences.paulis import PauliRecords
from qtorch.studies.sequence import exact_models, memory_bounds
from qtorch.studies.sequence.scaling import PauliScaling
from qtorch.studies.sequence.stabilisers import StabiliserStates, count_states
from tests.experiments import train


def test_the_numbers_of_stabiliser_states():
    assert [count_states(n) for n in (1, 2, 3, 4)] == [6, 60, 1080, 36720]
    assert [len(StabiliserStates(n).expectations) for n in (1, 2, 3)] == [6, 60, 1080]


@pytest.mark.parametrize("n_qubits", [1, 2, 3])
def test_constructions_give_the_true_law_on_long_sequences(n_qubits):
    data = PauliRecords(n_qubits)
    x, y = data.draw(8, 120, stream=3)
    for model in (
        exact_models.exact_cell(n_qubits),
        exact_models.exact_second_order(n_qubits),
        exact_models.exact_automaton(StabiliserStates(n_qubits)),
    ):
        expected = data.task.log_prob(y, x)
        torch.testing.assert_close(model.log_prob(y, x), expected, atol=0.01, rtol=0)


def test_occupancies_are_those_of_sampled_sequences():
    states = StabiliserStates(2)
    x, y = (part.numpy() for part in PauliRecords(2).draw(20_000, 3, stream=3))
    reached = np.zeros(len(x), int)
    for step in range(3):
        reached = states.successors[reached, x[:, step], y[:, step]]
    shares = np.bincount(reached, minlength=60) / len(x)
    np.testing.assert_allclose(states.occupancies(4)[3], shares, atol=0.005)


def test_the_floors_of_one_qubit_in_equilibrium():
    states, uniform = StabiliserStates(1), np.full((1, 6), 1 / 6)
    assert memory_bounds.memoryless_excess(states, uniform) == pytest.approx(math.log(2) / 3)
    # Each of X, Y and Z has the variance 1/3, and is asked in a third of the steps.
    np.testing.assert_allclose(memory_bounds.hmm_floors(states, uniform), [3 / 18, 2 / 18, 1 / 18])
    floors = memory_bounds.automaton_floors(states, uniform)
    np.testing.assert_allclose(floors, math.log(2) / 3 * np.arange(5, -1, -1) / 6, atol=1e-12)


@pytest.mark.parametrize(("n_qubits", "automaton", "hmm"), [(1, 6, 4), (2, 60, 16)])
def test_bounds_for_the_exact_law_count_states_and_dimensions(n_qubits, automaton, hmm):
    bounds = memory_bounds.least_states(StabiliserStates(n_qubits), 12, 0.0)
    assert bounds == {"automaton": automaton, "hmm": hmm}


def test_the_search_stops_at_the_first_match_and_reports_failures_apart():
    torch.manual_seed(0)
    sizes = {"quantum": [1], "automaton": [8, 3, 16], "hmm": [1, 2]}
    stage = {"n_qubits": 1, "steps": 64, "batch_size": 64, "sizes": sizes}
    study = PauliScaling([stage], {"quantum": 0.1, "hmm": 0.3}, n_test=128)
    findings = study.run(None, test=False)
    metrics = findings.metrics
    assert metrics["1 qubits/quantum/trained/memory"] == 2
    assert metrics["1 qubits/automaton/trained/memory"] == 6
    assert metrics["1 qubits/hmm/failed/memory"] == 2
    assert metrics["1 qubits/hmm/failed/val_share"] > 0.1
    assert [trial["memory"] for trial in findings.tables["Trials"]] == [2, 3, 6, 1, 2]
    assert not any("test" in name for name in metrics)


def test_the_experiment_writes_its_plot(tmp_path):
    quick = "trainer.fast_dev_run=true", "model.n_test=64"
    metrics = train(tmp_path, "experiment=contextual_scaling", *quick)
    assert abs(metrics["test/construction_share"]) < 1e-3
    assert metrics["2 qubits/second_order/construction/memory"] == 15
    assert metrics["2 qubits/lstm/failed/memory"] == 128
    assert list(tmp_path.glob("plots/*.png"))


@pytest.mark.parametrize(
    ("change", "message"),
    [({"n_qubits": 5}, "n_qubits"), ({"sizes": {"gru": [2]}}, "family"), ({}, "learning rate")],
)
def test_a_bad_stage_is_refused_before_any_training(change, message):
    stage = {"n_qubits": 1, "steps": 1, "batch_size": 1, "sizes": {"lstm": [2]}} | change
    with pytest.raises(ValueError, match=message):
        PauliScaling([stage], {})
