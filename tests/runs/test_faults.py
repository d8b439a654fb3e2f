import os
import signal
import subprocess
import sys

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


def test_resuming_after_the_last_epoch_only_tests(tmp_path):
    expected = train(tmp_path, *TROUBLED)
    (tmp_path / "metrics.json").unlink()
    assert train(tmp_path, *TROUBLED) == expected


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
