"""A run writes only into a folder that is empty or its own, and never mixes two inputs."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from qtorch.data import Table
from qtorch.runs import fingerprints
from qtorch.runs.folders import RunFolder
from tests.experiments import command, train
from tests.runs.conftest import write_table

MINE = ["--config-dir", "conf", "experiment=mine"]
COMPARISON = ["-m", *MINE]
GRID = [*COMPARISON, "seed=1,2"]
TABLE = ["data=table", "data.target=y", "circuit=reuploading", "circuit.n_wires=2"]
TABLE += ["trainer.fast_dev_run=true"]
PERCEPTRONS = ["-m", *TABLE, "comparison.only=[perceptron]", "comparison.trials=0"]
RUN = Path("run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def append(name, text):
    with Path(name).open("a") as file:
        file.write(text)


@pytest.mark.parametrize(
    ("mode", "name"),
    [
        (MINE, "scores.npz"),
        (MINE, "train.log"),
        (COMPARISON, "results.csv"),
        (COMPARISON, "config.yaml"),
        (GRID, "multirun.yaml"),
    ],
)
def test_a_folder_with_other_files_stays_untouched(project, mode, name):
    RUN.mkdir()
    (RUN / name).write_text("precious: true")
    with pytest.raises(SystemExit, match=f"holds other files, such as {name}; set hydra.run.dir"):
        command(*mode, "hydra.run.dir=run")
    assert contents(RUN) == {RUN / name: b"precious: true"}


def test_a_copied_config_does_not_make_a_folder_ours(project):
    train(RUN, *MINE)
    Path("copy").mkdir()
    shutil.copy(RUN / "config.yaml", "copy")
    np.savez("copy/scores.npz", mine=[1, 2])
    with pytest.raises(SystemExit, match="holds other files"):
        train(Path("copy"), *MINE)
    assert list(np.load("copy/scores.npz")) == ["mine"]


def test_an_input_in_the_runs_own_folder_is_not_overwritten(project):
    with pytest.raises(SystemExit, match="cannot build"):
        train(RUN, *MINE, "+model.typo=1")
    (RUN / "scores.npz").write_text("an input")
    with pytest.raises(SystemExit, match=r"the input run/scores\.npz lies in"):
        train(RUN, *MINE, "model.weights=run/scores.npz")
    assert (RUN / "scores.npz").read_text() == "an input"


@pytest.mark.parametrize("mode", [MINE, COMPARISON], ids=["run", "compare"])
def test_an_attempt_without_results_gives_way_to_its_correction(project, mode):
    with pytest.raises(SystemExit):
        train(RUN, *mode, "+model.typo=1")
    append("my_study.py", "MENDED = True\n")
    train(RUN, *mode)
    assert "typo" not in (RUN / "config.yaml").read_text()
    assert not list(RUN.rglob("failure.txt"))


@pytest.mark.parametrize(
    "name",
    ["my_study.py", "my_helpers/constants.py", "start.bin", "at_start.txt", "later.txt"],
)
def test_a_comparison_does_not_resume_with_a_changed_input(project, name):
    options = [*COMPARISON, "comparison.seeds=1"]
    train(RUN, *options)
    shutil.rmtree(RUN / "2-rival")
    original = Path(name).read_text()
    append(name, "0" if name.endswith("txt") else "SCALE = 4\n")
    before = contents(RUN)
    with pytest.raises(SystemExit, match=f"{name} has changed since"):
        train(RUN, *options)
    assert contents(RUN) == before
    Path(name).write_text(original)
    train(RUN, *options)
    assert json.loads((RUN / "2-rival/seed0/metrics.json").read_text())["test/nll"] == 2 * 3 + 6


@pytest.mark.parametrize("mode", [MINE, GRID], ids=["run", "grid"])
def test_finished_results_are_not_passed_off_for_changed_code(project, mode):
    train(RUN, *mode)
    append("my_helpers/constants.py", "SCALE = 4\n")
    with pytest.raises(SystemExit, match=r"constants\.py has changed"):
        train(RUN, *mode)


def test_a_comparison_does_not_resume_with_an_edited_rival(project):
    train(RUN, *COMPARISON)
    shutil.rmtree(RUN / "2-rival" / "seed1")
    append("conf/model/rival.yaml", "# only a comment\n")
    train(RUN, *COMPARISON)
    rival = Path("conf/model/rival.yaml")
    rival.write_text(rival.read_text().replace("offset: 5", "offset: 6"))
    with pytest.raises(SystemExit, match=r"another model\.offset \(5\)"):
        train(RUN, *COMPARISON)


@pytest.mark.parametrize("name", ["later.txt", "conf/model/rival.yaml"])
def test_a_change_while_a_comparison_runs_fails_the_later_jobs(project, monkeypatch, name):
    save = RunFolder.save

    def save_then_edit(self, *args, **kwargs):
        shutil.copy(name, "edited")  # as an editor would; a file that the run writes is no input
        append("edited", "0" if name.endswith("txt") else "# edited\n")
        Path("edited").replace(name)
        return save(self, *args, **kwargs)

    monkeypatch.setattr(RunFolder, "save", save_then_edit)
    with pytest.raises(SystemExit, match="3 of 4 runs failed"):
        train(RUN, *COMPARISON)
    assert f"{name} has changed" in (RUN / "results.csv").read_text()


def test_runs_of_two_versions_get_no_verdict(project):
    train(RUN, *COMPARISON, "comparison.seeds=1")
    append("later.txt", "0")
    train(Path("other"), *COMPARISON, "comparison.seeds=1")
    shutil.copytree("other/2-rival", RUN / "2-rival", dirs_exist_ok=True)
    with pytest.raises(SystemExit, match=r"later\.txt changed between .* cannot be compared"):
        command("report", RUN)


def test_a_file_that_the_model_writes_is_no_input(project):
    options = [*COMPARISON, "model.log=calls.txt"]
    train(RUN, *options)
    shutil.rmtree(RUN / "2-rival")
    Path("unrelated.py").write_text("")
    train(RUN, *options)
    assert Path("calls.txt").read_text() == "ran" * 6
    record = json.loads((RUN / "2-rival/seed0/inputs.json").read_text())
    assert set(record["files"]) - {"calls.txt"} == {"start.bin", "at_start.txt", "later.txt"}
    assert set(record["code"]) == {name for name in sys.modules if name.startswith("my_")}


def test_qtorchs_own_files_are_no_inputs_so_that_an_upgrade_can_resume(project):
    own_file = str(Path(fingerprints.__file__))
    append("my_helpers/constants.py", f"with open({own_file!r}): pass\n")
    train(RUN, *MINE)
    assert own_file not in json.loads((RUN / "inputs.json").read_text())["files"]


def test_a_folder_of_samples_is_an_input(project):
    inputs = fingerprints.Fingerprints()
    inputs.add_config({"data": {"root": "my_helpers", "target": "conf", "dir": "."}}, ["data"], RUN)
    assert list(inputs.files) == ["my_helpers"]
    inputs.overwrite(RUN)
    fingerprints.refuse_changes([RUN])
    Path("my_helpers/one_more.png").touch()
    with pytest.raises(ValueError, match="my_helpers has changed"):
        fingerprints.refuse_changes([RUN])


def as_format_1(folder):
    """Without fingerprints, and without a setting that a later release would have added."""
    for path in folder.rglob("inputs.json"):
        path.unlink()
    for path in folder.rglob("config.yaml"):
        config = yaml.safe_load(path.read_text())
        del config["data"]["split_seed"]
        path.write_text(yaml.safe_dump(config))


@pytest.mark.parametrize("is_format_1", [False, True])
def test_a_comparison_resumes_only_with_its_own_table(project, is_format_1):
    options = [*PERCEPTRONS, "data.path=table.csv"]
    train(RUN, *options)
    last_run = RUN / "1-perceptron" / "seed1"
    expected = json.loads((last_run / "metrics.json").read_text())["test/nll"]
    shutil.rmtree(last_run)
    if is_format_1:
        as_format_1(RUN)
        with pytest.raises(SystemExit, match=r"another data\.split_seed"):
            train(RUN, *options, "data.split_seed=1")
    write_table("table.csv", seed=1)
    with pytest.raises(SystemExit, match=r"table\.csv has changed since"):
        train(RUN, *options)
    write_table("table.csv")
    train(RUN, *options)
    assert json.loads((last_run / "metrics.json").read_text())["test/nll"] == expected


@pytest.mark.parametrize("mode", [TABLE, PERCEPTRONS], ids=["run", "compare"])
def test_terminal_and_report_say_what_became_of_each_column(project, monkeypatch, capsys, mode):
    notes = [{"column": "<b>[red]id", "used as": "ignored", "note": "an identifier"}]
    monkeypatch.setattr(Table, "column_notes", lambda _: notes)
    train(RUN, *mode, "data.path=table.csv", "comparison.seeds=1")
    assert capsys.readouterr().out.count("<b>[red]id") == 1
    (RUN / "report.html").unlink()
    command("report", RUN)
    assert "<td>&lt;b&gt;[red]id</td><td>ignored</td>" in (RUN / "report.html").read_text()
