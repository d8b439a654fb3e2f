"""`experiment=forecast`, through the command line."""

import contextlib
import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from qtorch.baselines.ridge import PENALTIES, Moments, fit_ridge
from tests.experiments import command, train

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(3, 400))


def forecast(folder, columns, *overrides):
    frame = pd.DataFrame({"date": pd.date_range("2020-01-01", periods=400)} | columns)
    frame.sample(frac=1, random_state=0).to_csv(folder / "s.csv", index=False)
    options = [f"data.path={folder / 's.csv'}", "data.time=date", "data.window=8"]
    return train(folder / "run", "experiment=forecast", *options, *overrides)


def printed(name, folder, *arguments):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        command(name, folder / "run" / "checkpoints" / "best.ckpt", *arguments)
    return output.getvalue()


def test_metrics_are_in_the_targets_units_and_skip_gaps(tmp_path):
    values = np.stack([1e6 + 50 * NOISE[0].cumsum(), NOISE[1]], 1)
    values[350, 1] = np.nan
    columns = dict(zip("ab", values.T, strict=True))
    options = ["data.target=[a,b]", "data.horizon=2", "model=forecast/last_value"]
    metrics = forecast(tmp_path, columns, *options)
    last = pd.DataFrame(values).ffill().to_numpy()[319:398]
    errors = np.abs([values[320:399] - last, values[321:400] - last])
    naive = np.abs(np.diff(values[:260], axis=0)).mean(0)
    assert metrics["test/rmse"] == pytest.approx(np.nanmean(errors**2) ** 0.5, rel=1e-5)
    assert metrics["test/mae"] == pytest.approx(np.nanmean(errors), rel=1e-5)
    assert metrics["test/mase"] == pytest.approx(np.nanmean(errors / naive), rel=1e-5)
    findings = json.loads((tmp_path / "run" / "findings.json").read_text())
    each = [row["mae"] for row in findings["tables"]["Test errors of each target"]]
    assert each == pytest.approx(np.nanmean(errors, (0, 1)))
    assert "Test forecasts" in (tmp_path / "run" / "report.html").read_text()
    assert json.loads(printed("evaluate", tmp_path))["test/mase"] == metrics["test/mase"]


def test_autoregression_continues_a_wave_on_a_trend_with_its_dates(tmp_path):
    truth = 3 * np.sin(np.arange(410) / 2) + 0.5 * np.arange(410)
    forecast(tmp_path, {"=y": truth[:400]}, "data.target='=y'", "model=forecast/linear")
    rows = pd.read_csv(io.StringIO(printed("predict", tmp_path, "--steps=10", tmp_path / "s.csv")))
    assert rows["date"].tolist() == [f"2021-02-{day:02}" for day in range(4, 14)]
    assert rows["'=y"].to_numpy() == pytest.approx(truth[400:], abs=0.01)
    assert len(printed("predict", tmp_path).splitlines()) == 2


def test_a_leading_covariate_is_used(tmp_path):
    columns = {"y": 5 * np.roll(NOISE[0], 1) + 0.1 * NOISE[1], "x": NOISE[0]}
    options = ["data.target=y", "data.covariates=[x]", "model=forecast/linear"]
    assert forecast(tmp_path, columns, *options)["test/rmse"] < 0.13


@pytest.mark.parametrize("model", ["quantum", "quantum_reservoir", "gru"])
def test_on_a_random_walk_a_model_is_close_to_the_last_value(tmp_path, model):
    walk = 1000 + (NOISE[2] + 0.1).cumsum()
    options = ["data.target=y", f"model=forecast/{model}", "trainer.max_epochs=4"]
    naive = np.mean(np.diff(walk)[-80:] ** 2) ** 0.5
    assert forecast(tmp_path, {"y": walk}, *options)["test/rmse"] == pytest.approx(naive, rel=0.05)


def test_training_ends_when_validation_stops_improving(tmp_path):
    options = ["data.target=y", "model=forecast/lstm", "model.lr=0", "model.patience=2"]
    for _ in ("first attempt", "resumed"):
        forecast(tmp_path, {"y": NOISE[0]}, *options)
        curves = json.loads((tmp_path / "run" / "findings.json").read_text())["curves"]
        assert curves["Learning curve: loss"]["x"] == [1, 2, 3]
        (tmp_path / "run" / "metrics.json").unlink()


def test_the_other_models_run_in_a_comparison(tmp_path):
    options = ["trainer.fast_dev_run=true", "comparison.trials=0", "comparison.seeds=1"]
    ours = "circuit RNN,contextual RNN"
    options.append(f"comparison.only=[{ours},seasonal last value,echo state network,Transformer]")
    train(tmp_path, "-m", "experiment=forecast", "data.example=sunspots", "data.window=4", *options)
    results = pd.read_csv(tmp_path / "results.csv")
    assert len(results) == 5
    assert np.isfinite(results["test/mase"]).all()


def test_ridge_from_sums_agrees_with_scikit_learn():
    x = RANDOM.normal(size=(2, 30, 10))
    y = x[..., :2] + RANDOM.normal(size=(2, 30, 2))
    is_known = np.ones_like(y, bool)
    is_known[:, ::3, 1] = False
    parts = [Moments(10, 2), Moments(10, 2)]
    for moments, *arrays in zip(parts, x, y, is_known, strict=True):
        for rows in (slice(7), slice(7, None)):
            moments.add(*(torch.tensor(array[rows]) for array in arrays))
    for output, weights in enumerate(fit_ridge(*parts, n_targets=2).T):
        known = is_known[0, :, output]
        inputs, targets = x[:, known], y[:, known, output]
        fits = [
            Ridge(30 * penalty, fit_intercept=False).fit(inputs[0], targets[0])
            for penalty in PENALTIES.tolist()
        ]
        best = max(fits, key=lambda fit: fit.score(inputs[1], targets[1]))
        assert weights.numpy() == pytest.approx(best.coef_)
