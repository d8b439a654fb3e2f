"""Launchers and launches of several processes, with a mock Slurm and the loopback address."""

import csv
import json
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from qtorch.runs import launchers
from tests.experiments import command, train
from tests.runs.conftest import ROOT

MINE = ["--config-dir", "conf", "experiment=mine"]
ONE_JOB = ["-m", *MINE, "comparison.only=[ours]", "comparison.seeds=1"]
DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
TINY = ["data=table", "data.path=table.csv", "data.target=y", "circuit=reuploading"]
TINY += ["circuit.n_wires=2", "data.batch_size=8", "data.val_fraction=0.2", "trainer.max_epochs=3"]
RUN = Path("run")


@pytest.fixture
def loopback(monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MASTER_PORT", str(probe.getsockname()[1]))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


@pytest.fixture
def slurm(project, monkeypatch):
    """The mock's folder of state."""
    from submitit import SlurmJob

    state = project / "slurm"
    state.mkdir()
    for name in ("sbatch", "srun", "sacct"):
        call = [sys.executable, str(Path(__file__).with_name("mock_slurm.py")), str(state), name]
        (state / name).write_text(f'#!/bin/sh\nexec {shlex.join(call)} "$@"\n')
        (state / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{state}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(SlurmJob, "watcher", type(SlurmJob.watcher)(delay_s=0))
    return state


def statuses():
    with (RUN / "results.csv").open() as file:
        return [row["status"] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("launcher", "reason"), [("joblib", "process was killed"), ("slurm", "OUT_OF_MEMORY")]
)
def test_a_killed_job_fails_while_the_other_finishes(slurm, launcher, reason):
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        train(RUN, *ONE_JOB, "comparison.seeds=2", "model.fate=SIGKILL", f"launcher={launcher}")
    killed, other = statuses()
    assert (killed.startswith("failed: "), other) == (True, "finished")
    assert reason in (RUN / "report.html").read_text()


def test_a_killed_trial_is_pointed_out(project, monkeypatch, capsys):
    run = launchers.Launcher.run

    def lose_a_trial(self, jobs):
        for number, overrides in jobs.items():
            is_lost = overrides[-1].endswith("trial0")
            yield from [(number, "killed")] if is_lost else run(self, {number: overrides})

    monkeypatch.setattr(launchers.Launcher, "run", lose_a_trial)
    Path("conf/experiment/tuned.yaml").write_text(
        "# @package _global_\ndefaults: [mine, _self_]\nmodel: {offset: 0}\n"
        "comparison: {trials: 2, space: {model.offset: {values: [1, 2]}}}"
    )
    train(RUN, *ONE_JOB, "experiment=tuned")
    assert "ours, trial0 of the tuning: failed: killed" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], [(1, 1, None)]),
        (["trainer=gpu"], [(1, 1, "1")]),
        (["trainer=ddp", "trainer.devices=4", "trainer.num_nodes=2"], [(2, 4, "4")]),
        ([*DDP, "trainer.devices=3"], [(1, 3, None)]),
        (["trainer=ddp", "hydra.launcher.gpus_per_node=8"], [(1, 8, "8")]),
        (["trainer=ddp", "trainer.devices=2", "hydra.launcher.gres=gpu:a100:2"], [(1, 2, None)]),
        (["trainer=gpu", "trainer.devices=1,2"], [(1, 1, "1"), (1, 2, "2")]),
    ],
)
def test_slurm_is_asked_for_what_the_trainer_needs(slurm, capsys, overrides, expected):
    (slurm / "cancel").touch()
    with pytest.raises(SystemExit, match="runs failed"):
        train(RUN, *ONE_JOB, "launcher=slurm", *overrides)
    assert "in state CANCELLED by 1000" in capsys.readouterr().out
    requests = [json.loads(path.read_text()) for path in sorted(slurm.glob("*.json"))]
    assert expected == [
        (int(flags["nodes"]), int(flags["ntasks-per-node"]), flags.get("gpus-per-node"))
        for flags in requests
    ]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.devices=2"], "needs launcher=slurm"),
        (["trainer.devices=1,2"], "needs launcher=slurm"),
        (["trainer=cpu,ddp"], "needs launcher=slurm"),
        (["+trainer.num_nodes=2", "launcher=joblib"], "needs launcher=slurm"),
        (["+trainer.strategy=ddp_spawn", "launcher=submitit_local"], "needs launcher=slurm"),
        (["+comparison.models.ours.overrides=['trainer.devices=2']"], "needs launcher=slurm"),
        (["trainer=ddp", "launcher=slurm"], "how many GPUs to ask for; set trainer.devices"),
        (["launcher=slurm", "hydra.launcher.nodes=2"], "does not match trainer.num_nodes"),
    ],
)
def test_a_sweep_that_cannot_get_its_processes_is_refused(project, overrides, message):
    with pytest.raises(SystemExit, match=message):
        train(RUN, *ONE_JOB, *overrides)
    assert not RUN.exists()


def test_a_refusal_by_sbatch_is_one_line(slurm):
    (slurm / "sbatch").write_text("#!/bin/sh\necho 'sbatch: error: invalid partition' >&2\nexit 1")
    with pytest.raises(SystemExit, match=r"cannot submit .*invalid partition.*hydra\.launcher"):
        train(RUN, *ONE_JOB, "launcher=slurm")


def srun(tasks_per_node, nodes=1):
    variables = {"NTASKS": tasks_per_node * nodes, "NTASKS_PER_NODE": tasks_per_node}
    variables |= {"NNODES": nodes, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    return {f"SLURM_{name}": value for name, value in variables.items()}


BARE_SRUN = {"SLURM_NTASKS": 1, "SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_NODEID": 0}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": 3, "RANK": 0, "LOCAL_RANK": 0}
FOUR = [*DDP, "trainer.devices=4"]


@pytest.mark.parametrize(
    ("variables", "overrides", "message"),
    [
        (BARE_SRUN, FOUR, "of 4 .* 1 were started.*srun --nodes=1 --ntasks-per-node=4"),
        (BARE_SRUN, ["trainer.devices=2"], "of 2 .* 1 were started"),
        (srun(4), [*FOUR, "trainer.num_nodes=2"], "of 8 .* 4 were started.*--nodes=2"),
        (srun(2, nodes=2), FOUR, "the nodes hold other numbers"),
        (srun(4), [], "of 1 .* 4 were started"),
        (srun(4) | {"ENVIRONMENT": "BATCH"}, FOUR, "1 were started; launch with `srun"),
        (BARE_SRUN | {"SLURM_NTASKS": 4}, FOUR, "--ntasks-per-node=4"),
        (srun(4), ["-m"], "would run the whole sweep"),
        (TORCHRUN, FOUR, "3 were started.*torchrun --nnodes=1 --nproc-per-node=4"),
        ({}, [*DDP, "trainer.num_nodes=2"], "MASTER_ADDR, MASTER_PORT and its own NODE_RANK"),
        ({"NODE_RANK": 1}, DDP, "set trainer.num_nodes"),
    ],
)
def test_a_wrong_world_size_is_refused(project, monkeypatch, variables, overrides, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(SystemExit, match=message):
        command("--config-dir=conf", *overrides, "experiment=mine")


def test_a_batch_script_may_run_one_process_in_a_larger_allocation(project, monkeypatch):
    for name, value in (srun(4) | {"ENVIRONMENT": "BATCH"}).items():
        monkeypatch.setenv(name, str(value))
    assert train(RUN, *MINE)["test/nll"] == 2 * 3 + 1


def test_two_nodes_by_node_rank_test_the_best_epoch_without_a_shared_folder(project, loopback):
    """The best epoch is made the first, so that a node which kept its last weights would show."""
    options = [*TINY, *DDP, "trainer.devices=1", "trainer.num_nodes=2", "maximise=[loss]"]
    options += ["model=perceptron", "data.target=twice", "model.lr=0.01"]
    table = pd.read_csv("table.csv")
    table.assign(twice=2 * table["first"]).to_csv("table.csv", index=False)
    nodes = [
        subprocess.Popen(
            [sys.executable, ROOT / "train.py", *options, f"hydra.run.dir=node{rank}"],
            env=os.environ | {"NODE_RANK": str(rank)},
        )
        for rank in (1, 0)
    ]
    try:
        assert [node.wait(timeout=600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    curve = json.loads(Path("node0/findings.json").read_text())["curves"]["Learning curve: loss"]
    losses = curve["lines"]["val"]
    assert max(losses) > losses[-1]
    assert json.loads(Path("node0/metrics.json").read_text())["val/loss"] == pytest.approx(
        max(losses)
    )
    assert not Path("node1").exists()


def test_a_slurm_job_trains_on_two_nodes(slurm, loopback):
    options = ["-m", *TINY, "comparison.only=[perceptron]", "comparison.trials=0"]
    options += ["comparison.seeds=1", *DDP, "trainer.devices=1", "trainer.num_nodes=2"]
    train(RUN, *options, "launcher=slurm")
    assert statuses() == ["finished"]
    assert json.loads((slurm / "100.json").read_text())["nodes"] == "2"
