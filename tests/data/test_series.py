"""Reading a series, and cutting it into windows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

from qtorch.data import Series
from qtorch.data.series import scales
from qtorch.data.series.continuation import continued
from qtorch.data.series.windows import Batch

N = 100
WALK = np.random.default_rng(0).normal(size=N).cumsum().round(2)
DAYS = pd.date_range("2021-01-01", periods=N)
HOURS = pd.date_range(end="2024-01-14 23:00", periods=N, freq="h")


def loaded(folder, frame, **options):
    frame.to_csv(folder / "s.csv", index=False)
    data = Series(folder / "s.csv", **{"target": "y", "window": 6, "horizon": 2} | options)
    data.setup()
    return data


def daily(**more):
    return pd.DataFrame({"date": DAYS, "y": WALK} | more)


def whole(data, split):
    return data.windows.batch(data.splits[split][0].numpy())


def notes(data):
    return " | ".join(f"{row['column']}: {row['note']}" for row in data.column_notes())


def last_values(data, path=None, steps=None):
    return continued(data, lambda batch: torch.zeros_like(batch.y), path, steps)


def test_splits_follow_each_other_and_share_no_target(tmp_path):
    data = loaded(tmp_path, daily())
    targets = {name: own[0][:, None] + torch.tensor([1, 2]) for name, own in data.splits.items()}
    spans = {name: (own.min(), own.max()) for name, own in targets.items()}
    assert spans == {"train": (6, 64), "val": (65, 79), "test": (80, 99)}
    batch = whole(data, "test")
    assert_close((batch.y * batch.unit)[0, :, 0], torch.tensor(WALK[80:82] - WALK[79]).float())


@pytest.mark.parametrize("first_changed", [65, 70, 90])
def test_no_input_depends_on_a_later_row(tmp_path, first_changed):
    frame = daily(x=WALK[::-1]).mask(np.arange(3 * N).reshape(N, 3) % 14 == 2).assign(date=DAYS)
    frame.loc[first_changed - 1, "y"] = np.nan  # a gap must not be filled from the future
    before = loaded(tmp_path, frame, covariates="x")
    frame.loc[first_changed:, ["y", "x"]] += 1000
    after = loaded(tmp_path, frame, covariates="x")
    origins = np.arange(5, first_changed)
    for name in ("x", "seasonal", "unit", "mase_unit"):
        assert_close(*(getattr(data.windows.batch(origins), name) for data in (before, after)))


def test_order_repeats_and_empty_rows_are_mended_and_reported(tmp_path):
    clean = whole(loaded(tmp_path, daily()), "train")
    extra = pd.DataFrame({"date": [pd.NaT, DAYS[-1] + pd.Timedelta(days=1)], "y": [7, np.nan]})
    data = loaded(tmp_path, pd.concat([daily().sample(N, random_state=0), daily()[:3], extra]))
    assert_close(whole(data, "train"), clean)
    for remark in ("put in order", "3 repeated", "1 with nothing in 'date'", "1 without a target"):
        assert remark in notes(data)


def test_a_missing_row_is_a_gap_that_is_never_scored(tmp_path):
    data = loaded(tmp_path, daily().drop(index=90))
    assert "1 gap(s) of 1 step(s)" in notes(data)
    assert 90 not in data.splits["test"][0]
    assert data.windows.batch(np.array([88, 89])).is_known.flatten().tolist() == [1, 0, 0, 1]
    emptied = loaded(tmp_path, daily(y=np.where(np.arange(N) == 90, np.nan, WALK)))
    assert_close(whole(data, "test"), whole(emptied, "test"))


def test_a_stray_early_time_costs_no_memory(tmp_path):
    data = loaded(tmp_path, pd.DataFrame({"t": [-(10**12), *range(1, N)], "y": WALK}))
    assert len(data.windows.panel.values) < 2 * N


@pytest.mark.parametrize(
    ("times", "following", "season"),
    [
        (DAYS, ["2021-04-11", "2021-04-12"], 7),
        (DAYS.strftime("%d/%m/%Y"), ["11/04/2021", "12/04/2021"], 7),
        (DAYS.strftime("%m/%d/%y"), ["04/11/21", "04/12/21"], 7),
        (DAYS.strftime("%b %d, %Y"), ["Apr 11, 2021", "Apr 12, 2021"], 7),
        (DAYS.strftime("%Y%m%d"), ["20210411", "20210412"], 7),
        (pd.bdate_range(end="2024-03-08", periods=N), ["2024-03-11", "2024-03-12"], 5),
        (pd.date_range(end="2024-03-03", periods=N, freq="W"), ["2024-03-10", "2024-03-17"], 52),
        (pd.date_range(end="2024-02-29", periods=N, freq="ME"), ["2024-03-31", "2024-04-30"], 12),
        (pd.date_range(end="2023-12-01", periods=N, freq="MS"), ["2024-01-01", "2024-02-01"], 12),
        (pd.period_range(end="2023-12", periods=N, freq="M"), ["2024-01", "2024-02"], 12),
        (pd.period_range(end="2023Q4", periods=N, freq="Q"), ["2024Q1", "2024Q2"], 4),
        (
            pd.date_range(end="2023-12-01", periods=N, freq="MS").strftime("%d.%m.%Y"),
            ["01.01.2024", "01.02.2024"],
            12,
        ),
        (
            pd.date_range(end="2024-01-14 23:00", periods=N, freq="h").strftime(
                "%m/%d/%Y %I:%M %p"
            ),
            ["01/15/2024 12:00 AM", "01/15/2024 01:00 AM"],
            24,
        ),
        (  # the clocks go back within these two
            pd.date_range(end="2023-10-30", periods=N, freq="h", tz="Europe/Berlin"),
            ["2023-10-30 01:00:00+01:00", "2023-10-30 02:00:00+01:00"],
            24,
        ),
        (
            pd.date_range(end="2023-12-01", periods=N, freq="MS", tz="Europe/Berlin"),
            ["2024-01-01 00:00:00+01:00", "2024-02-01 00:00:00+01:00"],
            12,
        ),
        (
            pd.date_range("2020-06-01", periods=N, freq="7D").strftime("%G%V"),
            ["202218", "202219"],
            52,
        ),
        (HOURS.strftime("%Y%m%dT%H%M%S"), ["2024-01-15T00:00:00", "2024-01-15T01:00:00"], 24),
        (HOURS.strftime("%d.%m.%Y, %H:%M"), ["15.01.2024, 00:00", "15.01.2024, 01:00"], 24),
        (HOURS.strftime("%F %T UTC"), ["2024-01-15 00:00:00 UTC", "2024-01-15 01:00:00 UTC"], 24),
        (DAYS.strftime("%d-%m-%y"), ["11-04-21", "12-04-21"], 7),
        (range(1900, 2000), [2000, 2001], 1),
        (np.arange(N) / 10, [10, pytest.approx(10.1)], 1),
    ],
)
def test_times_are_continued_as_they_are_written(tmp_path, times, following, season):
    data = loaded(tmp_path, daily(date=times)[::-1], time="date")
    assert last_values(data) == [{"date": time, "y": WALK[-1]} for time in following]
    assert data.season == season
    assert "gap" not in notes(data)


def test_date_and_hour_may_be_two_columns(tmp_path):
    frame = daily(date=HOURS.strftime("%d/%m/%Y"), time=HOURS.strftime("%H.%M.%S"))
    with pytest.raises(ValueError, match=r"time could be in any of \['date', 'time'\]"):
        loaded(tmp_path, frame)
    data = loaded(tmp_path, frame, time=["date", "time"])
    assert last_values(data)[0]["date time"] == "15/01/2024 00.00.00"


def test_year_and_quarter_may_be_two_columns(tmp_path):
    frame = pd.DataFrame(
        {"year": 2000.0 + np.arange(N) // 4, "quarter": [1, 2, 3, 4] * 25, "y": WALK}
    )
    data = loaded(tmp_path, frame, time=["year", "quarter"])
    assert last_values(data)[0]["year quarter"] == "2025Q1"


@pytest.mark.parametrize("name", ["Time (s)", "t_ms", "timestamp_ns"])
def test_a_time_with_a_unit_is_found(tmp_path, name):
    data = loaded(tmp_path, pd.DataFrame({name: range(N), "y": WALK})[::-1])
    assert last_values(data)[0] == {name: N, "y": WALK[-1]}


def test_year_and_week_may_be_two_columns(tmp_path):
    weeks = pd.date_range("2020-06-01", periods=N, freq="7D").isocalendar()
    data = loaded(tmp_path, weeks.assign(y=WALK), time=["year", "week"])
    assert last_values(data)[0]["year week"] == "2022 W18"
    assert "gap" not in notes(data)


def test_ambiguous_day_and_month_are_asked_for_once(tmp_path):
    frame = daily(date=pd.date_range("2000-01-01", periods=N, freq="MS").strftime("%d/%m/%Y"))
    with pytest.raises(
        ValueError, match=r"row 3.*ambiguous in '01/02/2000'.*%d/%m/%Y.*01 February"
    ):
        loaded(tmp_path, frame)
    assert last_values(loaded(tmp_path, frame, time_format="%d/%m/%Y"))[0]["date"] == "01/05/2008"
    data = loaded(tmp_path, daily(date=DAYS.strftime("%m/%d/%Y")))
    daily(date=DAYS.strftime("%m/%d/%Y"))[:8].to_csv(tmp_path / "new.csv")
    assert last_values(data, tmp_path / "new.csv")[0]["date"] == "01/09/2021"


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (pd.concat([daily(), daily(y=WALK + 1)]), {}, "rows 2 and 102 have the same time.*series="),
        (daily(date=[*DAYS[:-1].astype(str), "soon"]), {}, "row 101.*'soon' is not a time"),
        (daily(date=[*DAYS[:-1].strftime("%Y%m%d"), "20211301"]), {}, "'20211301' is not a time"),
        (daily(date=np.arange(N) ** 1.5), {}, "irregular times.*data.regular=false"),
        (daily(y=[*WALK[:-1], "high"]), {}, r"(?s)'high' is not a number.*missing=\[high\]"),
        (daily(y=np.nan), {}, "no row has a time and a value in column 'y'"),
        (daily()[:5], {}, r"5 step\(s\), and is shorter than its window of 6"),
        (daily()[:10], {}, "too short: its training part"),
        (daily(), {"horizon": 16}, "too short: its validation part"),
        (daily(date=DAYS.strftime("%y-%m-%d")), {}, "day and year are ambiguous.*%y-%m-%d"),
        (
            daily(date=pd.date_range("2024-01-01", periods=N, freq="bh")),
            {"window": 24},
            "too many gaps.*data.regular=false",
        ),
        (daily(), {"covariates": "z"}, "there is no column 'z'"),
        (daily(), {"covariates": "y"}, "'y' is named twice"),
        (daily(), {"target": None}, "data.target=COLUMN"),
        (daily(), {"window": 0}, "window must be a positive"),
        (daily(), {"time_format": "%Q"}, "'%Q' cannot be used"),
        (
            daily(date=pd.date_range("1965", periods=N, freq="MS").strftime("%b-%y")),
            {},
            "century",
        ),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, frame, options, message):
    with pytest.raises(ValueError, match=message):
        loaded(tmp_path, frame, **options)


@pytest.mark.parametrize("options", [{"regular": False}, {"time": False}])
def test_rows_can_be_taken_as_equally_spaced(tmp_path, options):
    data = loaded(tmp_path, daily(date=np.arange(N) ** 1.5), **options)
    assert last_values(data, steps=1) == [{"steps ahead": 1, "y": WALK[-1]}]


def test_several_series_have_their_own_scales_and_share_the_cuts(tmp_path):
    parts = [daily(shop="NA"), daily(shop="b", y=1000 * WALK), daily(shop="tiny")[:3]]
    data = loaded(tmp_path, pd.concat(parts).sort_values("date"), series="shop")
    assert "1 shorter than the window of 6, such as ['tiny']" in notes(data)
    for split in data.splits:
        assert_close(*whole(data, split).x.chunk(2))
    assert last_values(data, steps=1) == [
        {"shop": "b", "date": "2021-04-11", "y": 1000 * WALK[-1]},
        {"shop": "NA", "date": "2021-04-11", "y": WALK[-1]},
    ]
    pd.concat([daily(shop="new"), daily(shop="B")]).to_csv(tmp_path / "new.csv")
    assert last_values(data, tmp_path / "new.csv")[-1]["shop"] == "new"
    assert "1 not in training" in notes(data)


def test_a_series_that_starts_late_is_scaled_without_its_targets(tmp_path):
    def unit(values):
        frame = pd.concat([daily(shop="a"), daily(shop="late", y=values)[80:]])
        return whole(loaded(tmp_path, frame, series="shop"), "test").unit[-1]

    assert unit(WALK) == unit(np.where(np.arange(N) < 86, WALK, 50 * WALK))


def test_labels_among_the_covariates_are_one_hot(tmp_path):
    data = loaded(tmp_path, daily(sky=["sun", "rain"] * 50), covariates="sky")
    assert data.facts()["n_features"] == 6
    assert whole(data, "train").x[0, :2, 1:3].tolist() == [[0, 1], [1, 0]]
    with pytest.raises(ValueError, match="covariates are unknown beyond"):
        last_values(data, steps=3)


def test_the_seasonal_forecast_repeats_the_last_season(tmp_path):
    data = loaded(tmp_path, daily(), window=3)
    rows = continued(data, lambda batch: batch.seasonal, None, 15)
    assert [row["y"] for row in rows] == pytest.approx(np.tile(WALK[-7:], 3)[:15], abs=1e-5)


def test_a_large_level_does_not_swallow_the_changes(tmp_path):
    small = whole(loaded(tmp_path, daily()), "test")
    assert_close(whole(loaded(tmp_path, daily(y=WALK + 1e9)), "test"), small)


def test_trend_and_season_are_found():
    noise = np.random.default_rng(1).normal(size=(50, 400))
    wave = np.sin(np.arange(400) * 2 * np.pi / 9)
    assert all(scales.has_trend([walk]) for walk in noise.cumsum(1))
    assert not any(scales.has_trend([wave + own]) for own in noise)
    assert scales.find_season([wave + 0.1 * noise[0] + np.arange(400)], 24) == 9
    assert scales.find_season([noise[0].cumsum()], 24) == 1


def test_a_grown_file_is_tested_only_on_later_rows(tmp_path):
    trained = loaded(tmp_path, daily()[:50])
    daily().to_csv(tmp_path / "s.csv", index=False)
    data = Series(tmp_path / "s.csv", "y", window=6, horizon=2)
    data.load_state_dict(trained.state_dict())
    with pytest.raises(ValueError, match="has changed since training"):
        data.setup()
    data.use_as_test(tmp_path / "s.csv")
    assert data.splits["test"][0].tolist() == list(range(39, 98))
    daily()[::7].to_csv(tmp_path / "weekly.csv")
    with pytest.raises(ValueError, match="no two rows are one step of 1 day"):
        data.use_as_test(tmp_path / "weekly.csv")


def test_memory_does_not_grow_with_the_window(tmp_path):
    np.savez(tmp_path / "s.npz", y=np.random.default_rng(0).normal(size=50_000))
    tracemalloc.start()
    data = Series(tmp_path / "s.npz", "y", window=1000)
    data.setup()
    batch = Batch(*next(iter(data.train_dataloader())))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch.x.shape == (64, 1000, 2)
    assert peak < 20e6  # copies of all windows would take 400 MB


@pytest.mark.parametrize(
    ("example", "following", "season"),
    [("el_nino", "2011-01", 12), ("co2", "2002-01-05", 52), ("sunspots", 2009, 11)],
)
def test_the_examples_are_read(example, following, season):
    data = Series(example=example)
    data.setup()
    assert (last_values(data)[0]["date"], data.season) == (following, season)
