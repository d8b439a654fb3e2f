import math

import lightning
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from qtorch import born
from qtorch.data.sine_tasks import SineTasks
from qtorch.studies.born.sine_curves import TanhBasis
from qtorch.tasks.born.meta import MetaLearning
from tests.born.machines import machine_at


class Bit(nn.Module):
    def forward(self, w, x):
        return (1 - w) / 2 * x


def one_qubit():
    """The loss is the bit itself, on both sets."""
    learner = born.Hypernetwork(machine_at([[math.pi / 3]]), Bit(), sigma=0.5**0.5, kl_weight=0)
    x = torch.ones(1, 1).double()
    return learner, (x, 0 * x, x, 0 * x)


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ("maml", 0.323049),
        ("first_order", 0.369199),
        ("reptile", math.pi / 3 - 0.830691),
        ("joint", math.sin(math.pi / 3) / 2),
    ],
)
def test_meta_gradients_in_closed_form(algorithm, expected):
    learner, tasks = one_qubit()
    born.meta_loss(learner, tasks, algorithm, steps=1, lr=0.5).sum().backward()
    assert learner.posterior.circuit.weight.grad.item() == pytest.approx(expected, abs=1e-6)


def test_adapted_angle_and_hessian():
    learner, (x, y, *_) = one_qubit()
    (adapted,) = born.adapt(learner, x, y, 1, 0.5, second_order=True).values()
    assert adapted.item() == pytest.approx(0.830691, abs=1e-6)
    (slope,) = torch.autograd.grad(adapted, learner.posterior.circuit.weight)
    assert slope.item() == pytest.approx(1 - 0.5 * 0.25)


def sine_learner(blocks=1, **options):
    machine = born.BornMachine(
        born.HardwareEfficientAnsatz(6 // blocks), 6 // blocks, blocks=blocks
    )
    return born.Hypernetwork(machine, TanhBasis(6), sigma=0.3, **options)


@pytest.mark.parametrize("algorithm", ["maml", "first_order"])
@pytest.mark.parametrize("blocks", [1, 2])
def test_a_batch_equals_its_tasks_one_by_one(algorithm, blocks):
    learner = sine_learner(blocks, prior=born.Bernoullis(6)).double()
    tasks = [part.double() for part in SineTasks(n_train=3).load()["train"]]
    together = born.meta_loss(learner, tasks, algorithm, 2)
    apart = [born.meta_loss(learner, [t[[k]] for t in tasks], algorithm, 2) for k in range(3)]
    assert_close(together, apart := torch.cat(apart))
    assert_close(
        *(torch.autograd.grad(v.sum(), [*learner.parameters()]) for v in (together, apart))
    )


@pytest.mark.parametrize("prior", [None, born.Bernoullis(6, jitter=1.0)], ids=["uniform", "own"])
def test_both_orders_take_the_same_steps(prior):
    learner = sine_learner(2, prior=prior).double()
    x, y, *_ = (part.double() for part in SineTasks(n_train=3).load()["train"])
    assert_close(
        *(born.adapt(learner, x, y, 3, 0.2, second_order=order) for order in (False, True))
    )


def test_sampled_adaptation_approaches_the_exact_one():
    exact, sampled = sine_learner(), sine_learner(gradient="score", samples=4000)
    sampled.load_state_dict(exact.state_dict())
    tasks = SineTasks(n_train=2).load()["train"]
    found = [
        MetaLearning(net, inner_steps=2, inner_lr=0.05)(*tasks[:3]) for net in (exact, sampled)
    ]
    assert_close(*found, atol=0.08, rtol=0)
    with pytest.raises(ValueError, match="first_order"):
        born.meta_loss(sampled, tasks, "maml")


def test_own_network_and_tasks_in_own_trainer():
    """All tasks share one rule, which the initialisation must pick up."""
    x = torch.randn(160, 12, 8)
    y = (x[..., :4].sum(-1) > 0).long()
    tasks = DataLoader(TensorDataset(x[:, :4], y[:, :4], x[:, 4:], y[:, 4:]), batch_size=4)
    net = born.LayeredNetwork(nn.Sequential(born.BornLinear(8, 2)), kl_weight=0.01, samples=8)
    task = MetaLearning(net, inner_steps=1, inner_lr=0.05, lr=0.15)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, limit_test_batches=8, **quiet)
    before = trainer.test(task, tasks, verbose=False)[0]["test/acc"]
    trainer.fit(task, tasks)
    assert before < 0.7 < 0.8 < trainer.test(task, tasks, verbose=False)[0]["test/acc"]


@pytest.mark.parametrize("dtype", [torch.float64, torch.long])
def test_prediction_loss_scores_the_average_and_fits_the_prior(dtype):
    class Logits(nn.Module):
        def forward(self, w, x):
            return torch.stack([0 * x, w * x], -1) if dtype == torch.long else w * x

    machine, prior = machine_at([[math.pi / 3]]), machine_at([[math.pi / 2]])
    learner = born.Hypernetwork(machine, Logits(), prior)
    x, y = torch.ones(1, 1).double(), torch.ones(1, 1, dtype=dtype)
    loss = born.meta_loss(learner, (x, y, x, y), "joint", outer="prediction")
    chance = 0.75 / (1 + math.exp(-1)) + 0.25 / (1 + math.exp(1))
    assert loss.item() == pytest.approx(-math.log(chance) if dtype == torch.long else 0.5**2 / 2)
    loss.backward()
    assert prior.circuit.weight.grad.item() == pytest.approx(0.75 - 0.25)


def test_a_task_axis_is_required():
    with pytest.raises(ValueError, match="tasks, points"):
        born.adapt(one_qubit()[0], torch.ones(5), torch.ones(5), 1, 0.5)
