"""Train and score a `Translator`."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
from sacrebleu.metrics import BLEU, CHRF
from torch import Tensor

from qtorch.data.sequences.pairs import PAD, SentencePairs, Words, tokenize
from qtorch.tasks.findings import Findings
from qtorch.tasks.sequence.translator import Translator
from qtorch.tasks.training import Task

Batch = tuple[Tensor, Tensor]
N_EXAMPLES = 8
CHUNK = 512


class TranslationTask(Task):
    """Train a translator on `SentencePairs`, and score its translations.

    The metric `nll` is the cross-entropy in nats per target token, the closing one included. BLEU
    and chrF score greedy translations, in lower case, against all of a sentence's references.

    Args:
        net: a `Translator`, which encodes a sentence and decodes its translation.
        lr: the first learning rate, which falls to zero along a cosine.
        weight_decay: the weight decay of the optimiser, which is AdamW by default.
    """

    # torch has no matrix solves in half precision. The classical rivals are treated alike.
    needs_float32_weights = True

    def __init__(self, net: Translator, lr: float = 0.01, weight_decay: float = 0.0) -> None:
        super().__init__(lr, weight_decay)
        self.net = net

    def _step(self, stage: str, batch: Batch) -> Tensor:
        nll = self.net(*batch)
        nll = nll[batch[1][:, : nll.shape[1]] != PAD]
        self.tally(stage, nll=nll)
        return nll.mean()

    def translate(self, sentences: list[str], data: SentencePairs) -> list[str]:
        """Greedy translations, in lower case. Words outside the vocabulary are read as <unk>.

        Args:
            sentences: the texts to translate.
            data: the data module that the model was trained on, which has the vocabularies.
        """
        tokens = list(map(tokenize, sentences))
        for sentence, words in zip(sentences, tokens, strict=True):
            if not 0 < len(words) < self.net.max_length:
                raise ValueError(
                    f"{sentence[:80]!r} has {len(words)} words and marks, but this model was "
                    f"trained on 1 to {self.net.max_length - 1}"
                )
        return [re.sub(" (?=[.,;:!?])", "", text) for text in self._translate(tokens, data)]

    def _translate(self, sentences: Sequence[Words], data: SentencePairs) -> list[str]:
        source, target = data.vocabularies
        chunks = (sentences[start : start + CHUNK] for start in range(0, len(sentences), CHUNK))
        batches = (self.net.greedy(source.encode(chunk).to(self.device)) for chunk in chunks)
        return [target.decode(row) for batch in batches for row in batch.tolist()]

    def findings(self, data: SentencePairs) -> Findings:
        sources = list(data.test_references)
        outputs = self._translate(sources, data)
        known = [list(map(" ".join, own)) for own in data.test_references.values()]
        references: Any = list(zip_longest(*known))
        metrics = {
            "test/bleu": BLEU(force=True).corpus_score(outputs, references).score,
            "test/chrf": CHRF().corpus_score(outputs, references).score,
            "memory": self.net.memory,
        }
        totals = [
            self.net(source.to(self.device), target.to(self.device)).sum(1).cpu()
            for source, target in data.test_dataloader()
        ]
        # The mean is a ratio of sums over sentences; linearised, each contributes this much.
        total = torch.cat(totals)
        count = (data.splits["test"][1] != PAD).sum(1).float()
        mean = total.sum() / count.sum()
        examples = [
            {"source": " ".join(source), "reference": own[0], "translation": output}
            for source, own, output in zip(sources[:N_EXAMPLES], known, outputs, strict=False)
        ]
        return Findings(
            metrics=metrics,
            scores={"test/nll": (mean + (total - mean * count) / count.mean()).numpy()},
            tables={"Test sentences": examples},
        )
