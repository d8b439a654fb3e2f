"""What every `Task` offers in a user's own Trainer."""

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.utilities import move_data_to_device
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from qtorch import BornLinear, QuantumLayer, circuits
from qtorch.tasks import BayesianClassifier, MetaLearning, Supervised, Task, supervised
from tests.devices import without_float64

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def trainer(**options):
    quiet = {f"enable_{name}": False for name in ("checkpointing", "progress_bar", "model_summary")}
    return Trainer(accelerator="cpu", logger=False, **quiet, **options)


def loader(*tensors, batch_size=4):
    return DataLoader(TensorDataset(*tensors), batch_size)


def hybrid(n_outputs):
    quantum = QuantumLayer(circuits.Reuploading(2, 1), 2)
    return nn.Sequential(nn.Linear(3, 2), quantum, nn.Linear(2, n_outputs))


@pytest.mark.parametrize("clip", [None, 1.0])
@pytest.mark.parametrize(
    "precision", ["64-true", "32-true", "bf16-mixed", "16-mixed", "bf16-true", "16-true"]
)
def test_every_precision_trains(precision, clip):
    x = torch.randn(32, 3)
    data = loader(x, (x[:, 0] > 0).long(), batch_size=8)
    task = Supervised(hybrid(2), lr=0.2)
    fitted = trainer(max_epochs=4, precision=precision, gradient_clip_val=clip)
    fitted.fit(task, data)
    assert fitted.test(task, data, verbose=False)[0]["test/acc"] > 0.85


class Distance(Task):
    """Has `_step` and nothing else."""

    def __init__(self):
        super().__init__()
        self.centre = nn.Parameter(torch.zeros(()))

    def _step(self, stage, batch):
        error = (batch[0] - self.centre).square()
        self.tally(stage, mse=error)
        return error.mean()


def test_each_loader_has_its_own_means():
    task = Distance()
    loaders = [loader(torch.tensor([1.0] * 5 + [7.0])), loader(torch.full((3,), 2.0))]
    expected = {"mse/dataloader_idx_0": 9, "rmse/dataloader_idx_0": 3}
    expected |= {"mse/dataloader_idx_1": 4, "rmse/dataloader_idx_1": 2}
    fitted = trainer(max_epochs=1)
    fitted.fit(task, loader(torch.zeros(4)), loaders)
    logged = {name: float(value) for name, value in fitted.callback_metrics.items()}
    assert logged == {"train/mse": 0, "train/rmse": 0} | {
        f"val/{name}": value for name, value in expected.items()
    }
    fitted.test(task, loaders, verbose=False)
    assert fitted.callback_metrics == {f"test/{name}": value for name, value in expected.items()}


def test_a_task_without_predictions_predicts_its_scores():
    task, loaders = Distance(), [loader(torch.tensor([1.0, 3.0])), loader(torch.tensor([2.0]))]
    assert_close(
        trainer().predict(task, loaders),
        [[{"mse": torch.tensor([1.0, 9.0])}], [{"mse": torch.tensor([4.0])}]],
    )
    assert trainer().test(task, loaders[1], verbose=False)[0]["test/mse"] == 4


def test_predictions_for_several_loaders():
    task, x = Supervised(hybrid(2)), torch.randn(4, 3)
    found = trainer().predict(task, [loader(x), DataLoader(x[:2], 2)])
    assert_close(found, [[task(x)], [task(x[:2])]])


def born_classifier():
    data = loader(torch.randn(4, 3), torch.arange(4) % 2)
    return BayesianClassifier(BornLinear(3, 2), n_train=4), data, (4, 2)


def meta_learner():
    data = loader(*(torch.randn(4, 5, 1) for _ in range(4)))
    return MetaLearning(BornLinear(1, 1), inner_steps=1), data, (4, 5, 1)


@pytest.mark.parametrize("build", [born_classifier, meta_learner])
def test_other_tasks_in_a_default_trainer(build):
    task, data, shape = build()
    fitted = trainer(max_epochs=1)
    fitted.fit(task, data, [data, data])
    assert fitted.callback_metrics["val/loss/dataloader_idx_1"].isfinite()
    assert fitted.test(task, data, verbose=False)[0]["test/loss"] > 0
    assert fitted.predict(task, data)[0].shape == shape


def test_regression_needs_no_float64_on_the_device(second_device, monkeypatch):
    """The targets differ only in digits that float32 lacks."""
    monkeypatch.setattr(supervised, "DEVICES_WITH_FLOAT64", ())
    task = Supervised(nn.Linear(3, 1), target_mean=1e9, target_scale=2.0)
    x = torch.randn(6, 3, dtype=torch.float64)
    y = 1e9 + 2 * torch.randn(6, dtype=torch.float64)
    with torch.no_grad():
        prediction = 1e9 + 2 * task.net(x.float()).double()
    error = (prediction.flatten() - y).square()
    (scores,) = trainer().test(task, loader(x, y), verbose=False)  # which sets the task up
    assert scores["test/mse"] == pytest.approx(error.mean().item(), rel=1e-5)
    monkeypatch.setattr(supervised, "DEVICES_WITH_FLOAT64", ("cpu",))
    with without_float64(second_device), task.diverting_tallies() as scores:
        batch = task.to(second_device).on_before_batch_transfer((x, y), 0)
        batch = move_data_to_device(batch, second_device)
        loss = task.training_step(batch, 0)
        loss.backward()
        assert_close(task.predict_step(batch), prediction, atol=1e-5, rtol=0)
    assert_close(loss.cpu(), error.mean().float() / 4)
    assert_close(scores["mse"].cpu(), error.float())
