import csv
import json
import shutil

import numpy as np
import pytest
import torch
import yaml
from scipy import stats

from qtorch.runs import fitting, search
from qtorch.tasks import Curve, Findings, Study
from qtorch.tasks.statistics import Estimate, direction, estimate, paired_difference, verdict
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
    assert len(CALLS) == 4 * (4 + 3)  # nothing finished was repeated
    assert [test for *_, test in CALLS] == [False] * 16 + [True] * 12
    assert {x for x, *_ in CALLS[16:]} == {2}

    page = (tmp_path / "out" / "report.html").read_text()
    for text in (page, capsys.readouterr().out):
        assert "is better than rival" in text
        assert "2 of 3" in text
        assert "no measurable difference between" in text
        assert "edge: the best model.x, 2, is the highest tried" in text
        assert "unlucky, seed 1: failed: out of luck" in text
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 2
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


def test_intervals_match_scipy():
    ours, theirs = np.random.default_rng(0).normal(size=(2, 5))
    low, high = stats.ttest_rel(ours, theirs).confidence_interval()
    assert paired_difference(ours - theirs) == pytest.approx(((low + high) / 2, (high - low) / 2))
    assert estimate([3.0]) == (3.0, np.inf)


@pytest.mark.parametrize(
    ("mean", "margin", "text"),
    [
        (0.97493, 0.0172, "0.975 ± 0.017"),
        (-1e-8, 0.0098, "0.0000 ± 0.0098"),
        (38698, 0, "38,698"),
        (0.12345678, np.inf, "0.1235"),
    ],
)
def test_a_mean_is_as_precise_as_its_margin(mean, margin, text):
    assert str(Estimate(mean, margin)) == text


def test_one_lucky_test_sample_is_no_verdict():
    by_seed, by_sample = [0.01] * 3, [1.0] + [0.0] * 99
    assert verdict(paired_difference(by_seed, by_sample), "max") == "no measurable difference"
    assert [verdict(Estimate(0.2, 0.1), d) for d in ("max", "min")] == ["better", "worse"]


def test_direction_of_a_metric_is_never_guessed():
    assert [direction(name, {}) for name in ("val_accuracy", "val/loss")] == ["max", "min"]
    assert direction("val/regret", {"minimise": ["regret"]}) == "min"
    with pytest.raises(ValueError, match=r"maximise=\[regret\]"):
        direction("val/regret", {})
    assert verdict(paired_difference([np.inf, 0]), "min") == "not finite"


def test_search_covers_each_range_with_its_ends():
    points = search.sample({"a": {"log": [1e-3, 1.0]}, "b": {"values": ["p", "q"]}}, 4)
    assert sorted(point["a"] for point in points) == [0.001, 0.01, 0.1, 1.0]
    assert sorted(point["b"] for point in points) == ["p", "p", "q", "q"]
    with pytest.raises(ValueError, match="range of a"):
        search.sample({"a": {"log": [0, 1]}}, 4)
