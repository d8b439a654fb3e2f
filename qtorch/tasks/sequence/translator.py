"""An encoder-decoder with one embedding and head around any of the sequence models."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.recurrent import RECURRENT, sized
from qtorch.baselines.transformers import AttentionCoder
from qtorch.data.sequences.pairs import END, PAD, UNKNOWN
from qtorch.sequence import ContextualRNN
from qtorch.support.checks import check_choice

LAYERS: dict[str, Callable[[int, int], Any]] = {
    "contextual": partial(ContextualRNN, batch_first=True),
    "gaussian": partial(ContextualRNN, batch_first=True, contextual=False),
    **RECURRENT,
}


class RecurrentCoder(nn.Module):
    """The decoder starts from the encoder's last state, and sees nothing else of the source."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.encoder = LAYERS[kind](width, width)
        self.decoder = LAYERS[kind](width, width)
        self.memory = self.encoder.memory

    def encode(self, x: Tensor, lengths: Tensor) -> Any:
        return self.encoder(x, lengths=lengths)[1]

    def decode(self, x: Tensor, state: Any, lengths: Tensor | None = None) -> tuple[Tensor, Any]:
        return self.decoder(x, state, lengths=lengths)


class _Network(nn.Module):
    def __init__(
        self, kind: str, n_source: int, n_target: int, max_length: int, width: int
    ) -> None:
        super().__init__()
        self.source = nn.Embedding(n_source, width)
        self.target = nn.Embedding(n_target, width)
        self.coder = (
            AttentionCoder(width, max_length)
            if kind == "transformer"
            else RecurrentCoder(kind, width)
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, n_target))
        self.memory = self.coder.memory


class Translator(nn.Module):
    """`kind` is "contextual", "gaussian", "lstm", "gru", "orthogonal" or "transformer".

    `width` is a number, or else "memory" or "parameters" for the least that has as much of it as
    `match`. Sentences are rows of tokens, closed by END and padded, of at most `max_length`.
    """

    def __init__(
        self,
        kind: str,
        n_source: int,
        n_target: int,
        max_length: int,
        width: int | str = 26,
        match: nn.Module | None = None,
    ) -> None:
        super().__init__()
        check_choice("kind", kind, (*LAYERS, "transformer"))
        self.net = sized(partial(_Network, kind, n_source, n_target, max_length), width, match)
        self.max_length = max_length
        self.memory = self.net.memory

    def _encode(self, source: Tensor) -> Any:
        lengths = (source != PAD).sum(1)
        return self.net.coder.encode(self.net.source(source[:, : lengths.max()]), lengths)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        """The teacher-forced NLL of each target token, and zero for padding."""
        lengths = (target != PAD).sum(1)
        target = target[:, : lengths.max()]
        previous = self.net.target(nn.functional.pad(target, (1, -1), value=END))
        features = self.net.coder.decode(previous, self._encode(source), lengths)[0]
        real = target > PAD
        logits = self.net.head(features[real])
        nll = nn.functional.cross_entropy(logits, target[real], reduction="none")
        return nll.new_zeros(target.shape).masked_scatter(real, nll)

    @torch.no_grad()
    def greedy(self, source: Tensor) -> Tensor:
        """The likeliest known word at each step."""
        state = self._encode(source)
        tokens = [torch.full_like(source[:, :1], END)]
        ended = torch.zeros_like(tokens[0], dtype=torch.bool)
        while len(tokens) <= self.max_length and not ended.all():
            features, state = self.net.coder.decode(self.net.target(tokens[-1]), state)
            logits = self.net.head(features)
            logits[..., [PAD, UNKNOWN]] = -torch.inf
            tokens.append(logits.argmax(-1))
            ended |= tokens[-1] == END
        return torch.cat(tokens[1:], 1)
