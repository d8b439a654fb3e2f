"""The second device catches what it is there to catch. With a card, CUDA is held to the same."""

import copy
import io

import pytest
import torch
from lightning import Trainer
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.devices import host_traffic, without_float64

MISTAKES = {
    "mixed devices": lambda x: x + torch.ones(3),
    "a device index": lambda x: torch.ones(3)[x.long()],
    "numpy": lambda x: x.numpy(),
    "a CPU generator": lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
}
TRANSFERS = {
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "truth": lambda x: bool(x.any()),
    "cpu": lambda x: x.cpu(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: x.nonzero(),
    "to": lambda x: torch.ones(3).to(x.device),
    "tensor": lambda x: torch.tensor([1.0, 2.0], device=x.device),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "list index": lambda x: x[[0, 2]],
    "host index": lambda x: x[torch.arange(2)],
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_raise(second_device, name):
    with pytest.raises((RuntimeError, TypeError), match=r"device|generator"):
        MISTAKES[name](torch.ones(3, device=second_device))


def test_an_error_in_a_backward_pass_arrives(second_device):
    x = torch.ones(3, device=second_device, requires_grad=True)
    y = 2 * x
    y.register_hook(lambda gradient: gradient + torch.ones(3))
    with pytest.raises(RuntimeError, match="same device"):
        y.sum().backward()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: 1 / 0):
        y = x.sin()
    with pytest.raises(ZeroDivisionError):
        y.sum().backward()


@pytest.mark.parametrize("name", TRANSFERS)
def test_transfers_are_noted(second_device, name):
    x = torch.ones(3, device=second_device)
    with host_traffic(second_device) as traffic:
        TRANSFERS[name](x)
    assert "test_devices.py" in (traffic.reads + traffic.uploads)[0]


def test_work_on_the_device_is_no_traffic(second_device):
    with host_traffic(second_device) as traffic:
        x = torch.randn(3, device=second_device, requires_grad=True)
        order = torch.arange(3, device=second_device).flip(0)
        y = torch.eye(3, device=second_device) @ x[order] * torch.tensor(2.0)
        y[0] = 1.0
        torch.where(y > 0, y, 0.0).sum().backward()
    assert traffic.reads + traffic.uploads == []


def test_float64_can_be_refused(second_device):
    x = torch.ones(3, device=second_device)
    with without_float64(second_device):
        assert x.cpu().double().sum() == 3
        with pytest.raises(TypeError, match="float64"):
            x.double()
    assert x.double().sum() == 3


def test_generators_on_the_device(second_device):
    generators = [torch.Generator(second_device).manual_seed(1) for _ in range(2)]
    assert isinstance(torch.default_generator, torch.Generator)
    assert_close(*(torch.rand(3, device=second_device, generator=g) for g in generators))


def test_a_module_trains_as_on_the_cpu(second_device):
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    net[2].weight = net[0].weight
    x = torch.randn(4, 3)
    results = []
    for device in ("cpu", second_device):
        model = copy.deepcopy(copy.deepcopy(net).to(device)).double()
        optimiser = torch.optim.AdamW(model.parameters(), 0.1)
        output = checkpoint(model, x.double().to(device), use_reentrant=False)
        (output * 1j).exp().conj().imag.sum().backward()
        optimiser.step()
        torch.save(model.state_dict(), file := io.BytesIO())
        results.append(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert_close(*results, check_device=False)


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_rest_of_the_process_is_undisturbed(second_device):
    assert torch.accelerator.is_available() == torch.cuda.is_available()
    assert_close(list(DataLoader(torch.ones(2), 2, pin_memory=True)), [torch.ones(2)])
    trainer = Trainer(logger=False)
    assert trainer.strategy.root_device.type != "other"
