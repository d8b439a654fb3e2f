"""A user's mistake is one line with the way out, and a bug keeps its traceback."""

import os
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest

from qtorch.runs import fitting, folders, job
from tests.experiments import command, train

MINE = ["--config-dir", "conf", "experiment=mine"]
TABLE = ["data=table", "data.path=table.csv", "data.target=y"]
OWN_CIRCUIT = ["-m", "--config-dir", "conf", "circuit=mine", "trainer.fast_dev_run=true"]
CIRCUIT = """
import torch
from qtorch import circuits


class Circuit(torch.nn.Module):
    def __init__(self, n_wires):
        super().__init__()
        {at_start}

    def forward(self, qdev, x):
        qdev.ry(wires=0, params=x[:, 0])
        {in_forward}
"""


def write_circuit(at_start="", in_forward=""):
    Path("my_circuit.py").write_text(CIRCUIT.format(at_start=at_start, in_forward=in_forward))
    Path("conf/circuit").mkdir()
    Path("conf/circuit/mine.yaml").write_text("_target_: my_circuit.Circuit\nn_wires: 2")


def refusal(*arguments):
    with pytest.raises(SystemExit) as stop:
        command(*arguments)
    assert isinstance(stop.value.code, str)
    assert "\n" not in stop.value.code
    return stop.value.code


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "circuit=mine"], "no config circuit/mine; choose one of .*--config-dir"),
        ([*TABLE, "model=quantum_rnn"], "model=quantum_rnn needs .*data=table .* model=hybrid"),
        (["-m", *TABLE, "model=translator"], "model=translator needs .* data=table does not give"),
        (["data=none"], "which data=none does not give"),
        (["circuit=none"], "needs circuit.n_wires, which circuit=none does not have"),
        (["circuit._target_=my_typo.Circuit"], "'my_typo.Circuit' does not exist"),
        (["circuit._target_=Circuit"], "lacks its module"),
        (["model.lr=${typo}"], "model.lr: Interpolation key 'typo' not found"),
        (["-m", "model.lrr=1"], "Could not override 'model.lrr'.*use \\+model.lrr=1"),
        (["model.lr=1,2"], "Ambiguous value.*--multirun"),
        (["trainer.precision=12"], "Precision 12 is invalid"),
        (["launcher=slurm"], "would train here; add -m"),
        (["hydra.run.dir=later.txt/run"], "later.txt/run.*set hydra.run.dir to a folder"),
        (["hydra.run.dir=later.txt"], "later.txt.*set hydra.run.dir to a folder"),
        (["-m", *MINE, "hydra.run.dir=later.txt/run"], "set hydra.run.dir to a folder"),
        (["-m", *MINE, "seed=1,2", "hydra.run.dir=later.txt/a"], "set hydra.run.dir to a folder"),
        (["data=table", "data.path=my", "table.csv"], "put quotes around all of it"),
        (["description=a (b)"], "quote it: 'description=\"a \\(b\\)\"'"),
        (["data=table", "data.drop=[a (b),c]"], "put quotes around text"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_a_mistake_is_one_line_with_the_way_out(project, arguments, message):
    assert re.search(message, refusal(*arguments))


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="root can write anywhere")
def test_a_read_only_folder_is_one_line(project):
    Path("run").mkdir(mode=0o555)
    assert "a folder that you can write to" in refusal(*MINE, "hydra.run.dir=run")


def test_the_way_out_for_a_circuit_without_a_topology_works(project):
    write_circuit()
    message = refusal(*OWN_CIRCUIT, "hydra.run.dir=run")
    assert "'no entanglers' sets circuit.topology, which circuit=mine does not have" in message
    way_out = shlex.split(re.search("compare the others with (.*), or", message)[1])
    train(Path("run"), *OWN_CIRCUIT, *way_out, "comparison.trials=0", "comparison.seeds=1")
    assert Path("run/results.csv").read_text().count('"finished"') == 3


@pytest.mark.parametrize(
    ("bug", "kind"),
    [
        ({"in_forward": "int('many')"}, ValueError),
        ({"in_forward": "raise ValueError('mine')"}, ValueError),
        ({"at_start": "len(n_wires)"}, TypeError),
        ({"at_start": "open('missing.txt')"}, FileNotFoundError),
        ({"at_start": "import my_missing_module"}, ModuleNotFoundError),
    ],
)
def test_a_bug_in_the_users_code_keeps_its_traceback(project, bug, kind):
    write_circuit(**bug)
    with pytest.raises(kind) as caught:
        command(*OWN_CIRCUIT[1:])
    assert caught.traceback[-1].path.name == "my_circuit.py"


def test_a_bug_in_qtorch_keeps_its_traceback(project, monkeypatch):
    monkeypatch.setattr(fitting, "first_device", lambda _: "cpu")
    monkeypatch.setattr(folders.RunFolder, "metrics", lambda _: mock.Mock(items=lambda: ["one"]))
    with pytest.raises(ValueError, match="too many values to unpack") as caught:
        command(*MINE)
    assert caught.traceback[-1].path.name == "report.py"


def test_a_bug_in_a_comparison_is_shown_and_the_others_go_on(project, capsys):
    Path("later.txt").write_text("three")
    assert "4 of 4 runs failed" in refusal("-m", *MINE)
    assert re.search(r'my_study\.py", line \d+, in run', capsys.readouterr().err)


def test_a_refusal_names_the_users_line_that_caused_it(project, monkeypatch):
    write_circuit(at_start="circuits.Reuploading(2, 1, topology='star')")
    assert re.search(r"topology must .*my_circuit\.py, line 9\)", refusal(*OWN_CIRCUIT[1:]))
    assert "HYDRA_FULL_ERROR" not in os.environ
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    with pytest.raises(ValueError, match="topology must"):
        command(*OWN_CIRCUIT[1:])


NAMES = [
    "rate=2.csv",
    "my table (1).csv",
    "[2024] a,b.csv",
    "a,b",
    "[old]",
    "1.10",
    "it's ${x}.csv",
]


@pytest.mark.parametrize("name", NAMES)
def test_a_path_reaches_the_config_as_typed(project, name):
    Path(name).touch()
    with mock.patch.object(job, "run") as run:
        command("data=table", f"data.path={name}", "data.target=Price (USD)", "seed=1")
    config = run.call_args.args[0]
    assert (config.data.path, config.data.target, config.seed) == (name, "Price (USD)", 1)


def test_a_comparison_runs_on_such_paths_and_its_hint_resumes_it(project, capsys):
    name = "it's a=b (1), [2].csv"
    Path("table.csv").rename(name)
    options = ["-m", *MINE, "data=table", f"data.path={name}", "data.target=y"]
    command(*options, "comparison.seeds=1", "hydra.run.dir=lr=0.1, [it's] (2)")
    assert Path("lr=0.1, [it's] (2)/results.csv").read_text().count('"finished"') == 2
    hint = shlex.split(re.search("repeating the command with (.*)", capsys.readouterr().out)[1])
    with mock.patch.object(job, "run") as run:
        command(*options, "comparison.seeds=1", *hint)
    run.assert_not_called()
