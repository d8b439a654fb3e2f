"""A user's own circuit, task and callback, as the tests' configs name them."""

import os
import signal
from typing import ClassVar

import torch
from lightning import Callback
from torch import nn

from qtorch.data import Digits
from qtorch.tasks import Supervised


class MyCircuit(nn.Module):
    def __init__(self, n_wires):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(n_wires))

    def forward(self, qdev, x):
        for wire, angle in enumerate(self.weight):
            qdev.ry(wires=wire, params=x[:, wire])
            qdev.rx(wires=wire, params=angle)


class Troubled(Supervised):
    """Has dropout, and meets the fault that the environment names as FAULT=kind:step."""

    def training_step(self, batch, batch_idx):
        kind, _, step = os.environ.get("FAULT", "").partition(":")
        loss = super().training_step((nn.functional.dropout(batch[0], 0.1), batch[1]), batch_idx)
        if step != str(self.global_step):
            return loss
        if kind == "interrupt":
            raise KeyboardInterrupt
        if kind.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, kind))
        if kind == "KILL_WHILE_SAVING":
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        return loss * torch.nan if kind == "nan" else loss


class SavesEverything(Supervised):
    def __init__(self, net, **options):
        super().__init__(net, **options)
        self.hparams["net"] = net


class Reshuffled(Digits):
    drawn: ClassVar = []

    def setup(self, stage=None):
        self.drawn.append(torch.rand(()).item())
        super().setup(stage)


class SaveGradients(Callback):
    def on_before_optimizer_step(self, trainer, task, optimizer):
        if trainer.global_step == 0 and trainer.is_global_zero:
            gradients = [weight.grad for weight in task.parameters()]
            torch.save(gradients, f"{trainer.default_root_dir}/gradients.pt")
