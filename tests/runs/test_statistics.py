import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from qtorch.runs import search
from qtorch.runs.verdicts import Match, Side, judge
from qtorch.tasks.statistics import (
    Estimate,
    direction,
    estimate,
    holm,
    p_value,
    paired_difference,
    tolerance,
    verdict,
)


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
    assert verdict(paired_difference(by_seed, by_sample), "max", 0.01) == "inconclusive"
    assert [verdict(Estimate(0.2, 0.1), d, 0.01) for d in ("max", "min")] == ["better", "worse"]


def test_direction_of_a_metric_is_never_guessed():
    assert [direction(name, {}) for name in ("val_accuracy", "val/loss")] == ["max", "min"]
    assert direction("val/regret", {"minimise": ["regret"]}) == "min"
    with pytest.raises(ValueError, match=r"maximise=\[regret\]"):
        direction("val/regret", {})
    assert verdict(paired_difference([np.inf, 0]), "min", 0.01) == "not finite"


def test_search_covers_each_range_with_its_ends():
    points = search.sample({"a": {"log": [1e-3, 1.0]}, "b": {"values": ["p", "q"]}}, 4)
    assert sorted(point["a"] for point in points) == [0.001, 0.01, 0.1, 1.0]
    assert sorted(point["b"] for point in points) == ["p", "p", "q", "q"]
    with pytest.raises(ValueError, match="range of a"):
        search.sample({"a": {"log": [0, 1]}}, 4)


def test_p_values_match_scipy_and_their_correction_statsmodels():
    differences = np.random.default_rng(0).normal(np.linspace(0, 3, 6)[:, None], size=(6, 5))
    expected = stats.ttest_1samp(differences, 0, axis=1).pvalue
    assert list(map(p_value, differences)) == pytest.approx(expected)
    assert holm(expected) == pytest.approx(multipletests(expected, method="holm")[1])
    assert [p_value([0, 0]), p_value([1, 1]), p_value([np.nan, 1])] == [1, 1e-12, 1]


def test_what_matters_is_absolute_in_shares_and_relative_in_a_unit():
    assert [tolerance("test/acc", 0.5), tolerance("test/rmse", 300)] == [0.01, 6]


def judged(*by_seed, ours=(), rival=()):
    sides = Side("ours", list(ours)), Side("rival", list(rival))
    return judge([Match(*sides, list(one), None, 0.1) for one in by_seed], "max")


AHEAD, BEHIND, LEVEL, NOISY = [1, 1.1, 0.9], [-1, -1.1, -0.9], [0, 0.01, -0.01], [0, 1, -1]


@pytest.mark.parametrize(
    ("by_seed", "doubted", "expected", "why"),
    [
        (AHEAD, None, "better", ""),
        (AHEAD, "ours", "better", ""),
        (AHEAD, "rival", "inconclusive", "rival is behind, but was tired"),
        (BEHIND, "rival", "worse", ""),
        (BEHIND, "ours", "worse", "ours was tired"),
        (LEVEL, None, "no measurable difference", ""),
        (LEVEL, "rival", "inconclusive", "they are level, but rival was tired"),
        (NOISY, None, "inconclusive", "the interval is too wide to show a lead or a tie"),
        ([1], None, "too few runs", ""),
    ],
)
def test_a_verdict_is_earned(by_seed, doubted, expected, why):
    (row,) = judged(by_seed, **({doubted: ["was tired"]} if doubted else {}))
    assert (row["verdict"], row["why"]) == (expected, why)


def test_a_narrow_win_over_one_rival_is_none_among_several():
    narrow = [1, 1.3, 0.7]  # p = 0.029
    assert judged(narrow)[0]["verdict"] == "better"
    assert "correction for the number of rivals" in judged(narrow, NOISY)[0]["why"]


@pytest.mark.parametrize(
    ("options", "best", "expected"),
    [
        ({"log": [1e-3, 1.0]}, 1.0, [10.0]),
        ({"log": [1e-3, 1.0]}, 1e-3, [1e-4]),
        ({"log": [1e-3, 1.0]}, 0.1, []),
        ({"log": [1e-3, 1.0], "limits": [None, 2]}, 1.0, [2]),
        ({"linear": [0.1, 1.0]}, 0.1, [0]),
        ({"linear": [2, 8]}, 2, [1]),
        ({"values": [1, 2, 3, 4]}, 4, []),
    ],
)
def test_a_winning_edge_is_extended_within_its_limits(options, best, expected):
    space = {"a": options}
    points = search.beyond({"a": best}, search.sample(space, 4), space)
    assert [point["a"] for point in points] == expected


@pytest.mark.parametrize(
    ("options", "best"),
    [({"linear": [1, 7]}, 1), ({"linear": [0.0, 1.0]}, 0), ({"log": [1, 8], "limits": [1, 8]}, 8)],
)
def test_a_limit_is_no_edge(options, best):
    space = {"a": options}
    assert search.edges({"a": best}, search.sample(space, 4), space) == {}
