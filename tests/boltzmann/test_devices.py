"""A Boltzmann machine off the CPU: the reference's values, and no float64 for float32."""

import numpy as np
import pytest
import torch

from qtorch.boltzmann import BinaryData, GibbsState, presets
from tests.boltzmann.reference import all_bits, build, close, gibbs, means
from tests.devices import without_float64
from tests.warm_steps import traffic_of_warm_call

MIXED = ["XYZ", "YIY", {"ZZI": 0.5, "IXX": -1.0, "III": 2.0}, "IYI", "ZZI"]


def check_against_reference(machine, atol):
    log_partition, rho = gibbs(machine)
    found = machine.log_partition()
    assert (found.device, found.dtype) == (machine.theta.device, machine.theta.dtype)
    close(found, log_partition, atol)
    close(torch.autograd.grad(found, machine.theta)[0], means(rho, machine.terms), atol)
    close(machine.expectations(MIXED), means(rho, MIXED), atol)
    close(machine.estimate(MIXED).expectations, means(rho, MIXED), atol)
    close(machine.density_matrix(), rho, atol)
    close(machine.log_prob(all_bits(3)), np.log(rho.diagonal().real), atol)
    close(machine.sample(20_000).float().mean(0), rho.diagonal().real @ all_bits(3).numpy(), 0.02)


@pytest.mark.parametrize("std", [0, 2])
@pytest.mark.parametrize(
    ("terms", "solver"), [(MIXED, "exact"), ("classical", "exact"), (MIXED, "lanczos")], ids=str
)
def test_float32(second_device, terms, solver, std):
    with without_float64(second_device):
        machine = build(terms, 3, solver, std=std).float().to(second_device)
        check_against_reference(machine, 1e-4)


@pytest.mark.parametrize(("solver", "atol"), [("exact", 1e-12), ("lanczos", 1e-4)])
def test_float64(second_device, solver, atol):
    check_against_reference(build(MIXED, 3, solver, std=2).to(second_device), atol)


@pytest.mark.parametrize("solver", ["exact", "lanczos"])
def test_fit(second_device, solver):
    expected = build("chain", 2, theta=presets.xxz(2))
    with without_float64(second_device):
        machine = build("chain", 2, solver).float().to(second_device)
        target = GibbsState(presets.xxz(2), -1)
        machine.pretrain(target, "mean_field")
        assert machine.fit(target).converged
        close(machine.theta, expected.theta, 1e-2)
        close(machine.metric(), expected.metric(), 1e-2)


@pytest.mark.parametrize("terms", [MIXED, "classical"], ids=str)
def test_training_step_never_waits(second_device, terms):
    machine = build(terms, 3, std=0.5).float().to(second_device)
    target = BinaryData(all_bits(3)[:5])
    bits = all_bits(3).to(second_device)

    def step():
        loss = machine.relative_entropy(target) - machine(bits).mean()
        (loss + machine.expectations(["XZI", {"ZZZ": 2.0}]).sum()).backward()

    assert traffic_of_warm_call(step, second_device) == []


def test_what_cannot_be_checked_gives_nan(second_device):
    machine = build(MIXED, std=0.5).float().to(second_device)
    assert machine.log_prob([[0, 1, 1], [0, 2, 1]]).isnan().tolist() == [False, True]
    with torch.no_grad(), pytest.raises(ValueError, match="only 0 and 1"):
        machine.log_prob([0, 2, 1])
    torch.nn.init.constant_(machine.theta, 1e7)  # more squarings than a device runs
    assert machine.log_partition().isnan()
    assert machine.expectations().isnan().all()
