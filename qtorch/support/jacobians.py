"""Derivatives of a tensor that has already been computed, by every number in some weights."""

from collections.abc import Sequence

import torch
from torch import Tensor


def real_size(weight: Tensor) -> int:
    return weight.numel() * (2 if weight.is_complex() else 1)


def flat_and_real(tensor: Tensor) -> Tensor:
    """A complex number becomes its real part and its imaginary part."""
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).flatten()


def depends_on(tensors: Sequence[Tensor | None], weights: Sequence[Tensor]) -> bool:
    """Whether autograd leads from any of the tensors to any of the weights."""
    targets = {torch.autograd.graph.get_gradient_edge(weight).node for weight in weights}
    waiting = [
        torch.autograd.graph.get_gradient_edge(tensor).node
        for tensor in tensors
        if tensor is not None and tensor.requires_grad
    ]
    seen = set(waiting)
    while waiting:
        for node, _ in waiting.pop().next_functions:
            if node is not None and node not in seen:
                seen.add(node)
                waiting.append(node)
    return not seen.isdisjoint(targets)


def jacobian(output: Tensor, weights: Sequence[Tensor]) -> Tensor:
    """(P, *output.shape) for a real output and the P real numbers in the weights.

    A backward pass is linear in its cotangent, so differentiating it by that gives the columns, at
    a cost that grows with P and not with the size of the output.
    """
    keeps_graph = torch.is_grad_enabled()
    n_weights = sum(map(real_size, weights))
    if not depends_on([output], weights):
        return output.new_zeros(n_weights, *output.shape)
    with torch.enable_grad():
        cotangent = torch.zeros_like(output, requires_grad=True)
        pulled = torch.autograd.grad(
            output, weights, cotangent, create_graph=True, materialize_grads=True
        )
        flat = torch.cat([flat_and_real(one) for one in pulled])
    directions = torch.eye(n_weights, dtype=flat.dtype, device=flat.device)
    return torch.autograd.grad(
        flat,
        cotangent,
        directions,
        retain_graph=True,
        create_graph=keeps_graph,
        is_grads_batched=True,
    )[0]
