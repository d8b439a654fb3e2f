import os
import signal
import subprocess
import sys

import pandas as pd
import pytest
import torch
from filelock import FileLock
from torch.testing import assert_close

from qtorch.runs import checkpoints
from tests.experiments import train

STEPS_PER_EPOCH = 19
TROUBLED = [
    "circuit=reuploading",
    "circuit.n_wires=3",
    "model._target_=tests.runs.user_code.Troubled",
    "trainer.max_epochs=4",
    "checkpoint_seconds=0",
]


def in_a_process(folder, fault):
    command = [sys.executable, "train.py", *TROUBLED, f"hydra.run.dir={folder}"]
    return subprocess.run(
        command, env=os.environ | {"FAULT": fault}, capture_output=True, check=False
    )


def last(folder):
    return checkpoints.read(folder / "checkpoints" / "last.ckpt")


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.suffix != ".log"}


def test_resuming_after_signals_gives_the_unbroken_runs_weights(tmp_path):
    unbroken, broken = tmp_path / "unbroken", tmp_path / "broken"
    expected = train(unbroken, *TROUBLED)
    for fault, status, epochs in [
        (f"SIGKILL:{STEPS_PER_EPOCH + 7}", -signal.SIGKILL, 1),
        (f"KILL_WHILE_SAVING:{2 * STEPS_PER_EPOCH + 1}", -signal.SIGKILL, 2),
        (f"SIGTERM:{3 * STEPS_PER_EPOCH + 2}", 128 + signal.SIGTERM, 3),
    ]:
        done = in_a_process(broken, fault)
        assert done.returncode == status, done.stderr.decode()
        assert last(broken)["global_step"] == epochs * STEPS_PER_EPOCH
        assert not (broken / "metrics.json").exists()
    actual = train(broken, *TROUBLED)
    assert_close(last(broken)["state_dict"], last(unbroken)["state_dict"], atol=0, rtol=0)
    assert actual | {"seconds": 0} == expected | {"seconds": 0}
    assert (broken / "findings.json").read_text() == (unbroken / "findings.json").read_text()


def test_quick_epochs_share_a_checkpoint_and_resume_alike(tmp_path, monkeypatch):
    options = [*TROUBLED, "checkpoint_seconds=1000"]
    expected = train(tmp_path / "unbroken", *options)
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", f"interrupt:{3 * STEPS_PER_EPOCH + 2}")
        with pytest.raises(SystemExit):
            train(tmp_path / "broken", *options)
    assert last(tmp_path / "broken")["global_step"] == STEPS_PER_EPOCH
    assert train(tmp_path / "broken", *options) | {"seconds": 0} == expected | {"seconds": 0}
    assert last(tmp_path / "broken")["global_step"] == 4 * STEPS_PER_EPOCH


@pytest.mark.parametrize(
    ("override", "steps"),
    [("check_val_every_n_epoch=3", 4 * STEPS_PER_EPOCH), ("max_steps=30", 30)],
)
def test_steps_after_the_last_validation_can_be_the_best(tmp_path, override, steps):
    train(tmp_path, *TROUBLED, "model.lr=0.01", f"+trainer.{override}")
    best = checkpoints.read(tmp_path / "checkpoints" / "best.ckpt")
    assert best["global_step"] == steps
    assert_close(best["state_dict"], last(tmp_path)["state_dict"])


def test_metrics_describe_the_best_epoch_and_not_the_last(tmp_path):
    metrics = train(tmp_path, *TROUBLED, "model.lr=0.01", "maximise=[loss]")
    losses = pd.read_csv(tmp_path / "logs" / "version_0" / "metrics.csv")["val/loss"].dropna()
    assert metrics["val/loss"] == pytest.approx(losses.iloc[0])
    assert losses.iloc[0] > losses.iloc[3]


@pytest.mark.parametrize("seconds", [0, 1000])
def test_resuming_after_the_last_epoch_only_tests(tmp_path, seconds):
    options = [*TROUBLED, "trainer.max_epochs=2", f"checkpoint_seconds={seconds}"]
    expected = train(tmp_path, *options)
    (tmp_path / "metrics.json").unlink()
    assert train(tmp_path, *options) == expected


def test_nan_loss_stops_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", f"nan:{STEPS_PER_EPOCH + 3}")
    with pytest.raises(SystemExit, match=r"loss is nan in epoch 2.*last\.ckpt"):
        train(tmp_path, *TROUBLED)
    assert last(tmp_path)["global_step"] == STEPS_PER_EPOCH
    assert all(torch.isfinite(w).all() for w in last(tmp_path)["state_dict"].values())
    assert not (tmp_path / "metrics.json").exists()


def test_rerun_never_overwrites(tmp_path):
    train(tmp_path, "trainer.fast_dev_run=true")
    before = contents(tmp_path)
    train(tmp_path, "trainer.fast_dev_run=true")
    with pytest.raises(SystemExit, match=r"another model\.lr"):
        train(tmp_path, "trainer.fast_dev_run=true", "model.lr=0.5")
    with pytest.raises(SystemExit, match="holds a run with another"):
        train(tmp_path, "-m", "trainer.fast_dev_run=true")
    with FileLock(tmp_path / ".lock"), pytest.raises(SystemExit, match="another run is using"):
        train(tmp_path, "trainer.fast_dev_run=true")
    assert contents(tmp_path) == before
