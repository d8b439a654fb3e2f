from itertools import product
from math import log

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from qtorch.sequence import PauliMeasurements
from tests.sequence.references import born_probability, matrices, reachable_states

SQUARE = PauliMeasurements.square()


def test_no_table_of_signs_satisfies_the_square():
    contexts = [*np.arange(9).reshape(3, 3), *np.arange(9).reshape(3, 3).T]
    signs = [np.linalg.multi_dot(matrices(SQUARE)[context])[0, 0].real for context in contexts]
    assert signs == [1, 1, 1, 1, 1, -1]
    tables = np.array(list(product([1, -1], repeat=9)))
    satisfied = (tables[:, contexts].prod(-1) == signs).sum(1)
    assert np.bincount(satisfied, minlength=7).tolist() == [0, 96, 0, 320, 0, 96, 0]


@pytest.mark.parametrize(
    ("paulis", "possible"),
    [("ZZ XX YY", "001 010"), ("ZX XZ YY", "000 011 101 110"), ("ZI XI ZI", "000 001 010 011")],
)
def test_outcomes_of_three_measurements(paulis, possible):
    x = torch.tensor([SQUARE.paulis.index(pauli) for pauli in paulis.split()]).expand(8, 3)
    y = torch.tensor(list(product([0, 1], repeat=3)))
    expected = torch.zeros(8)
    expected[[int(bits, 2) for bits in possible.split()]] = 1 / len(possible.split())
    assert_close(SQUARE.log_prob(y, x).exp(), expected)


@pytest.mark.parametrize("task", [SQUARE, *map(PauliMeasurements.all_paulis, (1, 2, 3))])
def test_checker_and_generator_follow_the_born_rule(task):
    x = torch.randint(len(task.paulis), (40, 30))
    y = task.sample(x)
    y[20:] ^= torch.rand(20, 30) < 0.2
    expected = torch.tensor([born_probability(task, *pair) for pair in zip(x, y, strict=True)])
    assert expected[:20].all()
    assert not expected[20:].all()
    assert_close(task.log_prob(y, x).exp(), expected.float(), atol=1e-20, rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "count", "rank", "floor"),
    [(SQUARE, 24, 10, 2 / 3 * log(2)), (PauliMeasurements.all_paulis(2), 60, 16, 0.8 * log(2))],
)
def test_reachable_states_and_floor(task, count, rank, floor):
    rows = reachable_states(task)
    assert (len(rows), np.linalg.matrix_rank(rows)) == (count, rank)
    x = torch.randint(len(task.paulis), (2000, 50))
    y = task.sample(x)
    assert -task.log_prob(y, x).mean() / 50 == pytest.approx(floor, abs=0.004)
    assert y[~task.check(y, x)[1]].float().mean() == pytest.approx(0.5, abs=0.01)


def test_bad_input():
    with pytest.raises(ValueError, match="from 0 to 8, got 9"):
        SQUARE.sample(torch.tensor([9]))
    with pytest.raises(ValueError, match="at most 10 qubits"):
        PauliMeasurements.all_paulis(40)
    with pytest.raises(ValueError, match="3 letters"):
        PauliMeasurements(["ZI", "XXX"])
