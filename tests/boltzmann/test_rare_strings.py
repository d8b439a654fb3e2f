"""A Gibbs state gives every string a positive probability, however small."""

import math

import pytest
import torch
from torch.testing import assert_close

from qtorch.boltzmann import DensityMatrix, LanczosSolver, presets
from tests.boltzmann.reference import build, close


def tilted_spins(n_wires, x, z, solver):
    theta = [x, z] * n_wires
    return build(
        [term for term in presets.mean_field(n_wires) if "Y" not in term], None, solver, theta=theta
    )


def log_chance_of_one(x, z):
    """For one spin, in a form that loses no digits: the levels are ±r."""
    r = torch.hypot(x, z)
    overlap = x.square() / (2 * r * (r + z))  # of |1> with the upper level
    return torch.logaddexp(overlap.log() + r, (-overlap).log1p() - r) - torch.logaddexp(r, -r)


def check_all_ones(machine, x, z, rtol):
    fields = torch.tensor([x, z], dtype=torch.float64, requires_grad=True)
    one = log_chance_of_one(*fields)
    (slope,) = torch.autograd.grad(one, fields)
    found = machine.log_prob(torch.ones(machine.n_wires))
    assert found.item() == pytest.approx(machine.n_wires * one.item(), rtol)
    (gradient,) = torch.autograd.grad(found, machine.theta)
    assert_close(gradient.cpu().double(), slope.repeat(machine.n_wires), rtol=100 * rtol, atol=1e-3)


@pytest.mark.parametrize("solver", ["exact", LanczosSolver(dtype=torch.float64)], ids=str)
@pytest.mark.parametrize(("x", "z"), [(1.0, 5.0), (0.01, 20.0), (1e-4, 30.0)])
def test_rare_string_of_a_cold_state(x, z, solver):
    check_all_ones(tilted_spins(5, x, z, solver), x, z, 1e-6)


def test_rare_string_by_the_exact_solvers_recurrences():
    check_all_ones(tilted_spins(10, 0.01, 9.0, "exact"), 0.01, 9.0, 1e-6)


def test_rare_string_in_float32(device):
    check_all_ones(tilted_spins(5, 0.01, 20.0, "exact").float().to(device), 0.01, 20.0, 1e-4)


@pytest.mark.parametrize("solver", ["exact", "lanczos"])
def test_probability_below_the_range_of_float64(solver):
    machine = tilted_spins(1, 0.0, 500.0, solver)
    found = machine.log_prob([[1], [0]])
    close(found, [-1000, 0], 1e-3)
    close(torch.autograd.grad(found[0], machine.theta)[0], [0, -2], 1e-3)


@pytest.mark.parametrize("scheme", ["mean_field", "fermionic"])
def test_pretraining_recovers_a_strong_field(scheme):
    rare = 1 / (1 + math.exp(20))
    machine = build(["Z"])
    machine.pretrain(DensityMatrix([[1 - rare, 0], [0, rare]]), scheme)
    close(machine.theta, [10], 1e-6)
