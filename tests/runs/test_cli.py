import json
import re
import subprocess
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import hydra
import pytest
import torch
from torch.testing import assert_close

from qtorch.runs import cli
from qtorch.tasks.statistics import direction
from tests.experiments import command, train
from tests.runs.user_code import Reshuffled

ROOT = Path(__file__).parents[2]
EXPERIMENTS = sorted(path.stem for path in (cli.CONFIG_DIR / "experiment").glob("*.yaml"))
QUICK = "trainer.fast_dev_run=true"


def test_help_lists_the_experiments_without_importing_torch():
    arguments = [sys.executable, "-X", "importtime", "train.py", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in EXPERIMENTS)
    assert " torch\n" not in done.stderr


def test_default_run_learns_the_digits_and_fills_its_folder(tmp_path, capsys):
    command(f"hydra.run.dir={tmp_path}")
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert re.search(r"570/570 .*epoch=30.*val/acc=0\.9", capsys.readouterr().err)
    assert metrics["test/acc"] >= 0.95
    files = ["config.yaml", "checkpoints/last.ckpt", "report.html", "logs/version_0/metrics.csv"]
    assert all((tmp_path / name).stat().st_size for name in files)
    assert list(tmp_path.glob("plots/*.png"))
    assert "${" not in (tmp_path / "config.yaml").read_text()


def test_noisy_experiment_plots_accuracy_against_shots_and_noise(tmp_path):
    train(tmp_path, "experiment=hybrid_digits_noisy", QUICK, "model.train_noisy=false")
    curves = json.loads((tmp_path / "findings.json").read_text())["curves"]
    assert len(set(curves["Accuracy against shots"]["lines"][""])) > 1
    assert len(set(curves["Accuracy against noise"]["lines"][""])) > 1


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_compared_model_and_range_names_real_keys(name):
    with hydra.initialize_config_dir(str(cli.CONFIG_DIR), version_base="1.3"):
        facts = ["+facts.metric=test/acc", "+facts.task=classification"]
        base = hydra.compose("config", [f"experiment={name}", *facts])
        assert {direction(base.metric, base), direction(base.objective, base)} <= {"max", "min"}
        keys = defaultdict(dict)  # composing is slow, so models with the same files share one go
        for model in filter(None, base.comparison.models.values()):
            overrides = model.get("overrides", [])
            groups = tuple(o for o in overrides if (cli.CONFIG_DIR / o.partition("=")[0]).is_dir())
            shared = {} if model.get("reference") else base.comparison.space
            space = dict(shared) | dict(model.get("space", {}))
            keys[groups] |= {key: f"{key}=1" for key, options in space.items() if options}
            keys[groups] |= {o.partition("=")[0]: o for o in overrides}
        for overrides in keys.values():
            config = hydra.compose("config", [f"experiment={name}", *overrides.values()])
            assert "_target_" in config.model


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.lrr=1", "Could not override 'model.lrr'"),
        ("experiment=hybrid_digit", "hybrid_digits"),
        ("+model.net.depht=1", "unexpected keyword argument 'depht'"),
        ("+trainer.epochs=1", "unexpected keyword argument 'epochs'"),
        ("circuit.topology=star", "topology must be one of ring"),
        ("circuit={n_wires:40,depth:12}", "40 wires.*fewer entangled wires"),
        ("objective=val/r2", "does not log the objective val/r2.*val/acc"),
        ("trainer.devices=0", "not a valid input.*use trainer=cpu"),
        ("data=table", "data.path has no value"),
    ],
)
def test_bad_setting_is_named(tmp_path, capsys, override, message):
    with pytest.raises(SystemExit) as stop:
        train(tmp_path, override)
    assert re.search(message, f"{stop.value} {capsys.readouterr().err}")


def test_users_own_experiment_and_circuit(tmp_path, capsys):
    for name, text in {
        "circuit/mine": "_target_: tests.runs.user_code.MyCircuit\nn_wires: 3",
        "experiment/mine": "# @package _global_\ndefaults: [{override /circuit: mine}]",
    }.items():
        (tmp_path / "conf" / name).parent.mkdir(parents=True)
        (tmp_path / "conf" / f"{name}.yaml").write_text(text)
    metrics = train(tmp_path / "run", "--config-dir", tmp_path / "conf", "experiment=mine", QUICK)
    assert metrics["parameters"] == (64 + 1) * 3 + 3 + (9 + 1) * 10
    checkpoint = tmp_path / "run" / "checkpoints" / "best.ckpt"
    with pytest.raises(SystemExit, match="--trust tests"):
        command("evaluate", checkpoint)
    capsys.readouterr()
    command("evaluate", checkpoint, "--trust", "tests")
    assert json.loads(capsys.readouterr().out)["test/acc"] == pytest.approx(metrics["test/acc"])


def test_users_module_with_live_arguments_and_its_own_random_split(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "mine.yaml").write_text("_target_: tests.runs.user_code.Reshuffled")
    options = ["--config-dir", tmp_path, "data=mine", QUICK, "trainer.precision=64-true"]
    options.append("model._target_=tests.runs.user_code.SavesEverything")
    Reshuffled.drawn.clear()
    for seed in (0, 1):
        train(tmp_path / str(seed), *options, f"seed={seed}")
    assert len(Reshuffled.drawn) > 2 > len(set(Reshuffled.drawn))


def test_override_reaches_the_models_that_have_its_key(tmp_path):
    options = ["-m", QUICK, "comparison.trials=0", "comparison.seeds=1"]
    train(tmp_path, *options, "model.net.measure=z")
    assert "measure: z" in (tmp_path / "1-hybrid" / "seed0" / "config.yaml").read_text()
    assert (tmp_path / "results.csv").read_text().count('"finished"') == 4


def test_two_processes_match_one(tmp_path):
    """The test split has 359 rows, so padding to equal shares would count one twice."""
    shared = ["circuit=reuploading", "trainer.max_epochs=1", "model.lr=0"]
    shared.append("trainer.callbacks=[{_target_:tests.runs.user_code.SaveGradients}]")
    alone = train(tmp_path / "one", *shared)
    arguments = ["trainer=ddp", "trainer.accelerator=cpu", "trainer.devices=2", *shared]
    arguments.append(f"hydra.run.dir={tmp_path / 'two'}")
    subprocess.run([sys.executable, "train.py", *arguments], check=True, timeout=900)
    together = json.loads((tmp_path / "two" / "metrics.json").read_text())
    assert together | {"seconds": 0} == pytest.approx(alone | {"seconds": 0}, rel=1e-5)
    assert_close(*(torch.load(tmp_path / name / "gradients.pt") for name in ("one", "two")))


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_run_a_comparison(tmp_path, launcher):
    only_one = ["~comparison.models.hybrid", "comparison.trials=0", "comparison.seeds=1"]
    train(tmp_path, "-m", f"launcher={launcher}", QUICK, "circuit=reuploading", *only_one)
    assert (tmp_path / "results.csv").read_text().count('"finished"') == 3


def test_wheel_runs_outside_the_checkout(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    with zipfile.ZipFile(next(WheelBuilder(str(ROOT)).build(directory=str(tmp_path)))) as wheel:
        wheel.extractall(tmp_path / "site")
    (entry_points,) = (tmp_path / "site").glob("*.dist-info/entry_points.txt")
    assert "qtorch-train = qtorch.runs.cli:main" in entry_points.read_text()
    code = "from qtorch.runs import cli; print(cli.CONFIG_DIR); cli.main()"
    arguments = ["-m", QUICK, "circuit=reuploading", "comparison.trials=0", "comparison.seeds=1"]
    printed = subprocess.check_output(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path / "site", text=True
    )
    assert printed.startswith(str(tmp_path / "site" / "qtorch" / "conf"))
    assert list((tmp_path / "site").glob("outputs/hybrid_digits/*/report.html"))
