import pytest
import torch
import yaml
from lightning import LightningDataModule, LightningModule

from qtorch.runs.summary import Summary
from tests.experiments import train


class Descent(LightningModule):
    """Its NLL falls by 0.1 an epoch until epoch `plateau`, where it reaches `floor`."""

    def __init__(self, plateau, floor):
        super().__init__()
        self.plateau, self.floor = plateau, floor
        self.register_buffer("epochs", torch.tensor(0))
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def nll(self):
        return self.floor + 0.1 * (self.plateau - self.epochs).clamp(min=0)

    def training_step(self, batch):
        self.epochs += 1
        return self.weight.square()

    def validation_step(self, batch):
        self.log("val/nll", self.nll())

    def test_step(self, batch):
        self.log("test/nll", self.nll())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class OneBatch(LightningDataModule):
    def train_dataloader(self):
        return [torch.zeros(1)]

    val_dataloader = test_dataloader = train_dataloader


@pytest.mark.parametrize(
    ("more", "epochs", "verdict"),
    [
        ("comparison.doublings=1", 4, "inconclusive"),
        ("comparison.doublings=5", 16, "worse"),
        ("trainer.max_epochs=3", 3, "inconclusive"),
    ],
)
def test_a_slow_rival_trains_on_and_is_not_beaten_before_its_plateau(
    tmp_path, more, epochs, verdict
):
    slow = {"overrides": ["model.plateau=8", "model.floor=0.8"], "baseline": True}
    experiment = {
        "defaults": [{"override /data": "one_batch"}, {"override /model": "descent"}],
        "objective": "val/nll",
        "metric": "test/nll",
        "trainer": {"max_epochs": 2},
        "comparison": {"seeds": 2, "models": {"quick": {}, "slow": slow}},
    }
    for name, text in {
        "experiment/toy": "# @package _global_\n" + yaml.safe_dump(experiment),
        "model/descent": f"{{_target_: {__name__}.Descent, plateau: 1, floor: 1.0}}",
        "data/one_batch": f"{{_target_: {__name__}.OneBatch}}",
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / f"{name}.yaml").write_text(text)
    train(tmp_path / "out", "-m", "--config-dir", tmp_path, "experiment=toy", more)

    summary = Summary(tmp_path / "out")
    quick, slow = summary.models
    (row,) = summary.differences()
    assert quick.chosen == {}
    assert slow.finished[0].config()["trainer"]["max_epochs"] == epochs
    assert row["verdict"] == verdict
    assert ("slow is behind, but was still improving" in row["why"]) == (verdict != "worse")
