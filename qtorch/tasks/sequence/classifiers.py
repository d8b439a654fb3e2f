"""Networks that map the padded batches of `LabelledSequences` to logits."""

import copy
from math import inf
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from qtorch.baselines.fitted import LinearModel
from qtorch.baselines.sequence_features import BagOfNgrams
from qtorch.data.labelled.ragged import FIRST_SYMBOL, Ragged, lengths_of

PENALTIES = [10 ** (-power / 2) for power in range(-2, 13)]  # from 10 down to 1e-6
ROWS_PER_CHUNK = 256


class SequenceClassifier(nn.Module):
    """A linear head on `encoder`, for `Supervised`. Padding changes no prediction.

    Args:
        encoder: maps steps (batch, time, n_features) and lengths (batch,) to
            (batch, `encoder.n_outputs`), as a `SequenceEncoder` does.
        n_outputs: the number of classes.
        n_symbols: the size of the vocabulary, or 0 if the encoder takes the steps as they are.
        n_features: the size of a symbol's learned embedding. An unknown symbol starts at zero.
    """

    def __init__(
        self, encoder: nn.Module, n_outputs: int, n_symbols: int = 0, n_features: int = 0
    ) -> None:
        super().__init__()
        self.embed: nn.Module = nn.Identity()
        if n_symbols:
            gain = max(n_symbols, n_features) ** 0.5  # for unit variance, as numbers have
            vectors = nn.init.orthogonal_(torch.empty(n_symbols, n_features), gain)
            table = nn.functional.pad(vectors, (0, 0, FIRST_SYMBOL, 0))
            self.embed = nn.Embedding.from_pretrained(table, freeze=False)
        self.encoder: Any = encoder
        self.head: nn.Module = nn.Linear(encoder.n_outputs, n_outputs)  # type: ignore[arg-type]

    def features(self, x: Tensor) -> Tensor:
        return self.encoder(self.embed(x), lengths_of(x))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


class SequenceReadout(SequenceClassifier):
    """Logistic regression on the features of a frozen encoder, to be trained by `Fitted`.

    The features are standardised, unless they are a sparse `BagOfNgrams`. The penalty is lowered
    until the validation loss stops improving.

    Args:
        encoder: maps steps `(batch, time, n_features)` and lengths `(batch,)` to
            `(batch, encoder.n_outputs)`, as a `SequenceEncoder` does.
        n_outputs: the number of classes.
        n_symbols: the size of the vocabulary, or 0 if the encoder takes the steps as they are.
        n_features: the size of a symbol's embedding, which is random and frozen too.
    """

    head: LinearModel
    mean: Tensor
    scale: Tensor

    def __init__(
        self, encoder: nn.Module, n_outputs: int, n_symbols: int = 0, n_features: int = 0
    ) -> None:
        super().__init__(encoder, n_outputs, n_symbols, n_features)
        self.requires_grad_(False)
        size = self.encoder.n_outputs
        self.head = LinearModel([size], n_outputs)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # scaling would magnify the rounding
            return self.head((self.features(x) - self.mean) / self.scale)

    @torch.no_grad()
    def fit(self, train: tuple[Ragged, Tensor], val: tuple[Ragged, Tensor]) -> None:
        if isinstance(self.encoder, BagOfNgrams):
            self.encoder.fit(train[0].split(ROWS_PER_CHUNK))
            x, val_x = self._sparse_features(train[0]), self._sparse_features(val[0])
        else:
            x, val_x = self._dense_features(train[0]), self._dense_features(val[0])
            spread = x.std(0)
            scale = np.where(spread > 1e-5, spread, inf) * len(spread) ** 0.5  # rows of length 1
            self.mean.copy_(torch.from_numpy(x.mean(0)))
            self.scale.copy_(torch.from_numpy(scale))
            x, val_x = (x - x.mean(0)) / scale, (val_x - x.mean(0)) / scale
        best_loss = inf
        trial = copy.deepcopy(self.head).cpu().double()
        for trial.penalty in PENALTIES:
            trial.solve(x, train[1])
            logits = torch.from_numpy(val_x @ trial.weight.numpy().T) + trial.bias
            loss = float(nn.functional.cross_entropy(logits, val[1].flatten()))
            if loss < best_loss:
                best_loss = loss
                self.head.load_state_dict(trial.state_dict())
            elif loss > 1.05 * best_loss:
                break

    def _chunks(self, sequences: Ragged) -> Any:
        for x in sequences.split(ROWS_PER_CHUNK):
            x = x.to(self.mean.device, self.mean.dtype if x.is_floating_point() else None)
            yield self.features(x).cpu().double().numpy()

    def _sparse_features(self, sequences: Ragged) -> Any:
        return sparse.vstack([sparse.csr_array(chunk) for chunk in self._chunks(sequences)])

    def _dense_features(self, sequences: Ragged) -> Any:
        return np.vstack(list(self._chunks(sequences)))
