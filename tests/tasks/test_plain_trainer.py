import pandas as pd
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.utilities.model_helpers import is_overridden

from qtorch import circuits
from qtorch.baselines import ConvFeatures, Perceptron
from qtorch.baselines.feedforward import count_parameters
from qtorch.data import Digits
from qtorch.tasks import Hybrid, Supervised


def hybrid(trunk=None):
    return Hybrid([1, 8, 8], 10, circuits.Reuploading(4, 2, 8), 4, trunk=trunk)


def test_fit_and_reload_without_hydra(tmp_path):
    task, data = Supervised(hybrid(), lr=0.1), Digits()
    best = ModelCheckpoint(monitor="val/loss")
    trainer = Trainer(max_epochs=8, accelerator="cpu", callbacks=[best], logger=CSVLogger(tmp_path))
    trainer.fit(task, data)
    log = pd.read_csv(f"{trainer.log_dir}/metrics.csv").groupby("epoch").first()
    assert log[["train/acc", "val/loss"]].count().tolist() == [8, 8]
    assert best.best_model_score.item() == pytest.approx(log["val/loss"].min())
    assert trainer.progress_bar_metrics["val/loss"] == pytest.approx(log["val/loss"][7])
    path = best.best_model_path
    accuracy = trainer.test(task, datamodule=data, ckpt_path=path, verbose=False)[0]["test/acc"]
    loaded = Supervised.load_from_checkpoint(path, net=hybrid(), weights_only=True)
    x, y = data.splits["test"]
    assert accuracy > 0.85
    assert (loaded(x).argmax(1) == y).to(torch.float32).mean().item() == pytest.approx(accuracy)


def test_lightning_has_no_hook_to_warn_of():
    """It warns only once in a process, so a test cannot wait for the warning itself."""
    task = Supervised(hybrid())
    Trainer(accelerator="cpu", logger=False).test(task, Digits(), verbose=False)
    for hook in ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer"):
        assert not is_overridden(hook, task)


@pytest.mark.parametrize("trunk", [lambda: None, lambda: ConvFeatures([1, 8, 8])])
def test_perceptron_is_the_smallest_that_matches(trunk):
    target = hybrid(trunk())
    matched = Perceptron([1, 8, 8], 10, match=target, trunk=trunk())
    narrower = Perceptron([1, 8, 8], 10, hidden=matched[-1].in_features - 1, trunk=trunk())
    assert count_parameters(narrower) < count_parameters(target) <= count_parameters(matched)
