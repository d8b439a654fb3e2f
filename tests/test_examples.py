"""Each program in examples/ runs as a user would run it, and its model learns."""

import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
CLASSIFIERS = sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"forecast_series"})


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and return the numbers that it printed, by label."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        printed = re.findall(r"(test [\w ]+): ([\d.]+)", capsys.readouterr().out)
        return {label: float(number) for label, number in printed}

    return run


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier_learns(run, name):
    assert run(name)["test accuracy"] > 0.75  # guessing gives 0.1 or 0.5


def test_forecaster_beats_the_last_value(run):
    errors = run("forecast_series")
    assert errors["test RMSE of quantum RNN"] < errors["test RMSE of last value"] / 2
