"""Fixed features of whole sequences, which make a linear classifier a strong rival."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from qtorch.support.checks import check_positive

_NO_NGRAM = torch.iinfo(torch.int64).max


class BagOfNgrams(nn.Module):
    """The tf-idf vector of a sequence's runs of 1 to `longest` symbols.

    A run that occurs c times has (1 + log c) * (1 + log((1 + N) / (1 + d))), where d of the N
    training sequences have it, and the vector is scaled to length 1. Symbols (batch, time) count
    from 2, since 0 is padding and 1 is unknown. A sequence costs O(time * longest + n_outputs).

    Args:
        n_symbols: the size of the vocabulary.
        longest: the most symbols in a run.
        max_features: only so many runs are kept, those that most training sequences have.
    """

    keys: Tensor  # sorted; each run as the digits of one number
    idf: Tensor

    def __init__(self, n_symbols: int, longest: int = 4, max_features: int = 30_000) -> None:
        super().__init__()
        check_positive(n_symbols=n_symbols, longest=longest, max_features=max_features)
        self.longest = longest
        self.base = (n_symbols + 2) | 1  # odd, so that a number that overflows is a good hash
        self.n_outputs = min(max_features, sum(n_symbols**n for n in range(1, longest + 1)))
        self.register_buffer("keys", torch.full((self.n_outputs,), _NO_NGRAM))
        self.register_buffer("idf", torch.zeros(self.n_outputs))

    def _runs(self, x: Tensor) -> Tensor:
        """The key of each run (batch, runs), or 0 if it has padding or an unknown symbol."""
        runs = [x * (x > 1)]
        for n in range(1, min(self.longest, x.shape[1])):
            start, last = runs[-1][:, :-1], x[:, n:]
            runs.append((start * self.base + last) * ((start != 0) & (last > 1)))
        return torch.cat(runs, 1)

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Choose and weigh the runs by the training sequences."""
        found = []
        n_sequences = 0
        for x in batches:
            runs = self._runs(x).sort(1).values
            is_first = runs.diff(dim=1, prepend=torch.zeros_like(runs[:, :1])) != 0
            found.append(runs[is_first & (runs != 0)])
            n_sequences += len(x)
        keys, counts = torch.cat(found).unique(return_counts=True)
        kept = counts.argsort(descending=True, stable=True)[: self.n_outputs].sort().values
        self.keys.fill_(_NO_NGRAM)[: len(kept)] = keys[kept]
        self.idf.zero_()[: len(kept)] = 1 + ((1 + n_sequences) / (1 + counts[kept])).log()

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        runs = self._runs(x)
        places = torch.searchsorted(self.keys, runs).clamp(max=self.n_outputs - 1)
        counts = self.idf.new_zeros(len(x), self.n_outputs)
        counts.scatter_add_(1, places, (self.keys[places] == runs).to(counts.dtype))
        return nn.functional.normalize(torch.where(counts > 0, 1 + counts.log(), 0) * self.idf)


class RandomConvolutions(nn.Module):
    """The maximum and the share of positive values of many random dilated convolutions.

    This is the idea of ROCKET (Dempster, Petitjean and Webb, 2020). Each kernel has normal weights
    that sum to zero on a few of the channels. Sequences (batch, time, n_features) are continued
    with zeros, and each costs O(time * n_features * taps * n_kernels).

    Args:
        n_features: the number of channels.
        max_length: dilations double until a kernel spans so many steps.
        taps: the weights of a kernel on each channel; an odd number.
        n_kernels: about how many there are. Each gives two outputs.
    """

    weight: Tensor
    bias: Tensor

    def __init__(
        self, n_features: int, max_length: int, taps: int = 9, n_kernels: int = 2000
    ) -> None:
        super().__init__()
        check_positive(n_features=n_features, max_length=max_length, n_kernels=n_kernels)
        if taps < 3 or taps % 2 == 0:
            raise ValueError(f"taps must be odd and at least 3, got {taps}")
        n_dilations = max(1, (max_length - 1) // (taps - 1)).bit_length()
        shape = (n_dilations, -(-n_kernels // n_dilations))
        weight = torch.randn(*shape, n_features, taps)
        n_used = (min(n_features, taps) + 1) ** torch.rand(*shape, 1)  # few channels are likelier
        is_used = torch.rand(*shape, n_features).argsort(-1) < n_used.floor()
        self.register_buffer("weight", (weight - weight.mean(-1, True)) * is_used[..., None])
        self.register_buffer("bias", 2 * torch.rand(shape) - 1)
        self.n_outputs = 2 * self.bias.numel()

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        is_padding = torch.arange(x.shape[1], device=x.device) >= lengths[:, None, None]
        x = x.mT.masked_fill(is_padding, 0)
        features = []
        for level, (weight, bias) in enumerate(zip(self.weight, self.bias, strict=True)):
            response = nn.functional.conv1d(x, weight, bias, padding="same", dilation=1 << level)
            response.masked_fill_(is_padding, -torch.inf)
            features += [response.amax(2), (response > 0).sum(2) / lengths[:, None]]
        return torch.cat(features, 1).to(x.dtype)
