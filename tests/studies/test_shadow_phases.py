import json
from functools import reduce
from itertools import product

import numpy as np
import pytest
import torch
from qiskit.quantum_info import SparsePauliOp
from scipy import stats

from qtorch import ClassicalShadow
from qtorch.data.records import chain
from qtorch.data.records.labelled import LabelledRecords
from qtorch.tasks.shadows.phases import local_expectations
from tests.experiments import train

TO_EIGENBASIS = [np.array([[1, 1], [1, -1]]) / 2**0.5, np.array([[1, -1j], [1, 1j]]) / 2**0.5]
TO_EIGENBASIS.append(np.eye(2))


def ground_state(n_wires, h, j, g):
    terms = [
        (("I" * place + letters).ljust(n_wires, "I"), -weight)
        for letters, weight in (("X", h), ("ZZ", j), ("ZXZ", g))
        for place in range(n_wires + 1 - len(letters))
    ]
    return np.linalg.eigh(SparsePauliOp.from_list(terms).to_matrix())[1][:, 0]


@pytest.mark.parametrize("couplings", [(0.6, 0.3, 0.1), (0.25, 0.6, 0.15), (0.25, 0.15, 0.6)])
def test_joint_outcomes_follow_exact_diagonalisation(couplings):
    n_wires, n_snapshots = 5, 400_000
    state = ground_state(n_wires, *couplings)
    rotations = (reduce(np.kron, bases) for bases in product(TO_EIGENBASIS, repeat=n_wires))
    expected = np.concatenate([abs(rotation @ state) ** 2 for rotation in rotations])
    expected *= n_snapshots / expected.sum()
    covariance = chain.ground_covariance(n_wires, *couplings)
    record = chain.measure(covariance, n_snapshots, np.random.default_rng(0))
    cells = np.ravel_multi_index([*record.bases.T, *record.bits.T], [3] * n_wires + [2] * n_wires)
    seen = np.bincount(cells, minlength=len(expected))
    assert not seen[expected < 1e-9].any()
    common = expected > 5
    chi_squared = ((seen - expected)[common] ** 2 / expected[common]).sum()
    assert stats.chi2.sf(chi_squared, common.sum()) > 1e-4


def test_a_long_chain_has_pfeutys_long_range_order():
    covariance = chain.ground_covariance(50, h=0.8, j=1, g=0)
    record = chain.measure(covariance, 10_000, np.random.default_rng(0))
    far = record.expectations([{f"Z{k} Z{k + 18}": 0.1 for k in range(11, 21)}])
    assert float(far) == pytest.approx((1 - 0.8**2) ** 0.25, abs=0.03)


def test_the_phase_counts_the_modes_without_energy():
    for h, j, g in np.random.default_rng(0).dirichlet(np.ones(3), 100):
        assert chain.phase(h, j, g) == (abs(np.roots([-g, -j, h])) < 1).sum()


def test_the_rivals_read_the_records_own_estimates():
    record = ClassicalShadow.from_state(torch.randn(8, dtype=torch.complex64), 500)
    strings = [f"{a}0 {b}2" for a, b in product("XYZ", repeat=2)]
    np.testing.assert_allclose(
        local_expectations([record], 2, False)[0], record.expectations(strings)
    )
    singles = ["ZII", "IZI", "IIZ"]
    pooled = np.average(record.expectations(singles), weights=record.matches(singles))
    assert local_expectations([record], 0, True)[0, 2] == pytest.approx(pooled)


@pytest.fixture
def rows(tmp_path):
    """Two states whose wires all look alike: only their pairs tell them apart."""
    (tmp_path / "records").mkdir()
    states = {"even": torch.tensor([1.0, 0, 0, 1]), "odd": torch.tensor([0.0, 1, -1, 0])}
    rows = [(f"records/{label}{k}.npz", label) for label in states for k in range(10)]
    for place, (name, label) in enumerate(rows):
        ClassicalShadow.from_state(states[label], 200 + place).save(tmp_path / name)
    return rows


def write(folder, rows, header="file,label", separator=","):
    (folder / "labels.csv").write_text("\n".join([header, *map(separator.join, rows)]))
    return folder / "labels.csv"


def test_a_users_records_are_classified(tmp_path, rows):
    table = write(tmp_path, rows, "file,state")
    overrides = ["data.target=state", "model.bandwidths=[1]", "model.gammas=[1]"]
    metrics = train(tmp_path / "run", "experiment=shadow_phases", f"data.path={table}", *overrides)
    assert metrics["test/acc"] == metrics["test/rival_acc"] == 1
    assert metrics["test/constant_acc"] <= 0.5
    assert "odd9.npz" in json.dumps(json.loads((tmp_path / "run" / "inputs.json").read_text()))


def test_a_table_as_users_save_it(tmp_path, rows):
    clean = LabelledRecords(write(tmp_path, rows)).load()
    rows[3] = (rows[3][0], " EVEN")
    data = LabelledRecords(write(tmp_path, [*rows, ("", "")], "My runs\n\nFile;Label", ";"))
    torch.testing.assert_close(data.load(), clean)
    assert data.classes == ["even", "odd"]


def test_all_bad_rows_are_named_at_once(tmp_path, rows):
    ClassicalShadow.from_state(torch.ones(8), 10).save(tmp_path / "wide.npz")
    rows += [rows[0], ("absent.npz", "odd"), ("wide.npz", ""), ("labels.csv", "odd")]
    with pytest.raises(ValueError, match="cannot be used") as error:
        LabelledRecords(write(tmp_path, rows)).load()
    for part in ["snapshots of row 2", "row 23", "row 24 has no label", "3 wires", "not an NPZ"]:
        assert part in str(error.value)
    with pytest.raises(ValueError, match=r"no column 'phase'(.|\n)*data.target"):
        LabelledRecords(tmp_path / "labels.csv", target="phase").load()


def test_the_chains_phases_are_learned(tmp_path):
    sizes = ["data.n_records=100", "data.n_wires=16", "data.n_snapshots=100"]
    grids = ["model.bandwidths=[1]", "model.gammas=[1]", "model.reaches=[2]"]
    metrics = train(tmp_path, "experiment=shadow_phases", *sizes, *grids)
    assert min(metrics["test/acc"], metrics["test/rival_acc"]) > metrics["test/constant_acc"] + 0.2
