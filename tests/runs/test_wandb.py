import random
from unittest import mock

import pytest
import wandb
import yaml
from omegaconf import OmegaConf
from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

from qtorch.runs import cli, job
from tests.experiments import command, train

SWEEPS = sorted((cli.CONFIG_DIR / "sweep").glob("*.yaml"))


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    yield
    wandb.teardown()


def sampled_command(path):
    """The values that an agent might draw, and the arguments that it would pass."""
    sweep, rng, values = yaml.safe_load(path.read_text()), random.Random(0), {}
    for key, options in sweep["parameters"].items():
        if "min" in options:
            draw = rng.randint if isinstance(options["min"], int) else rng.uniform
            values[key] = draw(options["min"], options["max"])
        else:
            values[key] = rng.choice(options.get("values") or [options["value"]])
    macros = create_sweep_command_args({"args": {key: {"value": v} for key, v in values.items()}})
    assert sweep["command"][:3] == ["${env}", "${interpreter}", "${program}"]
    arguments = [a for word in sweep["command"][3:] for a in macros.get(word[2:-1], [word])]
    return sweep, values, arguments


@pytest.mark.parametrize("path", SWEEPS, ids=lambda path: path.stem)
def test_sweep_values_reach_the_config(path, tmp_path):
    _, values, arguments = sampled_command(path)
    with mock.patch.object(job, "run") as run:
        command(*arguments, f"hydra.run.dir={tmp_path}")
    config = run.call_args.args[0]
    settings = {key: OmegaConf.select(config, key) for key in values}
    assert all(OmegaConf.is_dict(v) or v == values[key] for key, v in settings.items())


def test_sweep_command_logs_its_metric(tmp_path):
    sweep, _, arguments = sampled_command(cli.CONFIG_DIR / "sweep" / "hybrid.yaml")
    metrics = train(tmp_path / "run", *arguments, "trainer.fast_dev_run=true")
    (record,) = tmp_path.glob("run/wandb/offline-run-*/*.wandb")
    assert sweep["metric"]["name"].encode() in record.read_bytes()
    assert not any(name.startswith("test/") for name in metrics)


def test_each_job_is_one_grouped_run_with_config_metrics_and_plots(tmp_path):
    options = [
        "logger=wandb",
        "trainer.fast_dev_run=true",
        "comparison.trials=0",
        "comparison.seeds=1",
    ]
    with mock.patch.object(wandb, "init", wraps=wandb.init) as init:
        train(tmp_path / "study", "-m", *options)
    assert {call.kwargs["group"] for call in init.call_args_list} == {"hybrid_digits/study"}
    assert len({call.kwargs["name"] for call in init.call_args_list}) == 4
    runs = list(tmp_path.glob("study/*/seed0/wandb/offline-run-*"))
    assert len(runs) == 4
    for run in runs:
        record = next(run.glob("*.wandb")).read_bytes()
        assert all(word in record for word in (b"test/acc", b"target_mean"))
        assert list(run.glob("files/media/images/plots/*.png"))


def test_the_best_checkpoint_is_uploaded_on_request(tmp_path):
    train(tmp_path, "logger=wandb", "+logger.log_model=true", "trainer.fast_dev_run=true")
    (record,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert b"model.ckpt" in record.read_bytes()


def test_default_logger_starts_no_wandb(tmp_path):
    with mock.patch.object(wandb, "init") as init:
        train(tmp_path, "trainer.fast_dev_run=true")
    init.assert_not_called()


def test_a_resumed_run_stays_one_run(tmp_path):
    options = [
        "logger=wandb",
        "model=perceptron",
        "circuit=reuploading",
        "trainer.fast_dev_run=true",
    ]
    run = tmp_path / "run"
    train(run, *options)
    for lost in (["metrics.json"], ["metrics.json", "wandb-id.txt"]):  # format 1 has no such file
        for name in lost:
            (run / name).unlink()
        with mock.patch.object(wandb, "init", wraps=wandb.init) as init:
            train(run, *options)
        (identity,) = {
            path.stem.removeprefix("run-") for path in run.glob("wandb/offline-*/*.wandb")
        }
        assert (init.call_args.kwargs["id"], init.call_args.kwargs["resume"]) == (identity, "allow")
