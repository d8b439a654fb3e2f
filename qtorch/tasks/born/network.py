"""One small architecture, with each kind of weights that `born_fashion` compares."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

from torch import nn

from qtorch import born
from qtorch.baselines.straight_through import straight_through
from qtorch.born.layers import LAYER_JITTER
from qtorch.support.checks import check_choice

KINDS = ("born", "markov", "bernoulli", "straight_through", "real")


class BinaryNetwork(nn.Sequential):
    """Linear layers and ReLUs; with `channels`, after a 5 x 5 convolution of stride 2 and a pool.

    `weights` is "born" (blocks of `circuit`), "markov" (blocks of classical chains), "bernoulli",
    "straight_through" or "real".
    """

    def __init__(
        self,
        input_shape: Sequence[int],
        n_outputs: int,
        channels: int = 0,
        hidden: Sequence[int] = (128,),
        weights: str = "born",
        block_size: int = 4,
        circuit: nn.Module | None = None,
        jitter: float = LAYER_JITTER,
    ) -> None:
        super().__init__()
        check_choice("weights", weights, KINDS)
        options: dict[str, Any] = {
            "born": {"block_size": block_size, "circuit": circuit, "jitter": jitter},
            "markov": {
                "block_size": block_size,
                "posterior": lambda n_wires, blocks: born.MarkovChains(
                    n_wires, blocks=blocks, jitter=jitter
                ),
            },
            "bernoulli": {
                "block_size": 1,
                "posterior": lambda _, size: born.Bernoullis(size, jitter=jitter),
            },
        }

        def layer(plain: type, bayesian: type, *shape: int) -> nn.Module:
            if weights in options:
                return bayesian(*shape, **options[weights])
            return plain(*shape) if weights == "real" else straight_through(plain(*shape))

        width = prod(input_shape)
        if channels:
            if len(input_shape) != 3:
                raise ValueError(
                    f"a convolution needs images, but inputs have shape {tuple(input_shape)}; "
                    "set model.net.channels=0"
                )
            convolution = layer(nn.Conv2d, born.BornConv2d, input_shape[0], channels, 5, 2, 2)
            self.extend([convolution, nn.MaxPool2d(2, ceil_mode=True), nn.ReLU()])
            width = channels * prod(-(-side // 4) for side in input_shape[1:])
        self.append(nn.Flatten())
        for shape in pairwise([width, *hidden, n_outputs]):
            self.extend([layer(nn.Linear, born.BornLinear, *shape), nn.ReLU()])
        del self[-1]
