"""Born machines off the CPU: the same results, no float64, and steps that never wait."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from qtorch import BornLinear, BornMachine, born
from qtorch.data.sine_tasks import SineTasks
from qtorch.studies.born.sine_curves import TanhBasis
from tests.born.machines import scrambled
from tests.born.test_machine import FAMILIES
from tests.devices import without_float64
from tests.warm_steps import traffic_of_warm_call


@pytest.mark.parametrize("family", FAMILIES)
def test_distribution_agrees_with_the_cpu(second_device, family):
    posterior = scrambled(FAMILIES[family]()).float()
    expected = posterior()
    with without_float64(second_device):
        q = copy.deepcopy(posterior).to(second_device)()
        found = q.table(), q.mean, q.pair_moments()
        drawn = q.sample((20_000,), torch.Generator())
    assert drawn.device == second_device
    wanted = expected.table(), expected.mean, expected.pair_moments()
    assert_close(found, wanted, atol=1e-5, rtol=0, check_device=False)
    hits = drawn.cpu() @ expected.enumerate_support().T == q.size
    assert_close(hits.float().mean(0), expected.table(), atol=0.015, rtol=0)


def test_impossible_vectors_are_never_drawn(second_device):
    machine = BornMachine(born.HardwareEfficientAnsatz(3, jitter=0.0), 3)
    machine.circuit.weight.data[0, 1:] = 0  # a GHZ state
    drawn = machine.to(second_device).sample((5000,))
    assert (drawn.sum(1).abs() == 3).all()


def test_values_that_are_no_spins_never_get_a_score(second_device):
    machine = BornMachine(born.MeanFieldAnsatz(2), 2).to(second_device)
    values = torch.tensor([[1.0, -1], [1, 0]]).to(second_device)
    assert machine.log_prob(values).isnan().tolist() == [False, True]
    with torch.no_grad(), pytest.raises(ValueError, match="1 - 2"):
        machine.log_prob(values)


@pytest.mark.parametrize("estimator", ["enumerate", "score", "shift", "moments"])
def test_free_energy_never_waits(second_device, estimator):
    machine = BornMachine(born.HardwareEfficientAnsatz(2), 2, blocks=2).to(second_device)

    def step():
        born.free_energy(machine, lambda w: w.sum(-1).square(), 0.7, gradient=estimator).backward()

    assert traffic_of_warm_call(step, second_device) == []


@pytest.mark.parametrize(
    ("algorithm", "outer"),
    [("first_order", "free_energy"), ("first_order", "prediction"), ("maml", "free_energy")],
)
def test_meta_step_agrees_with_the_cpu_and_never_waits(second_device, algorithm, outer):
    machine = BornMachine(born.HardwareEfficientAnsatz(3), 3)
    learner = born.Hypernetwork(machine, TanhBasis(3), born.Bernoullis(3), sigma=0.5)

    def step(learner, tasks):
        loss = born.meta_loss(learner, tasks, algorithm, 2, outer=outer)
        return loss, torch.autograd.grad(loss.sum(), list(learner.parameters()))

    tasks = SineTasks(n_train=2).load()["train"]
    moved = copy.deepcopy(learner).to(second_device), [part.to(second_device) for part in tasks]
    assert_close(step(*moved), step(learner, tasks), atol=1e-4, rtol=1e-4, check_device=False)
    if algorithm == "first_order":  # second derivatives do not run on the kernels
        assert traffic_of_warm_call(lambda: step(*moved), second_device) == []


def test_layered_meta_step_never_waits(second_device):
    learner = born.LayeredNetwork(nn.Sequential(BornLinear(4, 2))).to(second_device)
    x = torch.randn(2, 3, 4).to(second_device)
    y = torch.randint(2, (2, 3)).to(second_device)

    def step():
        born.meta_loss(learner, (x, y, x, y), steps=1).sum().backward()

    assert traffic_of_warm_call(step, second_device) == []
