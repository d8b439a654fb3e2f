"""An identifier is ignored or comes with a warning, and a measurement gets neither."""

import numpy as np
import pandas as pd
import pytest

from tests.data.test_table import loaded, notes, saved

RNG = np.random.default_rng(0)
ROWS = 120
SORTED = pd.DataFrame({"size": RNG.normal(size=ROWS).round(2), "label": np.repeat(["a", "b"], 60)})
SCATTERED = RNG.choice(10**6, ROWS, replace=False)
PATIENTS = np.arange(ROWS) // 3
UNEVEN_VISITS = np.concatenate([RNG.integers(0, 20, 60), RNG.integers(20, 40, 60)])
SECONDS = 1.7e9 + np.cumsum(RNG.random(ROWS) * 500).round(2)

IGNORED = {
    "zero-padded": ("obs", [f"{k:08}" for k in SCATTERED]),
    "prefixed": ("obs", [f"S-{k}" for k in SCATTERED]),
    "beyond float64": ("obs", [10**18 + k for k in range(ROWS)]),
    "name in one word": ("recordid", SCATTERED),
    "patient, as a number": ("patient", UNEVEN_VISITS),
    "patient, as a code": ("Subject", [f"P{k}" for k in UNEVEN_VISITS]),
    "patient, in one word": ("PATIENTID", UNEVEN_VISITS),
    "timestamp": ("timestamp", RNG.permutation(SECONDS)),
    "whole seconds": ("t", SECONDS.astype(int)),
    "date as a number": ("visit_date", 20200101 + PATIENTS),
    "index from Arrow": ("__index_level_0__", SCATTERED),
}
DOUBTFUL = {
    "scattered": ("obs", SCATTERED),
    "groups in order": ("plant", PATIENTS // 2),
    "groups of one size": ("plant", RNG.permutation(PATIENTS)),
    "groups of one class": ("plant", UNEVEN_VISITS),
    "groups with codes": ("plant", [f"P{k}" for k in RNG.permutation(UNEVEN_VISITS)]),
    "groups with names": ("plant", ["x" * (k + 1) for k in UNEVEN_VISITS]),
    "groups with zeros": ("plant", [f"{k:04}" for k in RNG.permutation(UNEVEN_VISITS)]),
    "rows copied": ("obs", np.concatenate([RNG.permutation(60) % 50, 50 + np.arange(60) % 50])),
    "seconds with decimals": ("t", SECONDS),
}
MEASUREMENTS = {
    "age": RNG.integers(18, 80, ROWS),
    "humid": RNG.random(ROWS),
    "month": [f"{k:02}" for k in RNG.integers(1, 13, ROWS)],
    "customer": ["new", "old"] * 60,
    "up to date": [True, False] * 60,
}


def with_column(folder, name, values):
    return loaded(saved(folder, SORTED.assign(**{name: values}).to_csv(index=False)))


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize("kind", IGNORED)
def test_identifier_is_ignored(tmp_path, kind):
    assert list(with_column(tmp_path, *IGNORED[kind]).schema["features"]) == ["size"]


@pytest.mark.parametrize("kind", DOUBTFUL)
def test_possible_identifier_is_announced(tmp_path, kind):
    name, values = DOUBTFUL[kind]
    with pytest.warns(UserWarning, match=rf"could be an identifier; 'data.drop=\[{name}\]'"):
        table = with_column(tmp_path, name, values)
    assert "could be an identifier" in notes(table)[name]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurement_is_used(tmp_path, name):
    assert name in with_column(tmp_path, name, MEASUREMENTS[name]).schema["features"]


@pytest.mark.filterwarnings("ignore:column")
@pytest.mark.parametrize("name", [None, "obs"])
def test_parquet_index_is_no_feature_and_stays_with_new_rows(tmp_path, name):
    frame = SORTED.drop(index=[3, 70]).rename_axis(name)
    frame.to_parquet(tmp_path / "t.parquet")
    table = loaded(tmp_path / "t.parquet")
    assert list(table.schema["features"]) == ["size"]
    _, others = table.read_new_rows(tmp_path / "t.parquet")
    assert others[name or "index"].tolist() == frame.index.tolist()
