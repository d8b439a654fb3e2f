import pytest
import torch
from lightning import Trainer

from qtorch import circuits
from qtorch.baselines import ConvFeatures, Perceptron
from qtorch.baselines.feedforward import count_parameters
from qtorch.data import Digits
from qtorch.tasks import Hybrid, Supervised


def hybrid(trunk=None):
    return Hybrid([1, 8, 8], 10, circuits.Reuploading(4, 2, 8), 4, trunk=trunk)


def test_fit_and_reload_without_hydra(tmp_path):
    task, data = Supervised(hybrid(), lr=0.1), Digits()
    trainer = Trainer(
        max_epochs=8, default_root_dir=tmp_path, accelerator="cpu", enable_progress_bar=False
    )
    trainer.fit(task, data)
    accuracy = trainer.test(task, data, verbose=False)[0]["test/acc"]
    path = trainer.checkpoint_callback.best_model_path
    loaded = Supervised.load_from_checkpoint(path, net=hybrid(), weights_only=True)
    x, y = data.splits["test"]
    assert accuracy > 0.85
    assert (loaded(x).argmax(1) == y).to(torch.float32).mean().item() == pytest.approx(accuracy)


@pytest.mark.parametrize("trunk", [lambda: None, lambda: ConvFeatures([1, 8, 8])])
def test_perceptron_is_the_smallest_that_matches(trunk):
    target = hybrid(trunk())
    matched = Perceptron([1, 8, 8], 10, match=target, trunk=trunk())
    narrower = Perceptron([1, 8, 8], 10, hidden=matched[-1].in_features - 1, trunk=trunk())
    assert count_parameters(narrower) < count_parameters(target) <= count_parameters(matched)
