"""Classical models of the graph task, and the rows that need no training."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.recurrent import RECURRENT
from qtorch.baselines.transformers import WindowTransformer
from qtorch.data.sequences.graphs import GraphRecords
from qtorch.sequence.batches import check_range
from qtorch.sequence.distributions import draw
from qtorch.sequence.graph_measurements import (
    DIGITS,
    N_QUERIES,
    GraphMeasurements,
    answer_index,
    answer_law,
    dots,
)
from qtorch.support.checks import check_choice, check_positive
from qtorch.tasks.findings import Findings, Study
from qtorch.tasks.sequence.graph import judge

FLOOR = 1e-9  # what a sketch gives to an answer that it takes for impossible


class GraphNetwork(nn.Module):
    """An "lstm", "gru" or "orthogonal" RNN or a "transformer", with a step per weight and query.

    Embeddings know their step. That of a query sums one vector for each site's (a, b) and one for
    the last answer. The head, which has a hidden layer, also sees that embedding.
    """

    def __init__(self, kind: str, n_sites: int, width: int) -> None:
        super().__init__()
        check_choice("kind", kind, (*RECURRENT, "transformer"))
        check_positive(width=width)
        self.task = GraphMeasurements(n_sites)
        self.core: Any = (
            WindowTransformer(width, self.task.n_edges + N_QUERIES)
            if kind == "transformer"
            else RECURRENT[kind](width, width)
        )
        self.memory = self.core.memory
        self.edge = nn.Embedding(4 * self.task.n_edges, width)
        self.site = nn.Embedding(64 * n_sites, width)
        self.last_answer = nn.Embedding(4 * N_QUERIES, width)
        self.head = nn.Sequential(
            nn.Linear(2 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, 4)
        )

    def _logits(self, answers: Tensor, x: Tensor) -> Tensor:
        """(batch, query, answer), each from the earlier answers alone."""
        weights, a, b = self.task.split(x)
        queries = self.site(_by_place(8 * a + b, 64)).mean(2)
        queries = queries + self.last_answer(_by_place(nn.functional.pad(answers, (1, -1)), 4)) / 2
        features = self.core(torch.cat([self.edge(_by_place(weights, 4)), queries], 1))[0]
        return self.head(torch.cat([features[:, -N_QUERIES:], queries], 2))

    def log_prob(self, answers: Tensor, x: Tensor) -> Tensor:
        answers = check_range("answers", answers, 0, 3)
        logits = self._logits(answers, x)
        return -nn.functional.cross_entropy(logits.mT, answers, reduction="none").sum(1)

    @torch.no_grad()
    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        answers = x.new_zeros(len(x), N_QUERIES, dtype=torch.long)
        for query in range(N_QUERIES):
            answers[:, query] = draw(self._logits(answers, x)[:, query].softmax(1), generator)
        return answers


def _by_place(tokens: Tensor, n_values: int) -> Tensor:
    """Give each place on the last axis tokens of its own."""
    return tokens + n_values * torch.arange(tokens.shape[-1], device=tokens.device)


class _Tabulated:
    """A model that gives its whole law, (batch, 256)."""

    def law(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def log_prob(self, answers: Tensor, x: Tensor) -> Tensor:
        return self.law(x).gather(1, answer_index(answers))[:, 0].log()

    def sample(self, x: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
        return DIGITS.to(x.device)[draw(self.law(x), generator)]


class Frequencies(_Tabulated):
    """Ignores x, and answers as often as the training answers do."""

    def __init__(self, answers: Tensor) -> None:
        self.counts = answer_index(answers)[:, 0].bincount(minlength=256) + 0.5

    def law(self, x: Tensor) -> Tensor:
        return (self.counts / self.counts.sum()).to(x.device).expand(len(x), -1)


class Sketch(_Tabulated):
    """Keeps of the graph only A v mod 4, for `n_probes` fixed random v: 2 n bits for each.

    It tests b = A a by b.v = a.(A v), which a wrong b passes with a chance of at most
    2**-n_probes. Each answer's law depends on the queries so far alone.
    """

    def __init__(self, n_sites: int, n_probes: int = 16, seed: int = 0) -> None:
        check_positive(n_probes=n_probes)
        self.task = GraphMeasurements(n_sites)
        generator = torch.Generator().manual_seed(seed)
        self.probes = torch.randint(4, (n_probes, n_sites), generator=generator)
        self.bits = 2 * n_sites * n_probes

    def law(self, x: Tensor) -> Tensor:
        laws = []
        for part in self.task.chunks(x):
            weights, a, b = self.task.split(part)
            sites = torch.arange(self.task.n_sites, device=x.device).expand(len(part), -1)
            images = dots(self.probes.to(x.device), self.task.rows(weights, sites)) % 4
            laws.append(self._answer(images, a, b))
        return torch.cat(laws)

    def _answer(self, images: Tensor, a: Tensor, b: Tensor) -> Tensor:
        residuals = dots(b, self.probes.to(a.device)) - dots(a, images)
        # If b = A a and a shifts two sites, then a A a = 2 a_j b_j mod 8 at either of them.
        site = a[:, 2].argmax(1)[:, None, None]
        energy = 2 * dots(a.take_along_dim(site, 2), b.take_along_dim(site, 2))
        joint = answer_law(a, b, residuals, energy)
        # After a wrong test that need not be a law, so make each step one.
        law = joint.new_ones(len(joint), 1)
        for query in range(N_QUERIES):
            step = joint.unflatten(1, (4**query, 4, -1)).sum(3).clamp(min=FLOOR)
            law = (law[..., None] * step / step.sum(2, keepdim=True)).flatten(1)
        return law


class ReferenceStudy(Study):
    """Score the exact "quantum" solution, a "sketch", or the answers' "frequencies".

    `bits` counts the bits, or the qubits, that the model keeps of the graph.
    """

    def __init__(self, kind: str, n_probes: int = 16, seed: int = 0) -> None:
        super().__init__()
        check_choice("kind", kind, ("quantum", "sketch", "frequencies"))
        self.kind = kind
        self.n_probes = n_probes
        self.seed = seed

    def run(self, data: GraphRecords, *, test: bool = True, quick: bool = False) -> Findings:
        data.setup()
        model: Any
        if self.kind == "quantum":
            model, bits = data.task, 2 * data.task.n_sites
        elif self.kind == "sketch":
            model = Sketch(data.task.n_sites, self.n_probes, self.seed)
            bits = model.bits
        else:
            model, bits = Frequencies(data.splits["train"][1]), 0
        findings = judge(model, data, "test" if test else "val", self.device)
        findings.metrics["bits"] = bits
        return findings
