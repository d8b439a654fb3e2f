"""Held-out likelihood of hidden Markov models, classical or basis-enhanced."""

import copy
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.sequence import HMM, BasisEnhancedHMM
from qtorch.support.checks import check_positive
from qtorch.tasks.findings import Findings, Study

CHECKS = 15  # validations in each stage
NOISE = 0.02  # added to the classical weights that an enhanced model starts from


class _Restart(NamedTuple):
    """One fit, with its least validation NLL in each stage."""

    net: Any
    first_nll: float
    second_nll: float


class DensityStudy(Study):
    """The best of `restarts` fits by validation NLL, which is in nats per symbol.

    Each fit has two stages of `steps` Adam steps, and each stage keeps its best weights. The first
    trains a classical HMM at `classical_lr`. The second goes on at `lr`, with the same model or,
    if `enhanced`, with the basis-enhanced one that starts from it.
    """

    def __init__(
        self,
        n_outcomes: int,
        n_states: int,
        enhanced: bool = True,
        restarts: int = 3,
        steps: int = 150,
        classical_lr: float = 0.2,
        lr: float = 0.03,
    ) -> None:
        super().__init__()
        check_positive(restarts=restarts, steps=steps)
        self.net = (BasisEnhancedHMM if enhanced else HMM)(n_outcomes, n_states)
        self.enhanced = enhanced
        self.restarts = restarts
        self.steps = steps
        self.classical_lr = classical_lr
        self.lr = lr

    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        steps = 2 if quick else self.steps
        restarts = [self._restart(data, steps) for _ in range(self.restarts)]
        best = min(restarts, key=lambda restart: restart.second_nll)
        self.net.load_state_dict(best.net.state_dict())
        names = ["train", "val", "test"] if test else ["train", "val"]
        with torch.no_grad():
            scores = {f"{name}/nll": _nll(self.net, data.splits[name][0]).cpu() for name in names}
        rows = [
            {
                "restart": number,
                "val/nll after stage 1": restart.first_nll,
                "val/nll after stage 2": restart.second_nll,
            }
            for number, restart in enumerate(restarts, start=1)
        ]
        metrics = {name: float(own.mean()) for name, own in scores.items()}
        return Findings(
            metrics=metrics | {"memory": self.net.memory},
            scores={"test/nll": scores["test/nll"].numpy()} if test else {},
            tables={"Restarts": rows},
        )

    def _restart(self, data: Any, steps: int) -> _Restart:
        net: Any = HMM(self.net.n_outcomes, self.net.n_states).to(self.net.start)
        first_nll = _fit(net, data, steps, self.classical_lr)
        if self.enhanced:
            net = BasisEnhancedHMM.from_classical(net, NOISE)
        second_nll = _fit(net, data, steps, self.lr)
        return _Restart(net, first_nll, second_nll)


def _nll(net: Any, sequences: Tensor) -> Tensor:
    """Each sequence's NLL per symbol. Equal sequences are computed once."""
    distinct, places = sequences.to(net.start.device).unique(dim=0, return_inverse=True)
    return -net.log_prob(distinct)[places] / sequences.shape[1]


def _fit(net: Any, data: Any, steps: int, lr: float) -> float:
    """Leave `net` with the weights of its least validation NLL, and return that."""
    (train,) = data.splits["train"]
    (val,) = data.splits["val"]
    optimizer = torch.optim.Adam(net.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    least = inf
    best = net.state_dict()
    for step in range(steps + 1):
        if step % max(1, steps // CHECKS) == 0 or step == steps:
            with torch.no_grad():
                score = float(_nll(net, val).mean())
            if score < least:
                least = score
                best = copy.deepcopy(net.state_dict())
        if step < steps:
            optimizer.zero_grad()
            batch = train[torch.randperm(len(train))[: data.batch_size]]
            _nll(net, batch).mean().backward()
            optimizer.step()
            schedule.step()
    net.load_state_dict(best)
    return least
