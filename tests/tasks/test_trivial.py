import json
import math

import lightning
import pandas as pd
import pytest
import torch

from qtorch.baselines.constant import Constant
from qtorch.tasks.trivial import Trivial
from tests.experiments import command, train


def test_each_target_gets_its_own_frequencies_and_no_class_is_impossible():
    net = Constant(6)
    net.fit(torch.tensor([[0, 2], [0, 2], [1, 2]]))
    expected = torch.tensor([2.5, 1.5, 0.5, 0.5, 0.5, 3.5]) / 4.5
    torch.testing.assert_close(net(torch.randn(2, 5)).exp(), expected.expand(2, 6))


def test_the_mean_of_a_users_own_data_module():
    y = 1e9 + torch.tensor([[1.0, 0.0], [2.0, 0.0], [6.0, 3.0]], dtype=torch.float64)
    rows = torch.utils.data.TensorDataset(torch.randn(3, 4), y)
    data = lightning.LightningDataModule.from_datasets(rows, rows, batch_size=2)
    task = Trivial(2, target_mean=1e9, target_scale=2.0)
    options = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=5, **options)
    trainer.fit(task, datamodule=data)
    assert trainer.global_step == 1
    assert (task(torch.randn(1, 4)) - 1e9).tolist() == [[3.0, 1.0]]


def test_a_table_through_the_commands(tmp_path, capsys):
    table = tmp_path / "table.csv"
    pd.DataFrame({"x": [k % 7 for k in range(200)], "y": list("aaab" * 50)}).to_csv(
        table, index=False
    )
    data = "data=table", f"data.path={table}", "data.target=y"
    metrics = train(tmp_path / "run", *data, "model=trivial")
    entropy = -0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert metrics["test/acc"] == pytest.approx(0.75, abs=0.02)
    assert metrics["test/auroc"] == 0.5

    (checkpoint,) = (tmp_path / "run").rglob("best.ckpt")
    capsys.readouterr()
    command("evaluate", checkpoint, "--table", table)
    assert json.loads(capsys.readouterr().out)["test/nll"] == pytest.approx(entropy, abs=1e-3)
    command("predict", checkpoint, table)
    assert len(capsys.readouterr().out.splitlines()) == 201
