import csv
import io
import json
import os
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

from qtorch.runs import building, checkpoints, load
from tests.experiments import command, train


def table(rows, seed):
    size, noise = np.random.default_rng(seed).normal(size=(2, rows))
    label = np.where(size > 0, "=big()", "small")
    return pd.DataFrame(
        {"size": 1e3 * size + 5e4, "noise": noise, "kind": label, "cost": 1e6 + 20 * size}
    )


def trained(folder, target, drop):
    table(300, 0).to_csv(folder / "data.csv", index=False)
    options = [f"data.path={folder / 'data.csv'}", f"data.target={target}", f"data.drop=[{drop}]"]
    metrics = train(
        folder / "run", "data=table", *options, "circuit.n_wires=2", "trainer.max_epochs=15"
    )
    return metrics, shutil.copy(folder / "run" / "checkpoints" / "best.ckpt", folder / "alone.ckpt")


def test_classifier_evaluates_and_predicts_from_the_file_alone(tmp_path, capsys):
    metrics, checkpoint = trained(tmp_path, "kind", "cost")
    shutil.rmtree(tmp_path / "run")
    capsys.readouterr()
    command("evaluate", checkpoint)
    assert json.loads(capsys.readouterr().out)["test/nll"] == pytest.approx(metrics["test/nll"])

    new = table(300, 1)
    new.to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(SystemExit, match="has changed since training"):
        command("evaluate", checkpoint)
    command("evaluate", checkpoint, "--table", tmp_path / "data.csv")
    assert json.loads(capsys.readouterr().out)["test/acc"] > 0.95

    (tmp_path / "data.csv").unlink()
    new[["noise", "size"]].to_csv(tmp_path / "new.csv", sep=";", decimal=",")
    command("predict", checkpoint, tmp_path / "new.csv")
    predicted = [row["kind"] for row in csv.DictReader(io.StringIO(capsys.readouterr().out))]
    assert np.mean(predicted == new["kind"].replace("=big()", "'=big()")) > 0.95


def test_regression_is_in_the_targets_units(tmp_path, capsys):
    metrics, checkpoint = trained(tmp_path, "cost", "kind")
    assert 0.01 < metrics["test/rmse"] < 4  # the target's deviation is 20
    capsys.readouterr()
    command("predict", checkpoint, tmp_path / "data.csv")
    errors = pd.read_csv(io.StringIO(capsys.readouterr().out))["cost"] - table(300, 0)["cost"]
    assert errors.abs().median() < 3


def stored(path, model):
    checkpoints.save(path, {"state_dict": {}}, {"seed": 0, "model": model, "data": {}})
    return path


@pytest.mark.parametrize(
    "target",
    [
        "os.mkdir",
        "qtorch.support.files.os.mkdir",
        "qtorch.support.files.write_atomically",
        "qtorch.support.files.Path",
    ],
)
def test_checkpoint_cannot_name_other_code(tmp_path, target):
    call = {"_target_": target, "_args_": [str(tmp_path / "made")]}
    with pytest.raises((ValueError, ImportError), match=r"the checkpoint asks to|not a package"):
        load(stored(tmp_path / "c.ckpt", {"_target_": "torch.nn.Identity", "_args_": [[call]]}))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "\\${oc.env:HOME}", "a\\\\${b}\\"])
def test_stored_text_is_not_interpolated(text):
    assert building.build({"_target_": "builtins.dict", "text": text}) == {"text": text}


def test_foreign_damaged_and_newer_files_are_refused(tmp_path):
    path = tmp_path / "c.ckpt"
    for content, message in [
        ({"qtorch": os.getcwd}, "more than tensors"),
        ({"state_dict": {}}, "not written by qtorch-train"),
        ({"qtorch": {"format": checkpoints.FORMAT + 1}}, "upgrade qtorch"),
    ]:
        torch.save(content, path)
        with pytest.raises(ValueError, match=message):
            load(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="cut short"):
        load(path)


def flipped(content, position):
    damaged = bytearray(content)
    damaged[position] ^= 1 << position % 8
    return damaged


def test_one_flipped_bit_anywhere_is_refused(tmp_path):
    path = tmp_path / "c.ckpt"
    checkpoints.save(path, {"state_dict": {"weight": torch.arange(8.0)}}, {})
    assert torch.load(path)["state_dict"]["weight"].sum() == 28  # torch alone still opens it
    content = path.read_bytes()
    for position in range(len(content)):
        path.write_bytes(flipped(content, position))
        with pytest.raises(ValueError, match="is damaged"):
            checkpoints.read(path)


def test_one_flipped_bit_never_changes_a_checkpoint_of_format_1(tmp_path):
    path = tmp_path / "c.ckpt"
    torch.save({"weight": torch.arange(8.0), "qtorch": {"format": 1, "config": {"a": 1}}}, path)
    content = path.read_bytes()
    assert checkpoints.read(path)["weight"].sum() == 28
    for position in range(len(content)):
        path.write_bytes(flipped(content, position))
        try:
            found = checkpoints.read(path)
        except ValueError:
            continue
        assert found["weight"].tolist() == list(range(8))  # the bit was in the padding
        assert found["qtorch"]["config"] == {"a": 1}


@pytest.mark.parametrize("name", ["last", "best"])
def test_a_run_does_not_resume_from_a_damaged_checkpoint(tmp_path, name):
    options = ["circuit=reuploading", "circuit.n_wires=2", "trainer.fast_dev_run=true"]
    train(tmp_path, *options)
    (tmp_path / "metrics.json").unlink()
    path = tmp_path / "checkpoints" / f"{name}.ckpt"
    path.write_bytes(flipped(path.read_bytes(), path.stat().st_size // 2))
    with pytest.raises(SystemExit, match=rf"{name}\.ckpt is damaged"):
        train(tmp_path, *options)
