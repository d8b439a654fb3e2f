"""What a report says about its run, the files beside it, and grids."""

import csv
import html
import re
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from qtorch import QuantumLayer
from qtorch.runs import circuit_records, curves, figure_files, latex
from qtorch.runs.folders import RunFolder
from qtorch.runs.grid_summary import Grid
from qtorch.runs.plots import Look
from qtorch.tasks.prediction_plots import draw_confusion
from tests.experiments import command, train

RUN = Path("run")
MINE = ["--config-dir", "conf", "experiment=mine"]
CLASSES = ["$x^$ & <b>", "=1+1", r"_50% \bad{"]
TARGET = "<i>cost_$ #1"


def page_of(folder):
    return (folder / "report.html").read_text("utf-8")


def facts_of(page):
    pairs = re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", page)
    return {html.unescape(name): html.unescape(fact) for name, fact in pairs}


def repeat(page, folder):
    """Run the page's command as a shell would split it."""
    line = html.unescape(re.search("<pre>(.*?)</pre>", page)[1])
    cd, directory, conjunction, _, _, *arguments = shlex.split(line)
    assert (cd, Path(directory), conjunction) == ("cd", Path.cwd(), "&&")
    command(*arguments, f"hydra.run.dir={folder}")


def test_a_run_on_a_table_with_hostile_names(project, monkeypatch):
    file = Path("it's <my> $table, (1).csv")
    x = np.random.default_rng(0).normal(size=(2, 60))
    pd.DataFrame({"a": x[0], "<script>": x[1], TARGET: CLASSES * 20}).to_csv(file, index=False)
    options = ["data=table", f"data.path={file}", f"data.target={TARGET}", "trainer.max_epochs=1"]
    options += ["circuit=reuploading", "circuit.n_wires=2", "circuit.depth=1"]
    metrics = train(RUN, *options, formats=figure_files.FORMATS)

    page = page_of(RUN)
    assert html.unescape(re.search("<h1>(.*)</h1>", page)[1]) == f"{file}: {TARGET}"
    assert not re.search("<(script|b|i|my)>", page)
    facts = facts_of(page)
    assert (facts["Data file"], facts["Target"]) == (str(file.resolve()), TARGET)
    assert facts["Classes"] == ", ".join(CLASSES)
    assert facts["Splits"] == "39 training, 9 validation, 12 test samples"
    assert f"torch {torch.__version__}" in facts["Versions"]
    links = [RUN / unquote(link) for link in re.findall('href="(.*?)"', page)]
    assert all(link.stat().st_size for link in links)
    suffixes = [link.suffix for link in links]
    assert suffixes.count(".pdf") == suffixes.count(".svg") == page.count("<img") == 4
    assert suffixes.count(".tex") == page.count("<table>")
    for drawing in RUN.glob("plots/*.svg"):
        ElementTree.parse(drawing)
    assert r"\textless{}i\textgreater{}cost\_\$ \#1" in (RUN / "tables/columns.tex").read_text()

    monkeypatch.setattr("qtorch.runs.figure_files.save", lambda _, stem: stem)
    monkeypatch.setattr("qtorch.runs.report.publish", lambda _: None)
    repeat(page, "again")
    assert RunFolder(Path("again")).metrics() | {"seconds": 0} == metrics | {"seconds": 0}


def test_a_confusion_matrix_has_the_truth_in_its_rows():
    chosen, y = torch.tensor([0, 1, 1, 1, 2]), torch.tensor([0, 0, 0, 1, 2])
    axes = draw_confusion(chosen, y, CLASSES, "kind").axes[0]
    assert [text.get_text() for text in axes.texts] == list("120" + "010" + "001")
    assert [text.get_text() for text in axes.get_yticklabels()] == CLASSES
    assert axes.get_ylabel() == "true kind"


class Ladder(nn.Module):
    """It does not say how wide its input is, and has a gate for each feature."""

    def forward(self, qdev, x):
        for column in x.T:
            qdev.ry(0, column)
        qdev.cnot([0, 1])


class Loader:
    def val_dataloader(self):
        return [(torch.ones(4, 5), None)]


def test_a_circuit_is_counted_on_the_input_that_it_really_gets(tmp_path):
    task = nn.Sequential(nn.Linear(5, 3), QuantumLayer(Ladder(), 2))
    task.device = "cpu"
    quick = {"trainer": {"fast_dev_run": True}}
    (entry,) = circuit_records.record(task, Loader(), quick, RunFolder(tmp_path))
    assert (entry["wires"], entry["depth"], entry["gates"]) == (2, 4, {"ry": 3, "cnot": 1})
    (entry,) = circuit_records.record(task, None, quick, RunFolder(tmp_path))
    assert "not counted: its input is unknown" in entry["note"]


def curve(values, name="loss"):
    lines = {"val": values, "train": values}
    axes = {"x_label": "epoch", "y_label": name, "log_x": False, "log_y": False}
    return axes | {"x": list(range(1, len(values) + 1)), "lines": lines}


def test_a_mean_curve_goes_on_after_a_seed_has_stopped():
    line = curves.average([curve([4, np.nan]), curve([2, 6, 5])], "val")
    assert (list(line.x), list(line.mean)) == ([1, 2, 3], [3, 6, 5])
    assert list(line.has_all_seeds) == [True, True, False]


@pytest.mark.parametrize(
    ("name", "last", "scale"),
    [
        ("loss", 0.01, "log"),
        ("loss", 0.5, "linear"),
        ("loss", -1, "linear"),
        ("acc", 0.01, "linear"),
    ],
)
def test_only_a_loss_that_spans_decades_gets_a_log_axis(name, last, scale):
    figure = curves.draw({"": [curve([1, 0.7, last], name)]}, {"": Look(0)})
    assert figure.axes[0].get_yscale() == scale


def test_the_exact_answer_does_not_keep_errors_off_a_log_axis():
    models = {"a": [curve([1, 0.01], "excess")], "exact": [curve([-1e-9], "excess")]}
    axes = curves.draw(models, {"a": Look(0), "exact": Look(1, "best")}).axes[0]
    assert axes.get_yscale() == "log"
    assert axes.get_ylim()[0] > 1e-3


def test_models_whose_lines_have_other_names_share_a_panel():
    lines = {"a": {"exact": [1, 1], "sampled": [0, 1]}, "b": {"": [1, 2]}}
    models = {model: [curve([0, 0]) | {"lines": own}] for model, own in lines.items()}
    (axes,) = curves.draw(models, {"a": Look(0), "b": Look(1)}).axes
    names = [text.get_text() for text in axes.get_legend().get_texts()]
    assert names == ["a, exact", "a, sampled", "b"]


def test_eleven_models_get_panels_in_which_no_two_look_alike():
    models = {f"_${k}^$": [curve([1, 0.5, 0.1 * k])] for k in range(11)}
    figure = curves.draw(models, {name: Look(3 * k) for k, name in enumerate(models)})
    assert [axes.get_title() for axes in figure.axes] == ["training", "validation"] * 2
    assert [len({line.get_color() for line in axes.lines}) for axes in figure.axes] == [6, 6, 5, 5]
    texts = [text for axes in figure.axes[1::2] for text in axes.get_legend().get_texts()]
    assert [text.get_text() for text in texts] == list(models)
    assert not any(text.get_parse_math() for text in texts)


def test_latex_keeps_text_and_sets_numbers():
    rows = [[("[a]--\\x{\n~", False), ("-1,200 ± 4.9e-08", True)]]
    lines = latex.table(["5%", "p"], rows).splitlines()
    assert lines[1:4] == [r"\begin{tabular}{lr}", r"\toprule", r"5\% & p \\"]
    text = r"{[}a{]}-{}-\textbackslash{}x\{ \textasciitilde{}"
    assert lines[5] == text + r" & $-1{,}200 \pm 4.9 \times 10^{-8}$ \\"


def test_a_comparison_has_its_verdicts_as_csv(project):
    train(RUN, "-m", *MINE)
    (row,) = csv.DictReader((RUN / "verdicts.csv").read_text().splitlines())
    assert (row["against"], float(row["difference"]), row["verdict"]) == ("rival", -5, "better")
    assert "Holm" in page_of(RUN)
    assert "budget of trials" not in page_of(RUN)  # nothing was tuned


def test_a_grid_averages_its_seeds_and_marks_failed_jobs(project):
    """The study's score is 7 + offset + seed. An unknown fate fails the jobs of seed 0."""
    grid = ["-m", *MINE, "+model.offset=10,-1", "model.fate=null,'=<b>$^$'", "seed=0,2"]
    with pytest.raises(SystemExit, match="2 of 8 runs failed"):
        train(RUN, *grid)
    found = Grid(RUN)
    assert [(r["model.offset"], r["seeds"], r["test/nll"].mean) for r in found.results()] == [
        ("10", "2 of 2", 18),
        ("10", "1 of 2", 19),
        ("-1", "2 of 2", 7),
        ("-1", "1 of 2", 8),
    ]
    axes = found.heat_map("test/nll").axes[0]
    assert axes.images[0].get_array().tolist() == [[18, 19], [7, 8]]
    assert [text.get_text() for text in axes.texts] == ["18\n± 13", "19*", "7\n± 13", "8*"]
    page = page_of(RUN)
    assert "best val/loss is that of model.offset=-1, model.fate=null" in page
    assert "<b>" not in page
    runs = pd.read_csv(RUN / "results.csv")
    assert (runs["model.fate"][2], runs["status"][2][:7]) == ("'=<b>$^$", "failed:")

    for name in ("grid.json", "provenance.json"):  # as an earlier release left it
        (RUN / name).unlink()
    assert Grid(RUN).results() == found.results()


@pytest.mark.parametrize(
    ("swept", "cells"),
    [
        (["+model.offset=0,10"], [[7, 17]]),
        (
            ["+model.offset=0,10", "description=a,b", "maximise=[x],[y]"],
            [[7, 7], [7, 7], [17, 17], [17, 17]],
        ),
    ],
)
def test_a_heat_map_of_one_key_and_of_three(project, monkeypatch, swept, cells):
    monkeypatch.setattr("qtorch.runs.report.publish", lambda _: None)
    train(RUN, "-m", *MINE, *swept)
    assert Grid(RUN).heat_map("test/nll").axes[0].images[0].get_array().tolist() == cells


def test_a_grid_does_not_show_the_results_of_other_settings(project, monkeypatch):
    train(RUN, "-m", *MINE, "seed=1,2")
    repeat(page_of(RUN), "again")
    assert pd.read_csv("again/results.csv")["test/nll"].tolist() == [8, 9]
    with pytest.raises(SystemExit, match="1 of 2 runs failed"):
        train(RUN, "-m", *MINE, "seed=1,5")
    (RUN / "report.html").unlink()
    command("report", RUN)
    assert "1 of 2 runs finished" in page_of(RUN)
    assert Grid(RUN).results()[0]["test/nll"].mean == 8

    monkeypatch.setattr("qtorch.runs.launchers.Launcher.run", lambda *_: sys.exit("stopped"))
    with pytest.raises(SystemExit, match="stopped"):
        train(RUN, "-m", *MINE, "seed=1,6")
    assert [job.status for job in Grid(RUN).jobs] == ["finished", "not run"]


def test_only_one_seed_of_a_model_keeps_its_figures(project):
    options = ["data=table", "data.path=table.csv", "data.target=y", "comparison.only=[perceptron]"]
    train(RUN, "-m", *options, "comparison.trials=0", "trainer.fast_dev_run=true")
    assert [file.parts[2] for file in RUN.glob("*/*/plots/*.png")] == ["seed0"]
    assert "<h1>table.csv: y</h1>" in page_of(RUN)
    assert "perceptron, seed 0: Test predictions" in page_of(RUN)
