import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error

from qtorch.baselines.straight_through import straight_through
from qtorch.runs import load
from qtorch.tasks.born.classifier import calibration
from qtorch.tasks.born.network import KINDS, BinaryNetwork
from tests.experiments import train


@pytest.mark.parametrize("weights", KINDS)
def test_every_kind_of_network_trains_all_its_weights(weights):
    net = BinaryNetwork((1, 7, 7), 3, channels=2, hidden=[5], weights=weights)
    net(torch.randn(8, 1, 7, 7)).square().sum().backward()
    assert all(weight.grad.any() for weight in net.parameters())


@pytest.mark.parametrize(("weights", "lr"), [("born", 0.08), ("straight_through", 0.01)])
def test_fashion_on_digits(tmp_path, weights, lr):
    overrides = "data=digits", f"model.net.weights={weights}", "model.net.hidden=[32]"
    short = "data.batch_size=128", "trainer.max_epochs=8", "model.samples=8", f"model.lr={lr}"
    metrics = train(tmp_path, "experiment=born_fashion", *short, *overrides)
    # Guessing has an accuracy of 0.1 and an AUROC of 0.5.
    assert metrics["test/acc"] > 0.8
    assert metrics["test/nll"] < 0.8
    assert metrics["test/ece"] < 0.3
    assert metrics["test/auroc"] > 0.6
    task, data = load(tmp_path / "checkpoints" / "last.ckpt")
    assert task(data.load()["test"][0][:2]).exp().sum(1).tolist() == pytest.approx([1, 1])


def test_calibration_error_agrees_with_torchmetrics():
    probs, y = (3 * torch.randn(500, 4)).softmax(1), torch.randint(4, (500,))
    ece, _ = calibration(probs.amax(1), probs.argmax(1) == y)
    assert ece == pytest.approx(multiclass_calibration_error(probs, y, 4).item(), abs=1e-5)


def test_straight_through_weights_are_binary_and_train():
    layer = straight_through(torch.nn.Linear(16, 3))
    assert (layer.weight.abs() == 0.25).all()
    layer.weight.sum().backward()
    latent = layer.parametrizations.weight.original
    torch.testing.assert_close(latent.grad, 0.25 / latent.cosh().square())
