"""Estimators, bounds and files."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from torch.testing import assert_close

from qtorch import ClassicalShadow
from qtorch.shadows import UncoveredPauliWarning, derandomised_bases, local_paulis, snapshots_needed
from tests.shadows.helpers import BELL, outcomes, pauli, random_state

STATISTICS = ["matched", "mean", "median"]
PROJECTOR_101 = {"".join(s): (-1) ** (s[::2].count("Z")) / 8 for s in product("IZ", repeat=3)}


@pytest.mark.parametrize(
    ("state", "observable", "mean", "variance"),
    [
        (BELL, "XX", 1, 8),
        (BELL, "YY", -1, 8),
        (BELL, "ZZ", 1, 8),
        (BELL, "ZI", 0, 3),
        (BELL, {"ZI": 1, "IZ": 1}, 0, 8),
        (BELL, {"XX": 1, "ZZ": 1}, 2, 14),
        (np.array([1, 1j]) / np.sqrt(2), "Y", 1, 2),
        (np.eye(8)[0b101], PROJECTOR_101, 1, 1.5**3 - 1),
    ],
)
def test_moments_of_one_snapshot(state, observable, mean, variance):
    bases, bits, chances = zip(*outcomes(state), strict=True)
    record = ClassicalShadow(bases, bits)
    values = np.array(
        [
            record[k : k + 1].estimate([observable], "mean", warn=False).values.item()
            for k in range(len(record))
        ]
    )
    assert values @ chances == pytest.approx(mean)
    assert (values - mean) ** 2 @ chances == pytest.approx(variance)


def test_one_computational_shot_reads_a_projector_exactly():
    record = ClassicalShadow.from_state(np.eye(8)[0b101], [[2, 2, 2]] * 20)
    assert {record[k : k + 1].expectations([PROJECTOR_101]).item() for k in range(20)} == {1}


@pytest.mark.parametrize("n_snapshots", [1, 63, 64, 65, 1000])
def test_statistics_follow_their_definitions(n_snapshots):
    rng = np.random.default_rng(n_snapshots)
    bases, bits = rng.integers(3, size=(n_snapshots, 3)), rng.integers(2, size=(n_snapshots, 3))
    strings = ["".join(letters) for letters in product("IXYZ", repeat=3)]
    n_groups = min(n_snapshots, 19)  # ceil(2 ln(2 * 64 / 0.01))
    expected = {name: [] for name in STATISTICS}
    for string in strings:
        wires = [wire for wire, letter in enumerate(string) if letter != "I"]
        match = (bases[:, wires] == ["XYZ".index(string[wire]) for wire in wires]).all(1)
        signs = match * (1 - 2 * bits[:, wires]).prod(1)
        scaled = 3 ** len(wires) * signs
        expected["matched"].append(signs.sum() / max(match.sum(), 1))
        expected["mean"].append(scaled.mean())
        expected["median"].append(np.median([g.mean() for g in np.array_split(scaled, n_groups)]))
    for name, values in expected.items():
        found = ClassicalShadow(bases, bits).estimate(strings, name, warn=False).values
        assert_close(found, torch.tensor(values, dtype=torch.float64))


@pytest.mark.parametrize("ones", [0, 1, 7, 20, 33, 40])
def test_matched_bound_is_the_exact_binomial_interval(ones):
    record = ClassicalShadow([[2]] * 40, [[1]] * ones + [[0]] * (40 - ones))
    low, high = binomtest(ones, 40).proportion_ci(0.9, "exact")
    expected = 2 * max(ones / 40 - low, high - ones / 40)
    assert record.estimate(["Z"], confidence=0.9).errors.item() == pytest.approx(expected)


def test_snapshots_needed():
    strings = local_paulis(4)[-30:]
    assert snapshots_needed(strings, 0.1, 0.99, "median") == 18 * 30_600
    assert snapshots_needed(strings, 0.1, 0.99, "mean") == 16_240
    assert 9 * 200 * np.log(6000) < snapshots_needed(strings, 0.1, 0.99) < 16_240
    assert snapshots_needed([{"XX": -3.0}], 0.3) == snapshots_needed(["XX"], 0.1)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_needed_snapshots_reach_the_error_and_the_bound_holds(statistic):
    state, strings = random_state(2), local_paulis(2)
    exact = torch.tensor([(state.conj() @ pauli(s) @ state).real for s in strings])
    size, missed, exceeded = snapshots_needed(strings, 0.5, 0.9, statistic), 0, 0
    for _ in range(40):
        values, errors, _ = ClassicalShadow.from_state(state, size).estimate(
            strings, statistic, 0.9
        )
        missed += bool(((values - exact).abs() > 0.5).any())
        exceeded += bool(((values - exact).abs() > errors).any())
        assert errors.max() < 0.6
    assert max(missed, exceeded) <= 4


def test_errors_of_a_sum_add_up_whatever_the_signs():
    record = ClassicalShadow.from_state(BELL, 500)
    xx, yy = record.estimate(["XX", "YY"]).errors
    values, errors, _ = record.estimate([{"XX": 2.0, "YY": -3.0}])
    assert values.item() == 5
    assert_close(errors[0], 2 * xx + 3 * yy)


@pytest.mark.parametrize("statistic", STATISTICS)
def test_uncovered_pauli_is_reported_and_bounded(statistic):
    with pytest.warns(UncoveredPauliWarning, match="XY"):
        found = ClassicalShadow([[2, 2]], [[0, 1]]).estimate(["XY", "II"], statistic)
    assert (found.values.tolist(), found.errors.tolist()) == ([0, 1], [1, 0])
    assert found.uncovered == ("XY",)


def test_derandomised_bases_cover_heavy_strings():
    strings = ["X" * 8, "Y" * 8, "ZZZZIIII", "IIIIZZZZ"]
    bases = derandomised_bases(strings, 300)
    assert [(bases == basis).all(1).sum() for basis in range(3)] == pytest.approx([100] * 3, abs=10)
    ghz = np.eye(256)[[0, -1]].sum(0)
    assert ClassicalShadow.from_state(ghz, bases).expectations(strings).tolist() == [1] * 4


def test_derandomised_bases_beat_random_ones():
    state, strings = random_state(4), local_paulis(4)
    designed = ClassicalShadow.from_state(state, derandomised_bases(strings, 450))
    random = ClassicalShadow.from_state(state, 450)
    assert designed.estimate(strings).errors.max() < random.estimate(strings).errors.max()


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_rescaling_statistics_refuse_chosen_bases(statistic):
    designed = ClassicalShadow.from_state(BELL, derandomised_bases(["XX", "ZZ"], 2000))
    for record in (designed[:4], ClassicalShadow(designed.bases, designed.bits)):
        with pytest.raises(ValueError, match="uniformly at random"):
            record.expectations(["XX"], statistic)


@pytest.mark.parametrize("convert", [torch.tensor, np.float64, np.int8, np.asfortranarray, list])
def test_accepts_any_array(convert):
    record = ClassicalShadow(convert([[0, 2], [1, 2]]), convert([[1, 1], [0, 1]]))
    assert record.expectations(["XZ", "iz", "YI"]).tolist() == [1, -1, 1]


def test_record_is_frozen():
    bits = np.zeros((1, 1), np.uint8)
    record = ClassicalShadow([[2]], bits)
    bits[:] = 1
    assert record.expectations(["Z"]).item() == 1
    with pytest.raises(ValueError, match="read-only"):
        record.bits[:] = 1


@pytest.mark.parametrize(
    ("bases", "bits", "message"),
    [
        ([[0, 3]], [[0, 0]], r"bases\[0, 1\] is 3"),
        ([[0, 256]], [[0, 0]], "is 256"),
        ([[0, 1]], [[1, -1]], "eigenvalue"),
        ([[0, 1]], [[2, 1]], "bases, then bits"),
        ([[0, 0.5]], [[0, 0]], "is 0.5"),
        ([[0, 1]], [[0, np.nan]], "is nan"),
        ([["X", "Y"]], [[0, 0]], "must hold numbers"),
        ([0, 1], [0, 1], "snapshots, wires"),
        (np.zeros((0, 2)), np.zeros((0, 2)), "at least one"),
        ([[0, 1], [0]], [[0, 1], [0]], "differ in length"),
        ([[0, 1]], [[0], [1]], r"\(1, 2\) but bits has \(2, 1\)"),
    ],
)
def test_malformed_record(bases, bits, message):
    with pytest.raises(ValueError, match=message):
        ClassicalShadow(bases, bits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([3], "list of Pauli"),
        ([[]], "list of Pauli"),
        ([["Z"]], "2 wires"),
        ([["ZZ"], "mode"], "statistic must"),
        ([["ZZ"], "mean", 95], "between 0 and 1"),
    ],
)
def test_bad_question(arguments, message):
    with pytest.raises(ValueError, match=message):
        ClassicalShadow([[2, 2]], [[0, 0]]).estimate(*arguments)


def test_save_and_load(tmp_path):
    record = ClassicalShadow(
        [[0, 1], [2, 2]], [[1, 0], [0, 1]], random_bases=False, fingerprint="a"
    )
    record.save(tmp_path / "new" / "record")
    np.testing.assert_equal(vars(ClassicalShadow.load(tmp_path / "new" / "record")), vars(record))
    np.savez(tmp_path / "lab.npz", recipes=record.bases, bits=record.bits)
    foreign = ClassicalShadow.load(tmp_path / "lab.npz")
    assert (foreign.bases.tolist(), foreign.fingerprint) == ([[0, 1], [2, 2]], None)


def test_bad_files(tmp_path):
    ClassicalShadow.from_state(BELL, 100).save(path := tmp_path / "record.npz")
    for content in (path.read_bytes()[:200], b"", b"0,1\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not an NPZ"):
            ClassicalShadow.load(path)
    for arrays, message in [
        ({"bits": [[0]]}, "bases and bits"),
        ({"bits": [[0]], "bases": [[0]], "format": 3}, "upgrade"),
        ({"bits": np.array([[None]]), "bases": [[0]]}, "plain arrays"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(ValueError, match=message):
            ClassicalShadow.load(path)
