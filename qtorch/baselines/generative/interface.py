"""What the task `Generative` asks of a model."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from qtorch.support.checks import check_positive
from qtorch.support.drawing import uniform


class BitModel(nn.Module):
    """A distribution over `n_wires` bits. Bits are 0 and 1 in the dtype of the weights.

    Attributes:
        takes_steps: whether gradient descent on `loss` follows `start`.
        has_likelihood: whether `log_prob` is tractable.
        can_sample: whether `sample` is.
        max_samples: the most independent samples that it has, if there is a limit.
        judged_by: "nll" or "mmd", whichever picks the best epoch and the best settings.
        optimizer: builds the optimiser, if AdamW does not suit the model.
    """

    takes_steps = True
    has_likelihood = True
    can_sample = True
    max_samples: int | None = None
    judged_by = "nll"
    optimizer: Callable[..., torch.optim.Optimizer] | None = None

    def __init__(self, n_wires: int) -> None:
        super().__init__()
        check_positive(n_wires=n_wires)
        self.n_wires = n_wires

    def start(self, bits: Tensor) -> None:
        """Set whatever has a closed form from all training rows, (rows, n_wires)."""

    def loss(self, bits: Tensor) -> Tensor:
        """What a training step minimises on a batch."""
        return -self.log_prob(bits).mean()

    def log_prob(self, bits: Tensor) -> Tensor:
        """(rows, n_wires) -> (rows,), in nats."""
        raise NotImplementedError

    def sample(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """(count, n_wires)."""
        raise NotImplementedError


def smoothed_mean(bits: Tensor) -> Tensor:
    """Each bit's frequency of 1, with half a count added to both values."""
    return (bits.sum(0) + 0.5) / (len(bits) + 1)


def bit_log_prob(logits: Tensor, bits: Tensor) -> Tensor:
    """Σ_i log P(bit i), where P(1) = sigmoid(logit): (rows, n) -> (rows,)."""
    losses = nn.functional.binary_cross_entropy_with_logits(logits, bits, reduction="none")
    return -losses.sum(-1)


def draw_bits(logits: Tensor, generator: torch.Generator | None) -> Tensor:
    levels = uniform(logits.shape, torch.float32, logits.device, generator)
    return (levels < logits.sigmoid()).to(logits.dtype)
