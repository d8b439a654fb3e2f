"""The fallback for backward passes that hand-written kernels cannot do.

A kernel's gradient is just numbers: it cannot be differentiated again, nor mapped over a batch of
cotangents. For those, the forward pass is repeated in plain torch, and autograd takes over.
Only the state vector has a way to stay on its kernels, in its folder `derivatives`.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from qtorch.support.torch_private import is_batched_cotangent, under_transform


def is_needed(*cotangents: Tensor) -> bool:
    """Whether the backward pass that is now running needs `gradients`, in place of kernels."""
    return (
        torch.is_grad_enabled()  # create_graph=True
        or under_transform()
        or any(map(is_batched_cotangent, cotangents))
    )


def gradients(
    plain: Callable[[list[Any]], Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    cotangents: Sequence[Tensor],
) -> list[Tensor | None]:
    """The gradient of each input that requires one, given a cotangent for each of plain(inputs)."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views keep the inputs apart even if one was computed from another.
        views = [None if tensor is None else tensor.view_as(tensor) for tensor in inputs]
        outputs = plain(views)
    wanted = {k: view for k, view in enumerate(views) if view is not None and view.requires_grad}
    used = [k for k, output in enumerate(outputs) if output.requires_grad]
    if not used:
        return [None] * len(inputs)
    found = torch.autograd.grad(
        [outputs[k] for k in used],
        list(wanted.values()),
        [cotangents[k] for k in used],
        create_graph=create_graph,
        materialize_grads=True,
    )
    by_place = dict(zip(wanted, found, strict=True))
    return [by_place.get(place) for place in range(len(inputs))]


def recomputed(
    function: Callable[[list[Any]], Sequence[Tensor]], inputs: Sequence[Tensor | None]
) -> Tensor:
    """The one output of function(inputs). No graph is built unless a gradient is asked for."""
    return _Recomputed.apply(function, *inputs)


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, function: Any, *inputs: Tensor | None) -> Tensor:
        ctx.function = function
        ctx.save_for_backward(*inputs)
        return function(list(inputs))[0]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients(ctx.function, ctx.saved_tensors, [cotangent])
