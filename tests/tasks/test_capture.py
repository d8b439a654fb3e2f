"""A captured step trains as an ordinary one does: on a card if there is one, else in imitation."""

import copy
import gc
import random
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import GradientAccumulationScheduler
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import SGD, AdamW
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from qtorch import QuantumLayer, circuits
from qtorch.capture import step as capture
from qtorch.capture.step import CapturedStep
from qtorch.tasks import Supervised
from qtorch.tasks.capture import CaptureSteps
from tests.devices import SECOND, needs_cuda
from tests.graphs import graph_device, is_capturing

pytestmark = pytest.mark.device
CLOSE = {"atol": 2e-5, "rtol": 1e-4}
FUSED = partial(AdamW, lr=0.05, fused=True)


@pytest.fixture
def card():
    with graph_device() as device:
        yield device


def network(*extra):
    """No weight has a gradient of zero, whose rounding errors Adam would magnify."""
    backend = "auto" if SECOND == "cuda" else "torch"
    quantum = QuantumLayer(circuits.Reuploading(2, 1), 2, "bloch", backend)
    return nn.Sequential(nn.Linear(3, 2), *extra, quantum, nn.Flatten(), nn.Linear(6, 2))


def batches(sizes, device):
    return [(torch.randn(n, 3).to(device), torch.randint(2, (n,)).to(device)) for n in sizes]


def train_both(net, data, optimiser=FUSED, between=lambda index, net, optimizer: None):
    """Train by a `CapturedStep` and by a loop written out, assert agreement, give the step."""
    outcomes = []
    for is_captured in (False, True):
        torch.manual_seed(1)
        random.seed(1)
        model = copy.deepcopy(net).to(data[0][0].device)
        optimizer = optimiser(model.parameters())
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(data))

        def loss(x, y, model=model):
            return cross_entropy(model(x), y)

        def clip(model=model):
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)

        step = CapturedStep(model, loss, optimizer, clip)
        losses = []
        for index, batch in enumerate(data):
            between(index, model, optimizer)
            if is_captured:
                losses.append(step(*batch))
            else:
                optimizer.zero_grad()
                (value := loss(*batch)).backward()
                clip()
                optimizer.step()
                losses.append(value.detach())
            schedule.step()
        gradients = [weight.grad for weight in model.parameters()]
        state = optimizer.state_dict()
        outcomes.append((losses, model.state_dict(), gradients, state["state"]))
        assert type(state["param_groups"][0]["lr"]) is float
    assert_close(*outcomes, **CLOSE)
    return step


@pytest.mark.parametrize(
    "optimiser", [FUSED, partial(AdamW, lr=0.05), partial(SGD, lr=0.5, momentum=0.9)]
)
def test_schedule_clipping_and_short_batches(card, optimiser):
    step = train_both(network(), batches([4, 4, 3] * 5, card), optimiser)
    assert (step.uncaptured_because, step.replays) == (None, 7 + 2)


def test_dropout_and_batch_statistics(card):
    net = network(nn.BatchNorm1d(2, affine=False), nn.Dropout(0.3))
    net[0].bias = None  # its gradient would be rounding errors, which Adam magnifies
    assert train_both(net, batches([6] * 7, card)).replays == 4


def reload(net, optimizer):
    optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))


CHANGES = {
    "eval": lambda net, optimizer: net.eval(),
    "freezing": lambda net, optimizer: net[0].requires_grad_(False),
    "weight decay": lambda net, optimizer: optimizer.param_groups[0].update(weight_decay=1.0),
    "loading the optimiser": reload,
    "new storage": lambda net, optimizer: setattr(net[0].weight, "data", net[0].weight.data * 2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_gets_a_new_graph(card, name):
    def between(index, net, optimizer):
        if index == 4:
            CHANGES[name](net, optimizer)

    step = train_both(network(nn.Dropout(0.3)), batches([4] * 9, card), between=between)
    assert step.replays == 1 + 2


def test_the_number_of_graphs_is_bounded(card):
    with mock.patch.object(capture, "MAX_GRAPHS", 1):
        assert train_both(network(), batches([4] * 4 + [3] * 4 + [4], card)).replays == 2


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("count", torch.zeros(()))

    def forward(self, x):
        return self.function(self, x)


def count_calls(module, x):
    module.count = module.count + 1
    return x * module.count


def refuse_capture(module, x):
    if is_capturing():
        raise RuntimeError("not while capturing")
    return x


UNCAPTURABLE = {
    "waits for the card": lambda module, x: x / x.abs().max().item(),
    "random numbers on the host": lambda module, x: x * random.random(),
    "replaces a buffer": count_calls,
    "capturing failed: not while": refuse_capture,
}


@pytest.mark.parametrize("reason", UNCAPTURABLE)
def test_what_cannot_be_captured_takes_ordinary_steps(card, reason):
    step = train_both(network(Apply(UNCAPTURABLE[reason])), batches([4] * 6, card))
    assert reason in step.uncaptured_because
    assert step.replays == 0


@pytest.mark.parametrize("draw", [random.random, np.random.rand, partial(torch.rand, ())])
def test_each_generator_of_the_host_is_watched(draw):
    before = capture._host_generator_states()
    assert capture._host_generator_states() == before
    draw()
    assert capture._host_generator_states() != before


def test_a_cpu_takes_ordinary_steps():
    assert "CUDA" in train_both(network(), batches([4] * 5, "cpu")).uncaptured_because


@needs_cuda
def test_a_graph_keeps_the_tables_that_it_reads():
    cache = {"table": torch.full((256,), 2.0, device="cuda")}
    model = nn.Linear(256, 1).cuda()
    step = CapturedStep(
        model, lambda x: model(x * cache["table"]).sum(), FUSED(model.parameters(), lr=0)
    )
    x = torch.ones(256, device="cuda")
    expected = [step(x) for _ in range(5)][-1]
    cache.clear()
    gc.collect()
    squatters = [torch.zeros(256, device="cuda") for _ in range(64)]
    assert_close(step(x), expected)
    assert not any(squatter.any() for squatter in squatters)


def fit_both(task, card, trust=False, callbacks=list, **options):
    """Fit with `CaptureSteps` and without, assert that they agree, and give the callback."""
    data = TensorDataset(torch.randn(22, 3), torch.randint(2, (22,)))
    outcomes = []
    for capturing in ([], [CaptureSteps(trust)]):
        own = copy.deepcopy(task)
        trainer = Trainer(
            accelerator=card,
            devices=1,
            max_epochs=2,
            callbacks=[*capturing, *callbacks()],
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
        trainer.fit(own, DataLoader(data, 4), DataLoader(data, 8))
        outcomes.append((own.state_dict(), dict(trainer.callback_metrics), trainer.global_step))
        assert "training_step" not in vars(own)
    assert_close(*outcomes, **CLOSE)
    return capturing[0]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gradient_clip_val": 0.05},
        {"gradient_clip_val": 0.01, "gradient_clip_algorithm": "value"},
        {"gradient_clip_val": 0.05, "precision": "bf16-mixed"},
    ],
    ids=str,
)
def test_lightning_gives_its_own_weights_and_metrics(card, options):
    callback = fit_both(Supervised(network(), lr=0.05), card, **options)
    assert (callback.uncaptured_because, callback.step.replays) == (None, 7)


class Anneal(Callback):
    def on_train_epoch_start(self, trainer, task):
        task.net[1].negative_slope = 0.5 * trainer.current_epoch


class WatchGradients(Callback):
    def on_after_backward(self, trainer, task):
        task.net[0].weight.grad.zero_()


class Logging(Supervised):
    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        self.log("own", loss, on_step=False, on_epoch=True)
        return loss


@pytest.mark.parametrize(
    ("reason", "task", "options"),
    [
        ("accumulated", Supervised, {"accumulate_grad_batches": 2}),
        ("precision is 64-true", Supervised, {"precision": "64-true"}),
        ("Anneal is not known", Supervised, {"callbacks": lambda: [Anneal()]}),
        ("Logging is not known", Logging, {}),
        ("self.log", Logging, {"trust": True}),
        ("on_after_backward", Supervised, {"trust": True, "callbacks": lambda: [WatchGradients()]}),
        (
            "accumulated",
            Supervised,
            {"trust": True, "callbacks": lambda: [GradientAccumulationScheduler({1: 2})]},
        ),
    ],
)
def test_lightning_takes_its_usual_steps_when_in_doubt(card, reason, task, options):
    callback = fit_both(task(network(nn.LeakyReLU()), lr=0.05), card, **options)
    assert reason in callback.uncaptured_because


def test_trusted_code_may_change_between_epochs(card):
    task = Supervised(network(nn.LeakyReLU()), lr=0.05)
    assert fit_both(task, card, trust=True, callbacks=lambda: [Anneal()]).step.replays == 2 + 2
