"""Held-out likelihood of hidden Markov models, classical or basis-enhanced."""

import copy
from math import inf
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qtorch.baselines.constant import log_frequencies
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
    progress: float


class DensityStudy(Study):
    """The best of `restarts` fits by validation NLL, which is in nats per symbol.

    Each fit has two stages of `steps` Adam steps, and each stage keeps its best weights. The first
    trains a classical HMM at `classical_lr`. The second goes on at `lr`, with the same model or,
    if `enhanced`, with the basis-enhanced one that starts from it.

    The metric `progress` is the fall of the validation NLL over the second half of the steps that
    the chosen model took: the second stage, or for an enhanced model the second half of it.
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
        findings = _score(self.net, data, test)
        findings.metrics["progress"] = best.progress
        findings.tables["Restarts"] = [
            {
                "restart": number,
                "val/nll after stage 1": restart.first_nll,
                "val/nll after stage 2": restart.second_nll,
            }
            for number, restart in enumerate(restarts, start=1)
        ]
        return findings

    def _restart(self, data: Any, steps: int) -> _Restart:
        net: Any = HMM(self.net.n_outcomes, self.net.n_states).to(self.net.start)
        _, first_nll = _fit(net, data, steps, self.classical_lr)
        if self.enhanced:
            net = BasisEnhancedHMM.from_classical(net, NOISE)
        halfway_nll, second_nll = _fit(net, data, steps, self.lr)
        progress = (halfway_nll if self.enhanced else first_nll) - second_nll
        return _Restart(net, first_nll, second_nll, max(0.0, progress))


class SymbolFrequencies(Study):
    """Independent symbols with their frequencies in the training split: an HMM with one state.

    Args:
        n_outcomes: the number of symbols.
        unused: what an experiment sets for all of its models, such as the number of steps.
    """

    def __init__(self, n_outcomes: int, **unused: Any) -> None:
        super().__init__()
        self.net = HMM(n_outcomes, 1)
        self.net.start.requires_grad_(False)  # with one state, neither has any effect
        self.net.transition.requires_grad_(False)

    @torch.no_grad()
    def run(self, data: Any, *, test: bool = True, quick: bool = False) -> Findings:
        self.net.emission.copy_(log_frequencies(data.splits["train"][0], self.net.n_outcomes))
        return _score(self.net, data, test)


@torch.no_grad()
def _score(net: Any, data: Any, test: bool) -> Findings:
    names = ["train", "val", "test"] if test else ["train", "val"]
    scores = {f"{name}/nll": _nll(net, data.splits[name][0]).cpu() for name in names}
    return Findings(
        metrics={name: float(own.mean()) for name, own in scores.items()} | {"memory": net.memory},
        scores={"test/nll": scores["test/nll"].numpy()} if test else {},
    )


def _nll(net: Any, sequences: Tensor) -> Tensor:
    """Each sequence's NLL per symbol. Equal sequences are computed once."""
    distinct, places = sequences.to(net.start.device).unique(dim=0, return_inverse=True)
    return -net.log_prob(distinct)[places] / sequences.shape[1]


def _fit(net: Any, data: Any, steps: int, lr: float) -> tuple[float, float]:
    """Leave `net` at its least validation NLL. Return the first half's least, and that one."""
    (train,) = data.splits["train"]
    (val,) = data.splits["val"]
    optimizer = torch.optim.Adam(net.parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    halfway = least = inf
    best = net.state_dict()
    for step in range(steps + 1):
        if step % max(1, steps // CHECKS) == 0 or step == steps:
            with torch.no_grad():
                score = float(_nll(net, val).mean())
            if score < least:
                least = score
                best = copy.deepcopy(net.state_dict())
        if step == steps // 2:
            halfway = least
        if step < steps:
            optimizer.zero_grad()
            batch = train[torch.randperm(len(train))[: data.batch_size]]
            _nll(net, batch).mean().backward()
            optimizer.step()
            schedule.step()
    net.load_state_dict(best)
    return halfway, least
