"""Classical models of p(outcomes | inputs), with the `log_prob` and `sample` of `QuantumRNN`."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.automaton import Automaton
from qtorch.baselines.recurrent import RECURRENT, sized
from qtorch.baselines.second_order import SecondOrderRNN
from qtorch.baselines.transformers import WindowTransformer
from qtorch.data.sequences.paulis import PauliRecords
from qtorch.sequence import HMM
from qtorch.sequence.batches import check_range
from qtorch.sequence.distributions import draw
from qtorch.support.checks import check_choice
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.sequence.measurement import excess_nll, judge_outcomes


class OutcomeNetwork(nn.Module):
    """A network that reads each input together with its outcome, as a collapsing memory does.

    Every input has its own linear head, which predicts its outcome from the steps before.
    """

    def __init__(self, core: Any, width: int, n_inputs: int, n_outcomes: int) -> None:
        super().__init__()
        self.n_inputs = n_inputs
        self.n_outcomes = n_outcomes
        self.memory = core.memory
        n_tokens = 1 + n_inputs * n_outcomes  # 0 starts a sequence
        reads_tokens = isinstance(core, SecondOrderRNN)
        self.embed = nn.Identity() if reads_tokens else nn.Embedding(n_tokens, width)
        self.core = core
        self.head = nn.Linear(width, n_inputs * n_outcomes)

    def _logits(self, previous: Tensor, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        """(batch, time, n_outcomes), where `previous` numbers the last input and its outcome."""
        check_range("x", x, 0, self.n_inputs - 1)
        features, state = self.core(self.embed(previous), state)
        outcomes = torch.arange(self.n_outcomes, device=x.device)
        columns = x[..., None] * self.n_outcomes + outcomes
        return self.head(features).gather(2, columns), state

    def log_prob(self, outcomes: Tensor, x: Tensor) -> Tensor:
        check_range("outcomes", outcomes, 0, self.n_outcomes - 1)
        previous = nn.functional.pad(1 + x * self.n_outcomes + outcomes, (1, -1))
        logits = self._logits(previous, x, None)[0]
        return -nn.functional.cross_entropy(logits.mT, outcomes, reduction="none").sum(1)

    @torch.no_grad()
    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        previous = torch.zeros_like(x[:, :1])
        state = None
        outcomes = []
        for token in x.split(1, 1):
            logits, state = self._logits(previous, token, state)
            outcomes.append(draw(logits[:, 0].softmax(1), generator)[:, None])
            previous = 1 + token * self.n_outcomes + outcomes[-1]
        return torch.cat(outcomes, 1)


class OutcomeBaseline(nn.Module):
    """An "lstm", "gru", "orthogonal" or "second_order" RNN, a "transformer" or an "hmm".

    Tokens are (batch, time). `width` is a number of units or states, or else "memory" or
    "parameters" for the least that has as much of it as `match`. A Transformer sees the last
    `window` steps.
    """

    def __init__(
        self,
        kind: str,
        n_inputs: int,
        n_outcomes: int,
        width: int | str,
        match: nn.Module | None = None,
        window: int = 12,
    ) -> None:
        super().__init__()
        check_choice("kind", kind, (*RECURRENT, "second_order", "transformer", "hmm"))

        def build(n: int) -> nn.Module:
            if kind == "hmm":
                return HMM(n_outcomes, n, n_inputs)
            core: nn.Module
            if kind == "second_order":
                core = SecondOrderRNN(1 + n_inputs * n_outcomes, n)
            elif kind == "transformer":
                core = WindowTransformer(n, window)
            else:
                core = RECURRENT[kind](n, n)
            return OutcomeNetwork(core, n, n_inputs, n_outcomes)

        self.net = sized(build, width, match)
        self.memory = self.net.memory

    def log_prob(self, outcomes: Tensor, x: Tensor) -> Tensor:
        return self.net.log_prob(outcomes, x)

    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        return self.net.sample(x, generator=generator)


def frequencies(data: PauliRecords) -> Automaton:
    """The model without memory: how often each Pauli gave each outcome in unfocused training."""
    x, y, _ = (part[data.n_focused :] for part in data.splits["train"])
    model = Automaton(len(data.task.paulis), 2, pseudocount=0.5, max_states=1)
    model.fit(y, x)
    return model


class OutcomeReference(Study):
    """Score the "exact" law of the measurements, or the "frequencies" of each Pauli's outcomes."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        check_choice("kind", kind, ("exact", "frequencies"))
        self.kind = kind

    def run(self, data: PauliRecords, *, test: bool = True, quick: bool = False) -> Findings:
        data.setup()
        model = data.task if self.kind == "exact" else frequencies(data).to(self.device)
        findings = judge_outcomes(model, data, self.device) if test else Findings()
        for split in ("val", "test") if test else ("val",):
            x, y, least = (part.to(self.device) for part in data.splits[split])
            excess = float(excess_nll(model, data, x, y).mean())
            findings.metrics[f"{split}/excess"] = excess
            findings.metrics[f"{split}/nll"] = excess + float(least.mean()) / data.length
        return findings
