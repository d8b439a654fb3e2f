import json

import numpy as np
import pandas as pd
import pytest

from tests.experiments import command, train


def test_evaluate_scores_each_target_as_training_did(tmp_path, capsys):
    x, small, large = np.random.default_rng(0).normal(size=(3, 60))
    pd.DataFrame({"x": x, "small": small, "large": 1000 * large}).to_csv(tmp_path / "t.csv")
    options = [f"data.path={tmp_path / 't.csv'}", "data.target=[small,large]"]
    trained = train(tmp_path / "run", "data=table", "model=linear", *options)
    capsys.readouterr()
    command("evaluate", tmp_path / "run/checkpoints/best.ckpt")
    scores = json.loads(capsys.readouterr().out)
    for name in ("test/small/rmse", "test/large/rmse"):
        assert scores[name] == pytest.approx(trained[name])
