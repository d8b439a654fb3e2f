import csv
import json
import shutil

import pytest
import torch
import yaml

from qtorch.runs import fitting
from qtorch.runs.summary import Summary
from qtorch.tasks import Curve, Findings, Study
from tests.experiments import command, train

NAME = '=HYPERLINK("x")<script>$a^$'
CALLS = []


class Parabola(Study):
    """Validation is best at x = 2 and the test at x = 4, so a leak would change the choice."""

    stop_after = None

    def __init__(self, x, offset, seed):
        super().__init__()
        self.x, self.offset, self.seed = x, offset, seed

    def run(self, data, *, test=True, quick=False):
        if len(CALLS) == self.stop_after:
            raise KeyboardInterrupt
        CALLS.append((self.x, self.offset, self.seed, test))
        if self.offset < 0 and self.seed == 1:
            raise ValueError("out of luck")
        metrics = {"val/loss": (self.x - 2) ** 2, "size": self.offset}
        if test:
            metrics["test/nll"] = (self.x - 4) ** 2 + self.offset + 0.01 * self.seed * self.offset
        return Findings(metrics, curves={NAME: Curve(NAME, "y", [1, 2], {"": [self.seed, 1]})})


@pytest.fixture
def compare(tmp_path):
    experiment = {
        "defaults": [{"override /data": "none"}, {"override /model": "parabola"}],
        "metric": "test/nll",
        "comparison": {
            "space": {"model.x": {"linear": [1, 4]}},
            "plots": [{"x": "size", "y": "test/nll"}],
            "models": {
                NAME: {},
                "rival": {"overrides": ["model.offset=3"], "baseline": True},
                "edge": {"space": {"model.x": {"linear": [-1, 2]}}, "baseline": True},
                "unlucky": {"overrides": ["model.offset=-1"], "baseline": True},
            },
        },
    }
    model = {"_target_": f"{__name__}.Parabola", "x": 0, "offset": 1, "seed": "${seed}"}
    for name, text in {
        "experiment/toy.yaml": "# @package _global_\n"
        + yaml.safe_dump(experiment, sort_keys=False),
        "model/parabola.yaml": yaml.safe_dump(model),
    }.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    CALLS.clear()
    return lambda *more: train(
        tmp_path / "out", "-m", "--config-dir", tmp_path, "experiment=toy", *more
    )


def test_comparison_from_interruption_to_rebuilt_report(compare, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(Parabola, "stop_after", 18)
    with pytest.raises(KeyboardInterrupt):
        compare()
    monkeypatch.setattr(Parabola, "stop_after", None)
    with pytest.raises(SystemExit, match="1 of 12 runs failed"):
        compare()
    assert (
        len(CALLS) == 4 * (4 + 3) + 1
    )  # nothing finished was repeated, and one range was extended
    assert [test for *_, test in CALLS] == [False] * 17 + [True] * 12
    assert {x for x, *_ in CALLS[17:]} == {2}

    page = (tmp_path / "out" / "report.html").read_text()
    for text in (page, capsys.readouterr().out):
        assert "is better than rival" in text
        assert "2 of 3" in text
        assert "no measurable difference between" in text
        assert "unlucky, seed 1: failed: out of luck" in text
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 3
    with (tmp_path / "out" / "results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["model"], rows[0]["test/nll"]) == (12, f"'{NAME}", "5.0")

    shutil.move(tmp_path / "out", tmp_path / "moved")
    (tmp_path / "moved" / "report.html").unlink()
    command("report", tmp_path / "moved")
    assert (tmp_path / "moved" / "report.html").read_text() == page


def test_a_given_value_is_not_tuned_and_a_models_identity_cannot_be_given(compare, tmp_path):
    with pytest.raises(SystemExit, match=r"model\.offset is what sets the model 'rival' apart"):
        compare("model.offset=2")
    compare("model.x=3", "comparison.seeds=1")
    assert [(x, test) for x, *_, test in CALLS] == [(3, True)] * 4


def test_only_the_named_models_run_and_a_single_candidate_needs_no_trial(compare):
    with pytest.raises(SystemExit, match="names 'rivl'; the models are"):
        compare("comparison.only=[rivl]")
    compare("comparison.only=[rival,edge]", "comparison.trials=1", "comparison.seeds=1")
    assert [(round(2.5), 3, 0, True), (round(0.5), 1, 0, True)] == CALLS


def test_a_pair_with_an_unknown_name_is_pointed_out(compare, capsys):
    compare("comparison.pairs=[[edge,rivl]]", "comparison.only=[edge]", "comparison.trials=0")
    assert "comparison.pairs names 'rivl'" in capsys.readouterr().out


def test_a_study_moves_to_the_trainers_device(compare, monkeypatch):
    seen = []
    monkeypatch.setattr(fitting, "first_device", lambda _: torch.device("meta"))
    monkeypatch.setattr(
        Parabola, "run", lambda self, *_, **__: seen.append(self.device) or Findings()
    )
    compare("comparison.only=[edge]", "comparison.trials=0", "comparison.seeds=1")
    assert seen == [torch.device("meta")]


def test_listed_values_make_a_plain_grid(compare, tmp_path):
    compare("model.x=5,6")
    losses = [
        json.loads(p.read_text())["val/loss"] for p in sorted(tmp_path.glob("out/*/metrics.json"))
    ]
    assert losses == [9, 16]


@pytest.mark.parametrize(("extensions", "x", "edges"), [(0, 0, 1), (1, 1, 1), (2, 2, 1), (3, 2, 0)])
def test_a_range_is_extended_until_its_edge_loses(compare, tmp_path, extensions, x, edges):
    compare(
        "comparison.only=[edge]",
        "comparison.models.edge.space={model.x:{linear:[-3,0]}}",
        f"comparison.extensions={extensions}",
        "comparison.seeds=1",
    )
    (model,) = Summary(tmp_path / "out").models
    assert (CALLS[-1][0], len(model.doubts())) == (x, edges)


def test_a_range_is_not_extended_to_chase_an_nll_that_is_nearly_zero(compare, monkeypatch):
    def run(self, *_, **__):
        CALLS.append(self.x)
        return Findings(dict.fromkeys(["val/loss", "val/nll", "test/nll"], 0.1**self.x))

    monkeypatch.setattr(Parabola, "run", run)
    compare("comparison.only=[rival]", "comparison.seeds=1")
    assert CALLS[4:] == [5, 4]  # one step beyond the range, and then the final run


def test_a_reference_is_neither_tuned_nor_a_contender(compare, tmp_path):
    compare(
        "+comparison.models.zero.reference=trivial",
        "comparison.only=[zero,rival]",
        "comparison.seeds=2",
    )
    summary = Summary(tmp_path / "out")
    assert [row["model"] for row in summary.results()] == ["rival", "zero (trivial)"]
    assert (summary.models[1].trials, summary.differences()) == ([], [])


def test_a_reference_keeps_the_value_that_sets_it_apart(compare):
    row = "+comparison.models.zero={reference:trivial,overrides:['model.x=7']}"
    compare(row, "comparison.only=[edge,zero]", "model.x=3", "comparison.seeds=1")
    assert [x for x, *_ in CALLS] == [3, 7]
