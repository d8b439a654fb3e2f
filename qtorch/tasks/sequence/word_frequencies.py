"""The translator that ignores the source and the words so far."""

from typing import Any

import torch
from torch import Tensor, nn

from qtorch.baselines.constant import log_frequencies
from qtorch.data.sequences.pairs import END, PAD, UNKNOWN
from qtorch.tasks.sequence.translation import TranslationTask
from qtorch.tasks.trivial import Counted


class _Unigrams(nn.Module):
    """As a `Translator`, with one log-probability for each token but PAD, which is the first."""

    memory = 0

    def __init__(self, n_target: int, max_length: int) -> None:
        super().__init__()
        self.log_probs = nn.Parameter(torch.zeros(n_target))
        self.max_length = max_length

    @torch.no_grad()
    def fit(self, target: Tensor) -> None:
        self.log_probs[END:].copy_(
            log_frequencies(target[target != PAD] - END, len(self.log_probs) - END)
        )

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        return -self.log_probs[target]

    def greedy(self, source: Tensor) -> Tensor:
        known = self.log_probs.index_fill(0, source.new_tensor([PAD, UNKNOWN]), -torch.inf)
        return known.argmax().expand(len(source), self.max_length)


class WordFrequencies(Counted, TranslationTask):
    """Give each target token its frequency in the training sentences, the closing one included.

    Args:
        n_target: the size of the target vocabulary.
        max_length: the most tokens in a sentence.
        unused: what an experiment sets for all of its models, such as a learning rate.
    """

    net: Any

    def __init__(self, n_target: int, max_length: int, **unused: Any) -> None:
        super().__init__(_Unigrams(n_target, max_length))  # type: ignore[arg-type]

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self.net.fit(self.training_data().splits["train"][1])
