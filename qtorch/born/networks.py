"""One call each for a whole model that has Born layers anywhere in it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, fx, nn

from qtorch.born.layers import BornLayer, Cache, shared
from qtorch.support.checks import check_positive


class Prediction(NamedTuple):
    """What `predict` returns: averages over the networks that it drew.

    Attributes:
        mean: the mean output, in the shape of the model's. For classes it holds the probabilities.
        std: the standard deviation between the networks, in the same shape.
        entropy: the entropy of `mean` in nats, which is all the uncertainty about the class. It
            lacks the axis of the classes, and is None without `logits`.
        mutual_information: the part of that entropy which is due to the weights, or None likewise.
    """

    mean: Tensor
    std: Tensor  # between the networks
    entropy: Tensor | None = None  # of `mean`: all the uncertainty about the class
    mutual_information: Tensor | None = None  # the part of it that is due to the weights


def born_layers(model: nn.Module) -> list[BornLayer]:
    layers = [module for module in model.modules() if isinstance(module, BornLayer)]
    if not layers:
        raise ValueError(
            f"{type(model).__name__} has no BornLinear or BornConv2d; for a bare BornMachine use "
            "kl_divergence and sample"
        )
    return layers


@contextmanager
def shared_circuits() -> Iterator[None]:
    """Run each layer's circuits once for all calls inside, as for a forward pass and its KL.

    A layer whose weights change inside the block, as by an optimiser's step, runs them again.
    """
    outer = shared.found
    found: Cache = {}
    shared.found = found
    try:
        yield
    finally:
        found.clear()
        shared.found = outer


@contextmanager
def in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.train(training)
    try:
        yield
    finally:
        for module, before in modes.items():
            module.training = before


def model_kl(model: nn.Module) -> Tensor:
    """The exact KL(q‖prior) of all of a model's binary weights, as a scalar in nats.

    Beside a mean loss, divide it by the size of the training set.

    Args:
        model: a module that has `BornLinear` or `BornConv2d` layers anywhere in it.
    """
    return torch.stack([layer.kl() for layer in born_layers(model)]).sum()


@torch.no_grad()
def predict(model: nn.Module, x: Tensor, samples: int = 32, *, logits: bool = False) -> Prediction:
    """Average the outputs of networks with real ±1 weights, in eval mode and without gradients.

    Each network costs one forward pass, and memory does not grow with their number.

    Args:
        model: a module that has Born layers anywhere in it.
        x: the model's input.
        samples: the number of networks to draw.
        logits: whether the outputs are scores of classes along the last axis. Their softmax is then
            averaged, and the result has entropies too.
    """
    check_positive(samples=samples)
    mean = spread = own_entropy = torch.zeros((), device=x.device)
    with in_mode(model, training=False), shared_circuits():
        for count in range(1, samples + 1):
            output = model(x)
            if logits:
                output = output.softmax(-1)
                own_entropy = own_entropy + torch.special.entr(output).sum(-1) / samples
            step = output - mean
            mean = mean + step / count
            spread = spread + step * (output - mean)
    std = (spread / samples).sqrt()
    if not logits:
        return Prediction(mean, std)
    entropy = torch.special.entr(mean).sum(-1)
    return Prediction(mean, std, entropy, (entropy - own_entropy).relu())


def draw_network(model: nn.Module) -> nn.Module:
    """A copy in eval mode, with each Born layer replaced by one draw made of torch's own modules.

    A drawn layer has `binary`, an `nn.Linear` or `nn.Conv2d` whose weights are ±1, then `scale` and
    `bias`. It pickles, loads and exports without qtorch.

    Args:
        model: a module that has `BornLinear` or `BornConv2d` layers anywhere in it. It does not
            change.
    """
    return copy.deepcopy(model, {id(layer): _drawn(layer) for layer in born_layers(model)}).eval()


def _drawn(layer: BornLayer) -> nn.Module:
    binary = layer.plain_layer()
    binary.weight = nn.Parameter(layer.sample_weight().contiguous(), requires_grad=False)
    members: dict[str, nn.Module | Tensor] = {"binary": binary}
    graph = fx.Graph()
    node = graph.call_module("binary", (graph.placeholder("x"),))
    for name, operation in [("scale", "mul"), ("bias", "add")]:
        if (values := getattr(layer, name)) is not None:
            per_channel = values.detach().view(-1, *[1] * (len(layer.weight_shape) - 2))
            members[name] = nn.Parameter(per_channel.clone())
            node = graph.call_method(operation, (node, graph.get_attr(name)))
    graph.output(node)
    return fx.GraphModule(members, graph)
