"""Each kind of row in the table of changes. tests/released holds what a release really stored."""

import pytest
import torch

from qtorch.runs import checkpoints, migration
from qtorch.runs.folders import RunFolder
from qtorch.runs.migration import Argument, Choice, Target

CIRCUIT = {"_target_": "qtorch.old.Ansatz", "layers": 2, "n_wires": 3}
UPGRADED = {"_target_": "qtorch.new.Ansatz", "depth": 3, "n_wires": 3}


@pytest.fixture
def made_up_changes(monkeypatch):
    changes = [
        Target("qtorch.old", "qtorch.new"),
        Choice("model=old_mlp", "model=new/mlp"),
        Argument("Ansatz", "layers", "depth", lambda layers: layers + 1),
    ]
    monkeypatch.setitem(migration.CHANGES, 1, changes)


@pytest.mark.usefixtures("made_up_changes")
def test_only_qtorchs_own_names_change():
    others = [CIRCUIT | {"_target_": "mine.Ansatz"}, {"_target_": "qtorch.older.Net", "layers": 2}]
    config = {"model": {"parts": [CIRCUIT, *others]}}
    assert migration.upgrade_config(config, 1) == {"model": {"parts": [UPGRADED, *others]}}
    assert migration.upgrade_config(config, 2) == {"model": {"parts": [CIRCUIT, *others]}}


@pytest.mark.usefixtures("made_up_changes")
def test_an_index_is_upgraded_once():
    def index(version, overrides, point):
        model = {"overrides": overrides, "chosen": dict(point), "trials": {"trial0": dict(point)}}
        return {"format": version, "models": [model]}

    stored = index(1, ["model=old_mlp", "circuit.layers=1", "a.layers=1"], {"circuit.layers": 4})
    expected = index(2, ["model=new/mlp", "circuit.depth=2", "a.layers=1"], {"circuit.depth": 5})
    for _ in range(2):
        stored = migration.upgrade_index(stored, {"circuit": UPGRADED})
        assert stored == expected


def test_a_config_that_is_saved_again_is_upgraded_once(tmp_path, monkeypatch):
    deeper = Argument("Ansatz", "depth", "depth", lambda depth: depth + 1)
    monkeypatch.setitem(migration.CHANGES, 1, [deeper])
    (tmp_path / "config.yaml").write_text("circuit: {_target_: qtorch.Ansatz, depth: 1}")
    run = RunFolder(tmp_path)
    run.save_config(run.config())
    assert run.config() == {"circuit": {"_target_": "qtorch.Ansatz", "depth": 2}}


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("qtorch.tasks.shadows.cube_root.inverse_exponent", "studies.* not a module class"),
        ("qtorch.tasks.shadows.cube_root.Findings", "studies.* not a module class"),
        ("mine.Model", "--trust mine"),
    ],
)
def test_trust_is_checked_on_the_upgraded_names(tmp_path, target, message):
    config = {"model": {"_target_": target}, "data": {}, "seed": 0}
    torch.save({"state_dict": {}, "qtorch": {"format": 1, "config": config}}, tmp_path / "a.ckpt")
    with pytest.raises(ValueError, match=message):
        checkpoints.load(tmp_path / "a.ckpt")
