"""The cube root task, and every model of the three experiments."""

import pytest
import torch

from qtorch.data.cube_roots import CubeRoots, from_bits, in_half, power
from qtorch.runs import load
from qtorch.studies.shadows.cube_root import CubeRootShadow, fit_start, inverse_exponent
from tests.experiments import train

# Guessing scores 0.1 on digits and 0.5 on cube roots. A quick run takes two gradient steps.
LEAST_ACCURACY = {
    "shadows/flipped": 0.2,
    "shadows/ridge": 0.8,
    "shadows/logistic": 0.2,
    "shadows/explicit": 0.2,
    "shadows/fourier": 0.7,
    "shadows/mlp": 0.2,
    "shadows/cube_root": 0.95,
    "shadows/cube_root_mlp": 0.4,  # without the factors, it can only guess
}


def test_cube_roots_modulo_55():
    assert inverse_exponent(55) == 27
    roots = power(torch.tensor([2, 3, 7, 8, 13]), 27, 55)
    assert roots.tolist() == [18, 42, 28, 2, 7]
    assert in_half(roots, 10, 55).tolist() == [1, 0, 1, 0, 0]
    assert in_half(power(torch.arange(55), 27, 55), 10, 55).sum() == 28


def test_fitted_start_has_the_fewest_errors():
    for _ in range(30):
        roots, labels = torch.randint(55, (12,)), torch.randint(2, (12,))
        errors = (in_half(roots, torch.arange(55)[:, None], 55) != labels).sum(1)
        assert errors[fit_start(roots, labels, 55)] == errors.min()


@pytest.mark.parametrize("n_bits", [8, 9, 20, 31])
def test_shadow_model_learns_cube_roots(n_bits):
    data = CubeRoots(n_bits, n_train=100, n_held_out=20)
    data.setup()
    inputs = from_bits(torch.cat([x for x, _ in data.splits.values()]))
    assert (len(inputs.unique()), data.modulus.bit_length()) == (140, n_bits)
    assert CubeRootShadow(data.modulus).run(data).metrics["test/acc"] >= 0.9


@pytest.mark.parametrize(
    ("experiment", "model", "extra"),
    [
        ("shadow_flipped", "shadows/flipped", "test/acc_shadowed"),
        ("shadow_flipped", "shadows/ridge", "val/loss"),
        ("shadow_flipped", "shadows/logistic", "val/loss"),
        ("shadow_surrogate", "shadows/explicit", "test/acc_surrogate"),
        ("shadow_surrogate", "shadows/fourier", "val/loss"),
        ("shadow_surrogate", "shadows/mlp", "val/loss"),
        ("shadow_cube_root", "shadows/cube_root", "val/acc"),
        ("shadow_cube_root", "shadows/cube_root_mlp", "val/acc"),
    ],
)
def test_experiment_runs_and_its_checkpoint_predicts(tmp_path, experiment, model, extra):
    arguments = [f"experiment={experiment}", f"model={model}", "trainer.fast_dev_run=true"]
    metrics = train(tmp_path, *arguments, *["snapshots=[100,1000]"] * ("flipped" in experiment))
    assert extra in metrics
    assert metrics["test/acc"] > LEAST_ACCURACY[model]
    assert metrics.get("test/acc_surrogate", metrics["test/acc"]) == pytest.approx(
        metrics["test/acc"]
    )
    task, data = load(tmp_path / "checkpoints" / "last.ckpt")
    data.setup()
    x, y = data.splits["test"]
    output = task(x)
    hits = (output if output.dim() == 1 else output.argmax(1)) == y
    assert hits.float().mean().item() == pytest.approx(metrics["test/acc"])


def test_trees_leave_the_test_split_alone_while_tuning(tmp_path):
    arguments = ["model=shadows/cube_root_trees", "trainer.fast_dev_run=true", "test=false"]
    metrics = train(tmp_path, "experiment=shadow_cube_root", *arguments)
    assert 0.4 < metrics["val/acc"] < 0.6
    assert "test/acc" not in metrics
