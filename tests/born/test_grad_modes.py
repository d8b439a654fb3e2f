"""What was computed earlier, or in another gradient mode, changes no later gradient."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from qtorch import BornLinear, BornMachine, born
from qtorch.data.sine_tasks import SineTasks
from qtorch.studies.born.sine_curves import TanhBasis


@pytest.mark.parametrize("simulator", ["statevector", "mps"])
def test_logging_a_moment_keeps_its_gradient(simulator):
    machine = BornMachine(born.MeanFieldAnsatz(3), 3, simulator=simulator)
    q = machine()
    with torch.no_grad():
        assert not q.mean.requires_grad
    (slope,) = torch.autograd.grad(q.mean.sum(), machine.circuit.weight)
    assert_close(slope, -machine.circuit.weight.sin())


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kl_first", [False, True])
def test_checkpoint_with_shared_circuits(reentrant, kl_first):
    layer, x = BornLinear(5, 2), torch.randn(3, 5, requires_grad=True)

    def gradients(call):
        layer.zero_grad()
        torch.manual_seed(1)
        loss = layer.kl() + call(x).sum() if kl_first else call(x).sum() + layer.kl()
        loss.backward()
        return [weight.grad for weight in layer.parameters()]

    expected = gradients(layer)
    with born.shared_circuits():
        assert_close(gradients(lambda x: checkpoint(layer, x, use_reentrant=reentrant)), expected)


@pytest.mark.parametrize("fused", [False, True])
def test_shared_circuits_follow_an_optimiser(fused):
    layer = BornLinear(5, 2)
    optimizer = torch.optim.Adam(layer.parameters(), 0.3, fused=fused)
    with born.shared_circuits():
        assert layer.distribution() is layer.distribution()
        layer.kl().backward()
        optimizer.step()
        inside = layer.kl()
    assert_close(inside, layer.kl())


def test_second_order_loss_can_be_evaluated_without_gradients():
    learner = born.Hypernetwork(BornMachine(born.HardwareEfficientAnsatz(4), 4), TanhBasis(4))
    tasks = SineTasks(n_train=2).load()["train"]
    with torch.no_grad():
        found = born.meta_loss(learner, tasks, "maml", 2)
    assert_close(found, born.meta_loss(learner, tasks, "maml", 2))
