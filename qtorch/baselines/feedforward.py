"""Perceptrons and a small convolutional trunk."""

from collections.abc import Sequence
from math import prod

import torch
from torch import nn


def count_parameters(module: nn.Module) -> int:
    """Trainable real numbers; a complex one counts twice."""
    return sum(p.numel() * (1 + p.is_complex()) for p in module.parameters() if p.requires_grad)


class ConvFeatures(nn.Sequential):
    """A small convolutional trunk, from images `(batch, *input_shape)` to flat features.

    Each stage is a 5 x 5 convolution of stride 2, batch norm and a ReLU.

    Args:
        input_shape: the channels, height and width of one image.
        channels: the output channels of each stage.
    """

    def __init__(self, input_shape: Sequence[int], channels: Sequence[int] = (16, 32)) -> None:
        super().__init__()
        for before, after in zip([input_shape[0], *channels], channels, strict=False):
            convolution = nn.Conv2d(before, after, 5, stride=2, padding=2, bias=False)
            self.extend([convolution, nn.BatchNorm2d(after), nn.ReLU()])
        self.append(nn.Flatten())


def flat_width(trunk: nn.Module | None, input_shape: Sequence[int]) -> int:
    """How many features the trunk makes of one input."""
    if trunk is None:
        return prod(input_shape)
    training = trunk.training
    with torch.no_grad():
        width = trunk.eval()(torch.zeros(1, *input_shape)).numel()
    trunk.train(training)
    return int(width)


class Perceptron(nn.Sequential):
    """A network with one hidden GELU layer, from `(batch, *input_shape)` to `(batch, n_outputs)`.

    Args:
        input_shape: the shape of one input, without the batch axis.
        n_outputs: the number of outputs, such as one logit for each class.
        hidden: the width of the hidden layer. Give either this or `match`.
        match: a model to equal in size. The width is then the smallest that gives at least as many
            parameters.
        trunk: a module that runs first, such as `ConvFeatures`. Its output is flattened.
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        hidden: int | None = None,
        match: nn.Module | None = None,
        trunk: nn.Module | None = None,
    ) -> None:
        n_inputs = flat_width(trunk, input_shape)
        trunk = trunk or nn.Identity()
        if hidden is None:
            if match is None:
                raise ValueError("give the hidden width as hidden=, or a model to equal as match=")
            spare = count_parameters(match) - count_parameters(trunk) - n_outputs
            hidden = max(1, -(-spare // (n_inputs + 1 + n_outputs)))
        layers = nn.Linear(n_inputs, hidden), nn.GELU(), nn.Linear(hidden, n_outputs)
        super().__init__(trunk, nn.Flatten(), *layers)
