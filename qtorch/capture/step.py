"""`CapturedStep`: a whole training step, replayed as one CUDA graph."""

import pickle
import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, AdamW, Optimizer

from qtorch.capture.cuda_graphs import Card
from qtorch.support.distributed import is_distributed
from qtorch.support.precision import full_precision

WARM_UP_STEPS = 3  # the first ones fill caches, and the last is watched
MAX_GRAPHS = 8
MAX_SITUATIONS = 1024  # beyond these, shapes or settings change too often to be worth counting
MAX_MEMORY_SHARE = 0.25  # a graph needs a step's memory once more, and large steps gain nothing

Result = Tensor | dict[str, Tensor]


@dataclass
class _Graph:
    replay: Callable[[], Result]
    batch: list[Tensor]  # where the graph reads its inputs
    gradients: list[Tensor | None]  # and where it leaves each weight's gradient


class CapturedStep:
    """Forward, loss, backward and the optimiser's update, launched as one CUDA graph.

    `step(*batch)` trains on one batch, and returns what `loss` gave, detached. The first three
    batches of each shape are ordinary steps, and later ones replay a graph. Where no graph can be
    made (on a CPU, under DDP, or if the step waits for the card or draws random numbers on the
    host), all are ordinary steps, and `uncaptured_because` says why.

    A replay runs no Python. It follows the batch, the values of weights and buffers, the
    optimiser's settings, `train()` and `eval()`, and frozen weights. After changing anything else
    that the step depends on, such as a number in an attribute, call `reset`.

    The batch may have any shapes, and up to 8 graphs are kept for different shapes and settings. A
    graph needs the memory of a step once more, so none is made while over a quarter of the card's
    memory is in use.

    Args:
        model: the module that is trained.
        loss: maps the tensors of a batch to the loss, or to a dict of tensors with a "loss".
        optimizer: `Adam` or `AdamW` with `fused=True` joins the graph, with its learning rate
            rounded to float32. Any other optimiser runs after the graph.
        before_update: a function that is called between the backward pass and the update, for
            example to clip gradients.

    Examples:
        One step of gradient descent on `(w - 1)**2`, from w = 0:

        >>> import torch
        >>> import qtorch
        >>> model = torch.nn.Linear(1, 1, bias=False)
        >>> _ = torch.nn.init.zeros_(model.weight)
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.25)
        >>> step = qtorch.CapturedStep(model, lambda x, y: (model(x) - y).square().sum(), optimizer)
        >>> step(torch.ones(1, 1), torch.ones(1, 1))
        tensor(1.)
        >>> model.weight.item()
        0.5
        >>> step.uncaptured_because
        'the batch is not on one CUDA device'
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Result],
        optimizer: Optimizer,
        before_update: Callable[[], Any] | None = None,
    ) -> None:
        self.model = model
        self.loss = loss
        self.optimizer = optimizer
        self.before_update = before_update
        self.replays = 0
        self.reset()
        optimizer.register_load_state_dict_post_hook(lambda _: self.reset())

    def reset(self) -> None:
        """Forget the graphs, so that the next steps warm up and are captured afresh."""
        self.uncaptured_because: str | None = None
        self._modules = list(self.model.modules())
        self._card: Card | None = None
        self._graphs: dict[Hashable, _Graph] = {}
        self._steps_taken: Counter[Hashable] = Counter()
        self._rates: dict[int, Tensor] = {}  # each parameter group's, where graphs read it

    def __call__(self, *batch: Tensor) -> Result:
        if self.uncaptured_because is None:
            self.uncaptured_because = self._obstacle(batch)
        if self.uncaptured_because is not None:
            return self._ordinary_step(batch)
        situation = self._situation(batch)
        if situation in self._graphs:
            return self._replay(self._graphs[situation], batch)
        if len(self._graphs) == MAX_GRAPHS or len(self._steps_taken) > MAX_SITUATIONS:
            return self._ordinary_step(batch)
        self._card = self._card or Card(batch[0].device)
        if self._steps_taken[situation] < WARM_UP_STEPS:
            self._steps_taken[situation] += 1
            is_last = self._steps_taken[situation] == WARM_UP_STEPS
            with self._card.side_stream():
                return (
                    self._watched_step(self._card, batch) if is_last else self._ordinary_step(batch)
                )
        try:
            self._graphs[situation] = self._capture(self._card, batch)
        except RuntimeError as error:  # nothing has run on the card, so the step can start again
            self.uncaptured_because = f"capturing failed: {error}"
            return self._ordinary_step(batch)
        return self._replay(self._graphs[situation], batch)

    def _obstacle(self, batch: tuple[Tensor, ...]) -> str | None:
        """What rules out a graph, as far as can be told without running the step."""
        if not batch or not all(isinstance(part, Tensor) for part in batch):
            return "a batch must be one or more tensors"
        if not Card.serves(batch[0].device) or len({part.device for part in batch}) > 1:
            return "the batch is not on one CUDA device"
        if any(part.requires_grad for part in batch):
            return "the batch itself needs gradients"
        if is_distributed():
            return "several processes share the training"
        return None

    def _weights(self) -> list[Tensor]:
        return [weight for group in self.optimizer.param_groups for weight in group["params"]]

    @property
    def _update_joins_graph(self) -> bool:
        """Only fused Adam keeps its step count on the card, and can read its rate from there."""
        groups = self.optimizer.param_groups
        return type(self.optimizer) in (Adam, AdamW) and all(group["fused"] for group in groups)

    def _situation(self, batch: tuple[Tensor, ...]) -> Hashable:
        """What a graph takes for granted. Each situation has its own."""
        kind = batch[0].device.type
        settings = [
            (name, value)
            for group in (self.optimizer.param_groups if self._update_joins_graph else ())
            for name, value in group.items()
            if name in ("betas", "eps", "weight_decay", "amsgrad", "maximize")
        ]
        return (
            tuple((part.shape, part.dtype, part.device) for part in batch),
            tuple((weight.data_ptr(), weight.requires_grad) for weight in self._weights()),
            tuple(module.training for module in self._modules),
            tuple(settings),
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind),
            torch.are_deterministic_algorithms_enabled(),
        )

    def _ordinary_step(self, batch: tuple[Tensor, ...]) -> Result:
        result = self._find_gradients(batch)
        self.optimizer.step()
        return result

    def _find_gradients(self, batch: tuple[Tensor, ...]) -> Result:
        self.optimizer.zero_grad()
        result = self.loss(*batch)
        loss = result["loss"] if isinstance(result, dict) else result
        with full_precision(loss.device):  # autocast is for the forward pass alone
            loss.backward()
            if self.before_update is not None:
                self.before_update()
        return _each(Tensor.detach, result)

    def _watched_step(self, card: Card, batch: tuple[Tensor, ...]) -> Result:
        """An ordinary step, which notes anything that a replay would get wrong."""
        host_generators = _host_generator_states()
        buffers = list(self.model.buffers())
        with card.noting_waits() as waits:
            result = self._find_gradients(batch)
        self.optimizer.step()
        untraced = [getattr(module, "untraced_because", None) for module in self._modules]
        if waits:
            self.uncaptured_because = f"the step waits for the card at {waits[0]}"
        elif _host_generator_states() != host_generators:
            self.uncaptured_because = "the step draws random numbers on the host"
        elif list(map(id, self.model.buffers())) != list(map(id, buffers)):
            self.uncaptured_because = "the step replaces a buffer; change it in place"
        elif any(untraced):
            self.uncaptured_because = f"a circuit is not traced: {next(filter(None, untraced))}"
        elif any(weight.device != card.device for weight in self._weights()):
            self.uncaptured_because = "some weights are not on the batch's device"
        elif card.share_in_use() > MAX_MEMORY_SHARE:
            self.uncaptured_because = f"over {MAX_MEMORY_SHARE:.0%} of the card's memory is in use"
        return result

    def _capture(self, card: Card, batch: tuple[Tensor, ...]) -> _Graph:
        inputs = [part.clone() for part in batch]
        for index in range(len(self.optimizer.param_groups)):
            if index not in self._rates:
                self._rates[index] = torch.zeros((), dtype=torch.float32, device=card.device)

        def work() -> Result:
            result = self._find_gradients(tuple(inputs))
            if self._update_joins_graph:
                with self._rates_on_card():
                    self.optimizer.step()
            return result

        self.optimizer.zero_grad()  # so that no memory is freed during the capture
        replay = card.capture(work)
        return _Graph(replay, inputs, [weight.grad for weight in self._weights()])

    @contextmanager
    def _rates_on_card(self) -> Iterator[None]:
        """Only for the capture: schedulers and checkpoints go on seeing plain numbers."""
        groups = self.optimizer.param_groups
        settings = [{"lr": group["lr"], "capturable": group["capturable"]} for group in groups]
        for index, group in enumerate(groups):
            group.update(lr=self._rates[index], capturable=True)
        try:
            yield
        finally:
            for group, own in zip(groups, settings, strict=True):
                group.update(own)

    def _replay(self, graph: _Graph, batch: tuple[Tensor, ...]) -> Result:
        for place, part in zip(graph.batch, batch, strict=True):
            place.copy_(part)
        update_joins_graph = self._update_joins_graph
        if update_joins_graph:
            for index, group in enumerate(self.optimizer.param_groups):
                self._rates[index].fill_(group["lr"])
        result = graph.replay()
        weights = self._weights()
        for weight, gradient in zip(weights, graph.gradients, strict=True):
            weight.grad = gradient
        if not update_joins_graph:
            self.optimizer.step()
        torch.autograd.graph.increment_version(weights)  # autograd does not see a replay
        self.replays += 1
        return _each(Tensor.clone, result)


def _each(function: Callable[[Tensor], Tensor], result: Result) -> Result:
    if isinstance(result, dict):
        return {name: function(value) for name, value in result.items()}
    return function(result)


def _host_generator_states() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))
