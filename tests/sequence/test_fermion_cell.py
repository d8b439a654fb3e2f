"""The fermionic cell against a state vector, on long sequences, and against its ablation."""

import functools
import itertools

import pytest
import torch

from qtorch.sequence import PauliMeasurements
from qtorch.sequence.fermion_cell import FermionCell

ONE, X, Y, Z = torch.tensor(
    [[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]]
).cdouble()


def test_the_likelihood_is_that_of_a_measured_state_vector():
    torch.manual_seed(0)
    cell = FermionCell(5, 3).double().requires_grad_(False)
    cell.strength_angles.normal_()
    strings = [[Z] * k + [last] + [ONE] * (2 - k) for k in range(3) for last in (X, Y)]
    majoranas = torch.stack([functools.reduce(torch.kron, string) for string in strings])
    bilinears = 1j * majoranas[:, None] @ majoranas
    parent = torch.einsum("jk,jkab->ab", cell.initial_covariance().cdouble(), bilinears)
    psi = torch.linalg.eigh(parent).eigenvectors[:, -1]
    u, v, strength = cell.measurements()
    measured = torch.einsum("xj,xk,jkab->xab", u.cdouble(), v.cdouble(), bilinears)
    x, y = torch.randint(5, (10,)), torch.randint(2, (10,))
    for token, outcome in zip(x, y, strict=True):
        s = strength[token] * (-1) ** outcome
        psi = (psi + s * measured[token] @ psi) / (2 + 2 * s**2).sqrt()
    torch.testing.assert_close(cell.log_prob(y, x), psi.norm().square().log())


@pytest.mark.parametrize("back_action", [True, False])
def test_samples_follow_the_likelihood(back_action):
    torch.manual_seed(0)
    cell, x = FermionCell(2, 2, back_action), torch.tensor([[1, 0, 1]])
    every = torch.tensor(list(itertools.product([0, 1], repeat=3)))
    law = cell.log_prob(every, x.expand(8, -1)).exp().detach()
    assert law.sum() == pytest.approx(1, abs=1e-5)
    drawn = cell.sample(x.expand(20_000, -1)) @ torch.tensor([4, 2, 1])
    torch.testing.assert_close(drawn.bincount(minlength=8) / 20_000, law, atol=0.015, rtol=0)
    assert cell.log_prob(every[:0], every[:0]).shape == (0,)


@pytest.mark.parametrize("back_action", [True, False])
def test_gradients_match_finite_differences(back_action):
    torch.manual_seed(0)
    cell = FermionCell(2, 2, back_action).double()
    x, y = torch.randint(2, (2, 3, 4))
    # gradcheck perturbs its inputs in place, so the cell sees each change.
    weights = tuple(cell.parameters())
    assert torch.autograd.gradcheck(lambda *_: cell.log_prob(y, x), weights, fast_mode=True)


def test_float32_stays_close_over_many_unlikely_outcomes():
    torch.manual_seed(0)
    cell = FermionCell(3, 3).requires_grad_(False)
    cell.strength_angles.fill_(torch.pi / 2)
    x, y = torch.randint(3, (8, 500)), torch.randint(2, (8, 500))
    single = cell.log_prob(y, x)
    torch.testing.assert_close(single, cell.double().log_prob(y, x).float())


def test_the_cell_learns_the_square():
    torch.manual_seed(0)
    task, cell = PauliMeasurements.square(), FermionCell(9, 4)
    optimizer = torch.optim.Adam(cell.parameters(), 0.05)
    for _ in range(120):
        x = torch.randint(9, (256, 6))
        y = task.sample(x)
        excess = (task.log_prob(y, x) - cell.log_prob(y, x)).mean() / 6
        optimizer.zero_grad()
        excess.backward()
        optimizer.step()
    assert excess < 0.04  # guessing has 0.23


def test_bad_tokens_are_refused():
    tokens = torch.tensor([[0, 2]])
    with pytest.raises(ValueError, match="outcomes must lie from 0 to 1"):
        FermionCell(3, 2).log_prob(tokens, tokens)
