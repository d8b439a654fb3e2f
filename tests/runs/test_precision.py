"""One experiment for each kind of task, at the precisions where its parts have gone wrong."""

from math import isfinite

import pytest

from tests.experiments import train

META = ["experiment=born_meta", "model.inner_steps=1"]
PAULIS = ["experiment=contextual_pauli", "data.n_train=256", "data.n_test=64"]
LSTM = ["model=sequence/outcome_baseline", "model.net.kind=lstm", "model.net.width=8"]
CLIPPED = ["circuit=reuploading", "circuit.n_wires=2", "+trainer.gradient_clip_val=1.0"]


@pytest.mark.parametrize(
    ("overrides", "precision"),
    [
        (CLIPPED, "bf16-mixed"),
        (CLIPPED, "16-true"),
        (META, "bf16-true"),
        ([*PAULIS, *LSTM], "bf16-mixed"),
        (PAULIS, "bf16-true"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_an_experiment_runs_at_a_lower_precision(tmp_path, overrides, precision):
    options = [*overrides, "trainer.fast_dev_run=true", f"trainer.precision={precision}"]
    metrics = train(tmp_path, *options)
    assert all(map(isfinite, metrics.values()))
    assert any(name.startswith("test/") for name in metrics)
